"""`evaluate`: score an encoder on labelled data, beside the untrained network."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tercet.api.arguments import Classes, PathLike, check_workers
from tercet.data.catalog import existing, open_catalog
from tercet.data.inputs import mostly_stills
from tercet.data.items import Item, tell_skipped, usable
from tercet.data.scanning import scan
from tercet.errors import TercetError, suggest
from tercet.evaluation import frozen
from tercet.evaluation.bench import TRAINED, UNTRAINED, Bench
from tercet.evaluation.detecting import detect
from tercet.evaluation.metrics import Outcome
from tercet.evaluation.segmenting import segment
from tercet.evaluation.summary import summarise
from tercet.evaluation.task import make_task
from tercet.evaluation.trained import classifier
from tercet.hardware import pick_device
from tercet.inference.encoder import pick_modality
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import Overrides, without
from tercet.recipes.settings import Recipe
from tercet.runs.model_file import Model, load_model


def evaluate(
    run: PathLike,
    data: PathLike,
    *,
    protocol: str = "knn",
    modality: str | None = None,
    preset: str | None = None,
    labels: PathLike | None = None,
    split: str | int | None = None,
    classes: Classes | None = None,
    out: PathLike | None = None,
    control: bool = True,
    set: Overrides = (),
    workers: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """`run` is a run folder, its model file, or "timm/NAME". Accuracies are percentages."""
    check_workers(workers)
    keep = None if out is None else Path(out).expanduser().absolute()
    protocols: dict[str, Callable[[Bench, str], list[Outcome]]] = {
        "knn": frozen.knn,
        "svm": frozen.svm,
        "logistic": frozen.logistic,
        "retrieval": frozen.retrieval,
        "linear": partial(classifier, frozen=True, out=keep),
        "finetune": partial(classifier, frozen=False, out=keep),
    }
    if protocol not in (names := [*protocols, "detect", "segment"]):
        raise TercetError(f"There is no protocol '{protocol}'. {suggest(protocol, names)}")
    if keep and protocol not in ("linear", "finetune", "detect"):
        raise TercetError(f"--out keeps the model that linear, finetune or detect trains, and {protocol} trains none.")
    settings, where = load_evaluation(protocol, preset, set), pick_device(device)
    recipe, load = _open(run)
    settings.applied_to(recipe)  # a mistyped setting should not wait for the scan
    result = {"protocol": protocol, "preset": preset or "default", "run": keep and str(keep)}

    if protocol in ("detect", "segment"):
        if labels or classes or (split and protocol == "detect") or modality not in (None, "image", "video"):
            raise TercetError(
                f"{protocol} scores the picture encoder, and takes its labels and split from DATA's own files."
            )
        root, model = existing(data), load([pick_modality(recipe, "image")])
        if protocol == "detect":
            return result | {"modality": "image"} | detect(model, root, settings, keep, control, where, workers)
        return (
            result
            | {"modality": "image"}
            | segment(model, root, settings, None if split is None else str(split), control, where)
        )

    catalog = open_catalog(data, labels, classes)
    if not (labelled := [item for item in catalog.items if item.labels]):
        raise TercetError(f"{data} has no labels. Sort it into a folder per class, or give --labels a table.")
    named = _named_modalities(recipe, modality)
    scanned = scan(catalog.root, labelled, workers)
    catalog = dataclasses.replace(catalog, items=scanned + [item for item in catalog.items if not item.labels])
    # Pictures among videos are their thumbnails, which must not be scored as items of their own.
    stills = modality == "image" or mostly_stills(scanned)
    modalities = named or _fitting_modalities(recipe, scanned, stills, protocol == "retrieval", [*settings.pool])
    model = load(modalities)
    task = make_task(catalog, modalities, stills, None if split is None else str(split), model.trained_on)
    tell_skipped(task.skipped, "--json")

    bench = Bench(model, task, modalities, settings, where, workers, control)
    outcomes = {network: protocols[protocol](bench, network) for network in bench.methods}
    return result | {
        "modality": "both" if len(modalities) == 2 else "image" if stills else modalities[0],
        "layout": catalog.layout,
        "missing": len(catalog.missing),
        **summarise(bench.task, outcomes[TRAINED], outcomes.get(UNTRAINED)),
    }


def _open(run: PathLike) -> tuple[Recipe, Callable[[Sequence[str]], Model]]:
    """The recipe, and a way to get the model. Of timm's, only the encoders that are needed get fetched."""
    if not os.fspath(run).startswith("timm/") or Path(run).exists():
        model = load_model(run)
        return model.recipe, lambda modalities: model
    from tercet.runs.pretrained import timm_model, timm_recipe  # timm takes a second to import

    recipe = timm_recipe(os.fspath(run))
    idle = {"video": "sound", "audio": "picture"}
    return recipe, lambda wanted: timm_model(without(recipe, idle[wanted[0]]) if len(wanted) == 1 else recipe)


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
