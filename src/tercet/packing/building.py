"""Building and refreshing the pack, a disposable cache of footage in a form that is quick to sample."""

import contextlib
import gc
import itertools
import json
import math
import os
import shutil
import time
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tercet.catalog.items import Item
from tercet.catalog.scanning import stamp_of
from tercet.errors import MediaError, TercetError
from tercet.packing.codec import SEGMENT, Format, encode
from tercet.packing.shards import Shards, key_of, read_shard, remove_shard, write_shard
from tercet.recipes.settings import Recipe
from tercet.runtime import cache, ranks
from tercet.runtime.console import progress, say, size_text
from tercet.runtime.pool import cores, run_all
from tercet.runtime.storage import UNFINISHED, write_text

Segment = tuple[Item, int]

_BYTES_PER_PIXEL, _BYTES_PER_SAMPLE = 0.045, 2  # a little above what Kinetics takes
_SECONDS_PER_DIRECT_READ = 2.0  # reading one sample directly costs about as much as packing this much footage
_SEGMENTS_PER_SHARD = 256


class NoRoomError(TercetError):
    """The pack would take more than half of the free disk."""


def _seconds(item: Item, segment: int) -> float:
    return min(SEGMENT, item.info.duration - segment * SEGMENT)


def _bytes(item: Item, segment: int, form: Format) -> float:
    pixels = math.prod(form.frame_size(item.info)) * form.for_file(item.info).fps if form.fps and item.info.width else 0
    return _seconds(item, segment) * (
        pixels * _BYTES_PER_PIXEL + bool(item.info.sound_end) * form.sample_rate * _BYTES_PER_SAMPLE
    )


def build_pack(
    root: Path, items: Sequence[Item], form: Format, workers: int | None = None, samples: float = math.inf
) -> Shards | None:
    """Pack what is not packed yet. None if nothing needs a pack, or `samples` reads would not repay it."""
    wanted = {
        key_of(item, segment): (item, segment)
        for item in items
        if item.is_packable
        for segment in range(int(item.start // SEGMENT), math.ceil(item.end / SEGMENT))
    }
    if not wanted:
        return None
    folder = cache.entry("packs", os.fspath(root), tuple(form))
    shards = Shards(folder, form)
    _remove_stale(root, shards, list(wanted))
    todo = {key: wanted[key] for key in shards.lacking(list(wanted))}
    if not ranks.either(bool(todo))[0]:
        return shards
    size, free = sum(_bytes(*segment, form) for segment in todo.values()), shutil.disk_usage(folder.parent).free
    footage = sum(_seconds(*segment) for segment in todo.values())
    too_short, too_large = ranks.either(samples * _SECONDS_PER_DIRECT_READ < footage, size > free / 2)
    if too_short:
        say("Reading the files directly: for so short a run, packing them would take longer than it saves.")
        return None
    if too_large:
        raise NoRoomError(
            f"The pack would take about {size_text(size)}, over half of the {size_text(free)} free in "
            f"{folder.parent}. Point TERCET_CACHE at a larger disk."
        )
    say(f"Packing {len({item.path for item, _ in todo.values()})} files into {folder} (about {size_text(size)}).")
    folder.mkdir(mode=0o700, exist_ok=True)
    write_text(folder / "pack.json", json.dumps({"data": os.fspath(root), **form._asdict()}))
    place, peers = _among_peers(folder)
    mine = [segment for key, segment in todo.items() if key % peers == place]
    per_job = min(_SEGMENTS_PER_SHARD, len(mine) // (32 * (workers or cores())) + 1)  # so that all end together
    jobs = list(itertools.batched(mine, per_job, strict=False))
    with progress("Packing", len(mine)) as bar:
        for job, failures in zip(jobs, run_all(partial(_pack, root, folder, form), jobs, workers), strict=True):
            for failure in failures:
                say(failure, every_rank=True)
            bar.advance(len(job))
    ranks.each(None)  # until all have finished
    return Shards(folder, form)


def _among_peers(folder: Path) -> tuple[int, int]:
    """This rank's place among those that see the same folder, and their number. Each machine may have its own cache."""
    (mark := folder / f".rank-{uuid.uuid4().hex}{UNFINISHED}").touch()
    peers = [name for name in ranks.each(mark.name) if (folder / name).exists()]
    ranks.each(None)  # until all have looked
    mark.unlink()
    return peers.index(mark.name), len(peers)


def pack_if_it_pays(
    root: Path, items: Sequence[Item], recipe: Recipe, workers: int | None, samples: float = math.inf
) -> Shards | None:
    try:
        return build_pack(root, items, Format.of(recipe), workers, samples)
    except NoRoomError as error:
        say(f"{error} Reading the files directly instead.")
        return None


def _pack(root: Path, folder: Path, form: Format, segments: Sequence[Segment]) -> list[str]:
    rows, failures = [], []
    for item, segment in segments:
        try:
            packets = encode(root / item.path, item.info, segment, form)
            rows.append({"key": key_of(item, segment), "path": os.fsencode(item.path), "stamp": item.stamp, **packets})
        except MediaError as error:
            failures.append(f"Cannot pack {item.path}: {error}.")
    if rows:
        write_shard(folder, rows)
    return failures


def _files_in(shard: Path) -> list[dict[str, Any]]:
    return [] if (batch := read_shard(shard)) is None else list(batch.select(["path", "stamp"]).to_pylist())


def _remove_stale(root: Path, shards: Shards, keys: Sequence[int]) -> None:
    """Shards whose files have all changed or gone, and what killed jobs left behind."""
    stale = [
        path
        for path in shards.unused(keys)
        if all(stamp_of(root / os.fsdecode(row["path"])) != row["stamp"] for row in _files_in(path))
    ]
    if stale:
        gc.collect()  # a finished run's loader may still map one, and Windows would keep it
    for path in stale:
        remove_shard(path)
    for path in shards.folder.glob(f".*{UNFINISHED}"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > 3600:  # a younger one may be another job's
                path.unlink()


def describe_pack(folder: Path) -> dict[str, Any]:
    size = sum(path.stat().st_size for path in folder.glob("*.arrow"))
    return {"folder": os.fspath(folder), "bytes": size, **json.loads((folder / "pack.json").read_bytes())}


def list_packs(root: Path | None) -> list[dict[str, Any]]:
    """The packs of the data in `root`, or all of them."""
    packs = [describe_pack(path.parent) for path in sorted(cache.folder("packs").glob("*/pack.json"))]
    return [pack for pack in packs if root is None or Path(pack["data"]).is_relative_to(root)]
