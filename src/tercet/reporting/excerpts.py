"""Small thumbnails and playable excerpts of footage, to go inside a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image, ImageOps

from tercet.augment.mel import LogMel
from tercet.catalog.items import Item
from tercet.media.excerpt import Cut, Cutting, cut_out
from tercet.media.sound import Wave
from tercet.recipes.settings import Sound
from tercet.reporting.pages import inline, inline_picture
from tercet.runtime.pool import run_all

_THUMBNAIL = 48  # pixels
_RANGE, _QUIETEST = 16.0, -2.0  # in the natural log of power: 70 dB are shown, and silence stays dark


class Excerpt(NamedTuple):
    name: str
    picture: str  # a data URL; empty if the file can no longer be read
    thumbnail: str = ""
    clip: str = ""  # WebM, which every browser plays


class Wanted(NamedTuple):
    """The middle of an item. With no `seconds`, only a thumbnail."""

    root: Path
    item: Item
    height: int
    seconds: float = 0


def excerpts(wanted: Sequence[Wanted], workers: int | None) -> list[Excerpt]:
    cuts, names = [middle(*each) for each in wanted], [each.item.path for each in wanted]
    return list(map(_inlined, names, cuts, run_all(cut_out, cuts, workers), strict=True))


def middle(root: Path, item: Item, height: int, seconds: float) -> Cut:
    end = min(item.end, item.info.duration)
    length = max(min(seconds or 2, end - item.start), 0.1)
    start = max((item.start + end - length) / 2, 0)
    plays = bool(seconds) and not item.info.still
    return Cut(root / item.path, item.info, item.frame_rate, start, length, height, plays)


def spectrogram(sound: Wave, rate: int, size: tuple[int, int]) -> Image.Image:
    """On the mel scale, with low notes at the bottom."""
    settings = Sound(sample_rate=rate, hop=max(len(sound) // size[0], 1), mels=128, fft=2048, mean=0, std=1)
    power = LogMel(settings)(torch.from_numpy(sound)[None])[0, 0].flip(0)
    levels = (1 + (power - power.max().clamp(min=_QUIETEST)) / _RANGE).clamp(min=0)
    grey = Image.fromarray((255 * levels).byte().numpy()).resize(size)
    return ImageOps.colorize(grey, "#0b0820", "#fff3b0", "#b5367a")


def picture_of(cutting: Cutting, cut: Cut) -> Image.Image:
    if cutting.frame is not None:
        return Image.fromarray(cutting.frame)
    assert cutting.sound is not None
    return spectrogram(cutting.sound, cut.rate, (cut.height * 4 // 3, cut.height))


def _inlined(name: str, cut: Cut, cutting: Cutting | None) -> Excerpt:
    if cutting is None:
        return Excerpt(name, "")
    image = picture_of(cutting, cut)
    thumbnail = ImageOps.fit(image, (_THUMBNAIL, _THUMBNAIL))
    clip = inline(cutting.webm, "video/webm") if cutting.webm else ""
    return Excerpt(name, inline_picture(image), inline_picture(thumbnail), clip)
