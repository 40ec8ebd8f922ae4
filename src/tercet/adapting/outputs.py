"""Frozen networks' outputs, worked out once for each item, and for as many items as there is time for."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tercet.catalog.items import Item, Skipped, obstacle
from tercet.errors import TercetError
from tercet.inference.engine import Engine, Network
from tercet.inference.files import extract
from tercet.inference.stretches import Windows
from tercet.runtime import cache, ranks

_CHUNK = 48  # items: what a killed run loses


@dataclass(frozen=True)
class Setting:
    """What every stage needs. `items` are in random order, so that any first part of them is a fair sample."""

    root: Path
    items: list[Item]
    held_out: list[Item]
    seed: int
    deadline: float  # by `time.perf_counter`
    device: torch.device
    workers: int | None
    failures: list[Skipped]

    def after(self, share: float) -> float:
        """The time at which that share of what is left will have gone."""
        now = time.perf_counter()
        return now + share * max(self.deadline - now, 0)

    def within(self, share: float) -> Setting:
        return replace(self, deadline=self.after(share))


def having(items: Sequence[Item], *modalities: str) -> list[Item]:
    return [item for item in items if not obstacle(item, modalities, item.info.still)]


class Outputs:
    def __init__(self, setting: Setting, plan: Windows, network: Network, identity: object) -> None:
        """`identity` is what the cache knows the network by; with None, nothing goes to disk."""
        self._setting, self._plan, self._network, self._identity = setting, plan, network, identity
        self._rows: dict[Item, Tensor | None] = {}

    def _compute(self, items: Sequence[Item]) -> None:
        setting, [modality] = self._setting, self._plan.parts
        key = self._plan.key(items)
        path = cache.entry("features", self._identity, key, suffix=".npy") if self._identity else None
        if path and all(ranks.each(path.exists())):
            self._rows |= zip(items, torch.from_numpy(np.load(path)), strict=True)
            return
        # Every chunk draws other views.
        plan = replace(self._plan, seed=int(key[:8], 16))
        engine = Engine(plan, setting.root, setting.device, setting.workers)
        rows, read, failures = extract(engine, {modality: (modality, self._network)}, items)
        setting.failures.extend(failures)
        self._rows |= {item: rows[modality][place] if read[place] else None for place, item in enumerate(items)}
        if path and read.all():
            cache.save_array(path, rows[modality].numpy())

    def readable(self, items: Sequence[Item]) -> list[Item]:
        for chunk in itertools.batched([item for item in items if item not in self._rows], _CHUNK, strict=False):
            self._compute(chunk)
        return [item for item in items if self._rows[item] is not None]

    def windows(self, items: Sequence[Item]) -> Tensor:
        """[items, windows, D], of items that are `readable`."""
        if not (rows := [row for item in self.readable(items) if (row := self._rows[item]) is not None]):
            raise TercetError("The files can no longer be read. Check that they are in place, and run this again.")
        return torch.stack(rows)

    def __call__(self, items: Sequence[Item]) -> Tensor:
        return self.windows(items).mean(1)


def readable(items: Sequence[Item], *outputs: Outputs) -> list[Item]:
    for each in outputs:
        items = each.readable(items)
    return list(items)


def in_time(items: Sequence[Item], deadline: float, *outputs: Outputs) -> list[Item]:
    """The first items, for all of which these outputs are ready by the deadline. There is always one chunk of them."""
    done: list[Item] = []
    for chunk in itertools.batched(items, _CHUNK, strict=False):
        began = time.perf_counter()
        done += readable(chunk, *outputs)
        now = time.perf_counter()
        if ranks.either(now + (now - began) > deadline)[0]:  # the next would take as long
            break
    return done
