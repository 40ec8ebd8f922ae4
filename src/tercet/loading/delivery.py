"""From the workers' chunks to tensors on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.catalog.items import Skipped
from tercet.loading.chunks import Chunk
from tercet.loading.sampling import Draw
from tercet.runtime.hardware import upload


class Delivery(NamedTuple):
    views: dict[str, Tensor]  # each [samples, views, ...]
    items: list[int]
    failures: list[Skipped]
    draws: list[Draw]


def deliver(chunks: Sequence[Chunk], device: torch.device) -> Delivery:
    """The chunks, one after another."""
    samples = [sample for chunk in chunks for sample in chunk.samples]
    views = {}
    for name in samples[0] if samples else ():
        stacked = upload([view[None] for sample in samples for view in sample[name]], device)
        views[name] = stacked.unflatten(0, (len(samples), -1))
    return Delivery(
        views,
        [item for chunk in chunks for item in chunk.items],
        [failure for chunk in chunks for failure in chunk.failures],
        [draw for chunk in chunks for draw in chunk.draws],
    )
