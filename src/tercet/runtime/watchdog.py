"""Giving up on a file whose reader hangs. A decoder cannot be interrupted, so its thread is left behind."""

import mmap
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from tercet.errors import MediaError

banned: dict[str, str] = {}  # files that hung or crashed a reader of this command, and how
last_opened: mmap.mmap | None = None  # in a worker process: where its parent can read which file it died on
_local = threading.local()


class Pulse:
    """A reader's signs of life."""

    path = ""
    beats = 0


@contextmanager
def reading(path: Path) -> Iterator[Pulse]:
    """Around all use of a file. Add to the pulse's `beats` whenever it gives data."""
    if (name := os.fspath(path)) in banned:
        raise MediaError(banned[name])
    if last_opened is not None:
        encoded = os.fsencode(name)[: len(last_opened) - 1] + b"\0"
        last_opened[: len(encoded)] = encoded
    pulse: Pulse = getattr(_local, "pulse", None) or Pulse()
    before, pulse.path, pulse.beats = pulse.path, name, pulse.beats + 1
    try:
        yield pulse
    finally:
        pulse.path = before


def with_deadline[Result](work: Callable[[], Result]) -> Result:
    """If a file stalls, `work` starts again, and then finds that file unreadable."""
    deadline = float(os.environ.get("TERCET_DEADLINE") or 120)

    def attempt(pulse: Pulse, outcome: Future[Result]) -> None:
        _local.pulse = pulse
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    while True:
        pulse, outcome = Pulse(), Future[Result]()
        (thread := threading.Thread(target=attempt, args=(pulse, outcome), daemon=True)).start()
        beats, quiet = 0, 0
        while quiet < 4:  # counted in waits, and not by the clock, which runs on while a job is suspended
            thread.join(deadline / 4)
            if outcome.done():
                return outcome.result()
            beats, quiet = pulse.beats, quiet + 1 if pulse.path and pulse.beats == beats else 0
        banned[pulse.path] = f"its reader gave nothing for {deadline:g} s"
