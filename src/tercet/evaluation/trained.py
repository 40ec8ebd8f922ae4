"""The protocols that train, on the same loop as pretraining: a linear layer, or the whole network."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tercet.data.corpus import Corpus
from tercet.data.inputs import with_classes
from tercet.data.items import Item
from tercet.evaluation.bench import TRAINED, Bench
from tercet.evaluation.metrics import Outcome, classification, headline
from tercet.evaluation.task import Split, Task
from tercet.evaluation.temperature import best_scale
from tercet.inference.features import extract
from tercet.inference.keys import weights_digest
from tercet.methods.supervised import Supervised
from tercet.recipes import methods
from tercet.recipes.loading import validate
from tercet.recipes.settings import Recipe
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model
from tercet.train.downstream import train_classifier


def classifier_recipe(bench: Bench, network: str, frozen: bool, rate: float, items: Sequence[Item]) -> Recipe:
    settings, tree = bench.settings, bench.recipe.model_dump()
    method = methods.Supervised(
        frozen=frozen,
        pool=settings.pool,
        standardise=settings.normalise == "standard",
        dropout=settings.dropout,
        start=weights_digest(bench.methods[network].backbones),
    )
    picture = bench.recipe.picture if "video" in bench.modalities else None
    tree |= {
        "name": "linear" if frozen else "finetune",
        "seed": settings.seed,
        "init": None,
        "method": method,
        "picture": picture,
        "sound": bench.recipe.sound if "audio" in bench.modalities else None,
        "pipelines": {name: tree["pipelines"][name] for name in (picture.augment if picture else ())},
        "optimiser": settings.optimiser.model_copy(update={"lr": rate}),
        "train": settings.train,
    }
    return with_classes(validate(Recipe, tree, "the evaluation's settings"), items)


def _predict(bench: Bench, model: Model, test: list[int]) -> Tensor:
    """Probabilities [all items, the task's classes], filled in for `test`."""
    method, task = model.method.to(bench.device).eval(), bench.task
    assert isinstance(method, Supervised) and model.recipe.method.kind == "supervised"
    networks = {modality: (modality, functools.partial(method.logits, modality)) for modality in bench.modalities}
    logits, _, failures = extract(
        networks, Corpus(task.root, task.pick(test)), bench.plan(), bench.device, bench.workers
    )
    bench.task = task.without(failures)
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


def classifier(bench: Bench, network: str, *, frozen: bool, out: Path | None) -> list[Outcome]:
    """`out` keeps the first split's run; those of further splits go beside it."""

    def scores_of(split: Split, rate: float, keep: Path | None = None) -> Tensor:
        items, start = bench.task.pick(split.train), bench.models[network]
        recipe = classifier_recipe(bench, network, frozen, rate, items)
        model = train_classifier(lambda: start, recipe, bench.task.root, items, keep, bench.device, bench.workers)
        scores = _predict(bench, model, split.test)
        if keep:
            _calibrate(model, bench.task, scores, split.test)
            RunFolder(keep).save_model(model)
        return scores

    def outcome(scores: Tensor, split: Split) -> Outcome:
        return classification(scores[split.test], bench.task.targets[split.test], bench.task.multi_label)

    rates, found = bench.settings.sweep or (bench.settings.optimiser.lr,), []
    for number, split in enumerate(bench.task.splits):
        rate = rates[len(rates) // 2]
        if len(rates) > 1 and (tuning := bench.task.for_tuning(split, bench.settings.hold_out)):
            rate = rates[
                int(np.argmax([headline(outcome(scores_of(tuning, r), tuning), len(tuning.test)) for r in rates]))
            ]
        keep = out and (out.with_name(f"{out.name}-split-{split.name}") if number else out)
        found.append((scores_of(split, rate, keep if network == TRAINED else None), rate if len(rates) > 1 else None))
    # Only now are the splits final, since a test file may have failed on the way.
    return [
        outcome(scores, split)._replace(chosen=rate)
        for (scores, rate), split in zip(found, bench.task.splits, strict=True)
    ]
