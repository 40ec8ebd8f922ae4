"""CrissCross's sound augmentation (Table S2): gain, log-mel, time warp, masks and crop, in that order."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from tercet.augment.extractor import Extractor
from tercet.augment.mel import LogMel
from tercet.augment.plugged import PluggedOperation
from tercet.augment.spatial import within
from tercet.augment.stages import Stage, chunks, run
from tercet.recipes.settings import Sound, SoundAugment

_TAPS = 4


def _bicubic(places: Tensor, first: Tensor, count: Tensor, length: int) -> Tensor:
    """The matrix [B, 1, len(places), length] that resamples a stretch of an axis at `places` within it.

    As in PyTorch's bicubic resizing, the stretch's ends repeat. Where it overhangs the axis, it is zero.
    """
    taps = places.floor()[..., None] + torch.arange(-1, _TAPS - 1, device=places.device)
    gap = (taps - places[..., None]).abs()
    weights = torch.where(gap <= 1, (1.25 * gap - 2.25) * gap * gap + 1, ((3.75 - 0.75 * gap) * gap - 6) * gap + 3)
    index = torch.minimum(taps.clamp(min=0), count[..., None] - 1) + first[..., None]
    weights = weights * ((index >= 0) & (index < length))
    matrix = places.new_zeros(*places.shape, length)
    return matrix.scatter_add_(-1, index.clamp(0, length - 1).long(), weights)[:, 0]


def _stretch(first: Tensor, count: Tensor, length: int) -> Tensor:
    places = (torch.arange(length, device=first.device) + 0.5) * (count / length) - 0.5
    return _bicubic(places, first, count, length)


def crop(x: Tensor, top: Tensor, height: Tensor, left: Tensor, width: Tensor) -> Tensor:
    """Cut a box from [B, 1, mels, frames], which it may overhang, and resize it back."""
    return _stretch(top, height, x.shape[2]) @ x @ _stretch(left, width, x.shape[3]).transpose(2, 3)


def time_warp(x: Tensor, point: Tensor, moved: Tensor) -> Tensor:
    """Move frame `point` to `moved`, resizing what lies on each side of it."""
    length = x.shape[3]
    frames = torch.arange(length, device=x.device)
    after = frames >= moved
    first, count = after * point, torch.where(after, length - point, point)
    places = (frames - after * moved + 0.5) * count / torch.where(after, length - moved, moved) - 0.5
    return x @ _bicubic(places, first, count, length).transpose(2, 3)


def mask_time(x: Tensor, first: Tensor, count: Tensor) -> Tensor:
    mask = within(x.shape[3], first, count)
    mean = x.mean((2, 3), keepdim=True)
    return x.mul_(1 - mask).add_(mask * mean)


def mask_frequency(x: Tensor, first: Tensor, count: Tensor) -> Tensor:
    return mask_time(x.transpose(2, 3), first, count).transpose(2, 3)


def stretches(x: Tensor, share: float, places: NDArray[np.float64]) -> Tensor:
    """A `share` of each spectrogram's length, from its own place between 0 and 1."""
    length = max(round(share * x.shape[3]), 1)
    frames = torch.from_numpy((places * (x.shape[3] - length + 1)).astype(int)[:, None] + np.arange(length))
    return x.take_along_dim(frames.to(x.device, non_blocking=True)[:, None, None], 3)


class SoundPipeline:
    """With no augmentation, it only makes the log-mel."""

    def __init__(self, sound: Sound, augment: SoundAugment | None, device: torch.device) -> None:
        self._sound, self._augment = sound, augment
        self._log_mel = Extractor(sound) if sound.hub else LogMel(sound).to(device)
        self._on_waves = [PluggedOperation(step, device) for step in augment.waveform.values()] if augment else []
        self._on_maps = [PluggedOperation(step, device) for step in augment.spectrogram.values()] if augment else []

    def __call__(self, waves: Tensor, rng: Generator, total: int | None = None, first: int = 0) -> Tensor:
        """[B, samples] to [B, 1, mels, frames]. The waves are those from `first` on, in a batch of `total`."""
        total, frames = total or len(waves), 1 + waves.shape[1] // self._sound.hop
        everyone = np.ones(total, bool)
        to_spectrogram, after = [Stage(self._log_mel, everyone)], []
        if augment := self._augment:
            gain = rng.uniform(1 - augment.gain, 1 + augment.gain, total)
            to_spectrogram[:0] = [
                Stage(torch.mul, everyone, [gain]),
                *(each.stage(rng, total) for each in self._on_waves),
            ]
            if not self._sound.hub:  # whose front ends may pad, or give no spectrogram at all
                after = list(_draw(augment, rng, total, self._sound.mels, frames))
            after += [each.stage(rng, total) for each in self._on_maps]
        x = waves
        for stages in (to_spectrogram, after):  # apart, because many more spectrograms than waves fit the cache
            x = torch.cat([run(stages, x[part], first + part.start) for part in chunks(x)])
        return x


def _draw(augment: SoundAugment, rng: Generator, count: int, mels: int, frames: int) -> Iterator[Stage]:
    everyone = np.ones(count, bool)
    if reach := min(augment.warp, (frames - 2) // 2):
        point = rng.integers(reach + 1, frames - reach, count)
        yield Stage(time_warp, everyone, [point, point + rng.integers(-reach, reach + 1, count)])
    for operation, masks, length in (
        (mask_frequency, augment.frequency_masks, mels),
        (mask_time, augment.time_masks, frames),
    ):
        for _ in range(masks.count):
            size = rng.integers(min(masks.size, length) + 1, size=count)
            yield Stage(operation, everyone, [rng.integers(length - size + 1), size])
    if augment.crop:
        canvas = int(frames * augment.canvas)
        height = (rng.uniform(*augment.crop, count) * mels).astype(int).clip(1, mels)
        width = (rng.uniform(*augment.crop, count) * frames).astype(int).clip(1, canvas)
        left = rng.integers(canvas - width + 1) - (canvas - frames) // 2
        yield Stage(crop, everyone, [rng.integers(mels - height + 1), height, left, width])
