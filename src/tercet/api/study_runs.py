"""Training and scoring one run of a study, and remembering how it went."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tercet.api.arguments import requested_recipe
from tercet.api.scoring import evaluate
from tercet.api.training import pretrain
from tercet.catalog.items import Item
from tercet.errors import TercetError, TrainingError
from tercet.recipes.loading import LENGTHS, Tree, flat, overlay, parse_overrides
from tercet.recipes.methods import Faceted
from tercet.recipes.settings import SECTIONS, Recipe, Size
from tercet.runs.folder import RunFolder
from tercet.runtime.console import say
from tercet.runtime.identity import code_identity
from tercet.runtime.storage import digest, write_text
from tercet.studies.comparing import Answers
from tercet.studies.design import Cell, Design

_NAMES = SECTIONS | {"image": "picture", "both": "picture and sound"}
Record = dict[str, Any]


def _keys(tree: Tree) -> set[str]:
    return {"the length" if key.removeprefix("train.") in LENGTHS else key for key, _ in flat(tree)}


def _set_aside_if_outdated(folder: Path, recipe: Recipe) -> None:
    """A run of other code is no result of this code's, and one that is made longer has had two schedules.

    It is kept, out of the table's way.
    """
    if (plan := RunFolder(folder).read_plan()) is None:
        return
    lengths = [each.train.model_dump(include={*LENGTHS, "step_range"}) for each in (plan.requested, recipe)]
    changed = "code" if plan.code != code_identity(plan.requested) else "length" if lengths[0] != lengths[1] else ""
    if changed:
        (outdated := folder.parent / "outdated").mkdir(exist_ok=True)
        kept = folder.rename(outdated / f"{folder.name}-{time.strftime('%Y%m%d-%H%M%S')}")
        say(f"The {changed} has changed, so it is trained again. The earlier run is now {kept}.")


def _answers(found: Record, metric: str) -> Answers:
    """Each test item's prediction, where the metric is the share of them that is right."""
    parts = {
        name: part
        for name, part in found.get("facets", {"": found}).items()
        if name in ("", metric) or metric == "mean"
    }
    if any(part["top1"] is None for part in parts.values()):
        return []
    return [{"facet": name} | answer for name, part in parts.items() for answer in part.get("predictions", ())]


@dataclass(frozen=True)
class Runner:
    design: Design
    changes: Tree  # from the command line
    size: str
    auto: Size
    files: list[Item]  # which decide a recipe's cases
    training: dict[str, Any]  # arguments for `pretrain`
    scoring: dict[str, Any] | None  # and for `evaluate`; None if the data has no labels

    def _recipe(self, cell: Cell, settings: Tree) -> Recipe:
        return requested_recipe(cell.recipe, self.size, settings, self.auto, self.files)

    def settings(self, cell: Cell) -> Tree:
        """With labels the scores need no files of the run's own, so it trains on them all."""
        shared = dict(flat(parse_overrides(self.design.set)))
        varied = parse_overrides(
            {key: value for key, value in flat(cell.settings) if (key, value) not in shared.items()}
        )
        for key in sorted(_keys(varied) & _keys(self.changes)):
            raise TercetError(f"The study varies {key}, so the command cannot set it for every row.")
        tree = overlay(overlay({"train": {"hold_out": 0}} if self.scoring else {}, cell.settings), self.changes)
        train = self._recipe(cell, tree).train
        if (share := cell.point.get("length")) is None:
            return tree
        unit = next(unit for unit in LENGTHS if getattr(train, unit))
        length = max(round(share * train.steps), 1) if train.steps else share * getattr(train, unit)
        limits = train.step_range and [max(round(share * steps), 1) for steps in train.step_range]
        return overlay(tree, {"train": {unit: length, "step_range": limits}})

    def _key(self, cell: Cell) -> str:
        data = [self.training[name] for name in ("data", "facet", "teacher", "labels", "split", "exclude")]
        recipe = self._recipe(cell, self.settings(cell))
        return digest(self.design.scores, data, cell.recipe, recipe, code_identity(recipe))

    def recall(self, cell: Cell, folder: Path) -> Record | None:
        if not (folder / "scores.json").exists():
            return None
        record: Record = json.loads((folder / "scores.json").read_bytes())
        return record if record["key"] == self._key(cell) else None

    def run(self, cell: Cell, seed: int, folder: Path) -> None:
        settings, record = self.settings(cell), Record(key=self._key(cell), seed=seed, run=folder.name)
        recipe = self._recipe(cell, settings)
        _set_aside_if_outdated(folder, recipe)
        faceted = isinstance(recipe.method, Faceted)
        size = self.auto if self.size == "auto" else self.size  # named, so that it trains our own network
        options: Record = self.training | {"recipe": cell.recipe, "size": size, "seed": seed, "set": settings}
        options |= {} if faceted else {"facet": {}, "teacher": {}}
        try:
            result = pretrain(out=folder, report=False, **options)
        except TrainingError as error:  # a collapse is a finding, and no reason to stop the others
            say(str(error))
            record["failure"] = str(error)
        else:
            plan = RunFolder(folder).read_plan()
            assert plan is not None
            epochs = result["steps"] * result["batch_size"] / result["items"] / plan.recipe.train.windows_per_epoch
            record |= {"steps": result["steps"], "epochs": epochs, "minutes": result["seconds"] / 60}
            record |= {key: result[key] for key in ("tercet_version", "code")}
            record |= self._scores(result, folder)
        write_text(folder / "scores.json", json.dumps(record))

    def _scores(self, result: dict[str, Any], folder: Path) -> Record:
        if self.scoring is None:
            found = {s["name"]: {"value": s["trained"], "interval": s["interval"]} for s in result["verdict"]["scores"]}
            return {"scores": found, "warnings": [] if found else [result["verdict"]["summary"]]}
        scores, warnings, modalities = Record(), list[str](), result["modalities"]
        for score in self.design.scores:
            asked = "video" if score.modality == "image" else score.modality
            mine = [modality for modality in modalities if asked in (None, modality)]
            for modality in ["both"] * (len(modalities) == 2) if score.modality == "both" else mine:
                options = Record(protocol=score.protocol, preset=score.preset, set=score.set, control=False)
                found = evaluate(folder, modality=modality, predictions=True, **options | self.scoring)
                name = f"{_NAMES[modality]} {score.protocol} {score.preset or ''}".strip()
                prefix = f"{name}, " if len(self.design.scores) > 1 or len(modalities) > 1 else ""
                metrics = found["metrics"]
                titles = {key: prefix + key for key in metrics} if "facets" in found else {next(iter(metrics)): name}
                for key, title in titles.items():
                    figures = {"value": metrics[key], "interval": found["intervals"][key]}
                    scores[title] = figures | {"answers": _answers(found, key)}
                warnings += found["warnings"]
        return {"scores": scores, "warnings": warnings}
