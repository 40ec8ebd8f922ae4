"""Running operations on a batch in which every sample has drawn its own.

Draws are made on the host for the whole global batch, so they do not depend on how it is divided,
and the device is never asked which samples an operation applies to.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Takes a batch, which it may overwrite, and a tensor [B, 1, ...] for each parameter.
Operation = Callable[..., Tensor]
Values = NDArray[Any]

_CACHE_FLOATS = 300_000  # per thread


class Stage(NamedTuple):
    operation: Operation
    chosen: NDArray[np.bool_]  # [B]
    values: Sequence[Values] = ()  # each [B]


def chunks(batch: Tensor) -> Iterator[slice]:
    """On a CPU, parts that stay in the cache through a whole pipeline, which is several times faster."""
    size = len(batch)
    if batch.device.type == "cpu":
        size = max(1, _CACHE_FLOATS * torch.get_num_threads() // batch[0].numel())
    return (slice(first, min(first + size, len(batch))) for first in range(0, len(batch), size))


def run(stages: Sequence[Stage], x: Tensor, first: int = 0) -> Tensor:
    """Apply `stages` to `x`, which holds the samples from `first` on and may be overwritten."""
    count, shape = len(x), (-1,) + (1,) * (x.ndim - 1)
    for operation, chosen, values in stages:
        rows = chosen[first : first + count].nonzero()[0]
        if len(rows) == 0:
            continue
        parameters = [_send(column[rows + first].astype(np.float32).reshape(shape), x) for column in values]
        if len(rows) == count:
            x = operation(x, *parameters)
        else:
            index = _send(rows, x)
            x.index_copy_(0, index, operation(x.index_select(0, index), *parameters))
    return x


def _send(values: Values, beside: Tensor) -> Tensor:
    return torch.from_numpy(values).to(beside.device, non_blocking=True)
