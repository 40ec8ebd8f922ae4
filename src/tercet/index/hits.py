"""From a score for each row to hits: runs of rows around a peak."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tercet.index.rows import Places, Rows

type Scores = NDArray[np.float32]


class Hit(NamedTuple):
    peak: int
    first: int
    last: int


def best_first(scores: Scores) -> Iterator[int]:
    """It sorts only as far as it is read, and leaves out the rows at minus infinity."""
    left, count = torch.tensor(scores), 256
    while True:
        values, places = left.topk(min(count, len(left)))
        if not (found := places[values > -torch.inf].tolist()):
            return
        yield from found
        left[places] = -torch.inf
        count *= 8


def hits(rows: Rows, scores: Scores, touching: bool) -> Iterator[Hit]:
    """Best first. Rows that overlap join a hit; with `touching`, so do those that only follow one another.

    A hit is as wide as its peak at half its height above the median. A peak that reaches a better hit before it has
    fallen that far is only a shoulder of it.
    """
    joins_next = rows.gaps <= 0 if touching else rows.gaps < 0
    usual = scores[rows.sampled]
    floor = float(np.median(usual[usual > -np.inf])) if (usual > -np.inf).any() else 0.0
    taken = np.zeros(len(scores), bool)
    for peak in best_first(scores):
        if taken[peak]:
            continue
        level = min((scores[peak] + floor) / 2, scores[peak])
        first = last = peak
        while joins_next[first - 1] and scores[first - 1] >= level and not taken[first]:
            first -= 1
        while joins_next[last] and scores[last + 1] >= level and not taken[last]:
            last += 1
        is_a_shoulder = taken[first] or taken[last]
        taken[first : last + 1] = True
        if not is_a_shoulder:
            yield Hit(peak, first, last)


def summits(rows: Rows, scores: Scores) -> Places:
    """The rows that score more than those on either side."""
    is_beaten = np.zeros(len(scores), bool)
    joins_next, rises = rows.gaps[:-1] <= 0, scores[1:] > scores[:-1]
    is_beaten[:-1] = joins_next & rises
    is_beaten[1:] |= joins_next & ~rises
    return np.flatnonzero(~is_beaten)


def bounds(rows: Rows, hit: Hit) -> tuple[float, float]:
    """Where it most likely starts and ends. The half of a row that is shared with a row outside it is given up."""
    before, after = (min(float(rows.gaps[place]), 0) / 2 for place in (hit.first - 1, hit.last))
    return round(float(rows.start[hit.first]) - before, 3), round(float(rows.end[hit.last]) + after, 3)
