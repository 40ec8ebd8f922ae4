"""From the workers' chunks to tensors on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.data.chunks import Chunk
from tercet.data.items import Skipped
from tercet.data.sampling import Draw
from tercet.runtime.hardware import upload


class Delivery(NamedTuple):
    views: dict[str, Tensor]  # each [samples, views, ...]
    items: list[int]
    failures: list[Skipped]
    draws: list[Draw]


def deliver(chunks: Sequence[Chunk], device: torch.device) -> Delivery:
    """The chunks, one after another."""
    read = [chunk.views for chunk in chunks if chunk.views]
    names = read[0] if read else ()
    return Delivery(
        {name: upload([views[name] for views in read], device) for name in names},
        [item for chunk in chunks for item in chunk.items],
        [failure for chunk in chunks for failure in chunk.failures],
        [draw for chunk in chunks for draw in chunk.draws],
    )
