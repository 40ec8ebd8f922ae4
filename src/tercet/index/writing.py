"""Writing an embeddings file. Rows go to parts beside it as they come, so a stopped command loses little."""

import itertools
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet
from torch import Tensor

from tercet.errors import TercetError
from tercet.index.file import name_of, read_about, version_of
from tercet.index.updating import File
from tercet.inference.stretches import Stretch
from tercet.runtime.storage import UNFINISHED, atomic

type Takers = Mapping[File, Sequence[File]]
type _Row = tuple[Stretch, list[NDArray[np.float32]]]

_PLACE = ("path", "modality", "start")
_ROWS_PER_PART, _SECONDS_PER_PART = 4096, 20
_OPTIONS = {"use_dictionary": ["path", "modality", "version"], "compression": "none"}  # floats do not compress


def _counts(paths: Iterable[Path]) -> Counter[File]:
    counts = Counter[File]()
    for path in paths:
        table = parquet.read_table(path, columns=["path", "version"])
        counts.update(zip(table["path"].to_pylist(), table["version"].to_pylist(), strict=True))
    return counts


class IndexWriter:
    """Files are known by (name, version). Each one's rows come in a fixed order, so their count says where to go on."""

    def __init__(self, path: Path, job: dict[str, Any]) -> None:
        """`job` is what rows must have in common to share a file."""
        self._path, self._same = path, job
        self._folder = path.with_name(f".{path.name}.parts")
        self.old_about = read_about(path) if path.exists() else {}
        if self.old_about:
            self._check(self.old_about)
        self.old = _counts([path] if path.exists() else [])

    def _check(self, old: dict[str, Any]) -> None:
        reasons = {
            "model": "by another model",
            "window": "with another --window",
            "hop": "with another --hop",
            "modalities": "with another --modality",
        }
        for key, value in self._same.items():
            if old.get(key) != value:
                raise TercetError(f"{self._path} was made {reasons[key]}. Give --out a new file, or delete that one.")

    def _parts(self) -> list[Path]:
        parts = sorted(self._folder.glob("*.parquet"))
        return [part for part in parts if self._same.items() <= read_about(part).items()]

    def in_parts(self) -> Counter[File]:
        return _counts(self._parts())

    def add(self, rows: Iterator[tuple[Stretch, Sequence[Tensor]]], schema: Any) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        waiting, written = list[_Row](), time.monotonic()
        try:
            for stretch, vectors in rows:
                # Small tensors that are kept would pin the freed memory of whole batches between them.
                waiting.append((stretch, [vector.numpy().copy() for vector in vectors]))
                if len(waiting) >= _ROWS_PER_PART or time.monotonic() - written > _SECONDS_PER_PART:
                    full, waiting, written = waiting, [], time.monotonic()
                    self._write_part(full, schema)
        finally:
            if waiting:
                self._write_part(waiting, schema)

    def _write_part(self, rows: list[_Row], schema: Any) -> None:
        facts = [(name_of(s.item), "image" if s.item.info.still else s.modality, s.start, s.end) for s, _ in rows]
        columns: list[Any] = list(zip(*facts, strict=True))
        for vectors in zip(*(spaces for _, spaces in rows), strict=True):
            offsets = np.cumsum([0, *map(len, vectors)], dtype=np.int32)
            columns.append(pa.ListArray.from_arrays(offsets, np.concatenate(vectors)))
        table = pa.table([*columns, [version_of(stretch.item) for stretch, _ in rows]], schema=schema)
        with atomic(self._folder / f"{time.time_ns()}.parquet") as scratch:
            parquet.write_table(table, scratch, **_OPTIONS)

    def close(self, schema: Any, from_old: Takers, from_parts: Takers, old_prefix: str) -> int:
        """Write the index itself, and count its rows. Columns that the user has added stay."""
        for leftover in self._path.parent.glob(f".*{UNFINISHED}"):
            if leftover.name.startswith(f".{self._path.name}."):
                leftover.unlink()
        added = (
            [field for field in parquet.read_schema(self._path) if field.name not in schema.names]
            if self.old_about
            else []
        )
        whole = pa.schema([*schema, *(field.with_nullable(True) for field in added)], schema.metadata)
        notes = _Notes(self._path, [field.name for field in added], old_prefix) if added and from_parts else None
        count = 0
        with atomic(self._path) as scratch, parquet.ParquetWriter(scratch, whole, **_OPTIONS) as writer:
            old = _taken(self._path, from_old, old_prefix) if from_old else ()
            new = (table for part in self._parts() for table in _taken(part, from_parts))
            for table in itertools.chain(old, map(notes.added_to, new) if notes else new):
                writer.write_table(table.select(whole.names).cast(whole))
                count += len(table)
        shutil.rmtree(self._folder, ignore_errors=True)
        return count


def _taken(path: Path, takers: Takers, prefix: str = "") -> Iterator[Any]:
    """A Parquet file's rows, a group at a time: once for each file that takes them, under that file's name."""
    with parquet.ParquetFile(path) as source:
        for table in map(source.read_row_group, range(source.num_row_groups)):
            owners = zip(table["path"].to_pylist(), table["version"].to_pylist(), strict=True)
            copies = [
                (number, place, *file)
                for place, (name, version) in enumerate(owners)
                for number, file in enumerate(takers.get((prefix + name, version), ()))
            ]
            if not copies:
                continue
            _, places, names, versions = zip(*sorted(copies), strict=True)
            if places != tuple(range(len(table))):
                table = table.take(list(places))
            for column, values in (("path", names), ("version", versions)):
                table = table.set_column(table.schema.get_field_index(column), column, pa.array(values))
            yield table


class _Notes:
    """The user's own columns, for rows that are embedded again."""

    def __init__(self, index: Path, columns: list[str], prefix: str) -> None:
        table = parquet.read_table(index, columns=[*_PLACE, *columns])
        self._values = table.select(columns)
        self._rows = {(prefix + name, *rest): row for row, (name, *rest) in enumerate(_places(table))}

    def added_to(self, table: Any) -> Any:
        values = self._values.take(pa.array(map(self._rows.get, _places(table)), pa.int64()))
        return pa.table([*table.columns, *values.columns], [*table.column_names, *values.column_names])


def _places(table: Any) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[column].to_pylist() for column in _PLACE), strict=True)
