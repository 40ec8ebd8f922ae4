"""Spreading independent jobs over the cores."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from tercet import ranks

Job = TypeVar("Job")
Result = TypeVar("Result")

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name))


def cores() -> int:
    """This rank's share of the machine."""
    total = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(total // ranks.local_count(), 1)


@contextmanager
def forking() -> Iterator[None]:
    """Keep processes that start here from collecting the parent's garbage.

    Freeing one of FFmpeg's objects waits for its threads, which a forked child does not have, and so never ends.
    """
    frozen_before = gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if not frozen_before:
            gc.unfreeze()


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and die with it even if it is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_all(function: Callable[[Job], Result], jobs: Sequence[Job], workers: int | None) -> Iterator[Result]:
    """Results in the jobs' order. `workers` of None uses every core."""
    workers = min(cores() if workers is None else workers, len(jobs))
    if workers <= 1:
        yield from map(function, jobs)
        return
    pool = ProcessPoolExecutor(workers, initializer=_follow_parent)
    try:
        running: deque[Future[Result]] = deque()
        for job in jobs:
            with forking():
                running.append(pool.submit(function, job))
            if len(running) > 4 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
