"""What a worker reads for one item: decoded, cropped and resized, but not yet augmented."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tercet.data.crops import even_boxes, random_box
from tercet.data.items import Item
from tercet.data.timing import draw_starts, frame_times, sample_range
from tercet.media.render import Shot
from tercet.media.sound import Wave
from tercet.media.source import Source
from tercet.recipes.fields import Range
from tercet.recipes.settings import Picture, Recipe, Sound
from tercet.recipes.steps import Pipeline

# "video" and "local" have uint8 [3, T, H, W] for each view, and "audio" float32 [samples].
Views = dict[str, Sequence[NDArray[Any]]]


@dataclass(frozen=True)
class TrainingViews:
    """The random views that a recipe's method learns from."""

    recipe: Recipe

    def read(self, source: Source, item: Item, rng: Generator, modalities: Sequence[str]) -> tuple[Views, float]:
        """The views, and the place of the first one's middle in the item, from 0 to 1."""
        picture = self.recipe.picture if "video" in modalities else None
        sound = self.recipe.sound if "audio" in modalities else None
        lengths = [part.seconds for part in (picture, sound) if part]
        count = self.recipe.method.views
        relaxation = self.recipe.relaxation if count == 2 else "none"
        starts = [pair[:count] for pair in draw_starts(relaxation, item.end - item.start, lengths, rng)]
        views: Views = {}
        if picture:
            clips = [frame_times(item.start, item.end, start, picture.frames, picture.fps) for start in starts[0]]
            crops = [(times, picture.crop_area, picture.size) for times in clips]
            if local := picture.local:
                crops += [(clips[number % count], local.area, local.size) for number in range(local.count)]
            parts = picture.frames if picture.per_frame else 1  # shots that make up one view
            shots = [
                _random_shot(picture, item, stretch, area, size, rng)
                for times, area, size in crops
                for stretch in ([[time] for time in times] if picture.per_frame else [times])
            ]
            pixels = source.pictures(shots)
            if parts > 1:
                pixels = [np.concatenate(frames, 1) for frames in itertools.batched(pixels, parts, strict=True)]
            views = {name: part for name, part in (("video", pixels[:count]), ("local", pixels[count:])) if part}
        if sound:
            views["audio"] = _waves(source, item, starts[-1], sound)
        return views, min((starts[0][0] + lengths[0] / 2) / max(item.end - item.start, 1e-9), 1.0)


@dataclass(frozen=True)
class Windows:
    """Windows over an item, for scoring and embedding: evenly spaced and centred, or else at random."""

    picture: Picture | None
    sound: Sound | None
    count: int = 1
    crops: int = 1
    random: bool = False  # which also augments: sound as its settings say, and pictures by `pipeline`
    pipeline: Pipeline | None = None
    seed: int = 0
    centred: bool = False  # each in the middle of an equal part of the item, and not from end to end

    @classmethod
    def of(cls, recipe: Recipe, modalities: Sequence[str], count: int = 1) -> Windows:
        picture = recipe.picture if "video" in modalities else None
        return cls(picture, recipe.sound if "audio" in modalities else None, count)

    @property
    def seconds(self) -> float:
        return max(part.seconds for part in (self.picture, self.sound) if part)

    @property
    def values(self) -> int:
        """How many numbers are read for an item."""
        pixels = self.crops * 3 * self.picture.frames * self.picture.size**2 if self.picture else 0
        return self.count * (pixels + (self.sound.samples if self.sound else 0))

    def centres(self, duration: float, rng: Generator | None = None) -> list[float]:
        longest = min(self.seconds, duration)
        if self.centred:
            return [(place + 0.5) / self.count * duration for place in range(self.count)]
        places = np.linspace(0, 1, self.count) if self.count > 1 else np.array([0.5])
        if self.random and rng:
            places = np.sort(rng.random(self.count))
        return [longest / 2 + place * (duration - longest) for place in places.tolist()]

    def read(self, source: Source, item: Item, rng: Generator) -> Views:
        return self.read_at(source, item, self.centres(item.end - item.start, rng), rng)

    def read_at(self, source: Source, item: Item, centres: Sequence[float], rng: Generator | None = None) -> Views:
        """`centres` count from the item's start."""
        picture, sound = self.picture, self.sound
        views: Views = {}
        if picture:
            shots = []
            for centre in centres:
                times = frame_times(item.start, item.end, centre - picture.seconds / 2, picture.frames, picture.fps)
                if self.random and rng:
                    shots.append(_random_shot(picture, item, times, picture.crop_area, picture.size, rng))
                    continue
                for box in even_boxes(item.info.width / item.info.height, picture.test_crop, self.crops):
                    shots.append(Shot(times, box, picture.size, picture.size, picture.bicubic))
            views["video"] = source.pictures(shots)
        if sound:
            views["audio"] = _waves(source, item, [centre - sound.seconds / 2 for centre in centres], sound)
        return views


def _random_shot(picture: Picture, item: Item, times: list[float], area: Range, size: int, rng: Generator) -> Shot:
    box = random_box(item.info.width / item.info.height, area, picture.crop_aspect, rng)
    return Shot(times, box, size, size, picture.bicubic, exact=False)


def _waves(source: Source, item: Item, offsets: Sequence[float], sound: Sound) -> list[Wave]:
    """A window at each offset, looped if the item is shorter. Windows that are close share one read."""
    ranges = [sample_range(item.start, item.end, offset, sound.samples, sound.sample_rate) for offset in offsets]
    count = ranges[0][1]
    clusters: list[list[int]] = []
    for first in sorted({first for first, _ in ranges}):
        if not clusters or first - clusters[-1][-1] > count + sound.sample_rate:
            clusters.append([])
        clusters[-1].append(first)
    waves: dict[int, Wave] = {}
    for firsts in clusters:
        stretch = source.sound(firsts[0], firsts[-1] + count - firsts[0], sound.sample_rate)
        waves |= {first: stretch[first - firsts[0] :][:count] for first in firsts}
    return [waves[first] if count == sound.samples else np.resize(waves[first], sound.samples) for first, _ in ranges]
