"""An embeddings file: Parquet with a row per stretch of a file, which knows its model and its data folder."""

import functools
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from pyarrow import compute, parquet
from torch import Tensor

from tercet.catalog.items import Item
from tercet.catalog.scanning import stamp_of
from tercet.errors import TercetError
from tercet.models.backbone import BACKBONE
from tercet.runs.model_file import check_format
from tercet.runtime import places

FORMAT = 2


def column_of(space: str) -> str:
    return "embedding" if space == BACKBONE else space


def name_of(item: Item) -> str:
    """Parquet's text is UTF-8, which a file's name need not be."""
    return item.path.encode(errors="backslashreplace").decode()


def version_of(item: Item) -> str:
    """The same for every copy of a file that is read in the same way."""
    return f"{item.fingerprint:x}{item.reading}"


def first_version_of(item: Item) -> str:
    """What format 1 has in its place. It knew a large file by samples of its bytes, and by its modification time."""
    if not item.info.sampled_hash:
        return version_of(item)
    return f"{item.info.sampled_hash:x}-{item.stamp.split()[1]}{item.reading}"


def references(index: Path, **targets: Path) -> dict[str, Any]:
    """How an index remembers its "run" and its "data": beside itself, and through the cache, in case it moves alone."""
    ways = {key: places.way_to(target, index.parent) for key, target in targets.items()}
    tokens = {key: places.remember(target) for key, target in targets.items()}
    return {key: [way] if way else [] for key, way in ways.items()} | {"tokens": tokens}


def places_of(key: str, about: dict[str, Any], index: Path) -> list[Path]:
    """Where its "run" or its "data" may be."""
    found = [Path(os.path.normpath(index.parent / way)) for way in about[key]]
    remembered = places.recall(about.get("tokens", {}).get(key, ""))
    return [*found, remembered] if remembered else found


def schema_of(spaces: list[str], about: dict[str, Any]) -> Any:
    """`version` changes with a file's content. Picture and sound may differ in width, so vectors are plain lists."""
    fields = {"path": pa.string(), "modality": pa.string(), "start": pa.float64(), "end": pa.float64()}
    fields |= {column_of(space): pa.list_(pa.float32()) for space in spaces} | {"version": pa.string()}
    return pa.schema(fields, {"tercet": json.dumps({"format_version": FORMAT, **about})})


def read_about(path: Path) -> dict[str, Any]:
    try:
        schema = parquet.read_schema(path)
        about: dict[str, Any] = json.loads((schema.metadata or {}).get(b"tercet", "{}"))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise TercetError(f"{path} is damaged, or is not a Parquet file.") from error
    check_format(about.get("format_version"), FORMAT, path)
    if about["format_version"] == 1 and about.get("window") is None:
        about["window"] = 0  # it has one row for each file, however long
    if lost := {"path", "modality", "start", "end", "embedding", "version"} - set(schema.names):
        raise TercetError(f"{path} has lost its column '{min(lost)}'. Embed again, into a new file.")
    return about


def modalities_in(path: Path) -> set[str]:
    """Those that it has rows of. Pictures count as "video"."""
    kinds = parquet.read_table(path, columns=["modality"])["modality"].unique().to_pylist()
    return {"video" if kind == "image" else kind for kind in kinds}


class Rows(NamedTuple):
    """One modality's rows, in one space."""

    facts: Any  # an Arrow table of path, modality, start, end and version
    vectors: Tensor  # [N, D], of unit length

    def nearest(self, query: Tensor, count: int) -> list[dict[str, Any]]:
        unit = query / query.norm().clamp(min=1e-12)
        cosines = self.vectors.numpy() @ unit.numpy()  # NumPy's product uses every core, and PyTorch's only one
        scores, places = torch.from_numpy(cosines).topk(min(count, len(cosines)))
        return [
            row | {"score": score}
            for row, score in zip(self.facts.take(places.numpy()).to_pylist(), scores.tolist(), strict=True)
        ]


def load_rows(path: Path, space: str, modalities: tuple[str, ...]) -> Rows | None:
    """None if there are none. The last ones loaded stay in memory for the next search."""
    return _load_rows(path, stamp_of(path), column_of(space), modalities)


@functools.lru_cache(maxsize=1)
def _load_rows(path: Path, stamp: str, column: str, modalities: tuple[str, ...]) -> Rows | None:
    with parquet.ParquetFile(path) as file:
        facts = file.read(["path", "modality", "start", "end", "version"])
        wanted = compute.is_in(facts["modality"], pa.array(modalities)).to_numpy()
        vectors, seen, filled = torch.zeros(0), 0, 0
        for group in range(
            file.num_row_groups if wanted.any() else 0
        ):  # one at a time, so that there is never a second copy
            lists = file.read_row_group(group, [column])[column]
            mine = wanted[seen : (seen := seen + len(lists))]
            if count := int(mine.sum()):
                values = compute.list_flatten(lists if mine.all() else lists.filter(mine)).to_numpy().reshape(count, -1)
                if not filled:
                    vectors = torch.from_numpy(np.empty((int(wanted.sum()), values.shape[1]), np.float32))
                part = vectors[filled : (filled := filled + count)]
                part.numpy()[:] = values
                part /= part.norm(dim=1, keepdim=True).clamp(min=1e-12)
    return Rows(facts.filter(wanted), vectors) if filled else None
