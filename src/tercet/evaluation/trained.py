"""The protocols that train, on the same loop as pretraining: a linear layer, or the whole network."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tercet.catalog.inputs import with_classes
from tercet.catalog.items import Item
from tercet.evaluation.control import TRAINED
from tercet.evaluation.features import FeatureStore
from tercet.evaluation.metrics import Outcome, classification, headline
from tercet.evaluation.task import Split, Task
from tercet.evaluation.temperature import best_scale
from tercet.inference.files import extract
from tercet.inference.stretches import WINDOWS
from tercet.methods.supervised import Supervised
from tercet.recipes import methods
from tercet.recipes.loading import validate
from tercet.recipes.settings import Recipe
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model
from tercet.train.downstream import train_classifier


def classifier_recipe(
    store: FeatureStore, network: str, frozen: bool, rate: float, items: Sequence[Item], decay: float | None = None
) -> Recipe:
    settings, tree = store.settings, store.inputs.model_dump()
    method = methods.Supervised(
        frozen=frozen,
        pool=settings.pool,
        standardise=settings.normalise == "standard",
        dropout=settings.dropout,
        slow_norms=settings.slow_norms,
        start=store.encoders[network].start_digest(store.modalities),
    )
    picture = store.inputs.picture if "video" in store.modalities else None
    tree |= {
        "name": "linear" if frozen else "finetune",
        "seed": settings.seed,
        "init": None,
        "method": method,
        "picture": picture,
        "sound": store.inputs.sound if "audio" in store.modalities else None,
        "pipelines": {name: tree["pipelines"][name] for name in (picture.augment if picture else ())},
        "optimiser": settings.optimiser.model_copy(
            update={"lr": rate} | ({} if decay is None else {"weight_decay": decay / rate})
        ),
        "train": settings.train,
    }
    if rate:  # it is trained and tested on windows of one length, and a probe on those that `embed` takes
        tree |= {part: tree[part].model_copy(update={"stride": None}) for part in ("picture", "sound") if tree[part]}
    return with_classes(validate(Recipe, tree, "the evaluation's settings"), items)


def _predict(store: FeatureStore, model: Model, test: list[int]) -> Tensor:
    """Probabilities [all items, the task's classes], filled in for `test`."""
    method, task = model.method.to(store.device).eval(), store.task
    assert isinstance(method, Supervised) and model.recipe.method.kind == "supervised"
    networks = {modality: (modality, functools.partial(method.logits, modality)) for modality in store.modalities}
    plan = dataclasses.replace(store.plan(), count=store.plan().count or WINDOWS)
    logits, _, failures = extract(store.engine(plan), networks, task.pick(test))
    store.task = task.without(failures)
    scores = torch.zeros(task.targets.shape)
    columns = [task.classes.index(label) for label in model.recipe.method.labels]
    scores[torch.tensor(test)[:, None], columns] = method.probabilities(list(logits.values()))
    return scores


def _calibrate(model: Model, task: Task, probs: Tensor, test: list[int]) -> None:
    """The test items are the only ones that it has not seen. A temperature changes none of their rankings."""
    assert isinstance(model.method, Supervised)
    columns = [task.classes.index(label) for label in model.recipe.method.label_sets["class"]]
    probs, targets = probs[test][:, columns], task.targets[test][:, columns]
    known = targets.any(1) & probs.any(1)
    if known.any() and not task.leaks.scored:
        logits = model.method.logits_of(probs[known])
        model.temperatures = {"class": 1 / best_scale(logits, targets[known], model.method.multi_label)}


def classifier(store: FeatureStore, network: str, *, frozen: bool, out: Path | None) -> list[Outcome]:
    """`out` keeps the first split's run; those of further splits go beside it."""

    def scores_of(split: Split, rate: float, decay: float | None, keep: Path | None = None) -> Tensor:
        items, start = store.task.pick(split.train), store.encoders[network]
        recipe = classifier_recipe(store, network, frozen, rate, items, decay)
        model = train_classifier(lambda: start, recipe, store.task.root, items, keep, store.device, store.workers)
        scores = _predict(store, model, split.test)
        if keep:
            _calibrate(model, store.task, scores, split.test)
            RunFolder(keep).save_model(model)
        return scores

    def outcome(scores: Tensor, split: Split) -> Outcome:
        return classification(scores[split.test], store.task.targets[split.test], store.task.multi_label)

    rates, found = store.settings.sweep or (store.settings.optimiser.lr,), []
    grid = list(itertools.product(rates, store.settings.decays or [None]))
    for number, split in enumerate(store.task.splits):
        rate, decay = grid[len(grid) // 2]
        if len(grid) > 1 and (tuning := store.task.for_tuning(split, store.settings.hold_out)):
            figures = [headline(outcome(scores_of(tuning, *each), tuning), len(tuning.test)) for each in grid]
            rate, decay = grid[int(np.argmax(figures))]
        keep = out and (out.with_name(f"{out.name}-split-{split.name}") if number else out)
        scores = scores_of(split, rate, decay, keep if network == TRAINED else None)
        found.append((scores, rate if len(rates) > 1 else None, decay))
    # Only now are the splits final, since a test file may have failed on the way.
    return [
        outcome(scores, split)._replace(chosen=rate, decay=decay)
        for (scores, rate, decay), split in zip(found, store.task.splits, strict=True)
    ]
