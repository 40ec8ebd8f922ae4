"""Writing an embeddings file. Rows go to parts beside it as they come, so a stopped command loses little."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from torch import Tensor

from tercet.data.items import Item
from tercet.data.scanning import HASHED_WHOLE
from tercet.errors import TercetError
from tercet.inference.index import read_about
from tercet.inference.stretches import Stretch
from tercet.runtime.storage import UNFINISHED, atomic

File = tuple[str, str]

_ROWS_PER_PART, _SECONDS_PER_PART = 4096, 20
_OPTIONS = {"use_dictionary": ["path", "modality", "version"], "compression": "none"}  # floats do not compress


def name_of(item: Item) -> str:
    """Parquet's text is UTF-8, which a file's name need not be."""
    return item.path.encode(errors="backslashreplace").decode()


def version_of(item: Item) -> str:
    """A large file is hashed only in places, so its modification time counts too."""
    size, modified, _ = item.stamp.split()
    return f"{item.fingerprint:x}" + f"-{modified}" * (int(size) > HASHED_WHOLE)


def _counts(paths: Iterable[Path]) -> Counter[File]:
    counts = Counter[File]()
    for path in paths:
        table = parquet.read_table(path, columns=["path", "version"])
        counts.update(zip(table["path"].to_pylist(), table["version"].to_pylist(), strict=True))
    return counts


class IndexWriter:
    """Files are known by (name, version). Each one's rows come in a fixed order, so their count says where to go on."""

    def __init__(self, path: Path, schema: Any, about: dict[str, Any]) -> None:
        self._path, self._schema, self._about = path, schema, about
        self._folder = path.with_name(f".{path.name}.parts")
        self._same = {key: about[key] for key in ("model", "window", "modalities")}
        if path.exists():
            self._check(read_about(path))
        self._old = _counts([path] * path.exists())

    def _check(self, old: dict[str, Any]) -> None:
        reasons = {
            "model": "by another model",
            "window": "with another --window",
            "modalities": "with another --modality",
        }
        for key in (key for key, value in self._same.items() if old[key] != value):
            raise TercetError(f"{self._path} was made {reasons[key]}. Give --out a new file, or delete that one.")

    def _parts(self) -> list[Path]:
        parts = sorted(self._folder.glob("*.parquet"))
        return [part for part in parts if self._same.items() <= read_about(part).items()]

    def rows_done(self) -> Counter[File]:
        return self._old | _counts(self._parts())

    def dropped(self, files: Iterable[File]) -> int:
        """How many of its files are not among these. Aiming at the wrong folder, or at a part of it, must not pass."""
        names, contents = (set(each) for each in zip(*((n, v.partition("-")[0]) for n, v in files), strict=True))
        place = read_about(self._path)["data"][1] if self._old else ""
        names = names if place == self._about["data"][1] else set()
        lost = sum(name not in names and version.partition("-")[0] not in contents for name, version in self._old)
        if lost and 2 * lost >= len(self._old):
            raise TercetError(
                f"{self._path} holds the embeddings of other data: {lost} of its {len(self._old)} files, from {place}, "
                "would be dropped. Give DATA that whole folder, or --out a new file."
            )
        return lost

    def add(self, rows: Iterator[tuple[Stretch, Sequence[Tensor]]]) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        waiting, written = list[tuple[Stretch, Sequence[Tensor]]](), time.monotonic()
        try:
            for row in rows:
                waiting.append(row)
                if len(waiting) >= _ROWS_PER_PART or time.monotonic() - written > _SECONDS_PER_PART:
                    full, waiting, written = waiting, [], time.monotonic()
                    self._write_part(full)
        finally:
            if waiting:
                self._write_part(waiting)

    def _write_part(self, rows: list[tuple[Stretch, Sequence[Tensor]]]) -> None:
        facts = [(name_of(s.item), "image" if s.item.info.still else s.modality, s.start, s.end) for s, _ in rows]
        columns: list[Any] = list(zip(*facts, strict=True))
        for vectors in zip(*(spaces for _, spaces in rows), strict=True):
            offsets = np.cumsum([0, *map(len, vectors)], dtype=np.int32)
            columns.append(pa.ListArray.from_arrays(offsets, np.concatenate([vector.numpy() for vector in vectors])))
        table = pa.table([*columns, [version_of(stretch.item) for stretch, _ in rows]], schema=self._schema)
        with atomic(self._folder / f"{time.time_ns()}.parquet") as scratch:
            parquet.write_table(table, scratch, **_OPTIONS)

    def close(self, expected: Mapping[File, int]) -> int:
        """Join the rows of the files that have as many as expected into the index itself, and count them."""
        kept = {file for file, rows in self._old.items() if expected.get(file) == rows}
        parts = self._parts()
        new = {file for file, rows in _counts(parts).items() if expected.get(file) == rows} - kept
        for leftover in self._path.parent.glob(f".*{UNFINISHED}"):
            if leftover.name.startswith(f".{self._path.name}."):
                leftover.unlink()
        with atomic(self._path) as scratch, parquet.ParquetWriter(scratch, self._schema, **_OPTIONS) as writer:
            for path, files in [(self._path, kept)] * bool(kept) + [(part, new) for part in parts]:
                with parquet.ParquetFile(path) as source:
                    for table in map(source.read_row_group, range(source.num_row_groups)):
                        owners = zip(table["path"].to_pylist(), table["version"].to_pylist(), strict=True)
                        if len(table := table.filter([owner in files for owner in owners])):
                            writer.write_table(table.cast(self._schema))
        shutil.rmtree(self._folder, ignore_errors=True)
        return sum(expected[file] for file in kept | new)
