"""A list of items together with the way to read them, made to be shared with worker processes."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tercet.data.items import Item
from tercet.data.shards import Packed, Shards
from tercet.media.source import Source, open_source


class Corpus:
    def __init__(self, root: Path, items: Sequence[Item], shards: Shards | None = None) -> None:
        self._root, self._shards = root, shards
        # One block of bytes: a forked worker would copy each Python object that it touched.
        rows = [pickle.dumps(item) for item in items]
        self._bytes, self._offsets = b"".join(rows), np.cumsum([0, *map(len, rows)])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Item:
        item: Item = pickle.loads(self._bytes[self._offsets[index] : self._offsets[index + 1]])
        return item

    @contextmanager
    def open(self, item: Item) -> Iterator[Source]:
        if self._shards is None or item.info.still or item.frame_rate:
            with open_source(self._root / item.path, item.info, item.frame_rate) as source:
                yield source
        else:
            yield Packed(self._shards, self._root / item.path, item)
