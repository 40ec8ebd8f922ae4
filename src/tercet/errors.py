"""The errors that a user can cause and cure. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TercetError(Exception):
    """A mistake in what was asked for. The message names the cause and the remedy."""


class MediaError(TercetError):
    """A file, or the part of it that was asked for, cannot be read."""


class UnavailableError(TercetError):
    """A model cannot be fetched."""


class TrainingError(TercetError):
    """A run collapsed or turned NaN."""


@contextmanager
def needing(package: str, extra: str) -> Iterator[None]:
    """Around the import of an optional package."""
    try:
        yield
    except ImportError as error:
        raise TercetError(f"This needs {package}. Install Tercet with its extra: pip install '.[{extra}]'.") from error


def first_line(error: BaseException) -> str:
    """What a library's error says, less its advice and its traces."""
    return str(error).strip().partition("\n")[0]


def suggest(word: object, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest valid choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(str(word).lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(list(by_lower.values())[:20])}."
