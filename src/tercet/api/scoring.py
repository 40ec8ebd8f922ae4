"""`evaluate`: score an encoder on labelled data, beside the untrained network."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tercet.api.arguments import Classes, Named, PathLike, check_workers
from tercet.api.facets import named
from tercet.api.launching import on_every_device
from tercet.data.captions import open_captions
from tercet.data.catalog import existing, open_catalog
from tercet.data.inputs import mostly_stills
from tercet.data.items import Catalog, Item, tell_skipped, usable
from tercet.data.ranges import Ranges
from tercet.data.scanning import scan
from tercet.data.splits import HELD_OUT
from tercet.errors import TercetError, suggest
from tercet.evaluation import frozen
from tercet.evaluation.bench import TRAINED, UNTRAINED, Bench
from tercet.evaluation.captioning import caption
from tercet.evaluation.detecting import detect
from tercet.evaluation.metrics import Outcome
from tercet.evaluation.probes import probe_folder
from tercet.evaluation.summary import over_facets, summarise
from tercet.evaluation.task import make_task
from tercet.evaluation.trained import classifier
from tercet.evaluation.zero_shot import zero_shot
from tercet.inference.encoder import pick_modality
from tercet.inference.words import label_space_of
from tercet.recipes.evaluation import Evaluation, load_evaluation
from tercet.recipes.loading import Overrides, without
from tercet.recipes.settings import Recipe
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model, is_timm, load_model
from tercet.runtime.hardware import pick_device

_PROTOCOLS = ("knn", "svm", "logistic", "retrieval", "linear", "finetune", "zero-shot", "caption", "detect", "segment")
_KEEPING = ("svm", "logistic", "linear", "finetune", "caption", "detect")


@on_every_device(by_default=False)
def evaluate(
    run: PathLike,
    data: PathLike | None = None,
    *,
    protocol: str = "knn",
    modality: str | None = None,
    preset: str | None = None,
    facet: Named = (),
    labels: PathLike | None = None,
    split: str | int | None = None,
    classes: Classes | None = None,
    out: PathLike | None = None,
    control: bool = True,
    set: Overrides = (),
    workers: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """`run` is a run folder, its model file, or "timm/NAME". Accuracies are percentages.

    With `facet` in place of `data`, it scores each of several datasets, and their mean.
    """
    check_workers(workers)
    keep, facets = None if out is None else Path(out).expanduser().absolute(), named(facet, "--facet", "DATA")
    if protocol not in _PROTOCOLS:
        raise TercetError(f"There is no protocol '{protocol}'. {suggest(protocol, _PROTOCOLS)}")
    if keep and protocol not in _KEEPING:
        raise TercetError(f"--out keeps the model that a protocol trains, and {protocol} trains none. Try logistic.")
    if (data is None) == (not facets) or (facets and (labels or classes or keep)):
        raise TercetError("Give either DATA, or --facet NAME=DATA without --labels, --classes and --out.")
    settings = load_evaluation(protocol, preset, set)
    if keep and protocol in ("svm", "logistic"):
        with probe_folder(keep):  # a folder that is taken should not wait for the features
            if settings.normalise == "unit":
                raise TercetError("A probe on unit vectors cannot be kept. Add --set normalise=standard.")
    part = None if split is None else str(split)
    scorer = _Scorer(*_open(run), protocol, settings, modality, part, keep, control, pick_device(device), workers)
    settings.applied_to(scorer.recipe)  # a mistyped setting should not wait for the scan
    result = {"protocol": protocol, "preset": preset or "default", "run": keep and str(keep)}
    if data is None:
        return result | over_facets({name: scorer.score(path, None, None) for name, path in facets.items()})
    result |= scorer.score(data, labels, classes)
    for folder in filter(None, (run, keep)):
        RunFolder(folder).note_evaluation(result | {"data": existing(data).name, "split": part})
    return result


@dataclasses.dataclass(frozen=True)
class _Scorer:
    recipe: Recipe
    ranges: Ranges
    load: Callable[[Sequence[str]], Model]
    protocol: str
    settings: Evaluation
    modality: str | None
    split: str | None
    keep: Path | None
    control: bool
    device: torch.device
    workers: int | None

    def score(self, data: PathLike, labels: PathLike | None, classes: Classes | None) -> dict[str, Any]:
        if self.protocol in ("detect", "segment"):
            return {"modality": "image"} | self._dense(existing(data), bool(labels or classes))
        if self.protocol == "zero-shot":
            label_space_of(self.load(self.recipe.modalities))
        if self.protocol == "caption":
            if classes or self.modality not in (None, "image", "video"):
                raise TercetError("caption scores the picture encoder, and has no classes.")
            catalog = open_captions(existing(data), existing(labels) if labels else None)
        else:
            catalog = open_catalog(data, labels, classes)
        if not (labelled := [item for item in catalog.items if item.labels]):
            raise TercetError(f"{data} has no labels. Sort it into a folder per class, or give --labels a table.")
        asked = _named_modalities(self.recipe, self.modality or ("video" if self.protocol == "caption" else None))
        # Unlabelled files matter only as copies, which join the sources of a held-out split.
        wanted = catalog.items if (self.split or "").lower().endswith(HELD_OUT) else labelled
        found = iter(scan(catalog.root, wanted, self.workers, ranges=self.ranges))
        items = [next(found) if item.labels or wanted is catalog.items else item for item in catalog.items]
        catalog, scanned = dataclasses.replace(catalog, items=items), [item for item in items if item.labels]
        # Pictures among videos are their thumbnails, which must not be scored as items of their own.
        stills = self.modality == "image" or mostly_stills(scanned)
        modalities = asked or _fitting_modalities(
            self.recipe, scanned, stills, self.protocol == "retrieval", [*self.settings.pool]
        )
        return {
            "modality": "both" if len(modalities) == 2 else "image" if stills else modalities[0],
            "layout": catalog.layout,
            "missing": len(catalog.missing),
            **self._labelled(self.load(modalities), catalog, modalities, stills),
        }

    def _labelled(self, model: Model, catalog: Catalog, modalities: list[str], stills: bool) -> dict[str, Any]:
        settings = self.settings
        if self.protocol == "zero-shot":
            return zero_shot(
                model, catalog, modalities, stills, self.split, settings, self.control, self.device, self.workers
            )
        task = make_task(catalog, modalities, stills, self.split, model.trained_on, settings, self.workers)
        tell_skipped([entry for entry in task.skipped if entry.cause != "it has no label" or not self.keep])
        bench = Bench(model, task, modalities, settings, self.device, self.workers, self.control)
        if self.protocol == "caption":
            return caption(bench, self.keep)
        protocols: dict[str, Callable[[Bench, str], list[Outcome]]] = {
            "knn": frozen.knn,
            "svm": partial(frozen.linear_probe, logistic=False, out=self.keep),
            "logistic": partial(frozen.linear_probe, logistic=True, out=self.keep),
            "retrieval": frozen.retrieval,
            "linear": partial(classifier, frozen=True, out=self.keep),
            "finetune": partial(classifier, frozen=False, out=self.keep),
        }
        outcomes = {network: protocols[self.protocol](bench, network) for network in bench.methods}
        return summarise(bench.task, outcomes[TRAINED], outcomes.get(UNTRAINED))

    def _dense(self, root: Path, selected: bool) -> dict[str, Any]:
        if selected or (self.split and self.protocol == "detect") or self.modality not in (None, "image", "video"):
            raise TercetError(
                f"{self.protocol} scores the picture encoder, and takes its labels and split from DATA's own files."
            )
        model = self.load([pick_modality(self.recipe, "image")])
        if self.protocol == "detect":
            return detect(model, root, self.settings, self.keep, self.control, self.device, self.workers)
        from tercet.evaluation.segmenting import segment  # SciPy takes a while to import

        return segment(model, root, self.settings, self.split, self.control, self.device)


def _open(run: PathLike) -> tuple[Recipe, Ranges, Callable[[Sequence[str]], Model]]:
    """The recipe, its ranges, and a way to get the model. Of timm's, only the encoders that are needed get fetched."""
    if not is_timm(run):
        model = load_model(run)
        return model.recipe, model.ranges, lambda modalities: model
    from tercet.runs.pretrained import timm_model, timm_recipe  # timm takes a second to import

    recipe = timm_recipe(os.fspath(run))
    idle = {"video": "sound", "audio": "picture"}
    return recipe, {}, lambda wanted: timm_model(without(recipe, idle[wanted[0]]) if len(wanted) == 1 else recipe)


def _named_modalities(recipe: Recipe, name: str | None) -> list[str]:
    names = ("video", "audio", "image", "both")
    if name is not None and name not in names:
        raise TercetError(f"There is no modality '{name}'. {suggest(name, names)}")
    return [pick_modality(recipe, each) for each in (names[:2] if name == "both" else [name] if name else [])]


def _fitting_modalities(
    recipe: Recipe, items: Sequence[Item], stills: bool, retrieving: bool, pooled: Sequence[str]
) -> list[str]:
    """Those that the preset is for; or else the one that most files have. Retrieval takes both if all files do."""
    if named := [modality for modality in recipe.modalities if modality in pooled]:
        return named
    counts = {modality: len(usable(items, [modality], stills)[0]) for modality in recipe.modalities}
    best = max(counts, key=counts.__getitem__)
    both = retrieving and len(usable(items, recipe.modalities, stills)[0]) == counts[best]
    return list(recipe.modalities) if both else [best]
