"""`study`: a grid of recipes and seeds, as one table."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tercet.api.arguments import Named, PathLike, check_workers
from tercet.api.facets import named
from tercet.api.scoring import evaluate
from tercet.api.training import pretrain
from tercet.console import say
from tercet.data.catalog import open_catalog
from tercet.data.items import HELD_OUT
from tercet.errors import TercetError, TrainingError, suggest
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import Overrides, Tree, load_recipe, overlay, parse_overrides
from tercet.recipes.methods import Faceted
from tercet.runs.folder import RunFolder
from tercet.storage import digest, write_text
from tercet.studies.design import Cell, Design, cells_of, load_design
from tercet.studies.results import line_of, markdown, write_results

_NAMES = {"video": "picture", "image": "picture", "audio": "sound", "both": "picture and sound"}


@dataclass(frozen=True)
class _Runner:
    design: Design
    changes: Tree  # from the command line
    size: str
    labelled: bool
    data: dict[str, Any]  # the arguments that `pretrain` and `evaluate` share
    teachers: dict[str, str]

    def settings(self, cell: Cell) -> Tree:
        """With labels the scores need no files of the run's own, so it trains on them all."""
        tree = overlay(overlay({"train": {"hold_out": 0}} if self.labelled else {}, cell.settings), self.changes)
        train = load_recipe(cell.recipe, self.size, tree).train
        if (share := cell.point.get("length")) is not None:
            unit = next(unit for unit in ("steps", "minutes", "epochs") if getattr(train, unit))
            length = share * getattr(train, unit)
            tree = overlay(tree, {"train": {unit: max(round(length), 1) if unit == "steps" else length}})
        return tree

    def run(self, cell: Cell, seed: int, folder: Path) -> dict[str, Any]:
        settings, kept = self.settings(cell), folder / "scores.json"
        faceted = isinstance(load_recipe(cell.recipe, self.size, settings).method, Faceted)
        options = {"recipe": cell.recipe, "size": self.size, "seed": seed, "set": settings, "report": False}
        key = digest(self.design.scores, self.data["split"], self.data["facet"], options)
        with contextlib.suppress(FileNotFoundError):
            if (stored := json.loads(kept.read_bytes()))["key"] == key and "failure" in stored:
                return stored  # type: ignore[no-any-return]
        try:
            data = self.data if faceted else self.data | {"facet": {}}
            result = pretrain(out=folder, teacher=self.teachers if faceted else {}, **options, **data)  # type: ignore[arg-type]
        except TrainingError as error:  # a collapse is a finding, and no reason to stop the others
            say(str(error))
            write_text(kept, json.dumps(stored := {"key": key, "failure": str(error)}))
            return stored
        key = digest(key, result["steps"])
        if kept.exists() and (stored := json.loads(kept.read_bytes()))["key"] == key:
            return stored  # type: ignore[no-any-return]
        plan = RunFolder(folder).read_plan()
        assert plan is not None
        epochs = result["steps"] * result["batch_size"] / result["items"] / plan.recipe.train.windows_per_epoch
        lengths = {"steps": result["steps"], "epochs": epochs, "minutes": result["seconds"] / 60}
        write_text(kept, json.dumps(stored := {"key": key, **lengths, "scores": self._scores(result, folder)}))
        return stored

    def _scores(self, result: dict[str, Any], folder: Path) -> dict[str, Any]:
        if not self.labelled:
            return {
                score["name"]: {"value": score["trained"], "interval": None} for score in result["verdict"]["scores"]
            }
        scores, data = {}, self.data | {"facet": {} if self.data["data"] else self.data["facet"]}
        for score in self.design.scores:
            mine = [m for m in result["modalities"] if score.modality in (None, m, "image" * (m == "video"))]
            for modality in ["both"] * (len(result["modalities"]) == 2) if score.modality == "both" else mine:
                options = {"protocol": score.protocol, "preset": score.preset, "set": score.set, "control": False}
                found = evaluate(folder, modality=modality, **options, **data)  # type: ignore[arg-type]
                name = f"{_NAMES[modality]} {score.protocol}" + f" {score.preset}" * bool(score.preset)
                for metric, value in (
                    found["metrics"].items() if "facets" in found else list(found["metrics"].items())[:1]
                ):
                    several = len(self.design.scores) > 1 or len(result["modalities"]) > 1
                    title = name if "facets" not in found else f"{name}, {metric}" if several else metric
                    scores[title] = {"value": value, "interval": found["intervals"][metric]}
        return scores


def study(
    name: PathLike,
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    size: str = "auto",
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    seeds: int | None = None,
    rows: Sequence[str] = (),
    final: bool = False,
    facet: Named = (),
    teacher: Named = (),
    labels: PathLike | None = None,
    split: str | int | None = None,
    set: Overrides = (),
    workers: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Train and score every row of a study. The same call again goes on where it stopped.

    Scores are on sources held out of the training part; with `final`, on the data's own validation or test part.
    """
    check_workers(workers)
    (design, home), facets = load_design(name), named(facet, "--facet", "DATA")
    lengths = {
        f"train.{unit}": n
        for unit, n in {"steps": steps, "epochs": epochs, "minutes": minutes}.items()
        if n is not None
    }
    if out is None or (data is None and not facets):
        raise TercetError("Give the data to train on, as DATA or as --facet NAME=DATA, and a folder for --out.")
    if len(lengths) > 1 or (seeds is not None and seeds < 1):
        raise TercetError("Give only one of --steps, --epochs and --minutes, and at least one seed.")
    cells = cells_of(design, home, list(facets))
    for row in (wanted := [rows] if isinstance(rows, str) else rows):
        if row not in (titles := [cell.row for cell in cells]):
            raise TercetError(f"The study has no row '{row}'. {suggest(row, titles)}")
    cells = [cell for cell in cells if not wanted or cell.row in wanted]
    labelled = data is None or any(item.labels for item in open_catalog(data, labels).items)
    part = split if final or not labelled else HELD_OUT if split is None else f"{split}+{HELD_OUT}"
    shared = {"data": data, "facet": facets, "labels": labels, "split": part, "workers": workers, "device": device}
    changes = overlay(parse_overrides(set), parse_overrides(lengths))
    runner = _Runner(design, changes, size, labelled, shared, named(teacher, "--teacher", "MODEL"))
    for score in design.scores:  # a mistake in the last row should not wait for the others
        load_evaluation(score.protocol, score.preset, score.set)
    for cell in cells:
        runner.settings(cell)
    folder = Path(out).expanduser().absolute()
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "runs").is_dir():
        raise TercetError(f"{folder} is not empty, and holds no study. Give --out a new folder.")
    (folder / "runs").mkdir(parents=True, exist_ok=True)
    numbers = range(seeds) if seeds else design.seeds
    jobs = {cell.folder(seed): (cell, seed) for seed in numbers for cell in cells}
    done: dict[str, dict[str, Any]] = {}
    for patience in (0, -1):  # several commands can share a study: each skips the others' runs, and then waits for them
        for run, (cell, seed) in (job for job in jobs.items() if job[0] not in done):
            with contextlib.suppress(Timeout), FileLock(folder / "runs" / f".{run}.lock", timeout=patience):
                say(f"Run {len(done) + 1} of {len(jobs)}: {run}")
                done[run] = runner.run(cell, seed, folder / "runs" / run)
    lines = [line_of(cell, [done[cell.folder(seed)] for seed in numbers]) for cell in cells]
    scored_on = "the validation or test files" if final and labelled else "sources held out of the training files"
    write_results(folder, design, lines, scored_on)
    return {"out": str(folder), "scored_on": scored_on, "rows": lines, "table": markdown(lines)}
