"""The shape of an index: its groups, its outliers, its repeats, and an order in which to label it.

What costs more than a pass over the rows is worked out on a sample of them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tercet.index.rows import Places, Rows

_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32)  # of groups, that are tried
_DIMENSIONS, _NEIGHBOURS, _CHUNK = 48, 10, 4096
_PICKED = 1000  # the rest follow in random order
_LEAF, _TREES = 2048, 3
# A repeat's squared distance is at most these shares of that to its neighbours, and of the usual one to the mean.
_OF_ITS_NEIGHBOURS, _OF_THE_SPREAD = 0.15, 0.1


def centred(rows: Rows, places: Places) -> Tensor:
    """Less what all rows share, and of unit length again."""
    return functional.normalize(rows.vectors(places) - rows.mean, eps=1e-4)


def _chunks(rows: Rows) -> Iterator[Places]:
    for first in range(0, len(rows), _CHUNK):
        yield np.arange(first, min(first + _CHUNK, len(rows)))


def group_centres(points: Tensor, count: int | None = None) -> Tensor:
    """[groups, D] by k-means, the largest group first. By default, as many as have the best silhouette."""
    from sklearn.cluster import KMeans  # which takes a second to import
    from sklearn.metrics import silhouette_score

    distinct = len(points.unique(dim=0))
    counts = [min(count, distinct)] if count else [each for each in _COUNTS if each <= distinct // 2] or [1]
    flat = points @ torch.linalg.eigh(points.T @ points)[1][:, -_DIMENSIONS:]
    tried = [KMeans(each, n_init=3, random_state=0).fit_predict(flat.numpy()) for each in counts]
    if len(tried) > 1:
        distances = torch.cdist(flat, flat).fill_diagonal_(0).numpy()
        tried.sort(key=lambda groups: -silhouette_score(distances, groups, metric="precomputed"))
    groups = torch.from_numpy(tried[0])
    numbers, sizes = groups.unique(return_counts=True)
    return torch.stack([points[groups == number].mean(0) for number in numbers[sizes.argsort(descending=True)]])


def nearest_centre(points: Tensor, centres: Tensor) -> Tensor:
    return torch.cdist(points, centres).argmin(1)


def groups_of(rows: Rows, count: int | None) -> NDArray[np.int64]:
    centres = group_centres(centred(rows, rows.sampled), count)
    return torch.cat([nearest_centre(centred(rows, places), centres) for places in _chunks(rows)]).numpy()


def _share_time(rows: Rows, some: Places, others: Places) -> Tensor:
    """[some, others]: whether two rows are one, or overlap or touch in one file."""
    file, start, end = (torch.from_numpy(each) for each in (rows.file, rows.start, rows.end))
    a, b = torch.from_numpy(some)[:, None], torch.from_numpy(others)
    return (file[a] == file[b]) & (start[a] <= end[b]) & (start[b] <= end[a])


def isolation(rows: Rows) -> NDArray[np.float32]:
    """Each row's mean squared distance from its nearest neighbours at other times."""
    count, found = max(min(_NEIGHBOURS, len(rows) // 10), 1), []
    for places in _chunks(rows):
        # Not centred, since a row's length from the mean is a part of how odd it is.
        cosines = rows.vectors(places) @ rows.sample.T
        cosines.masked_fill_(_share_time(rows, places, rows.sampled), -1)
        found.append((2 - 2 * cosines.topk(count).values).clamp(min=0).mean(1))
    return torch.cat(found).numpy()


def picks(rows: Rows) -> NDArray[np.int64]:
    """Each row's place in the order of labelling, from 1.

    This is greedy facility location: each pick is the row that most raises every row's likeness to its nearest pick.
    """
    points = centred(rows, rows.sampled)
    likeness = (points @ points.T).clamp_(min=0)
    covered, ceilings, chosen = torch.zeros(len(points)), likeness.sum(1), list[int]()
    while len(chosen) < min(_PICKED, len(points)):
        # A row's gain only ever falls, so only those whose last gain is the highest need working out again.
        stale = ceilings.topk(min(32, len(points) - len(chosen))).indices
        ceilings[stale] = (likeness[stale] - covered).clamp_(min=0).sum(1)
        best = stale[ceilings[stale].argmax()]
        if ceilings[best] == ceilings.max():
            chosen.append(int(best))
            covered, ceilings[best] = covered.maximum(likeness[best]), -1
    keys = np.random.default_rng(0).random(len(rows))
    keys[rows.sampled[chosen]] = np.arange(-len(chosen), 0)
    return keys.argsort().argsort() + 1


def _leaves(rows: Rows, tree: int) -> Iterator[Places]:
    """Halving by one random direction after another leaves near copies together, nearly always."""
    depth = max(int(np.ceil(np.log2(len(rows) / _LEAF))), 0)
    directions = torch.randn(len(rows.centre), depth, generator=torch.Generator().manual_seed(tree))
    sides = torch.cat([centred(rows, places) @ directions for places in _chunks(rows)]).numpy()
    leaves = [np.arange(len(rows))]
    for side in sides.T:
        leaves = [half for leaf in leaves for half in np.array_split(leaf[side[leaf].argsort(kind="stable")], 2)]
    return map(np.sort, leaves)


def _earlier_twins(rows: Rows, isolated: NDArray[np.float32]) -> Places:
    """For each row, the nearest earlier one that nearly repeats it; or -1."""
    twins, closest = np.full(len(rows), -1), np.full(len(rows), np.inf, np.float32)
    limits = np.minimum(_OF_ITS_NEIGHBOURS * isolated, _OF_THE_SPREAD * float(rows.variance)) + 1e-5
    for tree in range(_TREES if len(rows) > _LEAF else 1):
        for leaf in _leaves(rows, tree):
            points = rows.vectors(leaf)
            is_barred = _share_time(rows, leaf, leaf) | torch.ones(len(leaf), len(leaf), dtype=torch.bool).triu_()
            cosines, columns = (points @ points.T).masked_fill_(is_barred, -torch.inf).max(1)
            others = leaf[columns.numpy()]
            distances = (points - points[columns]).square().sum(1).where(cosines.isfinite(), torch.inf).numpy()
            is_twin = distances < np.minimum(limits[leaf], closest[leaf])
            twins[leaf[is_twin]], closest[leaf[is_twin]] = others[is_twin], distances[is_twin]
    return twins


def repeats(rows: Rows, isolated: NDArray[np.float32]) -> list[dict[str, Any]]:
    """Stretches that nearly repeat an earlier one. Rows that follow one another on both sides are joined."""
    twins, runs = _earlier_twins(rows, isolated), list[list[int]]()
    for row in np.flatnonzero(twins >= 0).tolist():
        follows = bool(runs) and runs[-1][1] == row - 1 and twins[row] - twins[row - 1] in (0, 1)
        if follows and rows.file[row] == rows.file[row - 1] and rows.file[twins[row]] == rows.file[twins[row - 1]]:
            runs[-1][1] = row
        else:
            runs.append([row, row])
    found = []
    for first, last in runs:
        own, other = rows.facts(first, last), rows.facts(twins[first], twins[last])
        found.append(own | {"other": other["path"], "other_start": other["start"], "other_end": other["end"]})
    return found
