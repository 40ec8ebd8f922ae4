"""A list of items together with the way to read them, made to be shared with worker processes."""

import itertools
import marshal
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tercet.catalog.columns import Column
from tercet.catalog.items import Item, Items
from tercet.media.info import Info
from tercet.media.source import Source, open_source
from tercet.packing.shards import Packed, Shards


class Store(NamedTuple):
    """Where one dataset's footage is."""

    root: Path
    shards: Shards | None = None

    def open(self, item: Item) -> AbstractContextManager[Source]:
        if self.shards is None or not item.is_packable:
            return open_source(self.root / item.path, item.info, item.frame_rate)
        return nullcontext(Packed(self.shards, self.root / item.path, item))


class _Flat:
    """A column as three flat arrays, which all workers map from one file."""

    _BLOCK = 8  # values that are stored together, which is quicker than storing each alone

    def __init__(self, column: Column) -> None:
        values, self._codes = column.compact()
        # Version 2 of the format does not look for repeated objects.
        blocks = [marshal.dumps(block, 2) for block in itertools.batched(values.tolist(), self._BLOCK, strict=False)]
        self._bytes = np.frombuffer(b"".join(blocks), np.uint8)
        self._offsets = np.cumsum([0, *map(len, blocks)])

    def __getitem__(self, index: int) -> Any:
        block, place = divmod(int(self._codes[index]), self._BLOCK)
        return marshal.loads(self._bytes[self._offsets[block] : self._offsets[block + 1]].data)[place]


class Corpus:
    def __init__(self, root: Path | Mapping[str, Store], items: Sequence[Item], shards: Shards | None = None) -> None:
        """`root` may be a store for each facet, whose items must come one facet after another to be trained on."""
        self._stores = root if isinstance(root, Mapping) else {item.facet: Store(root, shards) for item in items[:1]}
        self._count, columns = len(items), Items.of(items).columns
        plain = columns | {"info": columns["info"].map(tuple)}  # as marshal needs it
        self._columns = {name: _Flat(column) for name, column in plain.items()}
        self.facets: dict[str, range] = {}
        for name in dict.fromkeys(columns["facet"].tolist()):
            places = np.flatnonzero(columns["facet"].where(name.__eq__))
            self.facets[name] = range(places[0], places[-1] + 1)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Item:
        fields = {name: column[index] for name, column in self._columns.items()}
        fields["info"] = Info._make(fields["info"])
        return Item(**fields)

    def path(self, item: Item) -> Path:
        return self._stores[item.facet].root / item.path

    def open(self, item: Item) -> AbstractContextManager[Source]:
        return self._stores[item.facet].open(item)
