"""A close look at two files whose outlines agree: in colour, and place by place.

Re-encoding disturbs a picture a little everywhere, and most at its edges. An animal that has walked in, or a mouth that
says another word, changes one place a lot.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from tercet.catalog.items import Item
from tercet.catalog.signatures import FPS
from tercet.errors import MediaError
from tercet.media.render import Box, Shot
from tercet.media.sound import Wave
from tercet.media.source import open_source

type Frames = NDArray[np.float32]  # [T, 3, side, side]

_STILL_SIDE, _VIDEO_SIDE = 48, 24
_LARGE = 1280  # pixels, from which there are twice as many places each way
_RATE, _HEARD, _SEARCHED = 4000, 2.0, 120.0  # Hz; seconds of one file's sound, and of the other's to find them in
_FINER, _REACH = 3, 4  # the other file is read at 3 times the rate, and up to 4 of its frames may be needed to align
_FLAT, _OF_CONTRAST = 11.0, 0.42  # what a place may differ by: grey levels, and a share of its own contrast
_NOISE, _OF_EDGES, _OF_MOTION = 0.6, 0.085, 0.15  # and what the whole may, in squared grey levels and in shares
_MOST_MISSES = 3  # among a file's candidates, of which the likeliest come first


class Candidate(NamedTuple):
    """Where two files seem to agree, in frames of their signatures."""

    distance: float
    root: Path
    other: Item
    here: int
    there: int
    length: int


def _read(root: Path, item: Item, steps: ArrayLike, size: tuple[int, int]) -> Frames:
    """The pictures at those steps of a signature, each place averaged."""
    times = np.clip(item.start + np.divide(steps, FPS), 0, item.info.duration).tolist()
    # A JPEG that is decoded at a fraction of its size gains part of a pixel at its far edges.
    zoom, (width, height) = 4 if item.info.still else 1, size
    with open_source(root / item.path, item.info, item.frame_rate) as source:
        [pixels] = source.pictures([Shot(times, Box(), zoom * width, zoom * height)])
    frames: Frames = pixels.transpose(1, 0, 2, 3).astype(np.float32)
    return frames.reshape(-1, 3, height, zoom, width, zoom).mean((3, 5))


def _size(one: Item, other: Item) -> tuple[int, int]:
    """A place covers at least three pixels each way, in the smaller of the two."""
    width, height = min(one.info.width, other.info.width), min(one.info.height, other.info.height)
    most = _STILL_SIDE if one.info.still else _VIDEO_SIDE
    most *= 2 if max(width, height) >= _LARGE else 1
    return max(min(width // 3, most), 2), max(min(height // 3, most), 2)


def _contrast(frames: Frames) -> NDArray[Any]:
    """The range of each place's neighbourhood, in its most varied channel."""
    padded = np.pad(frames, ((0, 0), (0, 0), (1, 1), (1, 1)), "edge")
    ranges: NDArray[Any] = np.ptp(sliding_window_view(padded, (3, 3), (2, 3)), (4, 5)).max(1)
    return ranges


def _aligned(ours: Frames, finer: Frames) -> Frames:
    """For each of our frames, the likest of the other's that lie near it."""
    nearby = sliding_window_view(finer, 2 * _REACH + 1, axis=0)[::_FINER]
    best = np.square(nearby - ours[..., None]).sum((1, 2, 3)).argmin(1)
    return nearby[np.arange(len(ours)), ..., best]


def _edges(frames: Frames) -> NDArray[Any]:
    grey = frames.mean(1)
    return np.concatenate([np.diff(grey, axis=axis).ravel() for axis in (1, 2)])


def _motion(frames: Frames) -> NDArray[Any]:
    grey: NDArray[Any] = frames.mean(1)
    moving: NDArray[Any] = grey - grey.mean(0)
    return moving


def _differ(ours: NDArray[Any], theirs: NDArray[Any], share: float) -> bool:
    """Whether the difference has more than that share of their energy."""
    energy = (np.square(ours).mean() + np.square(theirs).mean()) / 2
    return bool(np.square(ours - theirs).mean() > _NOISE + share * energy)


def _sound(root: Path, item: Item, middle: float, seconds: float) -> Wave:
    first = max(middle - seconds / 2, item.info.sound_start)
    length = max(min(seconds, item.info.sound_end - first), 0.01)
    with open_source(root / item.path, item.info) as source:
        return source.sound(round(first * _RATE), round(length * _RATE), _RATE)


def _sounds_differ(root: Path, item: Item, candidate: Candidate) -> bool:
    """Whether both have sound, and a stretch of the one's is nowhere near that place in the other's."""
    if not (item.info.sound_end and candidate.other.info.sound_end):
        return False
    ours = _sound(root, item, item.start + candidate.here / FPS, _HEARD)
    theirs = _sound(candidate.root, candidate.other, candidate.other.start + candidate.there / FPS, _SEARCHED)
    length = len(ours) + len(theirs)
    matches = np.fft.irfft(np.fft.rfft(theirs, length) * np.fft.rfft(ours, length).conj(), length)
    found = np.pad(theirs, (0, len(ours))).take(matches.argmax() + np.arange(len(ours)), mode="wrap")
    return bool(matches.max() < 0.5 * np.linalg.norm(ours) * np.linalg.norm(found))


def _is_copy(root: Path, item: Item, candidate: Candidate) -> bool:
    if item.info.set_range != candidate.other.info.set_range:  # each is then seen on its own scale
        item, other = (each._replace(info=each.info._replace(set_range=())) for each in (item, candidate.other))
        candidate = candidate._replace(other=other)
    size = _size(item, candidate.other)
    ours = _read(root, item, candidate.here + np.arange(candidate.length), size)
    if item.info.still:
        theirs = _read(candidate.root, candidate.other, [0], size)
        unlike = _differ(_edges(ours), _edges(theirs), _OF_EDGES)
    else:
        steps = np.arange(-_REACH, _FINER * (candidate.length - 1) + _REACH + 1) / _FINER
        theirs = _aligned(ours, _read(candidate.root, candidate.other, candidate.there + steps, size))
        unlike = _differ(_motion(ours), _motion(theirs), _OF_MOTION)
        if not unlike and np.square(_motion(ours)).mean() < _NOISE:  # a title card, or an empty scene
            unlike = _sounds_differ(root, item, candidate)
    allowed = _FLAT + _OF_CONTRAST * np.minimum(_contrast(ours), _contrast(theirs))
    worst = (np.abs(ours - theirs).max(1) / allowed).max((1, 2))
    # A few frames may be far off, as when a copy at another rate shows a neighbour.
    return not unlike and bool(np.quantile(worst, 0.75) <= 1)


def confirmed(root: Path, job: tuple[Item, list[Candidate]]) -> list[Candidate]:
    """The candidates that are copies of the file."""
    item, candidates = job
    copies: list[Candidate] = []
    for tried, candidate in enumerate(candidates):
        if tried - len(copies) == _MOST_MISSES:
            break
        with suppress(MediaError):
            if _is_copy(root, item, candidate):
                copies.append(candidate)
    return copies
