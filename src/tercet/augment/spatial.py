"""Operations that move, smooth or hide parts of clips [B, 3, T, H, W]."""

import functools

import torch
from torch import Tensor
from torch.nn import functional


def flip(x: Tensor) -> Tensor:
    return x.flip(-1)


def blur(x: Tensor, sigma: Tensor, *, kernel: int) -> Tensor:
    """A Gaussian blur with reflected edges. On a CPU, adding shifted copies beats a grouped convolution."""
    reach = min(kernel // 2, *(side - 1 for side in x.shape[-2:]))
    offsets = torch.arange(-reach, reach + 1, device=x.device).view(-1, 1, 1, 1, 1, 1)
    taps = (-0.5 * (offsets / sigma) ** 2).softmax(0)
    blurred = functional.pad(x.flatten(1, 2), (reach,) * 4, mode="reflect").view(
        *x.shape[:3], x.shape[3] + 2 * reach, -1
    )
    if x.device.type != "cpu":
        weights = taps.flatten(1).T[:, None].expand(-1, x.shape[1] * x.shape[2], -1).flatten(0, 1)
        planes = blurred.flatten(0, 2)[None]
        for each in (weights[:, None, :, None], weights[:, None, None]):
            planes = functional.conv2d(planes, each, groups=len(weights))
        return planes.view(x.shape)
    for axis in (3, 4):
        shifted = blurred.unfold(axis, x.shape[axis], 1).transpose(axis, 5).unbind(5)
        blurred = shifted[0] * taps[0]
        for copy, tap in zip(shifted[1:], taps[1:], strict=True):
            blurred.addcmul_(copy, tap)
    return blurred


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


@functools.cache
def _grey(device: torch.device) -> Tensor:
    return (torch.tensor([125, 123, 114]).view(3, 1, 1, 1) / 255).to(device, non_blocking=True)


def grey_square(x: Tensor, across: Tensor, down: Tensor, share: Tensor) -> Tensor:
    """AutoAugment's cutout, whose side is a share of the width."""
    return fill_square(x, across, down, (share * x.shape[-1]).round(), _grey(x.device))


def _resample(x: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """The nearest pixel to each place, given from the top left corner; black outside the picture."""
    height, width = x.shape[-2:]
    across, down = torch.broadcast_tensors(across * (2 / width) - 1, down * (2 / height) - 1)
    grid = torch.stack([across, down], -1).view(-1, height, width, 2)
    return functional.grid_sample(x.flatten(1, 2), grid, "nearest", align_corners=False).view(x.shape)


def _centres(x: Tensor) -> tuple[Tensor, Tensor]:
    height, width = x.shape[-2:]
    return torch.arange(0.5, width, device=x.device), torch.arange(0.5, height, device=x.device)[:, None]


def shear_x(x: Tensor, slope: Tensor) -> Tensor:
    across, down = _centres(x)
    return _resample(x, across + slope * down, down)


def shear_y(x: Tensor, slope: Tensor) -> Tensor:
    across, down = _centres(x)
    return _resample(x, across, down + slope * across)


def translate_x(x: Tensor, share: Tensor) -> Tensor:
    across, down = _centres(x)
    return _resample(x, across - (share * x.shape[-1]).trunc(), down)


def translate_y(x: Tensor, share: Tensor) -> Tensor:
    across, down = _centres(x)
    return _resample(x, across, down - (share * x.shape[-2]).trunc())


def rotate(x: Tensor, degrees: Tensor) -> Tensor:
    """Anticlockwise, about the centre."""
    (across, down), middle_x, middle_y = _centres(x), x.shape[-1] / 2, x.shape[-2] / 2
    across, down, cos, sin = across - middle_x, down - middle_y, degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return _resample(x, across * cos + middle_x - down * sin, across * sin + middle_y + down * cos)


def rotate_mirrored(x: Tensor, degrees: Tensor) -> Tensor:
    """The corners are filled by mirroring, so that a network cannot tell a turned picture by them."""
    angles, aspect = degrees.flatten().deg2rad(), x.shape[4] / x.shape[3]
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    matrices = torch.stack([cos, -sin / aspect, zero, sin * aspect, cos, zero], 1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, [len(x), 1, *x.shape[3:]], align_corners=False)
    return functional.grid_sample(x.flatten(1, 2), grid, padding_mode="reflection", align_corners=False).view(x.shape)


def only_still(x: Tensor) -> Tensor:
    return x[:, :, :1].expand_as(x).contiguous()


def only_motion(x: Tensor) -> Tensor:
    """A picture has no motion, and stays as it is."""
    return x - x[:, :, :1] if x.shape[2] > 1 else x
