"""Operations that move, smooth or hide parts of clips [B, 3, T, H, W]."""

import torch
from torch import Tensor
from torch.nn import functional


def flip(x: Tensor) -> Tensor:
    return x.flip(-1)


def blur(x: Tensor, sigma: Tensor, *, kernel: int) -> Tensor:
    """A Gaussian blur with reflected edges, as two grouped convolutions that give each sample its own sigma."""
    height, width = x.shape[-2:]
    reach = min(kernel // 2, height - 1, width - 1)
    offsets = torch.arange(-reach, reach + 1, device=x.device)
    taps = (-0.5 * (offsets / sigma.view(-1, 1)) ** 2).softmax(1)
    # Far taps underflow to subnormal numbers, on which a CPU is many times slower.
    taps = taps.masked_fill(taps < 1e-12, 0).repeat_interleave(x.shape[1] * x.shape[2], 0)
    planes = functional.pad(x.reshape(1, -1, height, width), (reach,) * 4, mode="reflect")
    planes = functional.conv2d(planes, taps[:, None, None, :], groups=len(taps))
    return functional.conv2d(planes, taps[:, None, :, None], groups=len(taps)).view(x.shape)


def within(length: int, first: Tensor, count: Tensor) -> Tensor:
    """1 from `first` for `count` places along the last axis, and 0 elsewhere."""
    places = torch.arange(length, device=first.device)
    return ((places >= first) & (places < first + count)).float()


def fill_square(x: Tensor, across: Tensor, down: Tensor, side: Tensor, value: Tensor) -> Tensor:
    """The centre is in fractions of the picture, and the side in pixels. The edges clip the square."""
    height, width = x.shape[-2:]
    columns = within(width, (across * width).floor() - side // 2, side)
    rows = within(height, (down * height).floor() - side // 2, side)
    return x.lerp_(value, rows.transpose(-1, -2) * columns)


def cutout(x: Tensor, across: Tensor, down: Tensor, side: Tensor) -> Tensor:
    return fill_square(x, across, down, side, x[:, :, 0].flatten(2).mean(2).mean(1).view_as(side))
