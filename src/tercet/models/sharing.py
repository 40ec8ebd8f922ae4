"""Making several ranks' parts of a batch act as one batch: gathered rows, and synchronised batch norm."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tercet.runtime import ranks


class _SharedNorm(torch.autograd.Function):
    """Batch norm by given statistics of all ranks' samples, with the gradient that flows through those too."""

    @staticmethod
    def forward(context: Any, x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`scale` is one over the standard deviation. `x` is [V, B, C, ...], and the others [V, 1, C, 1, ...]."""
        context.save_for_backward(x, mean, scale, weight)
        return torch.addcmul(bias - mean * scale * weight, x, scale * weight).to(x.dtype)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, mean, scale, weight), [grad] = context.saved_tensors, gradients
        normal, axes = (x - mean).mul_(scale), [1, *range(3, x.ndim)]
        sums = torch.stack([grad.sum(axes, dtype=mean.dtype), (grad * normal).sum(axes)]).view(2, *mean.shape)
        shift, slope = ranks.mean(sums) * (mean.numel() / x.numel())
        inward = normal.mul_(-slope).add_(grad).sub_(shift).mul_(scale * weight)
        return inward.to(x.dtype), None, None, sums[1], sums[0]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        parts = [torch.empty_like(x) for _ in range(ranks.count())]
        distributed.all_gather(parts, x, ranks.group())
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return ranks.mean(gradients[0].contiguous()).chunk(ranks.count())[ranks.rank()] * ranks.count()


def gathered(x: Tensor) -> Tensor:
    """Every rank's rows [B, ...] as [ranks * B, ...]. Gradients flow back to each row's owner."""
    return x if ranks.count() == 1 else _Gather.apply(x.contiguous())


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    views: int = 1,
) -> Tensor:
    if not training:
        return functional.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    # Every rank has as many samples, so unlike PyTorch's own it needs no counts, and never waits for the device.
    x, kind = input.unflatten(0, (views, -1)), torch.promote_types(input.dtype, torch.float32)
    with torch.no_grad():
        spread, centre = torch.var_mean(x.to(kind), [1, *range(3, x.ndim)], correction=0)
        spreads, centres = gathered(torch.stack([spread, centre])[None]).unbind(1)
        between, mean = torch.var_mean(centres, 0, correction=0)
        variance = spreads.mean(0) + between
        if running_mean is not None and running_var is not None:
            values = ranks.count() * x.numel() // mean.numel()
            for its_mean, its_variance in zip(mean, variance * values / (values - 1), strict=True):
                running_mean.lerp_(its_mean, momentum)
                running_var.lerp_(its_variance, momentum)
    weight, bias = torch.ones_like(mean) if weight is None else weight, torch.zeros_like(mean) if bias is None else bias
    shape = (views, 1, -1) + (1,) * (input.ndim - 2)
    settings = (each.expand_as(mean).view(shape) for each in (mean, (variance + eps).rsqrt(), weight, bias))
    return _SharedNorm.apply(x, *settings).flatten(0, 1)  # type: ignore[no-any-return]


class SharedNorms(TorchFunctionMode):
    """Inside it, every batch norm takes its statistics over all ranks, whatever module calls it."""

    def __init__(self, views: int = 1) -> None:
        """A pass may hold several `views` of a batch, one after another. Each has statistics of its own."""
        super().__init__()
        self._batch_norm = partial(_batch_norm, views=views)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._batch_norm if func is functional.batch_norm else func)(*args, **(kwargs or {}))
