"""A run's logs: `metrics.jsonl` and TensorBoard's events."""

import json
import math
import textwrap
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from tercet.recipes.loading import to_yaml
from tercet.recipes.settings import Recipe
from tercet.runs.folder import read_metrics
from tercet.runtime import ranks
from tercet.runtime.storage import explaining_full_disk, write_text


class Journal:
    """Only the first rank's is written."""

    def __init__(self, folder: Path, step: int, recipe: Recipe) -> None:
        """Rows past `step` were lost with a killed run, and will be logged again."""
        self._path, self._board = folder / "metrics.jsonl", None
        if ranks.rank() == 0:
            write_text(
                self._path, "".join(json.dumps(row) + "\n" for row in read_metrics(folder) if row["step"] <= step)
            )
            self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
            self._board.add_text("recipe", textwrap.indent(to_yaml(recipe), "    "), step + 1)  # as Markdown's code

    def write(self, row: dict[str, float]) -> None:
        if self._board is None:
            return
        plain = {name: value if math.isfinite(value) else None for name, value in row.items()}  # JSON has no NaN
        with explaining_full_disk(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(plain) + "\n")
        for name, value in row.items():
            if name != "step":
                self._board.add_scalar(name, value, row["step"])

    def close(self) -> None:
        if self._board is not None:
            self._board.close()


def note_verdict(folder: Path, step: int, verdict: dict[str, Any]) -> None:
    with SummaryWriter(str(folder / "tensorboard"), filename_suffix=".verdict") as board:
        for score in verdict["scores"]:
            board.add_scalar(f"verdict/{score['name']}", score["trained"], step)
