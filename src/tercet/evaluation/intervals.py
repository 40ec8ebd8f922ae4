"""Bootstrap intervals that resample whole sources, because clips of one video are not independent."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

FEW_SOURCES = 5  # below this, resampling them says next to nothing
_WEIGHTS_PER_CHUNK = 1 << 22


def resamplings(sources: Sequence[Hashable], draws: int) -> Iterator[Tensor]:
    """In chunks [draws, items]: how often each item occurs in each draw."""
    numbers: dict[Hashable, int] = {}
    owner = [numbers.setdefault(source, len(numbers)) for source in sources]
    rng, size = np.random.default_rng(0), max(1, _WEIGHTS_PER_CHUNK // len(owner))
    for first in range(0, draws, size):
        counts = rng.multinomial(len(numbers), np.full(len(numbers), 1 / len(numbers)), min(size, draws - first))
        yield torch.from_numpy(counts[:, owner]).double()


def interval(
    statistic: Callable[[Tensor], Tensor], sources: Sequence[Hashable], level: float = 0.95, draws: int = 1000
) -> list[float]:
    """`statistic` takes the items' weights [draws, items], and gives [draws]."""
    values = torch.cat([statistic(weights) for weights in resamplings(sources, draws)])
    return values.nanquantile(values.new_tensor([(1 - level) / 2, (1 + level) / 2])).tolist()


def score_interval(
    statistic: Callable[[Tensor], Tensor], sources: Sequence[Hashable], draws: int = 1000
) -> list[float]:
    """The 95% interval of a percentage. Where the bootstrap cannot vary, Wilson's on the sources widens it."""
    low, high = interval(statistic, sources, draws=draws)
    count = len(set(sources))
    if count >= FEW_SOURCES and high - low > 1e-9:
        return [low, high]
    share, pull = (low + high) / 200, 1.96**2 / count
    reach = (pull * max(share * (1 - share), 0) + pull**2 / 4) ** 0.5
    ends = [100 * (share + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1)]
    return [max(min(low, ends[0]), 0.0), min(max(high, ends[1]), 100.0)]


def mean_of(values: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda weights: weights @ values.double() / weights.sum(1)
