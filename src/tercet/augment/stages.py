"""Running operations on a batch in which every sample has drawn its own.

Draws are made on the host for the whole global batch, so they do not depend on how it is divided,
and the device is never asked which samples an operation applies to.
"""

import itertools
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
    # Where it comes in its pipeline. Stages of different draws with the same key can run as one.
    key: tuple[int | str, ...] = ()

    def of(self, samples: slice) -> Stage:
        return self._replace(chosen=self.chosen[samples], values=[column[samples] for column in self.values])


def joined(draws: Sequence[Sequence[Stage]], size: int) -> list[Stage]:
    """From the stages of several batches of `size` samples to those of one batch that has them all, in turn."""
    stages: dict[tuple[int | str, ...], Stage] = {}
    for first, its_stages in zip(itertools.count(0, size), draws):
        for stage in its_stages:
            if stage.key not in stages:
                blank = np.zeros((len(stage.values), size * len(draws)), np.float32)
                stages[stage.key] = stage._replace(chosen=np.zeros(size * len(draws), bool), values=list(blank))
            whole = stages[stage.key]
            for column, part in zip((whole.chosen, *whole.values), (stage.chosen, *stage.values), strict=True):
                column[first : first + size] = part
    return [stages[key] for key in sorted(stages)]


def chunks(batch: Tensor) -> Iterator[slice]:
    """On a CPU, parts that stay in the cache through a whole pipeline, which is several times faster."""
    size = len(batch)
    if batch.device.type == "cpu":
        size = max(1, _CACHE_FLOATS * torch.get_num_threads() // batch[0].numel())
    return (slice(first, min(first + size, len(batch))) for first in range(0, len(batch), size))


def run(stages: Sequence[Stage], x: Tensor, first: int = 0) -> Tensor:
    """Apply `stages` to `x`, which holds the samples from `first` on and may be overwritten."""
    count, shape = len(x), (-1,) + (1,) * (x.ndim - 1)
    due = [(stage, rows) for stage in stages if len(rows := stage.chosen[first : first + count].nonzero()[0])]
    # All the stages' rows go to the device at once, and so do all their parameters.
    indices = _sent([rows for _, rows in due if len(rows) < count], np.int64, x.device)
    columns = _sent([column[rows + first] for stage, rows in due for column in stage.values], np.float32, x.device)
    for stage, rows in due:
        parameters = [column.view(shape) for column in itertools.islice(columns, len(stage.values))]
        if len(rows) == count:
            x = stage.operation(x, *parameters)
        else:
            index = next(indices)
            x.index_copy_(0, index, stage.operation(x.index_select(0, index), *parameters))
    return x


def _sent(arrays: list[Values], kind: type, device: torch.device) -> Iterator[Tensor]:
    if arrays:
        together = torch.from_numpy(np.concatenate(arrays).astype(kind)).to(device, non_blocking=True)
        yield from together.split([len(array) for array in arrays])
