"""Probing every file of a catalog, in parallel, and only once for as long as the file stays the same."""

import hashlib
import itertools
import json
import os
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tercet.catalog.columns import Column, Places
from tercet.catalog.items import Item, Items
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

_VERSION = 5  # of what `probe` finds; a new one makes every file be probed again
_BLOCK, _BLOCKS = 1 << 16, 32
_WORTH_SHARING = 64 << 20  # bytes in the first files; with more, each is a job of its own
_HASHED_WHOLE = _BLOCK * _BLOCKS  # bytes
_STAMPS_PER_JOB = 50_000  # with fewer files, starting workers takes longer than looking at them all
_FINDINGS = ("stamp", "fingerprint", "sampled_hash", "info")


def _stat_on_windows(path: Path | str) -> os.stat_result:
    """There, only an open file tells when it was last changed. Asked by name, it tells when it was made."""
    if Path(path).is_dir():
        return Path(path).stat()
    with Path(path).open("rb", buffering=0) as file:
        return os.fstat(file.fileno())


_stat = _stat_on_windows if os.name == "nt" else os.stat


def stamp_of(path: Path | str, of_frames: bool = False) -> str:
    """The change time is part of it, because copying tools can restore the modification time."""
    try:
        stat = _stat(path)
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


def _identified(file: Item, paths: Sequence[Path]) -> Item:
    """With a fingerprint that every byte counts in. Two long recordings may differ in one second only."""
    sampled = _sampled_hash(paths[0])
    if len(paths) == 1 and paths[0].stat().st_size <= _HASHED_WHOLE:
        return file._replace(fingerprint=sampled)
    return file._replace(fingerprint=sampled ^ checksum_of(paths), sampled_hash=sampled)


def _examined(root: Path, file: Item) -> Item:
    path = root / file.path
    file = file._replace(info=probe(path, file.frame_rate))
    if file.info.status == "unreadable":
        return file
    try:
        return _identified(file, frame_files(path) if file.frame_rate else [path])
    except (OSError, MediaError) as error:  # it has only just gone, or stalled
        return file._replace(info=Info("unreadable", getattr(error, "strerror", None) or str(error)))


def _examine(root: Path, files: Sequence[Item]) -> list[Item]:
    return [_examined(root, file) for file in files]


def _stamps(root: Path, job: tuple[list[str], list[float]]) -> list[str]:
    """Of files by their names and frame rates. Joining text is several times as quick as joining paths."""
    prefix = os.path.join(root, "")  # noqa: PTH118
    return [
        stamp_of(root / name if ":" in name or name[:1] == "/" else prefix + name, bool(frame_rate))
        for name, frame_rate in zip(*job, strict=True)
    ]


def _stamped(root: Path, files: Items, workers: int | None) -> Items:
    """Their names alone, with how each file is now."""
    paths, rates = files.columns["path"], files.columns["frame_rate"]
    parts = [slice(first, first + _STAMPS_PER_JOB) for first in range(0, len(files), _STAMPS_PER_JOB)]
    jobs = [(paths.take(part).tolist(), rates.take(part).tolist()) for part in parts]
    stamps = itertools.chain.from_iterable(run_all(partial(_stamps, root), jobs, workers))
    return Items({"path": paths, "frame_rate": rates, "stamp": Column.each(stamps)})


@without_collecting()
def _recall(cache: Path) -> Items:
    try:
        return Items.from_json(json.loads(cache.read_bytes()))
    except OSError, ValueError, TypeError, LookupError:
        return Items.of([])


def write_cache(cache: Path, known: Items) -> None:
    write_text(cache, json.dumps(known.to_json()))


def cache_of(root: Path) -> Path:
    return entry("scans", _VERSION, os.fspath(root), suffix=".json")


def _places_in(known: Items, files: Items) -> Places:
    """Of each file, by its name; -1 for a new one."""
    names, wanted = known.columns["path"].tolist(), files.columns["path"].tolist()
    if names == wanted:
        return np.arange(len(names))
    places = dict(zip(names, range(len(names)), strict=True))
    return np.fromiter(map(places.get, wanted, itertools.repeat(-1)), int)


def _sort_out(root: Path, files: Items, cache: Path | None, workers: int | None) -> tuple[Items, Places, list[Item]]:
    """What is known; each file's place in that, or -1; and the files that have to be probed."""
    files, known = _stamped(root, files, workers), _recall(cache) if cache else Items.of([])
    places = _places_in(known, files)
    is_listed = places >= 0
    before = known[places[is_listed]].columns
    is_stale = before["stamp"].differs(files.columns["stamp"].take(is_listed))
    is_stale |= before["info"].where(lambda info: info.status == "unreadable")  # the cause may have passed

    is_kept = np.ones(len(known), bool)
    is_kept[places[is_listed][is_stale]] = False
    moved = np.where(is_kept, is_kept.cumsum() - 1, -1)
    places[is_listed] = moved[places[is_listed]]
    return known[is_kept], places, list(files[places < 0])


def _with_new(root: Path, known: Items, new: Sequence[Item], cache: Path | None, workers: int | None) -> Items:
    """`known`, followed by the `new` files, probed. A long scan saves as it goes."""
    sizes = (int(file.stamp.partition(" ")[0]) for file in new[:64] if file.stamp and not file.frame_rate)
    size = min(64, (1 if sum(sizes) > _WORTH_SHARING else 8) + len(new) // 64)
    jobs = list(itertools.batched(new, size, strict=False))
    saved, found = time.monotonic(), list[Item]()
    with progress("Checking files", len(new)) as bar:
        mine = run_all(partial(_examine, root), jobs[ranks.rank() :: ranks.count()], workers)
        for number, files in enumerate(ranks.in_turn(mine), 1):
            found += files
            bar.advance(len(files))
            if number == len(jobs) or time.monotonic() - saved > 300:
                known, found, saved = known + found, [], time.monotonic()
                if cache and ranks.rank() == 0:
                    write_cache(cache, known)
    return known


def scan(
    root: Path, items: Iterable[Item], workers: int | None = None, remember: bool = True, ranges: Ranges | None = None
) -> Items:
    """The items, with what their files hold filled in. `ranges` are those that a model or an index is used to."""
    items, cache = Items.of(items), cache_of(root) if remember else None
    files, file_of = items.kinds("path")
    known, places, new = ranks.first(lambda: _sort_out(root, files, cache, workers))
    places[places < 0] = len(known) + np.arange(len(new))
    found = _with_new(root, known, new, cache, workers)[places[file_of]]
    return with_shared_ranges(items.replace(**{name: found.columns[name] for name in _FINDINGS}), ranges or {})
