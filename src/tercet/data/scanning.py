"""Probing every file of a catalog, in parallel, and only once for as long as the file stays the same."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tercet.console import progress
from tercet.data.items import Item
from tercet.media.probe import Info, probe
from tercet.media.still import frame_files
from tercet.parallel import run_all
from tercet.storage import cache_folder, digest, write_text

_VERSION = 1  # of what `probe` finds; a new one makes every file be probed again
_BLOCK, _BLOCKS = 1 << 16, 32
HASHED_WHOLE = _BLOCK * _BLOCKS  # bytes
Finding = tuple[str, int, Info]  # stamp, fingerprint and info


def stamp_of(path: Path, of_frames: bool = False) -> str:
    """The change time is part of it, because copying tools can restore the modification time."""
    try:
        stat = path.stat()
        if of_frames:
            return digest([stamp_of(frame) for frame in frame_files(path)])
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _fingerprint(path: Path) -> int:
    """A hash of the file's size and bytes; of evenly spaced blocks if it is large."""
    size = path.stat().st_size
    hashed = hashlib.blake2b(str(size).encode(), digest_size=7)
    with path.open("rb") as file:
        for offset in range(0, size, max(_BLOCK, size // _BLOCKS)):
            file.seek(offset)
            hashed.update(file.read(_BLOCK))
    return int.from_bytes(hashed.digest())


def _examine(root: Path, files: Sequence[tuple[str, float, str]]) -> dict[str, Finding]:
    findings = {}
    for name, frame_rate, stamp in files:
        info, fingerprint = probe(root / name, frame_rate), 0
        if info.status != "unreadable":
            fingerprint = _fingerprint(frame_files(root / name)[0] if frame_rate else root / name)
        findings[name] = (stamp, fingerprint, info)
    return findings


def _recall(cache: Path) -> dict[str, Finding]:
    try:
        return {
            name: (stamp, mark, Info(*info)) for name, (stamp, mark, info) in json.loads(cache.read_bytes()).items()
        }
    except (OSError, ValueError, TypeError):
        return {}


def scan(root: Path, items: Sequence[Item], workers: int | None = None, remember: bool = True) -> list[Item]:
    """The items, with what their files hold filled in."""
    cache = cache_folder("scans") / f"{digest(_VERSION, os.fspath(root))}.json" if remember else None
    known, new = _recall(cache) if cache else {}, []
    for name, frame_rate in {item.path: item.frame_rate for item in items}.items():
        stamp = stamp_of(root / name, bool(frame_rate))
        # An unreadable file is tried again: the cause may have been a passing one.
        if name not in known or known[name][0] != stamp or known[name][2].status == "unreadable":
            new.append((name, frame_rate, stamp))
    size = min(64, 8 + len(new) // 64)
    jobs = [new[first : first + size] for first in range(0, len(new), size)]
    saved = time.monotonic()
    with progress("Checking files", len(new)) as bar:
        for number, findings in enumerate(run_all(partial(_examine, root), jobs, workers), 1):
            known |= findings
            bar.advance(len(findings))
            if cache and (number == len(jobs) or time.monotonic() - saved > 300):
                write_text(cache, json.dumps(known))
                saved = time.monotonic()
    return [
        item._replace(stamp=stamp, fingerprint=fingerprint, info=info)
        for item in items
        for stamp, fingerprint, info in [known[item.path]]
    ]
