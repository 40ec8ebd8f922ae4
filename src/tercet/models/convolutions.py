"""The (2+1)D convolutions, run as 2D ones or as matrix products. A CPU's 3D kernels reach a third of their speed."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.models.backbone import as_frames, as_maps


def _shifted_products(rows: Tensor, taps: Tensor, step: int) -> Tensor:
    """`rows` [B, T * step, I] through `taps` [3, I, O], which apply to the frame before, the same one and the next."""
    out = rows @ taps[1]
    if rows.shape[1] > step:
        out[:, step:].baddbmm_(rows[:, :-step], taps[0].expand(len(rows), -1, -1))
        out[:, :-step].baddbmm_(rows[:, step:], taps[2].expand(len(rows), -1, -1))
    return out


class _OverTime(torch.autograd.Function):
    """Written out, because autograd would copy each shifted slice."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        rows, taps = x.permute(0, 2, 3, 1).flatten(1, 2), weight[..., 0].permute(2, 1, 0).contiguous()
        context.save_for_backward(rows, taps)
        out = _shifted_products(rows, taps, x.shape[3]).view(len(x), *x.shape[2:], -1)
        return out.permute(0, 3, 1, 2).detach()  # no view, so that it may be changed in place

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (rows, taps), (length, step) = context.saved_tensors, gradients[0].shape[2:]
        slopes, changes = gradients[0].permute(0, 2, 3, 1).flatten(1, 2).contiguous(), torch.zeros_like(taps)
        torch.mm(rows.flatten(0, 1).T, slopes.flatten(0, 1), out=changes[1])
        if length > 1:
            changes[0].addbmm_(rows[:, :-step].mT, slopes[:, step:])
            changes[2].addbmm_(rows[:, step:].mT, slopes[:, :-step])
        inputs = _shifted_products(slopes, taps.flip(0).mT, step).unflatten(1, (length, step))
        return inputs.permute(0, 3, 1, 2), changes.permute(2, 1, 0)[..., None]


def over_time(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """[B, I, T, H * W] through a padded kernel [O, I, 3, 1]."""
    if x.is_cpu and stride == 1 and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()):
        y: Tensor = _OverTime.apply(x, weight)
        return y if bias is None else y.add_(bias[:, None, None])
    return functional.conv2d(x, weight, bias, (stride, 1), (1, 0))


class TemporalConv(nn.Conv2d):
    """3x1x1, on clips seen as [B, C, T, H * W]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, (3, 1), padding=(1, 0), bias=False)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return over_time(input, weight, bias, 1)


class FlatConv3d(nn.Conv3d):
    """A Conv3d whose kernel is 1 x k x k or 3x1x1. In channels-last order, seeing it as a 2D one copies nothing."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.kernel_size[0] == 1:
            frames = as_frames(input[:, :, :: self.stride[0]])
            return as_maps(functional.conv2d(frames, weight[:, :, 0], bias, self.stride[1:], self.padding[1:]), input)
        return over_time(input.flatten(3), weight[..., 0], bias, self.stride[0]).unflatten(3, input.shape[3:])  # type: ignore[no-any-return]
