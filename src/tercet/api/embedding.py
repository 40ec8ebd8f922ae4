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
from tercet.data.catalog import absolute, all_media
from tercet.data.items import Skipped, causes, skips, tell_skipped
from tercet.data.ranges import ranges_of
from tercet.data.scanning import scan
from tercet.errors import TercetError
from tercet.inference.encoder import pick_modality
from tercet.inference.index import column_of, name_of, places_of, references, schema_of, version_of
from tercet.inference.indexing import IndexWriter
from tercet.inference.streaming import stream
from tercet.inference.stretches import Stretch, cells, stretches, tracks, why_not
from tercet.inference.updating import Update, rooting
from tercet.methods.base import BACKBONE, Method
from tercet.models.folding import folded
from tercet.recipes.settings import Recipe
from tercet.runs import model_file
from tercet.runtime import ranks
from tercet.runtime.console import Bar, progress
from tercet.runtime.hardware import pick_device
from tercet.runtime.storage import cache_folder, digest

_SHORTEST_WINDOW = 0.04  # seconds, a frame


@on_every_device(by_default=False)
def embed(
    run: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    window: float | None = None,
    modality: str | None = None,
    prune: bool = False,
    workers: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """A row for each file's picture and sound; or, with `window`, for every so many seconds of them.

    The same call again resumes, and does only the files that are new or changed. The rows of files that are no longer
    there stay, unless you `prune` them.
    """
    check_workers(workers)
    if window is not None and not _SHORTEST_WINDOW <= window < math.inf:
        raise TercetError(f"--window must be at least {_SHORTEST_WINDOW} seconds.")
    stored, catalog = model_file.read(run), all_media(data)
    path, where = new_file(out, [".parquet"]), pick_device(device)
    model = model_file.unpack(stored)
    recipe, method = model.recipe, folded(model.method).to(where)
    modalities = list(recipe.modalities) if modality in (None, "both") else [pick_modality(recipe, modality)]
    spaces = [BACKBONE, *method.spaces()]
    job = {"model": stored.identity, "window": window, "modalities": modalities}
    with ExitStack() as stack:
        ranks.first(lambda: _lock(stack, path))
        writer = ranks.first(lambda: IndexWriter(path, job))
        ranges = {**model.ranges, **writer.old_about.get("ranges", {})}
        scanned = scan(catalog.root, catalog.items, workers, ranges=ranges)
        skipped = {item.path: why_not(item, modalities) for item in scanned if not tracks(item, modalities)}
        if not (items := [item for item in scanned if item.path not in skipped]):
            raise TercetError(f"Nothing in {data} can be embedded: {causes([Skipped(*s) for s in skipped.items()])}.")

        old_roots = places_of("data", writer.old_about, path) if writer.old else []
        root, new_prefix, old_prefix = ranks.first(lambda: rooting(catalog.root, items, writer.old, old_roots, path))
        items = [item._replace(path=new_prefix + item.path) for item in items]
        old = {(old_prefix + name, version): count for (name, version), count in writer.old.items()}
        update = Update(items, lambda item: len(tracks(item, modalities)) * len(cells(item, window)), old)
        about = job | {"recipe": recipe.name, "ranges": {**ranges_of(items), **ranges}}
        schema = schema_of(spaces, about | references(path, run=absolute(stored.path), data=root))

        todo = update.lacking(items, ranks.first(writer.in_parts))
        wanted = (
            stretch
            for item, done in todo
            for stretch in itertools.islice(stretches(recipe, item, tracks(item, modalities), window), done, None)
        )
        with progress("Embedding", sum(update.expected[version_of(item)] - done for item, done in todo)) as bar:
            rows = _rows(recipe, method, modalities, root, wanted, skipped, bar, where, workers)
            if ranks.rank() == 0:
                writer.add(rows, schema)
            deque(rows, 0)  # the other ranks only lend a hand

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
        "rows": count,
        "files": len(written) + len(absent) - len(dropped),
        "embedded": sum(name_of(item) in written for item, _ in todo),
        "absent": len(absent) - len(dropped),
        "dropped": len(dropped),
        "columns": [column_of(space) for space in spaces],
        **skips(skipped.items()),
    }


def _rows(
    recipe: Recipe,
    method: Method,
    modalities: list[str],
    root: Path,
    wanted: Iterator[Stretch],
    skipped: dict[str, str],
    bar: Bar,
    device: torch.device,
    workers: int | None,
) -> Iterator[tuple[Stretch, Sequence[Tensor]]]:
    """Each stretch with its vector in every space. A file that fails joins `skipped`, and gives no more rows."""
    spaces = [BACKBONE, *method.spaces()]
    with torch.no_grad():
        blanks = {name: torch.zeros(1, *recipe.input_shape(name), device=device) for name in modalities}
        widths = {name: [part.shape[1] for part in method.encode(name, x, spaces)] for name, x in blanks.items()}

    def network(name: str, x: Tensor) -> Tensor:
        return torch.cat(method.encode(name, x, spaces), 1)

    networks = {name: partial(network, name) for name in modalities}
    for stretch, output in stream(recipe, networks, root, wanted, device, workers):
        bar.advance()
        if isinstance(output, str):
            skipped[stretch.item.path] = output
        elif stretch.item.path not in skipped:
            yield stretch, output.mean(0).split(widths[stretch.modality])


def _lock(stack: ExitStack, path: Path) -> None:
    try:
        stack.enter_context(FileLock(cache_folder("locks") / digest(str(path.resolve())), timeout=8))
    except Timeout as error:
        raise TercetError(f"Another command is writing {path}. Wait for it, or give another --out.") from error
