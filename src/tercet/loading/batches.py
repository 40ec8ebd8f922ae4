"""The loader, for a loop of the user's own."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from tercet.catalog.items import Item
from tercet.loading.loader import Batch, Loader
from tercet.loading.metadata import targets_of


class Batches:
    """An endless iterator. Give `position` to another with the same arguments, and it goes on from there."""

    def __init__(self, loader: Loader, root: Path, items: Sequence[Item], size: int, position: int) -> None:
        self.position, self.classes = position, sorted({label for item in items for label in item.labels})
        self._loader, self._root, self._items, self._size = loader, root, items, size
        self._batches = loader.batches(position)

    @cached_property
    def paths(self) -> list[Path]:
        return [self._root / item.path for item in self._items]

    def __len__(self) -> int:
        return math.ceil(len(self._items) / self._size)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        batch = next(self._batches)
        self.position += 1
        if self.classes:
            targets = targets_of([self._items[place] for place in self._loader.last_items], self.classes)
            batch["targets"] = targets.to(batch["item"].device, non_blocking=True)
        return batch

    def close(self) -> None:
        """Ends its workers."""
        self._batches.close()
