"""The command line: parse, call, print. PyTorch is imported only when a command needs it."""

import sys

from tercet.cli.commands import app
from tercet.errors import TercetError


def main() -> None:
    try:
        app(prog_name="tercet")
    except (TercetError, OSError) as error:  # OSError: a full disk, or a folder that may not be written to
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
