"""One modality's rows in one space, ready to be scanned.

The vectors are kept in the cache in half precision, and mapped. That halves the memory and the time of a scan.
"""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import batched
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike, NDArray
from pyarrow import compute, parquet
from torch import Tensor
from torch.nn import functional

from tercet.catalog.scanning import stamp_of
from tercet.errors import TercetError
from tercet.index.file import column_of
from tercet.runtime import cache
from tercet.runtime.storage import atomic, digest

type Places = NDArray[np.int64]

_KINDS = {"video": ("video", "image"), "audio": ("audio",)}
_SAMPLE = 4096
_RESCORED = 2048  # the best rows of a scan, whose products are worked out again in single precision
_READERS = 4
_SLACK = 1e-3  # seconds by which two stretches may miss, and still touch


@dataclass(frozen=True, eq=False)
class Rows:
    """A row is known by its place. Rows are in order of file, and then of time."""

    modality: str
    names: Any  # of the files, sorted, as an Arrow array
    versions: Any  # of the same files
    file: NDArray[np.int32]
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    stored_at: Places  # each row's place in `offsets`
    offsets: Tensor  # [N, D]: unit vectors less `centre`, which keeps the small differences between crowded ones
    centre: Tensor

    def __len__(self) -> int:
        return len(self.file)

    def vectors(self, places: ArrayLike) -> Tensor:
        """[places, D], of unit length."""
        stored = torch.from_numpy(self.stored_at[np.asarray(places, np.int64)])
        return self.offsets[stored].float() + self.centre

    def products(self, direction: Tensor) -> NDArray[np.float32]:
        """Of every row with [D]."""
        length = direction.norm().clamp(min=1e-12)
        rough = torch.mv(self.offsets, (direction / length).half()).float() * length
        best = rough.topk(min(_RESCORED, len(rough)), sorted=False).indices
        rough += self.centre @ direction
        rough[best] = functional.normalize(self.offsets[best].float() + self.centre) @ direction
        products: NDArray[np.float32] = rough.numpy()
        return products[self.stored_at]

    @cached_property
    def sampled(self) -> Places:
        """In random order, and the same each time."""
        return np.random.default_rng(0).choice(len(self), min(_SAMPLE, len(self)), replace=False)

    @cached_property
    def sample(self) -> Tensor:
        return self.vectors(self.sampled)

    @cached_property
    def mean(self) -> Tensor:
        """Of the sample. `centre` is only near it."""
        return self.sample.mean(0)

    @cached_property
    def variance(self) -> Tensor:
        """The sample's mean squared distance from its mean."""
        return (self.sample - self.mean).square().sum(1).mean()

    @cached_property
    def gaps(self) -> NDArray[np.float64]:
        """Seconds from each row's end to the next one's start: below 0 if they overlap, and endless at a file's end."""
        gaps = np.where(self.file[1:] == self.file[:-1], self.start[1:] - self.end[:-1], np.inf)
        return np.append(np.where(np.abs(gaps) < _SLACK, 0, gaps), np.inf)

    def name_at(self, place: int) -> str:
        return str(self.names[self.file[place]].as_py())

    def version_at(self, place: int) -> str:
        return str(self.versions[self.file[place]].as_py())

    def facts(self, first: int, last: int | None = None) -> dict[str, Any]:
        """Of a row, or of a run of them."""
        start, end = float(self.start[first]), float(self.end[first if last is None else last])
        return {"path": self.name_at(first), "modality": self.modality if end else "image", "start": start, "end": end}

    def files_with(self, values: list[str], among: Any) -> list[int | None]:
        """For each of these `names` or `versions`, the first file that has it."""
        wanted = pa.array(values, pa.string())
        places = np.flatnonzero(compute.is_in(among, wanted).to_numpy(zero_copy_only=False))
        known = dict(zip(among.take(places[::-1]).to_pylist(), places[::-1].tolist(), strict=True))
        return [known.get(value) for value in values]

    def of_file(self, file: int) -> range:
        return range(*self.file.searchsorted(np.array([file, file + 1], np.int32)).tolist())

    def covering(self, file: int, start: float, end: float) -> Places:
        """The rows that show most of a stretch: those within it, or else those that have the most of it."""
        own = self.of_file(file)
        starts, ends = self.start[own.start : own.stop], self.end[own.start : own.stop]
        if not ends[-1]:  # a picture
            return np.arange(own.start, own.stop)
        shared = np.minimum(ends, end) - np.maximum(starts, start)
        is_enough = shared >= 0.75 * np.minimum(ends - starts, shared.max())
        return own.start + np.flatnonzero(is_enough & (shared > 0))

    def overlapping(self, places: Places) -> Places:
        """The rows that share any time with these, which are among them."""
        found = [places]
        for place in places.tolist():
            own = self.of_file(int(self.file[place]))
            first = self.end[own.start : own.stop].searchsorted(self.start[place] + _SLACK)
            stop = self.start[own.start : own.stop].searchsorted(self.end[place] - _SLACK)
            found.append(own.start + np.arange(first, stop))
        return np.unique(np.concatenate(found))


def load_rows(path: Path, space: str, modality: str) -> Rows:
    """The last few stay open for the next search."""
    return _load_rows(path, stamp_of(path), column_of(space), modality)


@lru_cache(maxsize=4)
def _load_rows(path: Path, stamp: str, column: str, modality: str) -> Rows:
    texts = ["path", "modality", "version"]
    facts = parquet.read_table(path, columns=[*texts, "start", "end"], read_dictionary=texts).unify_dictionaries()
    wanted = compute.is_in(facts["modality"], pa.array(_KINDS[modality])).to_numpy()
    if not wanted.any():
        raise TercetError(f"{path} has no {modality} rows. Choose another --modality, or embed files that have them.")
    facts = facts.filter(wanted)

    paths = facts["path"].combine_chunks()
    alphabetical = compute.rank(paths.dictionary).to_numpy()[paths.indices.to_numpy()]
    start, end = facts["start"].to_numpy(), facts["end"].to_numpy()
    order = np.lexsort((start, alphabetical))
    opens_a_file = np.diff(alphabetical[order], prepend=0) > 0
    names, versions = (facts[key].take(order[opens_a_file]).combine_chunks().cast(pa.string()) for key in texts[::2])
    file = np.cumsum(opens_a_file, dtype=np.int32) - np.int32(1)

    stored = _mapped(path, stamp, column, modality, wanted).view(len(order) + 1, -1)
    return Rows(modality, names, versions, file, start[order], end[order], order, stored[1:], stored[0].float())


def _mapped(path: Path, stamp: str, column: str, modality: str, wanted: NDArray[np.bool_]) -> Tensor:
    """The centre, and then the rows' offsets from it, all in a line."""
    folder = cache.entry("rows", str(path), column, modality)
    folder.mkdir(exist_ok=True)
    if not (copy := folder / f"{digest(stamp)}.half").exists():
        for outdated in folder.glob("*.half"):
            with contextlib.suppress(OSError):  # Windows keeps a file that an app has mapped
                outdated.unlink()
        with atomic(copy) as scratch, scratch.open("wb") as file:
            _write_offsets(_unit_vectors(path, column, wanted), file)
    return torch.from_numpy(np.memmap(copy, np.float16))


def _write_offsets(parts: Iterator[Tensor], file: IO[bytes]) -> None:
    centre = None
    for part in parts:
        if centre is None:
            centre = part.mean(0).half()
            file.write(centre.numpy().data)
        file.write(part.sub_(centre).half().numpy().data)


def _unit_vectors(path: Path, column: str, wanted: NDArray[np.bool_]) -> Iterator[Tensor]:
    """A few row groups at a time, so that memory stays flat."""
    metadata = parquet.read_metadata(path)
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    groups = [(group, mine) for group, mine in enumerate(np.split(wanted, np.cumsum(sizes)[:-1])) if mine.any()]
    with ThreadPoolExecutor(_READERS) as pool:
        for some in batched(groups, _READERS, strict=False):
            yield from pool.map(partial(_read_group, path, metadata, column), *zip(*some, strict=True))


def _read_group(path: Path, metadata: Any, column: str, group: int, mine: NDArray[np.bool_]) -> Tensor:
    with parquet.ParquetFile(path, metadata=metadata) as file:
        lists = file.read_row_group(group, [column], use_threads=False)[column]
    values = compute.list_flatten(lists if mine.all() else lists.filter(mine)).to_numpy()
    vectors = torch.tensor(values, dtype=torch.float32).view(int(mine.sum()), -1).nan_to_num_(0, 0, 0)
    return functional.normalize(vectors, out=vectors)
