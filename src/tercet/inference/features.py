"""Running networks over a corpus, window by window."""

from collections.abc import Callable, Hashable, Mapping
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from tercet.console import progress
from tercet.data.corpus import Corpus
from tercet.data.items import Skipped
from tercet.data.views import Windows
from tercet.data.windows import window_batches

Key = TypeVar("Key", bound=Hashable)
Network = tuple[str, Callable[[Tensor], Tensor]]  # a modality, and a function from its windows to [B, D]

_VALUES_PER_PASS = {"cpu": 2_000_000, "cuda": 40_000_000}


class Features(NamedTuple, Generic[Key]):
    rows: dict[Key, Tensor]  # each [items, windows, D] on the CPU; zeros for an item that could not be read
    read: Tensor  # bool [items]
    failures: list[Skipped]


@torch.no_grad()
def extract(
    networks: Mapping[Key, Network],
    corpus: Corpus,
    plan: Windows,
    device: torch.device,
    workers: int,
    allocate: Callable[[Key, tuple[int, ...]], Tensor] = lambda key, shape: torch.zeros(shape),
) -> Features[Key]:
    """All networks share one decoding of each file."""
    features = Features[Key]({}, torch.zeros(len(corpus), dtype=torch.bool), [])
    with progress("Embedding", len(corpus)) as bar:
        for chunk in window_batches(corpus, plan, device, workers):
            for key, (modality, network) in networks.items() if chunk.items else ():
                x = chunk.views[modality].flatten(0, 1)
                parts = x.split(max(1, _VALUES_PER_PASS[device.type] // x[0].numel()))
                rows = torch.cat([network(part) for part in parts]).float().cpu().unflatten(0, (len(chunk.items), -1))
                if key not in features.rows:
                    features.rows[key] = allocate(key, (len(corpus), *rows.shape[1:]))
                features.rows[key][chunk.items] = rows
            features.read[chunk.items] = True
            features.failures.extend(chunk.failures)
            bar.advance(len(chunk.items) + len(chunk.failures))
    return features
