"""Finding files that show the same footage: by source id, and by content, even if re-encoded, rescaled or trimmed.

Hashes of single frames propose a few candidates for each file, which keeps the work near linear. A candidate must then
agree over a stretch of time, in its motion too: all clips of one fixed camera look alike frame by frame. The few
that do get a close look.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.catalog.folders import is_youtube_id, source_of, stem
from tercet.catalog.items import Item
from tercet.catalog.likeness import Candidate, confirmed
from tercet.catalog.signatures import FPS, Signature, signatures
from tercet.media.suffixes import is_still
from tercet.runtime.pool import run_all

_TABLES, _PER_BUCKET, _CANDIDATES, _ANCHORS = 12, 24, 24, 2
_NEAR_BITS = 14
_STRETCH, _SHARE = 4 * FPS, 0.7  # that must agree: so many frames, or so much of a shorter clip
# Limits on the mean squared difference, in units of the frames' own energy.
_NOISE, _OF_MOTION, _LARGEST, _STILL_NOISE = 0.004, 0.6, 0.2, 0.02
_FLICKER, _OF_CHANGE = 1e-4, 1.0  # unrelated motions differ by twice their size


class Duplicate(NamedTuple):
    item: Item
    other: Item
    other_root: Path
    cause: str


def source_id(path: str) -> str:
    """The recording that a file's name says it was cut from. A video's bare YouTube id counts too."""
    return source_of(path) or (stem(path) if is_youtube_id(stem(path)) and not is_still(path) else "")


def _hashes(frames: Signature) -> NDArray[np.uint64]:
    return np.packbits(frames > 0, axis=1).view(np.uint64)[:, 0]


class _Index:
    """Locality-sensitive tables: each is keyed by some of a hash's bits, and by more of them the more frames it has."""

    def __init__(self, files: Sequence[Signature]) -> None:
        self.files, sizes = files, [len(frames) for frames in files]
        self._owner, self._first = np.arange(len(files)).repeat(sizes), np.cumsum([0, *sizes])
        self._hashes = np.concatenate([np.zeros(0, np.uint64), *map(_hashes, files)])
        rng, shown, self._tables = np.random.default_rng(0), self._hashes.nonzero()[0], []
        for _ in range(_TABLES):
            bits = rng.choice(63, max(math.ceil(math.log2(len(shown) + 1)) + 2, 12), replace=False)
            mask = np.packbits(np.isin(np.arange(64), bits + 1)).view(np.uint64)[0]
            # One frame of each file in a bucket, and the files in another order in every table.
            keys, owners = self._hashes[shown] & mask, rng.permutation(len(files))[self._owner[shown]]
            order = np.lexsort((rng.random(len(shown)), owners, keys))
            keys, owners = keys[order], owners[order]
            new = np.append(True, (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1]))[: len(keys)]
            self._tables.append((mask, keys[new], shown[order][new]))

    def anchors(self, query: Signature) -> Iterator[tuple[int, int, int]]:
        """Likely matches, as a file, a frame of the query and a frame of that file."""
        hashes, found = _hashes(query), []
        frames = hashes.nonzero()[0][:: 1 if len(query) < 3 * FPS else 3]
        for mask, keys, places in self._tables:
            low, high = (keys.searchsorted(hashes[frames] & mask, side) for side in ("left", "right"))
            rows, steps = np.nonzero(np.arange(_PER_BUCKET) < (high - low)[:, None])
            found.append(np.stack([frames[rows], places[low[rows] + steps]]))
        mine, theirs = np.concatenate(found, 1)
        bits = np.bitwise_count(hashes[mine] ^ self._hashes[theirs])
        tried = Counter[int]()
        most = _CANDIDATES * max(len(query) // (10 * FPS), 1)
        for place in bits.argsort(kind="stable")[: (bits <= _NEAR_BITS).sum()]:
            file = int(self._owner[theirs[place]])
            if tried[file] < _ANCHORS and (tried[file] or len(tried) < most):
                tried[file] += 1
                yield file, int(mine[place]), int(theirs[place] - self._first[file])


def _around(frames: Signature, place: int) -> NDArray[Any]:
    """Smoothed in time, since two copies' frames may be half a step apart."""
    x = frames[max(place - _STRETCH, 0) : place + _STRETCH + 1].astype(np.float32)
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-6)
    return (x[:-2] + 2 * x[1:-1] + x[2:]) / 4 if len(frames) > 4 else x


def _first_of_around(frames: Signature, place: int) -> int:
    return max(place - _STRETCH, 0) + (len(frames) > 4)


def _agreement(one: Signature, here: int, other: Signature, there: int) -> tuple[float, int, int, int] | None:
    """The distance, the first frame in each and the length of the best stretch near two frames, if it agrees."""
    a, b = _around(one, here), _around(other, there)
    length = min(math.ceil(_SHARE * min(len(a), len(b))), _STRETCH)
    # Blank frames count as unlike anything, or every fade to black would match.
    sums: NDArray[Any] = (
        np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T + ~a.any(1, keepdims=True) * _NOISE * 10
    )
    totals = np.mean([sums[k : len(a) - length + k + 1, k : len(b) - length + k + 1] for k in range(length)], 0)
    i, j = np.unravel_index(np.argmin(totals), np.shape(totals))
    motion = (a[i : i + length].var(0).sum() + b[j : j + length].var(0).sum()) / 2
    alike = np.min(totals) < min((_NOISE if length > 1 else _STILL_NOISE) + _OF_MOTION * motion, _LARGEST)
    # A small thing that moves before a fixed camera is lost in that sum, so the changes must agree by themselves too.
    if not (alike and (a[i : i + length] - b[j : j + length]).var(0).sum() < _FLICKER + _OF_CHANGE * motion):
        return None
    return float(np.min(totals)), _first_of_around(one, here) + int(i), _first_of_around(other, there) + int(j), length


class Originals:
    """The scanned files that others are compared with, by their folders."""

    def __init__(self, sets: Sequence[tuple[Path, Sequence[Item]]], workers: int | None) -> None:
        self._workers, self._known = workers, defaultdict[object, list[tuple[Path, Item]]](list)
        for root, item in ((root, item) for root, items in sets for item in items):
            for key in filter(None, (item.fingerprint, source_id(item.path))):
                self._known[key].append((root, item))
        visible = [(root, [item for item in items if item.info.width]) for root, items in sets]
        self._visible = [(root, item) for root, items in visible for item in items]
        self._index = _Index([frames for root, items in visible for frames in signatures(root, items, workers)])

    def _candidates(self, item: Item, query: Signature) -> list[Candidate]:
        """Other files whose outlines agree with it, the likeliest first."""
        found: dict[int, Candidate] = {}
        for file, here, there in self._index.anchors(query):
            place, other = self._visible[file]
            if other.fingerprint == item.fingerprint or other.info.still != item.info.still:
                continue
            if agreement := _agreement(query, here, self._index.files[file], there):
                distance, *where = agreement
                if file not in found or distance < found[file].distance:
                    found[file] = Candidate(distance, place, other, *where)
        return sorted(found.values(), key=lambda candidate: candidate.distance)

    def _by_content(self, root: Path, items: Sequence[Item]) -> dict[Item, list[Candidate]]:
        visible = [item for item in items if item.info.width] if self._visible else []
        queries = zip(visible, signatures(root, visible, self._workers), strict=True)
        jobs = [(item, candidates) for item, query in queries if (candidates := self._candidates(item, query))]
        results = run_all(partial(confirmed, root), jobs, self._workers)
        return {item: copies for (item, _), copies in zip(jobs, results, strict=True)}

    def copies_among(self, root: Path, items: Sequence[Item]) -> Iterator[Duplicate]:
        """Each pair once, under its surest cause. No file is a copy of itself."""
        by_content = self._by_content(root, items)
        for item in items:
            found = dict.fromkeys(self._known.get(item.fingerprint, ()), "the same bytes")
            for copy in by_content.get(item, ()):
                found.setdefault((copy.root, copy.other), "the same content")
            for pair in self._known.get(source_id(item.path), ()):
                found.setdefault(pair, "the same source id")
            for (place, other), cause in found.items():
                if place / other.path != root / item.path:
                    yield Duplicate(item, other, place, cause)
