"""Probing every file of a catalog, in parallel, and only once for as long as the file stays the same."""

import hashlib
import itertools
import json
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tercet.catalog.items import Item
from tercet.catalog.ranges import Ranges, with_shared_ranges
from tercet.errors import MediaError
from tercet.media.info import Info
from tercet.media.probe import probe
from tercet.media.still import frame_files
from tercet.runtime import ranks, watchdog
from tercet.runtime.cache import entry
from tercet.runtime.collector import without_collecting
from tercet.runtime.console import progress
from tercet.runtime.pool import run_all
from tercet.runtime.storage import digest, write_text

_VERSION = 4  # of what `probe` finds; a new one makes every file be probed again
_BLOCK, _BLOCKS = 1 << 16, 32
_WORTH_SHARING = 64 << 20  # bytes in the first files; with more, each is a job of its own
_HASHED_WHOLE = _BLOCK * _BLOCKS  # bytes
Finding = tuple[str, int, Info]  # stamp, fingerprint and info


def stamp_of(path: Path | str, of_frames: bool = False) -> str:
    """The change time is part of it, because copying tools can restore the modification time."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (making a Path takes longer than this call)
        if of_frames:
            return digest([stamp_of(frame) for frame in frame_files(Path(path))])
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _sampled_hash(path: Path) -> int:
    """Of the file's size and bytes; of evenly spaced blocks if it is large."""
    size = path.stat().st_size
    hashed = hashlib.blake2b(str(size).encode(), digest_size=7)
    with path.open("rb") as file:
        for offset in range(0, size, max(_BLOCK, size // _BLOCKS)):
            file.seek(offset)
            hashed.update(file.read(_BLOCK))
    return int.from_bytes(hashed.digest())


def checksum_of(paths: Sequence[Path]) -> int:
    from imagecodecs import deflate_crc32  # several times as fast as zlib's

    checksum, block = 0, memoryview(bytearray(4 * _BLOCK))
    for path in paths:
        with watchdog.reading(path) as pulse, path.open("rb", buffering=0) as file:
            while count := file.readinto(block):
                checksum = deflate_crc32(block[:count], checksum)
                pulse.beats += 1
    return checksum


def _identified(paths: Sequence[Path], info: Info) -> tuple[int, Info]:
    """A fingerprint that every byte counts in. Two long recordings may differ in one second only."""
    sampled = _sampled_hash(paths[0])
    if len(paths) == 1 and paths[0].stat().st_size <= _HASHED_WHOLE:
        return sampled, info
    return sampled ^ checksum_of(paths), info._replace(sampled_hash=sampled)


def _examine(root: Path, files: Sequence[tuple[str, float, str]]) -> dict[str, Finding]:
    findings = {}
    for name, frame_rate, stamp in files:
        info, fingerprint = probe(root / name, frame_rate), 0
        try:
            if info.status != "unreadable":
                fingerprint, info = _identified(frame_files(root / name) if frame_rate else [root / name], info)
        except (OSError, MediaError) as error:  # it has only just gone, or stalled
            info = Info("unreadable", getattr(error, "strerror", None) or str(error))
        findings[name] = (stamp, fingerprint, info)
    return findings


def _recall(cache: Path) -> dict[str, Finding]:
    try:
        names, stamps, marks, places, infos = json.loads(cache.read_bytes())
        return dict(
            zip(names, zip(stamps, marks, map([*map(Info.of, infos)].__getitem__, places), strict=True), strict=True)
        )
    except OSError, ValueError, TypeError, IndexError:
        return {}


def _remember(cache: Path, known: dict[str, Finding]) -> None:
    """By column, with each distinct `Info` once, which reads several times faster than by file."""
    stamps, marks, infos = zip(*known.values(), strict=True)
    places = {info: place for place, info in enumerate(dict.fromkeys(infos))}
    write_text(cache, json.dumps([list(known), stamps, marks, list(map(places.__getitem__, infos)), list(places)]))


@without_collecting()
def _sort_out(
    root: Path, items: Sequence[Item], cache: Path | None
) -> tuple[dict[str, Finding], list[tuple[str, float, str]]]:
    """What is known, and the files that have to be probed."""
    known, new, prefix = _recall(cache) if cache else {}, [], os.path.join(root, "")  # noqa: PTH118
    for name, frame_rate in {item.path: item.frame_rate for item in items}.items():
        stamp = stamp_of(root / name if ":" in name or name[:1] == "/" else prefix + name, bool(frame_rate))
        # An unreadable file is tried again: the cause may have been a passing one.
        if (found := known.get(name)) is None or found[0] != stamp or found[2].status == "unreadable":
            new.append((name, frame_rate, stamp))
    return known, new


def scan(
    root: Path, items: Sequence[Item], workers: int | None = None, remember: bool = True, ranges: Ranges | None = None
) -> list[Item]:
    """The items, with what their files hold filled in. `ranges` are those that a model or an index is used to."""
    cache = entry("scans", _VERSION, os.fspath(root), suffix=".json") if remember else None
    known, new = ranks.first(lambda: _sort_out(root, items, cache))
    large = sum(int(stamp.partition(" ")[0]) for _, frames, stamp in new[:64] if stamp and not frames) > _WORTH_SHARING
    size = min(64, (1 if large else 8) + len(new) // 64)
    jobs = list(itertools.batched(new, size, strict=False))
    saved = time.monotonic()
    with progress("Checking files", len(new)) as bar:
        mine = run_all(partial(_examine, root), jobs[ranks.rank() :: ranks.count()], workers)
        for number, findings in enumerate(ranks.in_turn(mine), 1):
            known |= findings
            bar.advance(len(findings))
            if cache and ranks.rank() == 0 and (number == len(jobs) or time.monotonic() - saved > 300):
                _remember(cache, known)
                saved = time.monotonic()
    with without_collecting():  # and without `_replace`, which is slow
        scanned = [tuple.__new__(Item, item[:7] + known[item.path] + item[10:]) for item in items]
    return with_shared_ranges(scanned, ranges or {})
