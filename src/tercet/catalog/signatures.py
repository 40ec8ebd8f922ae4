"""What a file looks like, frame by frame, in a form that re-encoding and rescaling hardly change."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tercet.catalog.items import Item
from tercet.errors import MediaError
from tercet.media.render import Box, Shot
from tercet.media.source import open_source
from tercet.runtime import cache
from tercet.runtime.console import progress
from tercet.runtime.pool import run_all
from tercet.runtime.storage import atomic

Signature = NDArray[np.float16]  # [frames, 64]: a frame's lowest spatial frequencies; zeros if it is blank

FPS = 10
_VERSION = 2
_SIDE, _BLANK = 32, 0.5  # pixels; grey levels
_FRAMES_PER_READ, _FILES_PER_JOB = 600, 32
# Natural pictures fall off with frequency. Without this, two or three coefficients would decide every comparison.
_WEIGHTS = np.hypot(*np.indices((8, 8))).flatten() / _SIDE
# The first eight rows of the orthonormal discrete cosine transform.
_COSINES = np.cos(np.pi / _SIDE * np.outer(np.arange(8), np.arange(_SIDE) + 0.5))
_COSINES /= np.linalg.norm(_COSINES, axis=1, keepdims=True)


def _signature(root: Path, item: Item) -> Signature:
    last = min(item.end, item.info.duration)
    times = [item.start + frame / FPS for frame in range(max(math.ceil((last - item.start) * FPS), 1))]
    parts = []
    try:
        with open_source(root / item.path, item.info._replace(set_range=()), item.frame_rate) as source:
            for some in itertools.batched(times, _FRAMES_PER_READ, strict=False):
                grey = source.pictures([Shot(some, Box(), _SIDE, _SIDE)])[0].mean(0)
                lowest = (_COSINES @ grey @ _COSINES.T).reshape(-1, 64)
                parts.append(lowest * _WEIGHTS * (grey.std((1, 2)) > _BLANK)[:, None])
    except MediaError:
        return np.zeros((0, 64), np.float16)
    return np.concatenate(parts).astype(np.float16)


def _remembered(root: Path, items: Sequence[Item]) -> list[Signature]:
    key = [(item.path, item.stamp, item.start, item.end) for item in items]
    if not (path := cache.entry("signatures", _VERSION, key, suffix=".npz")).exists():
        found = [_signature(root, item) for item in items]
        if not all(map(len, found)):  # what made a file fail may pass
            return found
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, frames=np.concatenate(found), ends=np.cumsum([len(each) for each in found]))
    with np.load(path) as stored:
        return np.split(stored["frames"], stored["ends"][:-1])


def signatures(root: Path, items: Sequence[Item], workers: int | None) -> Iterator[Signature]:
    """Of scanned items that have a picture, in order. That of a file that cannot be read is empty."""
    jobs = list(itertools.batched(items, _FILES_PER_JOB, strict=False))
    with progress("Looking for duplicates", len(items)) as bar:
        for signature in itertools.chain.from_iterable(run_all(partial(_remembered, root), jobs, workers)):
            bar.advance()
            yield signature
