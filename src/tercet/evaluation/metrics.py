"""Scores, in percent. Each is a function of the items' weights, so that the bootstrap can resample it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.evaluation.intervals import mean_of

Statistic = Callable[[Tensor], Tensor]  # from weights [draws, items] to [draws]


class Outcome(NamedTuple):
    """What a protocol found on one split's test items."""

    statistics: dict[str, Statistic]  # the headline comes first
    scores: Tensor | None = None  # [items, classes]
    chosen: float | None = None  # from the sweep
    decay: float | None = None  # that was chosen with it


def value(statistic: Statistic, items: int) -> float:
    return float(statistic(torch.ones(1, items, dtype=torch.float64)))


def hits(scores: Tensor, targets: Tensor, k: int = 1) -> Tensor:
    """100 where a true class is among the k best."""
    return 100.0 * targets.gather(1, scores.argsort(dim=1, descending=True, stable=True)[:, :k]).any(1)


def class_accuracies(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """[draws, classes]; NaN for a class with no items."""
    empty, labels = weights.new_zeros(len(weights), targets.shape[1]), targets.byte().argmax(1)
    return empty.index_add(1, labels, weights * hits(scores, targets)) / empty.index_add(1, labels, weights)


def class_precisions(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Average precision [draws, classes]; NaN for a class with no items. Tied scores share one threshold."""
    columns = []
    for score, target in zip(scores.T, targets.T, strict=True):
        positives = target.nonzero()[:, 0]
        thresholds, level = score[positives].unique(return_inverse=True)
        # The weight that reaches each threshold, among all items and among the positives.
        bins = weights.new_zeros(len(weights), len(thresholds) + 1)
        passed = bins.index_add(1, torch.searchsorted(thresholds, score.contiguous(), right=True), weights)[:, 1:].flip(
            1
        )
        found = bins.index_add(1, level, weights[:, positives])[:, :-1].flip(1)
        precision = found.cumsum(1) / passed.cumsum(1).clamp(min=1e-12)
        columns.append(100 * (precision * found).sum(1) / found.sum(1))
    return torch.stack(columns, 1)


def classification(scores: Tensor, targets: Tensor, multi_label: bool) -> Outcome:
    if multi_label:
        statistics = {
            "mAP": lambda weights: class_precisions(scores, targets, weights).nanmean(1),
            "hit@1": mean_of(hits(scores, targets)),
            "hit@5": mean_of(hits(scores, targets, 5)),
        }
    else:
        statistics = {
            "top1": mean_of(hits(scores, targets)),
            "top5": mean_of(hits(scores, targets, 5)),
            "mean_per_class": lambda weights: class_accuracies(scores, targets, weights).nanmean(1),
        }
    return Outcome(statistics, scores)


def headline(outcome: Outcome, items: int) -> float:
    return value(next(iter(outcome.statistics.values())), items)


def confusion(scores: Tensor, targets: Tensor) -> Tensor:
    """Counts, with a row for each true class and a column for each guess."""
    classes = targets.shape[1]
    return (targets.byte().argmax(1) * classes + scores.argmax(1)).bincount(minlength=classes**2).view(classes, classes)
