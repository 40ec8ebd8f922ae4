"""What to read: the stretches of a file that get a row each, and where their windows lie."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tercet.catalog.items import Item
from tercet.recipes.settings import SECTIONS, Inputs, Picture, Sound
from tercet.recipes.steps import Pipeline
from tercet.runtime.storage import digest

WINDOWS = 10  # the most that one row averages, unless more are asked for
LONG, LONG_ROW = 30.0, 5.0  # seconds: a longer file gets timed rows by default, each this long
_VERSION = 3  # of how windows are made


class Stretch(NamedTuple):
    """What one row describes."""

    item: Item
    modality: str
    start: float
    end: float
    centres: list[float]  # of its windows, in seconds of the file
    span: float = 0.0  # the seconds that each window stands for, where they tile the stretch
    seed: int = 0  # for its random crops


class Grid(NamedTuple):
    """How files are cut into rows. Picture and sound share it."""

    window: float | None = 0.0  # seconds; 0 for whole files, and None for whole files unless they are long
    hop: float | None = None  # from one row's start to the next; by default, `window`

    def cells(self, item: Item) -> list[tuple[float, float]]:
        """An ending shorter than half a hop joins the last one."""
        end = min(item.end, item.info.duration)
        window = self.window if self.window is not None else LONG_ROW if end - item.start > LONG else 0
        if not window:
            return [(item.start, end)]
        hop = self.hop or window
        count = max(math.floor((end - item.start - window) / hop + 1.5), 1)
        cells = [(item.start + place * hop, item.start + place * hop + window) for place in range(count)]
        return [*cells[:-1], (cells[-1][0], end)]


WHOLE = Grid()


@dataclass(frozen=True)
class Windows:
    """The windows that a network sees of each stretch: evenly spaced, or else at random."""

    picture: Picture | None
    sound: Sound | None
    count: int | None = None  # by default, as suits the input and the stretch
    crops: int = 1
    random: bool = False  # which also augments: sound as its settings say, and pictures by `pipeline`
    pipeline: Pipeline | None = None
    seed: int = 0
    centred: bool = False  # each in the middle of an equal part of the stretch, and not from end to end
    together: bool = True  # picture and sound share their windows' centres
    uncut: bool = False  # whole frames, in their own shape

    @classmethod
    def of(cls, inputs: Inputs, modalities: Sequence[str], count: int | None = None) -> Windows:
        picture = inputs.picture if "video" in modalities else None
        return cls(picture, inputs.sound if "audio" in modalities else None, count)

    @property
    def parts(self) -> dict[str, Picture | Sound]:
        return {modality: getattr(self, section) for modality, section in SECTIONS.items() if getattr(self, section)}

    def key(self, items: Sequence[Item]) -> str:
        """What results are cached by, so that a changed file or setting is never served stale."""
        plan = self
        if not self.random:  # plain windows do not depend on how a protocol would augment, so neither may their key
            unused = {"augment": None, "crop_area": None, "crop_aspect": None}
            picture = self.picture and self.picture.model_copy(update=unused)
            plan = replace(self, picture=picture, sound=self.sound and self.sound.model_copy(update={"augment": None}))
        return digest(_VERSION, plan, [(item.path, item.stamp, item.reading, item.start, item.end) for item in items])

    def values(self, stretch: Stretch) -> int:
        """About how many numbers are read for it."""
        part = self.parts[stretch.modality]
        if isinstance(part, Picture):
            return len(stretch.centres) * self.crops * 3 * part.frames * part.size**2
        return len(stretch.centres) * round((stretch.span or part.seconds) * part.sample_rate)

    def stretches(self, item: Item, grid: Grid = WHOLE, number: int = 0) -> Iterator[Stretch]:
        """For each of the item's tracks, cell after cell. `number` tells its random draws from other items'."""
        item = item._replace(end=min(item.end, item.info.duration))
        cells = grid.cells(item)
        is_timed = bool(grid.window) or len(cells) > 1
        for modality in tracks(item, self.parts):
            for start, end in cells:
                places, span = self._places(modality, end - start, is_timed, item.info.still, number)
                yield Stretch(item, modality, start, end, [start + place for place in places], span, number)

    def _places(
        self, modality: str, length: float, is_timed: bool, is_still: bool, number: int
    ) -> tuple[list[float], float]:
        """The windows' centres from the stretch's start, and their `span`."""
        part = self.parts[modality]
        if part.stride and self.count is None:
            count = min(max(math.ceil(length / part.stride - 0.01), 1), WINDOWS)
            return _middles(length, count), length / count
        seconds = max(each.seconds for each in self.parts.values()) if self.together else part.seconds
        if is_timed:  # about one window a second
            return _middles(length, min(max(round(length / max(seconds, 1)), 1), WINDOWS)), 0.0
        count = self.count or (1 if is_still else WINDOWS)
        if self.centred:
            return _middles(length, count), 0.0
        if self.random:
            shares = np.sort(np.random.default_rng([self.seed, number]).random(count))
        else:
            shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        seconds = min(seconds, length)
        return [seconds / 2 + share * (length - seconds) for share in shares.tolist()], 0.0


def _middles(length: float, count: int) -> list[float]:
    return [(place + 0.5) / count * length for place in range(count)]


def tracks(item: Item, modalities: Iterable[str]) -> list[str]:
    """Those that a scanned file can be embedded by. A silent track counts, and so does a file of any length."""
    return [m for m in modalities if (item.info.width if m == "video" else item.info.has_track)]


def held_by(items: Sequence[Item]) -> list[str]:
    """The modalities that any of these scanned files has."""
    return [modality for modality in SECTIONS if any(tracks(item, [modality]) for item in items)]


def wanted_modalities(asked: str | None, scanned: Callable[[], Sequence[Item]]) -> list[str]:
    """Those that --modality names, or else those that the files have."""
    named = {"video": ["video"], "image": ["video"], "audio": ["audio"], "both": list(SECTIONS)}
    return named[asked] if asked in named else held_by(scanned())


def why_not(item: Item, modalities: Iterable[str]) -> str:
    lacking = " or ".join(SECTIONS[modality] for modality in modalities)
    return item.info.cause if item.info.status == "unreadable" else f"it has no {lacking}"
