"""A list of items together with the way to read them, made to be shared with worker processes."""

import itertools
import marshal
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tercet.catalog.items import Item
from tercet.media.source import Source, open_source
from tercet.packing.shards import Packed, Shards
from tercet.runtime.collector import without_collecting


class Store(NamedTuple):
    """Where one dataset's footage is."""

    root: Path
    shards: Shards | None = None

    def open(self, item: Item) -> AbstractContextManager[Source]:
        if self.shards is None or not item.is_packable:
            return open_source(self.root / item.path, item.info, item.frame_rate)
        return nullcontext(Packed(self.shards, self.root / item.path, item))


class Corpus:
    @without_collecting()
    def __init__(self, root: Path | Mapping[str, Store], items: Sequence[Item], shards: Shards | None = None) -> None:
        """`root` may be a store for each facet, whose items must come one facet after another to be trained on."""
        self._stores = root if isinstance(root, Mapping) else {item.facet: Store(root, shards) for item in items[:1]}
        # Two flat arrays, which all workers map from one file.
        rows = [marshal.dumps(item.plain()) for item in items]
        self._bytes = np.frombuffer(b"".join(rows), np.uint8)
        self._offsets = np.cumsum([0, *map(len, rows)])
        self.facets: dict[str, range] = {}
        first = 0
        for name, group in itertools.groupby(item.facet for item in items):
            self.facets[name] = range(first, first := first + len(list(group)))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Item:
        return Item.of(marshal.loads(self._bytes[self._offsets[index] : self._offsets[index + 1]].data))

    def path(self, item: Item) -> Path:
        return self._stores[item.facet].root / item.path

    def open(self, item: Item) -> AbstractContextManager[Source]:
        return self._stores[item.facet].open(item)
