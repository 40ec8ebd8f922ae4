"""Writing an embeddings file. Rows go to parts beside it as they come, so a stopped command loses little."""

import itertools
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet
from torch import Tensor

from tercet.data.items import Item
from tercet.data.scanning import HASHED_WHOLE
from tercet.errors import TercetError
from tercet.inference.index import read_about
from tercet.inference.streaming import Stretch
from tercet.storage import UNFINISHED, atomic

_ROWS_PER_PART, _SECONDS_PER_PART = 4096, 20
_OPTIONS = {"use_dictionary": ["path", "modality", "version"], "compression": "none"}  # floats do not compress


def name_of(item: Item) -> str:
    """Parquet's text is UTF-8, which a file's name need not be."""
    return item.path.encode(errors="backslashreplace").decode()


def version_of(item: Item) -> str:
    """A large file is hashed only in places, so its modification time counts too."""
    size, modified, _ = item.stamp.split()
    return f"{item.fingerprint:x}" + f"-{modified}" * (int(size) > HASHED_WHOLE)


class IndexWriter:
    """Each attempt at the file has parts of its own. A file's rows are taken from one attempt that has them all."""

    def __init__(self, path: Path, schema: Any, about: dict[str, Any]) -> None:
        self._path, self._schema, self._attempt = path, schema, uuid.uuid4().hex[:8]
        self._parts = path.with_name(f".{path.name}.parts")
        self._same = {key: about[key] for key in ("model", "window", "modalities")}
        if path.exists():
            self._check(read_about(path))

    def _check(self, old: dict[str, Any]) -> None:
        reasons = {
            "model": "by another model",
            "window": "with another --window",
            "modalities": "with another --modality",
        }
        for key in (key for key, value in self._same.items() if old[key] != value):
            raise TercetError(f"{self._path} was made {reasons[key]}. Give --out a new file, or delete that one.")

    def _attempts(self) -> dict[str, list[Path]]:
        found = {"": [self._path]} if self._path.exists() else {}
        for part in sorted(self._parts.glob("*.parquet")):
            if self._same.items() <= read_about(part).items():
                found.setdefault(part.stem.partition("-")[0], []).append(part)
        return found

    def _counts(self, parts: Iterable[Path]) -> Counter[tuple[str, str]]:
        counts = Counter[tuple[str, str]]()
        for part in parts:
            table = (
                parquet.read_table(part, columns=["path", "version"])
                .group_by(["path", "version"])
                .aggregate([([], "count_all")])
            )
            counts.update({(row["path"], row["version"]): row["count_all"] for row in table.to_pylist()})
        return counts

    def finished(self, expected: Mapping[tuple[str, str], int]) -> dict[str, str]:
        """From each file's (name, version) and number of rows: the names that are done, and by which attempt."""
        counts = {attempt: self._counts(parts) for attempt, parts in self._attempts().items()}
        return {
            key[0]: attempt
            for attempt, found in counts.items()
            for key, rows in found.items()
            if expected.get(key) == rows
        }

    def check_data(self, root: Path, versions: set[str]) -> None:
        """Rows of files that are gone are dropped, so aiming at the wrong folder must not pass."""
        if self._path.exists() and (old := read_about(self._path)["data"][1]) != str(root):
            known = self._counts([self._path])
            if 2 * sum(version.partition("-")[0] in versions for _, version in known) <= len(known):
                raise TercetError(f"{self._path} holds the embeddings of other data: {old}. Give --out a new file.")

    def add(self, rows: Iterator[tuple[Stretch, Sequence[Tensor]]]) -> None:
        self._parts.mkdir(mode=0o700, exist_ok=True)
        waiting, written, numbers = list[tuple[Stretch, Sequence[Tensor]]](), time.monotonic(), itertools.count()
        try:
            for row in rows:
                waiting.append(row)
                if len(waiting) >= _ROWS_PER_PART or time.monotonic() - written > _SECONDS_PER_PART:
                    full, waiting, written = waiting, [], time.monotonic()
                    self._write_part(full, next(numbers))
        finally:
            if waiting:
                self._write_part(waiting, next(numbers))

    def _write_part(self, rows: list[tuple[Stretch, Sequence[Tensor]]], number: int) -> None:
        facts = [(name_of(s.item), "image" if s.item.info.still else s.modality, s.start, s.end) for s, _ in rows]
        columns: list[Any] = list(zip(*facts, strict=True))
        for vectors in zip(*(spaces for _, spaces in rows), strict=True):
            offsets = np.cumsum([0, *map(len, vectors)], dtype=np.int32)
            columns.append(pa.ListArray.from_arrays(offsets, np.concatenate([vector.numpy() for vector in vectors])))
        table = pa.table([*columns, [version_of(stretch.item) for stretch, _ in rows]], schema=self._schema)
        with atomic(self._parts / f"{self._attempt}-{number:08}.parquet") as scratch:
            parquet.write_table(table, scratch, **_OPTIONS)

    def close(self, expected: Mapping[tuple[str, str], int]) -> int:
        """Join the finished files' rows into the file itself, and count them."""
        done, count = self.finished(expected), 0
        for leftover in self._path.parent.glob(f".*{UNFINISHED}"):
            if leftover.name.startswith(f".{self._path.name}."):
                leftover.unlink()
        with atomic(self._path) as scratch, parquet.ParquetWriter(scratch, self._schema, **_OPTIONS) as writer:
            for attempt, parts in self._attempts().items():
                names = pa.array([name for name, owner in done.items() if owner == attempt], pa.string())
                for file in map(parquet.ParquetFile, parts):
                    for group in range(file.num_row_groups):
                        table = file.read_row_group(group)
                        if len(table := table.filter(compute.is_in(table["path"], names))):
                            writer.write_table(table.cast(self._schema))
                            count += len(table)
        shutil.rmtree(self._parts, ignore_errors=True)
        return count
