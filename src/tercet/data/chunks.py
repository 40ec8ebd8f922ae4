"""What a worker hands over: the views of a few samples, as arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.data.corpus import Corpus
from tercet.data.items import Skipped
from tercet.data.views import Views, Windows
from tercet.errors import MediaError


class Chunk(NamedTuple):
    """Some samples of a batch. A worker delivers no more at once, however large the batch."""

    views: dict[str, NDArray[Any]]  # each [samples, views, ...]
    items: list[int]
    failures: list[Skipped]
    draws: Sequence[Any] = ()  # in training, where each sample came from


def stack(samples: Sequence[Views]) -> dict[str, NDArray[Any]]:
    stacked = {}
    for name in samples[0] if samples else ():
        views = np.stack([view for sample in samples for view in sample[name]])
        stacked[name] = views.reshape(len(samples), -1, *views.shape[1:])
    return stacked


def read_windows(corpus: Corpus, plan: Windows, indices: range) -> Chunk:
    """For scoring. An item that cannot be read is left out."""
    samples, kept, failures = [], [], []
    for index in indices:
        item = corpus[index]
        try:
            with corpus.open(item) as source:
                samples.append(plan.read(source, item, np.random.default_rng([plan.seed, index])))
            kept.append(index)
        except MediaError as error:
            failures.append(Skipped(item.path, str(error)))
    return Chunk(stack(samples), kept, failures)
