"""Colour operations on clips [B, 3, T, H, W] in 0..1. Each matches torchvision's, frame by frame."""

import torch
from torch import Tensor


def luma(x: Tensor) -> Tensor:
    """[B, 1, T, H, W]"""
    red, green, blue = x.chunk(3, dim=1)
    return red.mul(0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def grey(x: Tensor) -> Tensor:
    return x.copy_(luma(x))


def blend(x: Tensor, other: Tensor, factor: Tensor) -> Tensor:
    """`other` at a factor of 0, `x` at 1, and an exaggeration beyond."""
    return x.mul_(factor).add_(other * (1 - factor)).clamp_(0, 1)


def brightness(x: Tensor, factor: Tensor) -> Tensor:
    return x.mul_(factor).clamp_(0, 1)


def contrast(x: Tensor, factor: Tensor) -> Tensor:
    return blend(x, luma(x.mean((3, 4), keepdim=True)), factor)


def saturation(x: Tensor, factor: Tensor) -> Tensor:
    return blend(x, luma(x), factor)


def hue(x: Tensor, turns: Tensor) -> Tensor:
    """Rotate the hue without the trip through HSV, whose branches are slow.

    A pixel keeps its lowest and highest values, and moves along the hexagon of colours between them.
    """
    red, green, blue = x.split(1, dim=1)
    low = x.amin(1, keepdim=True)
    chroma = x.amax(1, keepdim=True).sub_(low)
    # In sixths of a turn from red: positive by way of green, negative by way of blue.
    angle = (green + blue).sub_(red).sub_(low).div_(chroma + 1e-12).add_(1).clamp_(0, 3).copysign_(green - blue)
    primaries = torch.arange(0, 6, 2, device=x.device).view(1, 3, 1, 1, 1)
    torch.add(angle, (6 * turns - primaries + 3) % 6 - 3, out=x)
    # A channel is full within one sixth of its primary, and empty beyond two.
    return torch.addcmul(low, x.abs_().sub_(3).abs_().sub_(1).clamp_(0, 1), chroma, out=x)


def normalise(x: Tensor, *, mean: Tensor, std: Tensor) -> Tensor:
    """`mean` and `std` are [3, 1, 1, 1]."""
    return x.sub_(mean).mul_(1 / std)
