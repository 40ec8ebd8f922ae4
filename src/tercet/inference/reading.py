"""A worker's part: from stretches to their windows' pixels and samples."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.catalog.items import Item
from tercet.errors import MediaError
from tercet.inference.stretches import LONG, Stretch, Windows
from tercet.loading.corpus import Store
from tercet.loading.crops import even_boxes, resized_then_cut, uncut_size
from tercet.loading.timing import frame_times
from tercet.loading.views import random_shot, waves
from tercet.media.render import Box, Shot
from tercet.media.source import Source
from tercet.recipes.settings import Picture, Sound

type Stores = Path | Mapping[str, Store]  # a folder, or a store for each facet
type Read = NDArray[Any] | str  # uint8 [windows, 3, T, H, W] or float32 [windows, samples]; or why there are none

_VALUES_PER_JOB, _STRETCHES_PER_JOB = 2_000_000, 64
_FOOTAGE_PER_JOB = 600_000  # pixels times seconds, which take about a tenth of a second to decode
_SHORTEST_SOUND = 0.1  # seconds; anything shorter is looped, since some networks need that much


def jobs_of(plan: Windows, stretches: Iterable[Stretch]) -> Iterator[list[Stretch]]:
    """Small enough in memory, and in decoding to share out a few large files. One file's cells stay together."""
    job, values, footage = list[Stretch](), 0, 0.0
    for stretch in stretches:
        is_full = values >= _VALUES_PER_JOB or len(job) >= _STRETCHES_PER_JOB
        if is_full or (footage >= _FOOTAGE_PER_JOB and stretch.item.path != job[-1].item.path):
            yield job
            job, values, footage = [], 0, 0.0
        job.append(stretch)
        footage += max(stretch.end - stretch.start, 0.1) * stretch.item.info.width * stretch.item.info.height
        values += plan.values(stretch)
    if job:
        yield job


def read_job(plan: Windows, stores: Stores, job: list[Stretch]) -> list[tuple[Stretch, Read]]:
    """Each file is opened once, and each of its tracks decoded in one pass."""
    found: list[tuple[Stretch, Read]] = []
    for item, group in itertools.groupby(job, lambda stretch: stretch.item):
        stretches = list(group)
        store = Store(stores) if isinstance(stores, Path) else stores[item.facet]
        try:
            with store.open(item) as source:
                by_track = itertools.groupby(stretches, lambda stretch: stretch.modality)
                windows = [each for _, some in by_track for each in _read_track(plan, source, list(some))]
            found += zip(stretches, windows, strict=True)
        except MediaError as error:
            found += [(stretch, str(error)) for stretch in stretches]
    return found


def _read_track(plan: Windows, source: Source, stretches: Sequence[Stretch]) -> list[NDArray[Any]]:
    part = plan.parts[stretches[0].modality]
    if isinstance(part, Sound):
        return _read_sound(part, source, stretches)
    shots = [_shots(plan, part, stretch) for stretch in stretches]
    pictures = iter(source.pictures(list(itertools.chain(*shots))))
    return [np.stack(list(itertools.islice(pictures, len(each)))) for each in shots]


def _read_sound(sound: Sound, source: Source, stretches: Sequence[Stretch]) -> list[NDArray[Any]]:
    def samples_of(stretch: Stretch) -> int:
        seconds = min(stretch.span, sound.stride) if stretch.span and sound.stride else sound.seconds
        return round(max(seconds, _SHORTEST_SOUND if stretch.span else 0) * sound.sample_rate)

    found, item = [], stretches[0].item
    for samples, group in itertools.groupby(stretches, samples_of):
        centres = [stretch.centres for stretch in group]
        offsets = [centre - item.start - samples / sound.sample_rate / 2 for centre in itertools.chain(*centres)]
        windows = iter(waves(source, item, offsets, samples, sound.sample_rate))
        found += [np.stack(list(itertools.islice(windows, len(each)))) for each in centres]
    return found


def _shots(plan: Windows, picture: Picture, stretch: Stretch) -> list[Shot]:
    item = stretch.item
    picture = picture.at_rate(item.fps)
    starts = [centre - item.start - picture.seconds / 2 for centre in stretch.centres]
    clips = [frame_times(item.start, item.end, start, picture.frames, picture.fps) for start in starts]
    if plan.random:
        rng = np.random.default_rng([plan.seed, stretch.seed, 1])
        return [random_shot(picture, item, times, picture.crop_area, picture.size, rng) for times in clips]
    if plan.uncut:
        size = uncut_size(item.info.width, item.info.height, picture.size / picture.test_crop)
        return [Shot(times, Box(), *size, picture.bicubic) for times in clips]
    # One frame that stands for some seconds of a long video may be any of theirs.
    may_skim = picture.frames == 1 and item.info.duration > LONG
    slack = max(stretch.span / 2 - 1 / picture.fps, 0) if may_skim else 0
    options: dict[str, Any] = {"as_libraries": picture.framing != "square", "slack": slack}
    boxes = _boxes(picture, item, plan.crops)
    return [
        Shot(times, box, picture.size, picture.size, picture.bicubic, **options) for times in clips for box in boxes
    ]


def _boxes(picture: Picture, item: Item, crops: int) -> list[Box]:
    width, height, share = item.info.width, item.info.height, picture.test_crop
    if picture.framing == "square" or crops > 1:
        return even_boxes(width / height, share, crops)
    if picture.framing == "whole":
        return [Box((1 - share) / 2, (1 - share) / 2, share, share)]
    return [resized_then_cut(width, height, picture.size, share, round if picture.framing == "timm" else math.floor)]
