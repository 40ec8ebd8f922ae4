"""Referring to local files from a file that may be shared, without giving away where they are."""

import os
from pathlib import Path

from tercet.runtime import cache
from tercet.runtime.storage import digest, write_text


def relative_name(path: str) -> str:
    """A path within a dataset as it is, and of any other, only the last part."""
    return Path(path).name if os.path.isabs(path) else path  # noqa: PTH117 (which is quicker)


def way_to(target: Path, start: Path) -> str | None:
    """The relative path from a folder, unless it would spell out the target's whole path or the user's home."""
    if target.anchor != start.anchor:
        return None
    shared, home = Path(os.path.commonpath([target, start])), Path.home()
    if shared == Path(shared.anchor) or (target.is_relative_to(home) and not shared.is_relative_to(home)):
        return None
    return Path(os.path.relpath(target, start)).as_posix()


def remember(path: Path) -> str:
    """A token for the path, which means something only to this user's cache."""
    token = digest(os.fspath(path))
    write_text(cache.folder("places") / token, os.fsencode(path).hex())
    return token


def recall(token: str) -> Path | None:
    if not token.isalnum():  # it comes from a file
        return None
    try:
        return Path(os.fsdecode(bytes.fromhex((cache.folder("places") / token).read_text())))
    except OSError, ValueError:
        return None
