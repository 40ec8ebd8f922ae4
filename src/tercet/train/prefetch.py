"""Making the next batch in a thread of its own, while the model works on this one."""

import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Protocol

import torch

from tercet.data.loader import Batch

_FEW_THREADS = 4


class Feed(Protocol):
    waited: float  # seconds spent waiting for data

    def batches(self, first_step: int = 0) -> Generator[Batch, None, None]: ...


class _Ahead:
    def __init__(self, feed: Feed) -> None:
        self._feed, self.waited = feed, 0.0

    def batches(self, first_step: int = 0) -> Generator[Batch, None, None]:
        threads = torch.get_num_threads()
        with closing(self._feed.batches(first_step)) as source, ThreadPoolExecutor(1) as pool:
            # The count is each thread's own once it has been asked for, but the last one set is also the default.
            pool.submit(torch.get_num_threads).result()
            pool.submit(torch.set_num_threads, max(1, threads // _FEW_THREADS)).result()
            torch.set_num_threads(threads)
            coming = pool.submit(next, source)
            while True:
                began = time.perf_counter()
                batch = coming.result()
                self.waited += time.perf_counter() - began
                coming = pool.submit(next, source)
                yield batch


def overlapped(feed: Feed, device: torch.device) -> Feed:
    return _Ahead(feed) if device.type == "cuda" or torch.get_num_threads() > 1 else feed
