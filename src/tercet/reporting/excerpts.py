"""Small thumbnails and playable excerpts of footage, to go inside a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from tercet.augment.mel import LogMel
from tercet.catalog.items import Item
from tercet.media.excerpt import Cut, Cutting, cut_out
from tercet.recipes.settings import Sound
from tercet.reporting.pages import inline, inline_picture
from tercet.reporting.sheets import spectrograms
from tercet.runtime.pool import run_all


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
    cuttings = run_all(cut_out, [_middle(*each) for each in wanted], workers)
    return [_inlined(each, cutting) for each, cutting in zip(wanted, cuttings, strict=True)]


def _middle(root: Path, item: Item, height: int, seconds: float) -> Cut:
    end = min(item.end, item.info.duration)
    length = max(min(seconds or 2, end - item.start), 0.1)
    start = max((item.start + end - length) / 2, 0)
    plays = bool(seconds) and not item.info.still
    return Cut(root / item.path, item.info, item.frame_rate, start, length, height, plays)


def _inlined(wanted: Wanted, cutting: Cutting | None) -> Excerpt:
    name = wanted.item.path
    if cutting is None:
        return Excerpt(name, "")
    if cutting.frame is not None:
        image = Image.fromarray(cutting.frame)
    else:
        [image] = spectrograms(LogMel(Sound())(torch.from_numpy(cutting.sound)[None]), wanted.height)
    if not cutting.webm:
        return Excerpt(name, inline_picture(image))
    return Excerpt(name, inline_picture(image), inline(cutting.webm, "video/webm"), cutting.frame is not None)
