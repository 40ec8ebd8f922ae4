"""Jobs for worker processes, which import this file and so must not get PyTorch from it."""

import os
import sys
import time
from pathlib import Path

from tercet.errors import MediaError
from tercet.runtime import watchdog


def crashing(name):
    try:
        with watchdog.reading(Path(name)):
            return os._exit(1) if name == "bad" else name
    except MediaError as error:
        return str(error)


def slowly(value):
    time.sleep(0.02)
    return value


def whereabouts(_):
    print("noise from a library", file=sys.stdout, flush=True)
    return os.getpid(), str(Path.cwd()), os.environ.get("TERCET_TEST")


def doubled_row(table, row):
    return 2 * table[row], table.flags.writeable
