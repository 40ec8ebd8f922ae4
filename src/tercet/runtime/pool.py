"""Spreading independent jobs over one pool of worker processes, which are replaced if they die."""

import itertools
import os
import queue
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from functools import partial

from tercet.errors import TercetError
from tercet.runtime import limits, ranks, watchdog
from tercet.runtime.console import say
from tercet.runtime.wire import SharedFile
from tercet.runtime.worker import Inbox, Reply, Request, Worker

_QUEUED, _AHEAD = 2, 3  # for each worker: jobs that it holds, and results that may wait for an earlier one
_MOST_DEATHS = 6  # on one job


def cores() -> int:
    """This rank's share of the machine."""
    return max(int(min(os.process_cpu_count() or 1, limits.most_cores())) // ranks.local_count(), 1)


class _Pool:
    """Workers between jobs, and the file that they share. It ends when the last of its users leaves."""

    def __init__(self) -> None:
        self.shared = SharedFile()
        self.users = 0
        self._idle: list[Worker] = []

    def lend(self, inbox: Inbox) -> Worker:
        while True:
            try:
                worker = self._idle.pop()
            except IndexError:
                return Worker(self.shared, inbox)
            worker.inbox = inbox
            if worker.alive:
                return worker
            worker.stop()

    def take_back(self, worker: Worker) -> None:
        worker.send(None)
        worker.inbox = queue.SimpleQueue()  # which lets go of the results that nobody took
        self._idle.append(worker)

    def close(self) -> None:
        for worker in self._idle:
            worker.stop()
        self.shared.file.close()


_commands: list[_Pool] = []  # an entry for each command that is running; they all name the same pool
_counting = threading.RLock()


@contextmanager
def _using_pool() -> Iterator[_Pool]:
    """The running command's pool; outside a command, a new one."""
    with _counting:
        pool = _commands[0] if _commands else _Pool()
        pool.users += 1
    try:
        yield pool
    finally:
        with _counting:
            pool.users -= 1
            if pool.users == 0:
                pool.close()


@contextmanager
def one_pool() -> Iterator[None]:
    """Around a command, so that it starts each worker once, and leaves none behind."""
    with _using_pool() as pool:
        if not _commands:
            watchdog.banned.clear()  # what stalled an earlier command may have passed
        _commands.append(pool)
        try:
            yield
        finally:
            _commands.remove(pool)


class _Team[Job, Result]:
    """The workers that one `run_all` has borrowed, and the numbered jobs that each of them holds."""

    def __init__(self, pool: _Pool, function: Callable[[Job], Result], size: int) -> None:
        self._pool, self._size = pool, size
        self._function = pool.shared.store(function)
        self._inbox: Inbox = queue.SimpleQueue()
        self._held: dict[Worker, deque[tuple[int, Job]]] = {}
        self._deaths = Counter[object]()
        self._replies: dict[int, Reply] = {}

    def results(self, jobs: Iterable[Job]) -> Iterator[Result]:
        waiting = enumerate(jobs)
        for number in itertools.count():
            self._give_out(waiting)
            while number not in self._replies or not self._inbox.empty():
                if not any(self._held.values()) and not self._replies:
                    return
                self._note(*self._inbox.get())
                self._give_out(waiting)
            reply = self._replies.pop(number)
            if reply.error:
                raise reply.error
            yield reply.result

    def _give_out(self, waiting: Iterator[tuple[int, Job]]) -> None:
        held = sum(map(len, self._held.values()))
        room = min(_QUEUED * self._size, _AHEAD * self._size - len(self._replies)) - held
        for number, job in itertools.islice(waiting, max(room, 0)):
            if len(self._held) < self._size:  # only now, since there may be fewer jobs than cores
                self._borrow()
            self._give(min(self._held, key=lambda worker: len(self._held[worker])), number, job)

    def _borrow(self) -> Worker:
        worker = self._pool.lend(self._inbox)
        self._held[worker] = deque()
        return worker

    def _give(self, worker: Worker, number: int, job: Job) -> None:
        self._held[worker].append((number, job))
        worker.send(Request(self._function, job, dict(watchdog.banned)))

    def _note(self, worker: Worker, reply: Reply | None) -> None:
        if worker not in self._held:
            return
        if reply is None:
            self._replace(worker)
        elif reply.function == self._function:  # and not a late answer to the worker's last borrower
            number, _ = self._held[worker].popleft()
            self._replies[number] = reply
            watchdog.banned.update(reply.banned)

    def _replace(self, dead: Worker) -> None:
        """Another gets the same jobs. A file on which two workers die is taken to be the cause."""
        status, path, jobs = dead.stop(), dead.last_opened, self._held.pop(dead)
        if jobs:
            number, _ = jobs[0]
            self._deaths.update([number, (number, path)])
            if self._deaths[number] >= _MOST_DEATHS:
                raise TercetError(f"Workers keep dying (status {status}). If memory is short, lower --workers.")
            if path and self._deaths[number, path] >= 2:
                watchdog.banned[path] = "it crashes the reader"
        say(f"A worker process died (status {status}). Another takes over its work.", every_rank=True)
        if jobs:
            worker = self._borrow()
            for number, job in jobs:
                self._give(worker, number, job)

    def close(self) -> None:
        for worker in self._held:
            self._pool.take_back(worker)


def run_all[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], workers: int | None
) -> Generator[Result]:
    """Results in the jobs' order, which may be endless. `workers` of None uses every core, and 0 this process.

    `function` goes to the workers once, with any arrays in it shared. Its module must not import PyTorch.
    """
    count = cores() if workers is None else workers
    if isinstance(jobs, Sized):
        count = min(count, len(jobs))
    if count == 1 and (isinstance(jobs, Sized) or workers is None):
        count = 0  # one worker would only keep this process waiting, or share its only core
    if count == 0:
        yield from (watchdog.with_deadline(partial(function, job)) for job in jobs)
        return
    with _using_pool() as pool, closing(_Team(pool, function, count)) as team:
        yield from team.results(jobs)
