"""`embed`: a folder's embeddings, as a Parquet file that grows with it."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from tercet.api.arguments import PathLike, check_workers, new_file
from tercet.api.launching import on_every_device
from tercet.catalog.items import Item, Skipped, causes, skips, tell_skipped
from tercet.catalog.opening import absolute, all_media
from tercet.catalog.ranges import ranges_of
from tercet.catalog.scanning import scan
from tercet.encoders.encoder import Encoder
from tercet.errors import TercetError
from tercet.index.file import column_of, name_of, places_of, read_about, references, schema_of, version_of
from tercet.index.model import model_of, sources_of
from tercet.index.updating import Update, rooting
from tercet.index.writing import IndexWriter
from tercet.inference.engine import Engine
from tercet.inference.stretches import Grid, Stretch, held_by, tracks, wanted_modalities, why_not
from tercet.runs.opening import ModelLike, is_auto, open_encoder
from tercet.runtime import cache, ranks
from tercet.runtime.console import progress, say
from tercet.runtime.hardware import pick_device
from tercet.runtime.plugins import Plugins, allow

_SHORTEST_WINDOW = 0.04  # seconds, a frame


@on_every_device(by_default=False)
def embed(
    run: ModelLike,
    data: PathLike,
    out: PathLike,
    *,
    window: float | None = None,
    hop: float | None = None,
    modality: str | None = None,
    prune: bool = False,
    workers: int | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """A row for each file's picture and sound, or for every 5 s of a file that is longer than 30 s. `window` gives
    rows of so many seconds instead, and 0 whole files; `hop` makes them overlap.

    The same call again resumes, and does only the files that are new or changed. The rows of files that are no longer
    there stay, unless you `prune` them.
    """
    allow(plugins)
    check_workers(workers)
    grid = _grid(window, hop)
    catalog, path, where = all_media(data), new_file(out, [".parquet"]), pick_device(device)
    scanned = partial(scan, catalog.root, catalog.items, workers)
    with ExitStack() as stack:
        ranks.first(lambda: _lock(stack, path))
        before = ranks.first(lambda: read_about(path) if path.exists() else {})

        # The model, and the files that it can read. An index keeps what `auto` chose for it.
        if is_auto(run) and before.get("auto") and modality is None:
            encoder = model_of(path, before, where)
        else:
            encoder = open_encoder(run, where, lambda: wanted_modalities(modality, scanned))
        ranges = {**encoder.ranges, **before.get("ranges", {})}
        found = scanned(ranges=ranges)
        is_same = modality is None and before.get("model") == encoder.identity
        modalities = before["modalities"] if is_same else encoder.pick_all(modality, found)
        if is_same and (others := [item for item in found if held_by([item]) and not tracks(item, modalities)]):
            say(f"This index is of {modalities[0]} alone. For files such as {others[0].path}, give --out a new file.")
        skipped = {item.path: why_not(item, modalities) for item in found if not tracks(item, modalities)}
        if not (items := [item for item in found if item.path not in skipped]):
            raise TercetError(f"Nothing in {data} can be embedded: {causes([Skipped(*s) for s in skipped.items()])}.")

        # Which rows the index has already.
        if window is None and before.get("window") == 0:
            grid = Grid(0)
        job = {"model": encoder.identity, "window": grid.window, "hop": grid.hop, "modalities": modalities}
        writer = ranks.first(lambda: IndexWriter(path, job))
        old_roots = places_of("data", before, path) if writer.old else []
        root, new_prefix, old_prefix = ranks.first(lambda: rooting(catalog.root, items, writer.old, old_roots, path))
        items = [item._replace(path=new_prefix + item.path) for item in items]
        old = {(old_prefix + name, version): count for (name, version), count in writer.old.items()}
        update = Update(items, lambda item: len(tracks(item, modalities)) * len(grid.cells(item)), old)
        names, places = sources_of(encoder)
        about = job | {"sources": names, "auto": is_auto(run), "ranges": {**ranges_of(items), **ranges}}
        schema = schema_of(list(encoder.spaces), about | references(path, data=root, **places))

        # Embed the rest, into parts.
        if todo := update.lacking(items, ranks.first(writer.in_parts)):
            engine = Engine(encoder.windows(modalities), root, encoder.device, workers)
            total = sum(update.expected[version_of(item)] - done for item, done in todo)
            rows = _rows(encoder, engine, _stretches(engine, grid, todo), total, skipped)
            if ranks.rank() == 0:
                writer.add(rows, schema)
            deque(rows, 0)  # the other ranks only lend a hand

        # Join the old rows and the parts.
        from_old, from_parts = update.sources(ranks.first(writer.in_parts))
        written = {name for files in (*from_old.values(), *from_parts.values()) for name, _ in files}
        absent = update.absent(root, written)
        dropped = {file for file in absent if prune and (root / file[0]).is_relative_to(absolute(data))}
        for file in set(absent) - dropped:
            from_old.setdefault(file, []).append(file)
        count = ranks.first(lambda: writer.close(schema, from_old, from_parts, old_prefix))
    tell_skipped([Skipped(*entry) for entry in skipped.items()])
    return {
        "out": str(path),
        "model": encoder.name,
        "rows": count,
        "files": len(written) + len(absent) - len(dropped),
        "embedded": sum(name_of(item) in written for item, _ in todo),
        "absent": len(absent) - len(dropped),
        "dropped": len(dropped),
        "columns": [column_of(space) for space in encoder.spaces],
        **skips(skipped.items()),
    }


def _grid(window: float | None, hop: float | None) -> Grid:
    if window and not _SHORTEST_WINDOW <= window < math.inf:
        raise TercetError(f"--window must be at least {_SHORTEST_WINDOW} seconds, or 0 for whole files.")
    if hop is not None and not (window and _SHORTEST_WINDOW <= hop <= window):
        raise TercetError(f"--hop needs a --window, and must lie between {_SHORTEST_WINDOW} seconds and that window.")
    return Grid(window, None if hop == window else hop)


def _stretches(engine: Engine, grid: Grid, todo: Sequence[tuple[Item, int]]) -> Iterator[Stretch]:
    """Each item's, after those that are done."""
    for item, done in todo:
        yield from itertools.islice(engine.plan.stretches(item, grid), done, None)


def _rows(
    encoder: Encoder, engine: Engine, stretches: Iterator[Stretch], total: int, skipped: dict[str, str]
) -> Iterator[tuple[Stretch, Sequence[Tensor]]]:
    """Each stretch with its vector in every space. A file that fails joins `skipped`, and gives no more rows."""
    networks = {modality: (modality, encoder.network(modality, *encoder.spaces)) for modality in engine.plan.parts}
    widths = {modality: _widths(encoder, modality) for modality in networks}
    with progress("Embedding", total) as bar:
        for stretch, outputs in engine.encoded(networks, stretches):
            bar.advance()
            if isinstance(outputs, str):
                skipped[stretch.item.path] = outputs
            elif stretch.item.path not in skipped:
                vector = outputs[stretch.modality].mean(0)
                yield stretch, vector.split(widths[stretch.modality] or len(vector))


@torch.no_grad()
def _widths(encoder: Encoder, modality: str) -> list[int]:
    """Of its spaces, if it has several."""
    if len(encoder.spaces) == 1:
        return []
    blank = torch.zeros(1, *encoder.inputs.input_shape(modality), device=encoder.device)
    return [part.shape[1] for part in encoder.encode(modality, blank, encoder.spaces)]


def _lock(stack: ExitStack, path: Path) -> None:
    try:
        stack.enter_context(FileLock(cache.entry("locks", str(path.resolve())), timeout=8))
    except Timeout as error:
        raise TercetError(f"Another command is writing {path}. Wait for it, or give another --out.") from error
