"""A worker process, from both sides.

It is a fresh interpreter, started in the same way on every system. It imports only what its jobs need, and so neither
PyTorch nor the user's script. Its standard input carries the socket, and its standard output is the shared file.
"""

import contextlib
import mmap
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tercet.runtime import watchdog, wire
from tercet.runtime.signals import STOP_SIGNALS

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_LONGEST_PATH = 4096  # bytes


class Request(NamedTuple):
    function: wire.Region
    job: Any
    banned: dict[str, str]  # so that only one worker has to wait for a file that hangs


class Reply(NamedTuple):
    function: wire.Region
    result: Any
    error: Exception | None
    banned: dict[str, str]


type Inbox = queue.SimpleQueue[tuple[Worker, Reply | None]]  # None says that the worker has died


class Worker:
    """The command's side. A thread takes each reply at once, so that the process never waits to send one."""

    def __init__(self, shared: wire.SharedFile, inbox: Inbox) -> None:
        self.inbox, self.alive = inbox, True
        slot = shared.reserve(_LONGEST_PATH)
        self._last_opened = slot.mapped(shared.file.fileno())
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(True)  # whatever default timeout the user's program has set
        with theirs:
            self._process = _start(theirs, shared)
        self.send(slot)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    reply = wire.receive(self._channel)
                    self.inbox.put((self, reply))
        finally:
            self.alive = False
            self.inbox.put((self, None))

    def send(self, message: Request | wire.Region | None) -> None:
        """None withdraws the requests that it has not begun."""
        with contextlib.suppress(OSError):  # if it is dead, its listener says so
            wire.send(self._channel, message)

    @property
    def last_opened(self) -> str:
        return os.fsdecode(self._last_opened[:].partition(b"\0")[0])

    def stop(self) -> int:
        """Gives its exit status."""
        self._process.kill()
        status = self._process.wait()
        self._channel.close()
        return status


def _start(channel: socket.socket, shared: wire.SharedFile) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches only the command, which needs its workers to finish a step."""
    command = [sys.executable, "-P", "-c", _PROGRAM, *map(str, sys.path)]
    options: dict[str, Any] = {"stdout": shared.file, "env": os.environ | _ONE_THREAD, "start_new_session": True}
    if sys.platform == "win32":  # where a socket cannot be inherited, but only copied into a running process
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        process = subprocess.Popen(command, stdin=subprocess.PIPE, creationflags=flags, **options)
        with process.stdin as pipe:
            pipe.write(channel.share(process.pid))
        return process
    return subprocess.Popen(command, stdin=channel.fileno(), **options)


def serve() -> None:
    """The process's side: do jobs until the command ends."""
    for number in STOP_SIGNALS:  # a scheduler sends them to every process
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "win32":
        channel = socket.fromshare(sys.stdin.buffer.read())
    else:
        channel = socket.socket(fileno=0)
    channel.setblocking(True)
    shared = os.dup(1)
    os.dup2(2, 1)  # nothing that a library prints may land in the shared file
    try:
        watchdog.last_opened = wire.receive(channel).mapped(shared, mmap.ACCESS_WRITE)
        requests = queue.SimpleQueue[Request]()
        threading.Thread(target=_take_requests, args=(channel, requests), daemon=True).start()
        _answer_requests(channel, requests, shared)
    except EOFError, OSError:
        os._exit(1)  # the command has gone


def _take_requests(channel: socket.socket, requests: queue.SimpleQueue[Request]) -> None:
    """Always, so that the command never waits to send. It also ends the process when the command dies."""
    try:
        while True:
            if request := wire.receive(channel):
                requests.put(request)
                continue
            with contextlib.suppress(queue.Empty):
                while True:
                    requests.get_nowait()
    finally:
        os._exit(1)


def _answer_requests(channel: socket.socket, requests: queue.SimpleQueue[Request], shared: int) -> None:
    functions: dict[int, Callable[[Any], Any]] = {}  # the latest one, by its place in the shared file
    while True:
        region, job, banned = requests.get()
        watchdog.banned.update(banned)
        try:
            if region.start not in functions:
                functions = {region.start: region.load(shared)}
            result = watchdog.with_deadline(partial(functions[region.start], job))
            wire.send(channel, Reply(region, result, None, watchdog.banned))
        except Exception as error:
            error.add_note(traceback.format_exc())
            wire.send(channel, Reply(region, None, error, {}))
        result = None  # it may be large, and the next job may be long in coming
