"""Making several ranks' parts of a batch act as one batch: gathered rows, and synchronised batch norm."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.nn.modules._functions import SyncBatchNorm
from torch.overrides import TorchFunctionMode

from tercet.runtime import ranks


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return ranks.mean(x)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return ranks.mean(gradients[0].contiguous())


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
) -> Tensor:
    if not training:
        return functional.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    if input.is_cuda:  # PyTorch's fused kernels, which exist for CUDA alone
        settings = (eps, momentum, ranks.group(), ranks.count())
        return SyncBatchNorm.apply(input, weight, bias, running_mean, running_var, *settings)  # type: ignore[no-any-return]
    x, shape = input.to(torch.promote_types(input.dtype, torch.float32)), (-1,) + (1,) * (input.ndim - 2)
    spread, centre = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
    # In doubles, since the variance is a difference of squares. Every rank has as many samples.
    mean, square = _Mean.apply(torch.stack([centre.double(), spread + centre.double().square()]))
    mean, variance = mean.to(x.dtype), (square - mean.square()).to(x.dtype)
    if running_mean is not None and running_var is not None:
        values = ranks.count() * x.numel() // x.shape[1]
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * values / (values - 1), momentum)
    scale: Tensor = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift: Tensor = (0 if bias is None else bias) - mean * scale
    return torch.addcmul(shift.view(shape), x, scale.view(shape)).to(input.dtype)


class SharedNorms(TorchFunctionMode):
    """Inside it, every batch norm takes its statistics over all ranks, whatever module calls it."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is functional.batch_norm else func)(*args, **(kwargs or {}))
