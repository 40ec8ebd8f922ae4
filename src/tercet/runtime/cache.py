"""The one cache. Whatever is in it can be made again, so what has gone longest unused makes room for the new."""

import contextlib
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from tercet.errors import TercetError
from tercet.runtime.identity import code_identity
from tercet.runtime.storage import atomic, digest

KINDS = ("packs", "features", "lessons", "heads", "signatures", "scans", "words", "datasets", "rows")

_COMPUTED = ("features", "lessons", "heads", "words")  # by networks, so any change to the code may change them
_GIGABYTES = 20
_OURS = re.compile(
    r"\.?[0-9a-f]{24}(\.|-[0-9a-f]{24}\.|$)"
)  # TERCET_CACHE may name a folder that holds other things too
# Seconds for which an entry may still be in use, and stays whatever the limit. A run reads its pack for days.
_IN_USE, _PACK_IN_USE = 3600, 7 * 24 * 3600
_BETWEEN_TRIMS = 60  # seconds
_trimmed = [-math.inf]


class Entry(NamedTuple):
    used: float
    path: Path
    size: int


def root() -> Path:
    return Path(os.environ.get("TERCET_CACHE") or platformdirs.user_cache_dir("tercet")).expanduser()


def limit() -> float:
    """In bytes."""
    try:
        return 1e9 * float(os.environ.get("TERCET_CACHE_GB") or _GIGABYTES)
    except ValueError as error:
        raise TercetError("TERCET_CACHE_GB must be a number of gigabytes, such as 50.") from error


def folder(kind: str) -> Path:
    """The cache holds copies of footage, so only its owner may enter."""
    (root() / kind).mkdir(mode=0o700, parents=True, exist_ok=True)
    return (root() / kind).resolve()


def entry(kind: str, *key: object, suffix: str = "") -> Path:
    """The place of the file or folder with this key, which may be there or not. It counts as used now."""
    key = (code_identity(), *key) if kind in _COMPUTED else key
    path = folder(kind) / f"{digest(*key)}{suffix}"
    try:
        os.utime(path)
    except OSError:
        if time.monotonic() - _trimmed[0] > _BETWEEN_TRIMS:
            trim()
    return path


def array(kind: str, key: object, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """`make()`, which is called only the first time."""
    path = entry(kind, key, suffix=".npy")
    if not path.exists():
        save_array(path, make())
    return np.load(path)  # type: ignore[no-any-return]


def save_array(path: Path, values: NDArray[Any]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.save(file, values)


def entries(kind: str) -> list[Entry]:
    found = []
    for path in (root() / kind).glob("*"):
        if _OURS.match(path.name):
            with contextlib.suppress(FileNotFoundError):  # another command may be trimming too
                size = sum(each.stat().st_size for each in (path, *path.rglob("*")))
                found.append(Entry(path.stat().st_mtime, path, size))
    return found


def remove(doomed: Iterable[Entry]) -> None:
    for _, path, _ in doomed:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def trim() -> None:
    _trimmed[0] = time.monotonic()
    now, oldest_first = time.time(), sorted(each for kind in KINDS for each in entries(kind))
    # Packs that are in use do not count, or one large pack would push out everything else.
    counted = [each for each in oldest_first if each.path.parent.name != "packs" or now - each.used > _PACK_IN_USE]
    excess = sum(each.size for each in counted) - limit()
    for each in counted:
        if excess > 0 and now - each.used > _IN_USE:
            remove([each])
            excess -= each.size
