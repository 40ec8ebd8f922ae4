"""A run's logs: `metrics.jsonl` and TensorBoard's events."""

import json
import math
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from tercet.storage import write_text


class Journal:
    def __init__(self, folder: Path, step: int) -> None:
        """Rows past `step` were lost with a killed run, and will be logged again."""
        self._path = folder / "metrics.jsonl"
        lines = self._path.read_text(encoding="utf-8").splitlines(keepends=True) if self._path.exists() else []
        write_text(
            self._path, "".join(line for line in lines if line.endswith("}\n") and json.loads(line)["step"] <= step)
        )
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def write(self, row: dict[str, float]) -> None:
        with self._path.open("a", encoding="utf-8") as file:  # JSON has no NaN
            file.write(
                json.dumps({name: value if math.isfinite(value) else None for name, value in row.items()}) + "\n"
            )
        for name, value in row.items():
            if name != "step":
                self._board.add_scalar(name, value, row["step"])

    def close(self) -> None:
        self._board.close()
