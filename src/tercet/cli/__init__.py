"""The command line: parse, call, print. PyTorch is imported only when a command needs it."""

import atexit
import io
import os
import sys

from tercet.cli.commands import app
from tercet.errors import TercetError


def _leave_at_once(statuses: list[int]) -> None:
    """Python would go on to take PyTorch apart, object by object, which is a quarter of a short command's time."""
    for status in statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # file names and labels may not fit its encoding
    statuses: list[int] = []  # stays empty if a command crashes
    atexit.register(_leave_at_once, statuses)  # before the libraries' own handlers, so that it runs after them
    try:
        app(prog_name="tercet")
    except (TercetError, OSError) as error:  # OSError: a full disk, or a folder that may not be written to
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as ending:
        statuses.append(int(ending.code or 0))
        raise
