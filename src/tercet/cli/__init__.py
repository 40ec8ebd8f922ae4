"""The command line: parse, call, print. PyTorch is imported only when a command needs it."""

import atexit
import gc
import io
import sys

from tercet.cli.commands import app
from tercet.errors import TercetError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # file names and labels may not fit its encoding
    atexit.register(gc.freeze)  # or Python spends half a second on garbage that ends with the process anyway
    try:
        app(prog_name="tercet")
    except (TercetError, OSError) as error:  # OSError: a full disk, or a folder that may not be written to
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
