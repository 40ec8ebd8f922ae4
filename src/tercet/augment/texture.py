"""Sharpening, noise, dropout and rain, on clips [B, 3, T, H, W] in 0..1."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tercet.augment.colour import blend

NOISE_TABLE = 1 << 21


def _box_sum(x: Tensor) -> Tensor:
    """Over each 3x3 neighbourhood that lies inside the picture: [..., H - 2, W - 2]."""
    rows = (x[..., :-2] + x[..., 1:-1]).add_(x[..., 2:])
    return (rows[..., :-2, :] + rows[..., 1:-1, :]).add_(rows[..., 2:, :])


def _padded(x: Tensor) -> Tensor:
    return functional.pad(x.flatten(1, 2), (1, 1, 1, 1), mode="reflect").unflatten(1, x.shape[1:3])  # type: ignore[no-any-return]


def sharpness(x: Tensor, factor: Tensor) -> Tensor:
    """Pillow's and torchvision's: a blend with a smoothed copy, which leaves the border alone."""
    inner = x[..., 1:-1, 1:-1]
    blend(inner, _box_sum(x).add_(inner, alpha=4).div_(13), factor)
    return x


def sharpen(x: Tensor, weight: Tensor, lightness: Tensor) -> Tensor:
    """Blend in a filter whose centre is 8 + `lightness` and whose neighbours are -1."""
    return blend(x, x * (9 + lightness) - _box_sum(_padded(x)), 1 - weight)


def edges(x: Tensor, weight: Tensor) -> Tensor:
    """Blend in the 4-neighbour Laplacian."""
    p = _padded(x)
    neighbours = p[..., :-2, 1:-1] + p[..., 2:, 1:-1] + p[..., 1:-1, :-2] + p[..., 1:-1, 2:]
    return blend(x, neighbours.sub_(x, alpha=4), 1 - weight)


@functools.cache
def _noise_table(device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(NOISE_TABLE, np.float32)).to(
        device, non_blocking=True
    )


def _noise(seed: Tensor, *shape: int) -> Tensor:
    """Normal noise [B, *shape], read from one table at each sample's own place, and so the same on any device."""
    places = seed.view(-1, 1).long() + torch.arange(int(np.prod(shape)), device=seed.device)
    return _noise_table(seed.device)[places & (NOISE_TABLE - 1)].view(-1, *shape)


def _below(share: Tensor, noise: Tensor) -> Tensor:
    """1 for that share of the normal noise."""
    return (noise < 2**0.5 * (2 * share - 1).erfinv()).float()


def gaussian_noise(x: Tensor, sigma: Tensor, seed: Tensor) -> Tensor:
    """The same on all channels, as in imgaug."""
    return x.addcmul_(_noise(seed, 1, 1, *x.shape[-2:]), sigma).clamp_(0, 1)


def coarse_dropout(x: Tensor, chance: Tensor, cells: Tensor, seed: Tensor) -> Tensor:
    """Black out cells of a grid with up to 8 `cells` a side."""
    rows, columns = ((torch.arange(size, device=x.device) * cells.view(-1, 1) // size).long() for size in x.shape[-2:])
    dropped = _below(chance.view(-1, 1), _noise(seed, 64))
    return x.mul_(
        1 - dropped.gather(1, (8 * rows[:, :, None] + columns[:, None]).flatten(1)).view(-1, 1, 1, *x.shape[-2:])
    )


def rain(x: Tensor, density: Tensor, tilt: Tensor, speed: Tensor, seed: Tensor) -> Tensor:
    """Grey streaks over about `density` of the picture, `speed` of its height long, at `tilt` radians."""
    height, width = x.shape[-2:]
    length = (speed * height).clamp(min=2)
    rows, columns = torch.arange(height, device=x.device)[:, None], torch.arange(width, device=x.device)
    # Each slanted line of pixels is cut into streaks, beginning at a place of its own.
    line = (columns + rows * tilt.tan()).floor().long() + height
    noise = _noise(seed, (width + 2 * height) * (height // 2 + 3)).view(len(x), -1)
    along = rows / length + noise.gather(1, line.flatten(1) * (height // 2 + 3)).view(line.shape) % 1
    streak = line * (height // 2 + 3) + along.long() + 1
    drops = _below(density, noise.gather(1, streak.flatten(1)).view(streak.shape))
    return x.lerp_(torch.full_like(density, 0.8), drops * 0.7 * (along % 1))
