"""Weight gradients as matrix products, for wide and temporal convolutions. A CPU's own kernel is far slower there."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_WIDE = 1 << 18  # weights; with fewer, copying the patches costs what the product saves
_ROWS = 4096  # patches that are copied at once


def _of_neighbours(x: Tensor, slopes: Tensor, weight: Tensor) -> Tensor:
    """For a padded 3x1 kernel, whose patches are the rows themselves, shifted by one line. Nothing is copied."""
    inputs, outputs = (each.permute(0, 2, 3, 1).flatten(1, 2) for each in (x, slopes))
    line, taps = x.shape[3], weight.new_zeros(3, *weight.shape[:2])
    taps[0].addbmm_(outputs[:, line:].mT, inputs[:, :-line])
    taps[1].addbmm_(outputs.mT, inputs)
    taps[2].addbmm_(outputs[:, :-line].mT, inputs[:, line:])
    return taps.permute(1, 2, 0)[..., None]


def _weight_gradient(x: Tensor, slopes: Tensor, weight: Tensor, stride: list[int], padding: list[int]) -> Tensor:
    outputs, inputs, height, width = weight.shape
    if (height, width, *stride, *padding) == (3, 1, 1, 1, 1, 0):
        return _of_neighbours(x, slopes, weight)
    pixels = x.permute(0, 2, 3, 1)
    if any(padding):
        pixels = functional.pad(pixels, (0, 0, padding[1], padding[1], padding[0], padding[0]))
    patches = pixels.unfold(1, height, stride[0]).unfold(2, width, stride[1]).permute(0, 1, 2, 4, 5, 3)
    count, total = max(_ROWS // slopes[0, 0].numel(), 1), weight.new_empty(outputs, height * width * inputs)
    for part, (a, b) in enumerate(zip(slopes.permute(0, 2, 3, 1).split(count), patches.split(count), strict=True)):
        total.addmm_(a.flatten(0, 2).T, b.reshape(-1, total.shape[1]), beta=min(part, 1))
    return total.view(outputs, height, width, inputs).permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: list[int], padding: list[int]) -> Tensor:
        context.save_for_backward(x, weight)
        context.steps = stride, padding
        return torch.conv2d(x, weight, None, stride, padding)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (x, weight), only_input = context.saved_tensors, [context.needs_input_grad[0], False, False]
        inputs, _, _ = torch.ops.aten.convolution_backward(
            gradients[0], x, weight, None, *context.steps, [1, 1], False, [0, 0], 1, only_input
        )
        return inputs, _weight_gradient(x, gradients[0], weight, *context.steps), None, None


def _gains(weight: Tensor) -> bool:
    return weight.ndim > 3 and weight.requires_grad and (weight.numel() >= _WIDE or weight.shape[2:4] == (3, 1))


def gains_from_products(network: nn.Module) -> bool:
    return any(map(_gains, network.parameters()))


class ProductGradients(TorchFunctionMode):
    """Inside it, every such 2D convolution gets its gradient that way, whatever module calls it."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and not kwargs:
            match args:
                case (x, weight, None, (_, _) as stride, (_, _) as padding, *rest) if rest in ([], [(1, 1), 1]):
                    if _gains(weight) and x.ndim == 4:
                        return _Convolution.apply(x, weight, stride, padding)
        return func(*args, **(kwargs or {}))
