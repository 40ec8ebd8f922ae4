"""Finding files that show the same footage: by source id, and by content, even if re-encoded, rescaled or trimmed.

Hashes of single frames propose a few candidates for each file, which keeps the work near linear. A candidate must then
agree over a stretch of time, in its motion too: all clips of one fixed camera look alike frame by frame.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.data.folders import source_of, stem
from tercet.data.items import Item
from tercet.data.signatures import FPS, Signature, signatures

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
    """The recording that a file's name says it was cut from. A bare YouTube id counts, but not `Stand_10_10`."""
    name = stem(path)
    bare = re.fullmatch(r"[\w-]{10}[AEIMQUYcgkosw048]", name, re.ASCII) and re.search(r"[a-z\d][A-Z]", name)
    wordlike = re.fullmatch(r"([A-Z]?[a-z]{2,}|[A-Z]{2,}|\d+|[-_]){1,4}", name) or re.search(r"\d{4}", name)
    return source_of(path) or (name if bare and not wordlike else "")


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


def _agree(one: Signature, here: int, other: Signature, there: int) -> bool:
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
    return bool(alike and (a[i : i + length] - b[j : j + length]).var(0).sum() < _FLICKER + _OF_CHANGE * motion)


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

    def copies_among(self, root: Path, items: Sequence[Item]) -> Iterator[Duplicate]:
        """Each pair once, under its surest cause. No file is a copy of itself."""
        frames = signatures(root, [item for item in items if item.info.width], self._workers)
        for item in items:
            found = dict.fromkeys(self._known.get(item.fingerprint, ()), "the same bytes")
            if item.info.width:
                query = next(frames)
                for file, here, there in self._index.anchors(query):
                    pair = self._visible[file]
                    fresh = pair not in found and pair[1].info.still == item.info.still
                    if fresh and _agree(query, here, self._index.files[file], there):
                        found[pair] = "the same content"
            for pair in self._known.get(source_id(item.path), ()):
                found.setdefault(pair, "the same source id")
            for (place, other), cause in found.items():
                if place / other.path != root / item.path:
                    yield Duplicate(item, other, place, cause)
