"""Letting a run save before it obeys a request to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGBREAK")  # the last is Windows' way to ask
STOP_SIGNALS = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """Around a library's call that puts in signal handlers of its own, and leaves them there."""
    before = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Hold back Ctrl-C, SIGTERM and SIGUSR1 until the block ends. A second Ctrl-C is not held back.

    The others are, since a scheduler and its launcher may each send one.
    """
    received: list[int] = []
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}

    def note(number: int, frame: object) -> None:
        received.append(number)
        if number == signal.SIGINT:
            signal.signal(number, handlers[signal.SIGINT])

    for number in numbers:
        if handlers[number] != signal.SIG_IGN:
            signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # if the caller's own handler let it pass: the run is still unfinished
