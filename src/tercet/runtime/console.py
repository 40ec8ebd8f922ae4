"""Messages and progress bars. All of it goes to stderr, which leaves stdout to results."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tercet.runtime import ranks

# Markup is off because messages carry users' file names and labels.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_SECONDS_BETWEEN_LINES = 20


def say(message: str, every_rank: bool = False) -> None:
    if every_rank or ranks.rank() == 0:
        _console.print(message.encode(errors="replace").decode())  # file names need not be valid UTF-8


def size_text(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1e3:.0f} kB"


class Bar:
    """A progress bar on a terminal, and an occasional line in a log."""

    def __init__(self, display: Progress, title: str, total: int, done: int) -> None:
        self._display, self._title, self._total = display, title, total
        self._task = display.add_task(title, total=total, completed=done, note="")
        self._first = self._done = done
        self._began = self._printed = time.monotonic()
        self.note = ""

    def advance(self, count: int = 1) -> None:
        self._done += count
        self._display.update(self._task, completed=self._done, note=self.note)
        now = time.monotonic()
        if not _console.is_terminal and now - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = now
            left = (now - self._began) / max(self._done - self._first, 1) * (self._total - self._done)
            say(f"{self._title} {self._done}/{self._total}, {timedelta(seconds=int(left))} left  {self.note}")


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Bar]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    shown = _console.is_terminal and ranks.rank() == 0
    with Progress(*columns, console=_console, transient=True, disable=not shown) as display:
        yield Bar(display, title, total, done)
