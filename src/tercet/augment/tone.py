"""Operations on the tones of clips [B, 3, T, H, W] in 0..1. Those that torchvision has match it, frame by frame."""

import torch
from torch import Tensor


def invert(x: Tensor) -> Tensor:
    return x.neg_().add_(1)


def _at_least(x: Tensor, threshold: Tensor) -> Tensor:
    """1 or 0. Arithmetic on it is several times faster on a CPU than `where`."""
    return torch.ge(x, threshold, out=torch.empty_like(x))


def solarise(x: Tensor, threshold: Tensor) -> Tensor:
    return torch.sub(_at_least(x, threshold), x, out=x).abs_()


def solarise_add(x: Tensor, amount: Tensor) -> Tensor:
    """Lighten the darker half of the range."""
    return x.addcmul_(_at_least(x, torch.full_like(amount, 0.5)).sub_(1), -amount).clamp_(0, 1)


def _bytes(x: Tensor) -> Tensor:
    return x.mul_(255).round_()


def posterise(x: Tensor, bits: Tensor) -> Tensor:
    step = 2 ** (8 - bits)
    return _bytes(x).div_(step).floor_().mul_(step / 255)


def autocontrast(x: Tensor) -> Tensor:
    low, high = x.amin((3, 4), keepdim=True), x.amax((3, 4), keepdim=True)
    flat = high == low
    return x.sub_(low.masked_fill(flat, 0)).div_((high - low).masked_fill(flat, 1))


def equalise(x: Tensor) -> Tensor:
    """Pillow's histogram equalisation of each plane."""
    planes = _bytes(x).flatten(0, 2).flatten(1).long()
    counts = x.new_zeros(len(planes), 256).scatter_add_(1, planes, x.new_ones(1).expand(planes.shape))
    below = counts.cumsum(1) - counts
    step = below.masked_fill(counts == 0, 0).amax(1, keepdim=True) // 255  # the brightest level does not count
    table = ((below + step // 2) // step.clamp(min=1)).clamp(max=255)
    return (torch.where(step > 0, table, torch.arange(256, device=x.device)) / 255).gather(1, planes).view(x.shape)


def snow(x: Tensor, threshold: Tensor, factor: Tensor) -> Tensor:
    """Multiply HLS lightness below `threshold` by `factor`, keeping hue and saturation."""
    light = (x.amin(1, keepdim=True) + x.amax(1, keepdim=True)) / 2
    lighter = torch.where(light < threshold, (light * factor).clamp(max=1), light)
    # At a given saturation, chroma is in proportion to the distance from black or white.
    room, new_room = (0.5 - (level - 0.5).abs() for level in (light, lighter))
    return x.sub_(light).mul_(new_room / room.clamp(min=1e-6)).add_(lighter).clamp_(0, 1)
