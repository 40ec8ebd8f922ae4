"""The protocols that work on stored features: k-NN, retrieval, SVM and logistic regression."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tercet.catalog.splits import apart, folds
from tercet.evaluation.control import TRAINED
from tercet.evaluation.features import FeatureStore
from tercet.evaluation.intervals import mean_of
from tercet.evaluation.metrics import Outcome, Statistic, classification, headline
from tercet.evaluation.neighbours import knn_scores, nearest
from tercet.evaluation.probes import save_probe
from tercet.evaluation.solver import CrossEntropy, Design, Loss, SquaredHinge, solve
from tercet.evaluation.task import Split
from tercet.evaluation.temperature import best_scale, scale_and_shift
from tercet.models.backbone import BACKBONE
from tercet.runtime.console import progress, say

_STRENGTHS = tuple(np.logspace(-6, 5, 45).tolist())  # MVMA's, per item: cost = 1 / (strength * items)
_FOLDS = 5
_RECALLS = (1, 5, 20)


def _join(parts: Sequence[Tensor]) -> Tensor:
    """Late fusion."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), -1)


def knn(store: FeatureStore, network: str) -> list[Outcome]:
    means = [rows.mean(1).to(store.device) for rows in store.features(network).values()]
    # At unit length, picture and sound have an equal say.
    rows = means[0] if len(means) == 1 else _join([functional.normalize(part) for part in means])
    task, settings = store.task, store.settings
    return [
        classification(
            knn_scores(rows[test], rows[train], task.targets[train].to(rows.device), settings.k, settings.metric).cpu(),
            task.targets[test],
            task.multi_label,
        )
        for _, train, test in task.splits
    ]


@torch.no_grad()
def retrieval(store: FeatureStore, network: str) -> list[Outcome]:
    """Test items query the training items. R@k counts a query if any of its k nearest shares a class with it."""

    def means_in(space: str) -> dict[str, Tensor]:
        """[items, windows, D]"""
        features = store.features(network, space=space)
        whole = store.settings.gallery == "files"
        return {m: (rows.mean(1, keepdim=True) if whole else rows).to(store.device) for m, rows in features.items()}

    means = means_in(BACKBONE)
    directions = {f"{m}_to_{m} " if place else "": (rows, rows) for place, (m, rows) in enumerate(means.items())}
    if len(means) == 2 and "cross" in store.encoders[network].spaces and not store.settings.pool:
        crossed = means_in("cross")
        directions |= {f"{a}_to_{b} ": (crossed[a], crossed[b]) for a, b in itertools.permutations(crossed)}
    task, outcomes = store.task, []
    for _, train, test in task.splits:
        statistics: dict[str, Statistic] = {}
        gallery = task.targets[train]
        for prefix, (queries, keys) in directions.items():
            windows = nearest(queries[test].mean(1), keys[train].flatten(0, 1), max(_RECALLS), store.settings.metric)[1]
            found = windows.cpu() // keys.shape[1]
            right = torch.stack([(gallery[rank] & task.targets[test]).any(1) for rank in found.T], 1)
            statistics |= {f"{prefix}R@{k}": mean_of(100.0 * right[:, :k].any(1)) for k in _RECALLS}
        outcomes.append(Outcome(statistics))
    return outcomes


class _LinearProbe:
    """Averaging a file's decision values is the same as deciding on its mean features, which is what this does."""

    def __init__(self, store: FeatureStore, network: str, logistic: bool) -> None:
        settings = store.settings
        files = _join([rows.mean(1) for rows in store.features(network).values()]).to(store.device)
        windows = files[:, None]
        if settings.train_windows:
            windows = _join(list(store.features(network, augmented=True).values())).to(store.device)
        if settings.normalise == "unit":
            files, windows = (functional.normalize(rows, dim=-1) for rows in (files, windows))
        self._files, self._windows = files, windows[: store.task.trainable]
        self._task, self._settings, self._logistic = store.task, settings, logistic
        # From the strongest penalty to the weakest, which is the order for warm starts.
        self._sweep = sorted(settings.sweep or (_STRENGTHS if logistic else [1.0]), reverse=logistic)

    def _solutions(self, train: list[int], sweep: Sequence[float]) -> tuple[Design, Iterator[Tensor]]:
        task, (items, count, _) = self._task, self._windows.shape
        used = torch.zeros(items).index_fill_(0, torch.tensor(train), 1).repeat_interleave(count)
        design = Design(self._windows.flatten(0, 1), used, self._settings.normalise == "standard")
        targets = task.targets[:items].repeat_interleave(count, 0).to(self._files.device)
        loss: Loss = CrossEntropy(targets, task.multi_label) if self._logistic else SquaredHinge(targets)
        costs = [1 / (value * float(used.sum())) if self._logistic else value for value in sweep]
        return design, solve(design, loss, len(task.classes), costs)

    def _fits(self, split: Split) -> list[Outcome]:
        task, (design, solutions) = self._task, self._solutions(split.train, self._sweep)
        outcomes, tests = [], self._files[split.test]
        with progress("Fitting", len(self._sweep)) as bar:
            for weights in solutions:
                outcomes.append(
                    classification(design.scores(weights, tests).cpu(), task.targets[split.test], task.multi_label)
                )
                bar.advance()
        return outcomes

    def score(self, split: Split) -> Outcome:
        def best(outcomes: list[Outcome], part: Split) -> int:
            """Of equals the middle one, which is furthest from the penalties that fail."""
            figures = np.array([headline(outcome, len(part.test)) for outcome in outcomes])
            equals = (figures == figures.max()).nonzero()[0]
            return int(equals[len(equals) // 2]) if len(equals) else len(figures) // 2

        outcomes = self._fits(split)
        if len(outcomes) == 1:
            return outcomes[0]
        tuning = self._task.for_tuning(split, self._settings.hold_out)
        chosen = best(self._fits(tuning), tuning) if tuning else len(outcomes) // 2
        # The papers choose on the test set. Their figure is given too, under a name that says so.
        name, statistic = next(iter(outcomes[best(outcomes, split)].statistics.items()))
        statistics = outcomes[chosen].statistics | {f"{name}_best_of_sweep_on_test": statistic}
        return Outcome(statistics, outcomes[chosen].scores, self._sweep[chosen])

    def keep(self, store: FeatureStore, chosen: float | None, out: Path) -> None:
        """The first split's probe. Where the data has no split, it is fitted again on every labelled item."""
        split = self._task.splits[0]
        places = split.train + split.test * self._task.own_split
        if self._task.own_split:
            self._windows = self._files[:, None]
        sweep = self._sweep[: self._sweep.index(chosen) + 1] if chosen is not None else self._sweep
        sweep = sweep[::-4][::-1]  # every fourth is warm enough a start for the next
        design, (*_, weights) = self._solutions(places, sweep)
        weight, bias = (each.cpu() for each in design.plain(weights))
        scale, shift = self._calibration(places, sweep)
        save_probe(store, places, weight * scale, bias * scale + shift, out)

    def _calibration(self, places: list[int], sweep: Sequence[float]) -> tuple[Tensor | float, Tensor | float]:
        """From each item's scores under a probe that was fitted without its source."""
        numbers, scores, tested = folds(self._task.pick(places), _FOLDS), [], []
        for fold in set(numbers):
            train, test = apart(places, [number == fold for number in numbers])
            # An item whose class went with it says nothing about a probe that knows every class.
            known = self._task.targets[train].any(0)
            if test := [place for place in test if self._task.targets[place, known].any()]:
                design, (*_, weights) = self._solutions(train, sweep)
                scores.append(design.scores(weights, self._files[test]).cpu())
                tested += test
        if not tested:
            say("Each class has only one recording, so the probe's scores cannot be calibrated.")
            return 1.0, 0.0
        if self._task.multi_label:
            return scale_and_shift(torch.cat(scores), self._task.targets[tested])
        return best_scale(torch.cat(scores), self._task.targets[tested]), 0.0


def linear_probe(store: FeatureStore, network: str, *, logistic: bool, out: Path | None) -> list[Outcome]:
    probe = _LinearProbe(store, network, logistic)
    outcomes = list(map(probe.score, store.task.splits))
    if out and network == TRAINED:
        probe.keep(store, outcomes[0].chosen, out)
    return outcomes
