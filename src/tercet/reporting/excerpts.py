"""Small thumbnails and playable excerpts of footage, to go inside a page."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from tercet.augment.mel import LogMel
from tercet.data.items import Item
from tercet.errors import MediaError
from tercet.media.render import Box, Shot
from tercet.media.source import open_source
from tercet.media.writing import write_clip
from tercet.parallel import run_all
from tercet.recipes.settings import Sound
from tercet.reporting.pages import inline, inline_picture
from tercet.reporting.sheets import spectrograms

_FPS, _RATE = 8, 16000


class Excerpt(NamedTuple):
    name: str
    picture: str  # a data URL; empty if the file can no longer be read
    clip: str = ""  # WebM, which every browser plays
    moves: bool = False


class Wanted(NamedTuple):
    """The middle of an item. With no `seconds`, only a thumbnail."""

    root: Path
    item: Item
    height: int
    seconds: float = 0


def excerpts(wanted: Sequence[Wanted], workers: int | None) -> list[Excerpt]:
    return list(run_all(_excerpt, wanted, workers))


def _excerpt(wanted: Wanted) -> Excerpt:
    root, item, height, seconds = wanted
    end, info = min(item.end, item.info.duration), item.info
    length = max(min(seconds or 2, end - item.start), 0.1)
    start, plays = max((item.start + end - length) / 2, 0), bool(seconds) and not info.still
    frames, sound = np.zeros((0, 0, 0, 3), np.uint8), None
    try:
        with open_source(root / item.path, info, item.frame_rate) as source:
            if info.width:
                width = 2 * round(min(max(info.width / info.height, 0.5), 2) * height / 2)
                times = [start + n / _FPS for n in range(math.ceil(length * _FPS))] if plays else [start + length / 2]
                frames = source.pictures([Shot(times, Box(), width, height)])[0].transpose(1, 2, 3, 0)
            if info.has_track and (plays or not info.width):
                sound = source.sound(round(start * _RATE), round(length * _RATE), _RATE)
    except MediaError:
        return Excerpt(item.path, "")
    if info.width:
        image = Image.fromarray(frames[len(frames) // 2])
    else:
        [image] = spectrograms(LogMel(Sound())(torch.from_numpy(sound)[None]), height)
    if not plays:
        return Excerpt(item.path, inline_picture(image))
    write_clip(buffer := io.BytesIO(), "webm", frames, _FPS, sound, _RATE)
    return Excerpt(item.path, inline_picture(image), inline(buffer.getvalue(), "video/webm"), bool(info.width))
