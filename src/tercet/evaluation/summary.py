"""A protocol's outcomes as one result: means over splits, their intervals, and figures per class."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tercet.catalog.items import skips
from tercet.evaluation import metrics
from tercet.evaluation.intervals import score_interval
from tercet.evaluation.metrics import Outcome, Statistic
from tercet.evaluation.task import Task


def _over_splits(task: Task, outcomes: Sequence[Outcome], name: str) -> Statistic:
    sizes = [len(split.test) for split in task.splits]

    def statistic(weights: Tensor) -> Tensor:
        parts = zip(outcomes, weights.split(sizes, 1), strict=True)
        return torch.stack([outcome.statistics[name](part) for outcome, part in parts]).nanmean(0)

    return statistic


def summarise(task: Task, trained: Sequence[Outcome], untrained: Sequence[Outcome] | None) -> dict[str, Any]:
    tested = [place for split in task.splits for place in split.test]
    sources = [item.source for item in task.pick(tested)]
    names = list(trained[0].statistics)
    figures, controls = (
        {name: metrics.value(_over_splits(task, outcomes, name), len(tested)) for name in names} if outcomes else {}
        for outcomes in (trained, untrained)
    )
    intervals = {name: score_interval(_over_splits(task, trained, name), sources) for name in names}
    result = {
        "top1": None if task.multi_label else figures[names[0]],
        "ci95": intervals[names[0]],
        "untrained_top1": None if task.multi_label else controls.get(names[0]),
        "items": len(set(tested)),
        "metrics": figures,
        "intervals": intervals,
        "untrained_metrics": controls,
        "chosen_decays": [outcome.decay for outcome in trained if outcome.decay is not None],
        "chosen": [outcome.chosen for outcome in trained if outcome.chosen is not None],
        "splits": [
            {"name": name, "train": len(train), "test": len(test), names[0]: metrics.headline(outcome, len(test))}
            for (name, train, test), outcome in zip(task.splits, trained, strict=True)
        ],
        "classes": task.classes,
        **_by_class(task, trained, tested),
        "predictions": _predictions(task, trained),
        "warnings": task.warnings,
        **skips(task.skipped),
    }
    return task.leaks.applied_to(result)


def without_top1(
    trained: dict[str, Statistic], untrained: dict[str, Statistic], intervals: dict[str, Any], headline: str, items: int
) -> dict[str, Any]:
    """The result of a protocol that does not classify."""
    figures, controls = ({name: metrics.value(f, items) for name, f in each.items()} for each in (trained, untrained))
    return {
        "top1": None,
        "ci95": intervals[headline],
        "untrained_top1": None,
        "items": items,
        "metrics": figures,
        "intervals": intervals,
        "untrained_metrics": controls,
    }


def over_facets(results: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Each dataset's headline score, and their mean. The datasets are independent, so their errors add in squares."""
    own, controls = (
        {name: next(iter(each[key].values())) for name, each in results.items() if each[key]}
        for key in ("metrics", "untrained_metrics")
    )
    mean = sum(own.values()) / len(own)
    below, above = (
        math.hypot(*(each["ci95"][end] - own[n] for n, each in results.items())) / len(own) for end in (0, 1)
    )
    controls |= {"mean": sum(controls.values()) / len(controls)} if controls else {}
    accuracies = all(each["top1"] is not None for each in results.values())
    return {
        "modality": " and ".join(dict.fromkeys(each["modality"] for each in results.values())),
        "top1": mean if accuracies else None,
        "ci95": [mean - below, mean + above],
        "untrained_top1": controls.get("mean") if accuracies else None,
        **{key: sum(each[key] for each in results.values()) for key in ("items", "skipped", "left_out")},
        "metrics": own | {"mean": mean},
        "intervals": {name: each["ci95"] for name, each in results.items()} | {"mean": [mean - below, mean + above]},
        "untrained_metrics": controls,
        "warnings": [f"{name}: {warning}" for name, each in results.items() for warning in each["warnings"]],
        "facets": results,
    }


def _predictions(task: Task, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    found = []
    for split, outcome in zip(task.splits, outcomes, strict=True):
        if outcome.scores is None:
            continue
        for item, guess in zip(task.pick(split.test), outcome.scores.argmax(1).tolist(), strict=True):
            place = {"split": split.name, "path": item.path, "start": item.start, "end": item.end}
            answer = {"label": ";".join(item.labels), "predicted": task.classes[guess]}
            found.append(place | {"source": item.source} | answer | {"right": task.classes[guess] in item.labels})
    return found


def _by_class(task: Task, outcomes: Sequence[Outcome], tested: list[int]) -> dict[str, Any]:
    scores = [outcome.scores for outcome in outcomes if outcome.scores is not None]
    if not scores:
        return {}
    measure = metrics.class_precisions if task.multi_label else metrics.class_accuracies
    rows = [
        measure(part, task.targets[split.test], torch.ones(1, len(part), dtype=torch.float64))
        for part, split in zip(scores, task.splits, strict=True)
    ]
    figures = torch.cat(rows).nanmean(0)
    return {
        "per_class": {name: None if x.isnan() else float(x) for name, x in zip(task.classes, figures, strict=True)},
        "confusion": None if task.multi_label else metrics.confusion(torch.cat(scores), task.targets[tested]).tolist(),
    }
