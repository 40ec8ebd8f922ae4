"""What a worker hands over: the views of a few samples, as arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tercet.data.corpus import Corpus
from tercet.data.items import Skipped
from tercet.data.views import Views, Windows
from tercet.errors import MediaError


class Chunk(NamedTuple):
    """Some samples of a batch. A worker delivers no more at once, however large the batch."""

    samples: list[Views]  # not stacked, since they are copied into a batch anyway
    items: list[int]
    failures: list[Skipped]
    draws: Sequence[Any] = ()  # in training, where each sample came from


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
    return Chunk(samples, kept, failures)
