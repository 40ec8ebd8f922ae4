"""The pack on disk: memory-mapped Arrow shards with a row per segment, and reading views from them."""

import contextlib
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from av import VideoFrame
from numpy.typing import NDArray

from tercet.catalog.items import Item
from tercet.media.render import Shot, render, times_of
from tercet.media.sound import Wave
from tercet.packing import codec
from tercet.packing.codec import BLOCK, GOP, SEGMENT, Format
from tercet.runtime.storage import atomic

_PACKETS = pa.list_(pa.large_binary())
_SCHEMA = pa.schema(
    {"key": pa.int64(), "path": pa.binary(), "stamp": pa.string(), "picture": _PACKETS, "sound": _PACKETS}
)


def key_of(item: Item, segment: int) -> int:
    name = f"{item.path} {item.stamp} {segment}{item.reading}"
    return int.from_bytes(blake2b(name.encode(errors="backslashreplace"), digest_size=7).digest())


def write_shard(folder: Path, rows: list[dict[str, Any]]) -> None:
    """Shards have names of their own and never change, so jobs that share a pack need no lock."""
    path = folder / f"{uuid.uuid4().hex}.arrow"
    with atomic(path, checked=True) as scratch, scratch.open("wb") as file, pa.ipc.new_file(file, _SCHEMA) as writer:
        writer.write_batch(pa.RecordBatch.from_pylist(rows, _SCHEMA))


def remove_shard(path: Path) -> None:
    """Windows keeps one that another process has mapped, until a later start."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        path.unlink()


def read_shard(path: Path) -> Any:
    """The shard's record batch; None if it is gone or damaged, in which case it is removed."""
    try:
        with pa.memory_map(str(path)) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
        batch.validate(full=True)
        if batch.schema == _SCHEMA:
            return batch
    except OSError, ValueError, pa.ArrowException:
        pass
    batch = None  # which has the file mapped
    remove_shard(path)
    return None


class Shards:
    """An index of a pack. It is a few flat arrays, which worker processes share."""

    def __init__(self, folder: Path, form: Format) -> None:
        self.folder, self.form = folder, form
        self._paths = sorted(folder.glob("*.arrow"))
        self._open: dict[int, Any] = {}
        entries = [np.zeros((0, 3), np.int64)]
        for number, path in enumerate(self._paths):
            if (batch := read_shard(path)) is not None:
                keys = batch["key"].to_numpy()
                entries.append(np.stack([keys, np.full_like(keys, number), np.arange(len(keys))], 1))
        table = np.concatenate(entries)
        self._keys, self._numbers, self._rows = table[table[:, 0].argsort()].T.copy()

    def _place(self, key: int) -> int | None:
        place = int(self._keys.searchsorted(key))
        return place if place < len(self._keys) and self._keys[place] == key else None

    def lacking(self, keys: Sequence[int]) -> list[int]:
        return list(itertools.compress(keys, ~np.isin(keys, self._keys)))

    def unused(self, keys: Sequence[int]) -> list[Path]:
        used = set(self._numbers[np.isin(self._keys, keys)].tolist())
        return [path for number, path in enumerate(self._paths) if number not in used]

    def packets(self, key: int, kind: str) -> Any:
        """A segment's "picture" or "sound" packets, as an Arrow array; None if the pack lacks them."""
        if (place := self._place(key)) is None:
            return None
        if (number := int(self._numbers[place])) not in self._open:
            self._open[number] = read_shard(self._paths[number])
        return None if self._open[number] is None else self._open[number][kind][int(self._rows[place])].values

    def discard(self, key: int) -> None:
        """Remove a damaged shard, which the next start will rebuild."""
        if (place := self._place(key)) is not None:
            self._open[number := int(self._numbers[place])] = None
            remove_shard(self._paths[number])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": {}}


class Packed:
    """One file's views from the pack. Times are rounded to the pack's frames."""

    def __init__(self, shards: Shards, path: Path, item: Item) -> None:
        self._shards, self._form, self._path, self._item = shards, shards.form.for_file(item.info), path, item

    def _decode[Decoded](
        self, segment: int, kind: str, first: int, last: int, decode: Callable[[list[Any]], Decoded]
    ) -> Decoded:
        key = key_of(self._item, segment)
        if (packets := self._shards.packets(key, kind)) is not None:
            try:
                if len(packets) <= last:
                    raise codec.DamagedError
                return decode([packet.as_buffer() for packet in packets[first : last + 1]])
            except codec.DamagedError:
                self._shards.discard(key)
        # Coding the segment again is slow, but gives the very same sample.
        return decode(codec.encode(self._path, self._item.info, segment, self._form)[kind][first : last + 1])

    def _frames(self, times: Sequence[float]) -> Iterator[VideoFrame]:
        def locate(time: float) -> tuple[int, int]:
            frame = round(time * self._form.fps)
            segment = int(frame / self._form.fps / SEGMENT + 1e-9)
            segment -= frame < self._form.first_frame(segment)
            return segment, frame - self._form.first_frame(segment)

        decode = partial(codec.decode_picture, self._form.frame_size(self._item.info))
        for (segment, gop), group in itertools.groupby(map(locate, times), lambda at: (at[0], at[1] // GOP)):
            wanted = [place % GOP for _, place in group]
            for place, frame in enumerate(self._decode(segment, "picture", gop * GOP, gop * GOP + wanted[-1], decode)):
                yield from [frame] * wanted.count(place)

    def pictures(self, shots: Sequence[Shot]) -> list[NDArray[np.uint8]]:
        return render(shots, self._frames(times_of(shots)))

    def sound(self, first: int, count: int, rate: int) -> Wave:
        assert rate == self._form.sample_rate
        parts = []
        while count:
            segment, offset = divmod(first, SEGMENT * rate)
            taken = min(count, SEGMENT * rate - offset)
            wave = self._decode(segment, "sound", offset // BLOCK, (offset + taken - 1) // BLOCK, codec.decode_sound)
            parts.append(wave[offset % BLOCK :][:taken])
            first, count = first + taken, count - taken
        return np.concatenate(parts)
