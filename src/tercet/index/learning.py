"""A label's detector, from a few examples: logistic regression against a random sample of the index."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.index.hits import Scores
from tercet.index.rows import Places, Rows

NO_ROWS = np.zeros(0, np.int64)

_BACKGROUND = 400  # random rows, which count as weak negatives
_YES_OR_NO, _OTHER_LABEL, _WEAK = 10.0, 3.0, 0.2  # the weights of examples, beside a penalty of |w|^2 / 2
_SUSPECT = 0.4  # a random row that gets this share of an example's score may well be one, and is dropped
_MOST_EXAMPLES, _MOST_PIECES = 400, 4  # of each kind; and the vectors that stand for each, while they are few
_BIAS = 10.0  # its prior variance

# Platt scaling, as `benchmarks/events.py --calibrate` fits it: a weight for each of `evidence`.
_IS_AN_EVENT = (10.5, 3.5, 0.9, -9.6)
_OCCURS_AT_ALL = (13.2, 3.9, 1.6, -13.3)  # from the best score


class Example(NamedTuple):
    vectors: Tensor  # [windows, D]
    places: Places  # its rows, if it is in the index

    @classmethod
    def of(cls, rows: Rows, places: Places) -> Example:
        return cls(rows.vectors(places), places)


class Examples(NamedTuple):
    yes: list[Example]
    no: list[Example]


def places_of(examples: Sequence[Example]) -> Places:
    return np.concatenate([NO_ROWS, *(example.places for example in examples)])


def probability(log_odds: float) -> float:
    return float(torch.tensor(log_odds, dtype=torch.float64).sigmoid())


def _pieces(examples: Sequence[Example]) -> list[Tensor]:
    """Each example as a few means of its windows. Of too many examples, an even selection."""
    chosen = examples[:: len(examples) // (_MOST_EXAMPLES + 1) + 1]
    count = min(max(_MOST_EXAMPLES // 4 // max(len(chosen), 1), 1), _MOST_PIECES)
    return [torch.stack([part.mean(0) for part in example.vectors.chunk(count)]) for example in chosen]


def _logistic(kernel: Tensor, is_yes: Tensor, weights: Tensor) -> Tensor:
    """Each vector's coefficient, by Newton's method in the dual, where each step is a ridge regression."""
    logits = torch.zeros(len(kernel), dtype=torch.float64)
    for _ in range(20):
        probs = logits.sigmoid().clamp(1e-4, 1 - 1e-4)
        curvature = probs * (1 - probs)
        targets = logits + (is_yes - probs) / curvature
        factor = torch.linalg.cholesky(kernel + torch.diag(1 / (weights * curvature)))
        coefficients = torch.cholesky_solve(targets[:, None], factor)[:, 0]
        before, logits = logits, kernel @ coefficients
        if (logits - before).abs().max() < 0.02:
            break
    return coefficients


def relative_scores(rows: Rows, label: str, labels: Mapping[str, Examples]) -> Scores:
    """Of every row: 0 for the usual one, and 1 for the mean of the label's examples."""
    yes, no = labels[label]
    own = rows.overlapping(places_of(yes))
    others = [e for name, each in labels.items() if name != label for e in each.yes if not np.isin(e.places, own).any()]
    background = rows.vectors(np.setdiff1d(rows.sampled[:_BACKGROUND], own))
    kinds = [(_pieces(yes), _YES_OR_NO), (_pieces(no), _YES_OR_NO), (_pieces(others), _OTHER_LABEL)]
    given = [(example, weight / len(example)) for examples, weight in kinds for example in examples]
    given.append((background, _WEAK))

    mean, spread = rows.mean, rows.variance.sqrt().clamp(min=1e-4)
    x = ((torch.cat([vectors for vectors, _ in given]) - mean) / spread).double()
    weights = torch.cat([torch.full((len(vectors),), weight) for vectors, weight in given]).double()
    is_yes = (torch.arange(len(x)) < sum(map(len, kinds[0][0]))).double()
    is_weak = torch.arange(len(x)) >= len(x) - len(background)
    kernel = x @ x.T + _BIAS

    for _ in ("with the whole sample", "without its suspects"):
        coefficients = _logistic(kernel, is_yes, weights)
        logits = kernel @ coefficients
        usual = logits[is_weak].median() if len(background) else _BIAS * coefficients.sum()
        fitted = ((logits - usual) * is_yes * weights).sum() / (is_yes * weights).sum()
        weights = weights.masked_fill(is_weak & (logits - usual > _SUSPECT * fitted), 1e-6)

    height = fitted.clamp(min=1e-3)
    direction = (x.T @ coefficients / spread / height).float()
    shift = (_BIAS * coefficients.sum() - usual) / height - mean @ direction
    return rows.products(direction) + float(shift)


def evidence(score: float, examples: Examples) -> list[float]:
    """The fewer the examples, the less of their own score does another event reach."""
    return [score, 1 / len(examples.yes), float(bool(examples.no)), 1.0]


def log_odds(rows: Rows, label: str, labels: Mapping[str, Examples]) -> Scores:
    """For every row, that an event which peaks there is one of this label's."""
    scores, examples = relative_scores(rows, label, labels), labels[label]
    shift = float(np.dot(_IS_AN_EVENT, evidence(0, examples)))
    if not len(places_of(examples.yes)):  # so the index need not hold any
        shift -= float(np.logaddexp(0, -np.dot(_OCCURS_AT_ALL, evidence(float(scores.max()), examples))))
    return _IS_AN_EVENT[0] * scores + shift
