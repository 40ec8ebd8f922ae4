"""Spreading independent jobs over worker processes, which are replaced if they die."""

import atexit
import contextlib
import gc
import multiprocessing
import os
import queue
import signal
import sys
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sized
from functools import partial
from multiprocessing import connection
from typing import Any, Generic, TypeVar

from tercet import ranks, watchdog
from tercet.console import say
from tercet.errors import TercetError

Job = TypeVar("Job")
Result = TypeVar("Result")

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name))
_QUEUED, _AHEAD = 2, 3  # for each worker: jobs that it holds, and results that may wait for an earlier one
_MOST_DEATHS = 6  # on one job


def cores() -> int:
    """This rank's share of the machine."""
    total = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(total // ranks.local_count(), 1)


@contextlib.contextmanager
def without_collecting() -> Generator[None, None, None]:
    """Around building a great many lasting objects, which the garbage collector would walk again and again.

    Never around reading media: only the collector frees a decoder, and workers would inherit its being off.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            if gc.get_count()[0] > 100_000 and not gc.get_freeze_count():
                gc.freeze()  # and unfreezing makes them old, which spares them the young generations' walks
                gc.unfreeze()
            gc.enable()


def _serve(function: Callable[[Any], Any], pipe: Any, last_opened: Any) -> None:
    for number in STOP_SIGNALS:  # they reach the whole group, but the parent needs its workers to finish the step
        signal.signal(number, signal.SIG_IGN)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    watchdog.last_opened, jobs = last_opened, queue.SimpleQueue[Any]()

    def receive() -> None:
        """Always, so that the parent never waits to send. It also ends the process when the parent dies."""
        parent = multiprocessing.parent_process()
        assert parent is not None
        with contextlib.suppress(EOFError, OSError):
            while connection.wait([pipe, parent.sentinel]) == [pipe]:
                jobs.put(pipe.recv())
        os._exit(1)

    threading.Thread(target=receive, daemon=True).start()
    while True:
        job, banned = jobs.get()  # so that only one worker has to wait for a file that hangs
        watchdog.banned.update(banned)
        try:
            pipe.send((watchdog.with_deadline(partial(function, job)), None, watchdog.banned))
        except Exception as error:
            error.add_note(traceback.format_exc())
            with contextlib.suppress(OSError):
                pipe.send((None, error, {}))


class _Worker(Generic[Job]):
    def __init__(self, function: Callable[[Job], Any]) -> None:
        self.jobs = deque[tuple[int, Job]]()
        self.last_opened: Any = multiprocessing.RawArray("c", 4096)
        self.pipe, theirs = multiprocessing.Pipe()
        arguments = (function, theirs, self.last_opened)
        self.process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        # The child must not collect the parent's garbage: freeing FFmpeg's objects waits for threads it lacks.
        frozen_before = gc.get_freeze_count()
        gc.freeze()
        try:
            self.process.start()
        finally:
            if not frozen_before:
                gc.unfreeze()
        theirs.close()
        atexit.register(self.stop)

    def give(self, number: int, job: Job) -> None:
        self.jobs.append((number, job))
        with contextlib.suppress(OSError):  # if it is dead, that shows when its result is due
            self.pipe.send((job, watchdog.banned))

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _replacement(dead: _Worker[Job], function: Callable[[Job], Any], deaths: Counter[object]) -> _Worker[Job]:
    """It gets the same jobs. A file on which two workers die is taken to be the cause."""
    dead.stop()
    path, number = os.fsdecode(dead.last_opened.value), dead.jobs[0][0]
    deaths.update([number, (number, path)])
    if deaths[number] >= _MOST_DEATHS:
        raise TercetError(
            f"Worker processes keep dying (status {dead.process.exitcode}). If memory is short, lower --workers."
        )
    if path and deaths[number, path] >= 2:
        watchdog.banned[path] = "it crashes the reader"
    say(f"A worker process died (status {dead.process.exitcode}). Another takes over its work.", every_rank=True)
    worker = _Worker(function)
    for entry in dead.jobs:
        worker.give(*entry)
    return worker


def run_all(
    function: Callable[[Job], Result], jobs: Iterable[Job], workers: int | None
) -> Generator[Result, None, None]:
    """Results in the jobs' order, which may be endless. `workers` of None uses every core, and 0 this process."""
    count = cores() if workers is None else workers
    if isinstance(jobs, Sized):
        count = min(count, len(jobs)) if min(count, len(jobs)) > 1 else 0
    if count == 0:
        yield from (watchdog.with_deadline(partial(function, job)) for job in jobs)
        return
    pool, waiting, results, deaths = list[_Worker[Job]](), enumerate(jobs), dict[int, Any](), Counter[object]()
    given = taken = 0
    try:
        while True:
            while given - taken < _AHEAD * count and sum(len(worker.jobs) for worker in pool) < _QUEUED * count:
                if (entry := next(waiting, None)) is None:
                    break
                if len(pool) < count:  # only now, since there may be fewer jobs than cores
                    pool.append(_Worker(function))
                min(pool, key=lambda worker: len(worker.jobs)).give(*entry)
                given += 1
            if taken == given:
                return
            if taken in results:
                result, error = results.pop(taken)
                if error:
                    raise error
                taken += 1
                yield result
                continue
            ready = connection.wait([worker.pipe for worker in pool if worker.jobs])
            for place, worker in [(place, worker) for place, worker in enumerate(pool) if worker.pipe in ready]:
                try:
                    *outcome, banned = worker.pipe.recv()
                    results[worker.jobs.popleft()[0]] = outcome
                    watchdog.banned.update(banned)
                except (EOFError, OSError):
                    pool[place] = _replacement(worker, function, deaths)
    finally:
        for worker in pool:
            worker.stop()
