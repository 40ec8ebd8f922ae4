"""Making the next batch in a thread of its own, while the model works on this one."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import Protocol

import torch

from tercet.loading.loader import Batch
from tercet.runtime.hardware import thread_pool

_FEW_THREADS = 4


class Feed(Protocol):
    waited: float  # seconds spent waiting for data

    def batches(self, first_step: int = 0) -> Generator[Batch]: ...


class _Ahead:
    def __init__(self, feed: Feed) -> None:
        self._feed, self.waited = feed, 0.0
        self._share = max(1, torch.get_num_threads() // _FEW_THREADS)  # now, before a light model halves them

    def batches(self, first_step: int = 0) -> Generator[Batch]:
        with closing(self._feed.batches(first_step)) as source, thread_pool(1, self._share) as pool:
            coming = pool.submit(next, source)
            while True:
                began = time.perf_counter()
                batch = coming.result()
                self.waited += time.perf_counter() - began
                coming = pool.submit(next, source)
                yield batch


def overlapped(feed: Feed, device: torch.device) -> Feed:
    return _Ahead(feed) if device.type == "cuda" or (device.type == "cpu" and torch.get_num_threads() > 1) else feed
