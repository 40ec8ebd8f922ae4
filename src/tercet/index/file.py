"""An embeddings file: Parquet with a row per stretch of a file, which knows its model and its data folder."""

import json
import os
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from tercet.catalog.items import Item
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
    if not item.sampled_hash:
        return version_of(item)
    return f"{item.sampled_hash:x}-{item.stamp.split()[1]}{item.reading}"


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
