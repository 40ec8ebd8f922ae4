"""Running networks over a corpus, window by window."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.data.corpus import Corpus
from tercet.data.delivery import Delivery
from tercet.data.items import Skipped
from tercet.data.views import Windows
from tercet.data.windows import window_batches
from tercet.runtime import ranks
from tercet.runtime.console import progress
from tercet.runtime.hardware import own_threads, thread_pool

Network = tuple[str, Callable[[Tensor], Tensor]]  # a modality, and a function from its windows to [B, D]

_VALUES_PER_PASS = {"cpu": 2_000_000, "cuda": 40_000_000}


class Features[Key: Hashable](NamedTuple):
    rows: dict[Key, Tensor]  # each [items, windows, D] on the CPU; zeros for an item that could not be read
    read: Tensor  # bool [items]
    failures: list[Skipped]


def in_passes(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """[B, D] on the CPU, from passes that are small enough for the device."""
    parts = x.split(max(1, _VALUES_PER_PASS[x.device.type] // x[0].numel()))
    return torch.cat([network(part) for part in parts]).float().cpu()


def side_by_side(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)` without gradients, where on a CPU each thread has rows of its own.

    Threads that share a pass wait for one another at every layer, and a reader may hold the core of any of them.
    """
    threads, casting = own_threads(), (torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"))

    def run(part: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast("cpu", *casting):  # each thread has modes of its own
            return function(part)

    if x.is_cuda or (count := min(threads, len(x))) == 1:
        return run(x)
    with thread_pool(count, threads // count) as pool:
        return torch.cat(list(pool.map(run, x.tensor_split(count))))


@torch.no_grad()
def extract[Key: Hashable](
    networks: Mapping[Key, Network],
    corpus: Corpus,
    plan: Windows,
    device: torch.device,
    workers: int | None,
    allocate: Callable[[Key, tuple[int, ...]], Tensor] = lambda key, shape: torch.zeros(shape),
) -> Features[Key]:
    """All networks share one decoding of each file. Ranks share the work, and each ends with all the rows."""

    def outputs(chunk: Delivery) -> tuple[dict[Key, Tensor], Delivery]:
        rows = {}
        for key, (modality, network) in networks.items() if chunk.items else ():
            windows = chunk.views[modality]
            rows[key] = side_by_side(partial(in_passes, network), windows.flatten(0, 1)).unflatten(0, windows.shape[:2])
        return rows, chunk._replace(views={})

    features = Features[Key]({}, torch.zeros(len(corpus), dtype=torch.bool), [])
    chunks = window_batches(corpus, plan, device, workers, slice(ranks.rank(), None, ranks.count()))
    with progress("Embedding", len(corpus)) as bar:
        for found, chunk in ranks.in_turn(map(outputs, chunks)):
            for key, rows in found.items():
                if key not in features.rows:
                    features.rows[key] = allocate(key, (len(corpus), *rows.shape[1:]))
                features.rows[key][chunk.items] = rows
            features.read[chunk.items] = True
            features.failures.extend(chunk.failures)
            bar.advance(len(chunk.items) + len(chunk.failures))
    return features
