"""What a worker reads for one item: decoded, cropped and resized, but not yet augmented."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tercet.catalog.items import Item
from tercet.loading.crops import random_box
from tercet.loading.timing import draw_starts, frame_times, sample_range
from tercet.media.render import Shot
from tercet.media.sound import Wave
from tercet.media.source import Source
from tercet.recipes.fields import Range
from tercet.recipes.settings import Picture, Recipe

# "video" and "local" have uint8 [3, T, H, W] for each view, and "audio" float32 [samples].
Views = dict[str, Sequence[NDArray[Any]]]


@dataclass(frozen=True)
class TrainingViews:
    """The random views that a recipe's method learns from."""

    recipe: Recipe

    def read(self, source: Source, item: Item, rng: Generator, modalities: Sequence[str]) -> tuple[Views, float]:
        """The views, and the place of the first one's middle in the item, from 0 to 1."""
        picture = self.recipe.picture.at_rate(item.fps) if self.recipe.picture and "video" in modalities else None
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
                random_shot(picture, item, stretch, area, size, rng)
                for times, area, size in crops
                for stretch in ([[time] for time in times] if picture.per_frame else [times])
            ]
            pixels = source.pictures(shots)
            if parts > 1:
                pixels = [np.concatenate(frames, 1) for frames in itertools.batched(pixels, parts, strict=True)]
            views = {name: part for name, part in (("video", pixels[:count]), ("local", pixels[count:])) if part}
        if sound:
            views["audio"] = waves(source, item, starts[-1], sound.samples, sound.sample_rate)
        return views, min((starts[0][0] + lengths[0] / 2) / max(item.end - item.start, 1e-9), 1.0)


def random_shot(picture: Picture, item: Item, times: list[float], area: Range, size: int, rng: Generator) -> Shot:
    aspect = item.info.width / item.info.height
    whole = min(aspect, 1 / aspect) if picture.crop_of == "square" else 1
    box = random_box(aspect, (whole * area[0], whole * area[1]), picture.crop_aspect, rng)
    return Shot(times, box, size, size, picture.bicubic, exact=False)


def waves(source: Source, item: Item, offsets: Sequence[float], samples: int, rate: int) -> list[Wave]:
    """A window at each offset, looped if the item is shorter. Windows that are close share one read."""
    ranges = [sample_range(item.start, item.end, offset, samples, rate) for offset in offsets]
    count = ranges[0][1]
    clusters: list[list[int]] = []
    for first in sorted({first for first, _ in ranges}):
        if not clusters or first - clusters[-1][-1] > count + rate:
            clusters.append([])
        clusters[-1].append(first)
    found: dict[int, Wave] = {}
    for firsts in clusters:
        stretch = source.sound(firsts[0], firsts[-1] + count - firsts[0], rate)
        found |= {first: stretch[first - firsts[0] :][:count] for first in firsts}
    return [found[first] if count == samples else np.resize(found[first], samples) for first, _ in ranges]
