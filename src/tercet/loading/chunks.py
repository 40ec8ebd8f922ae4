"""What a worker hands over: the views of a few samples, as arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tercet.catalog.items import Skipped
from tercet.loading.views import Views


class Chunk(NamedTuple):
    """Some samples of a batch. A worker delivers no more at once, however large the batch."""

    samples: list[Views]  # not stacked, since they are copied into a batch anyway
    items: list[int]
    failures: list[Skipped]
    draws: Sequence[Any]  # where each sample came from
