"""The engine's outputs for whole items: one after another, or as one table of features."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.catalog.items import Item, Skipped
from tercet.inference.engine import Engine, Networks
from tercet.inference.stretches import Stretch, Windows, tracks, why_not
from tercet.runtime.console import progress


class Features[Key: Hashable](NamedTuple):
    rows: dict[Key, Tensor]  # each [items, windows, D] on the CPU; zeros for an item that could not be read
    read: Tensor  # bool [items]
    failures: list[Skipped]


def whole_items(plan: Windows, items: Sequence[Item]) -> Iterator[Stretch]:
    for number, item in enumerate(items):
        yield from plan.stretches(item, number=number)


def each_item[Key: Hashable](
    engine: Engine, networks: Networks[Key], items: Sequence[Item]
) -> Iterator[tuple[Item, dict[Key, Tensor] | str]]:
    """Each scanned item, with the outputs [windows, D] for those of the modalities that it has; or why it has none."""
    results = engine.encoded(networks, whole_items(engine.plan, items))
    with progress("Embedding", len(items)) as bar:
        for item in items:
            outputs, cause = dict[Key, Tensor](), ""
            for _, result in itertools.islice(results, len(tracks(item, engine.plan.parts))):
                if isinstance(result, str):
                    cause = result
                else:
                    outputs |= result
            bar.advance()
            yield item, cause or outputs or why_not(item, engine.plan.parts)
    next(results, None)  # the ranks meet once more, to see that none has anything left


def extract[Key: Hashable](
    engine: Engine,
    networks: Networks[Key],
    items: Sequence[Item],
    allocate: Callable[[Key, tuple[int, ...]], Tensor] = lambda key, shape: torch.zeros(shape),
) -> Features[Key]:
    """Where the plan leaves the number of windows open, each item has one, which is their mean."""
    features = Features[Key]({}, torch.zeros(len(items), dtype=torch.bool), [])
    for place, (item, outputs) in enumerate(each_item(engine, networks, items)):
        if isinstance(outputs, str):
            features.failures.append(Skipped(item.path, outputs))
            continue
        for key, windows in outputs.items():
            rows = windows.mean(0, keepdim=True) if engine.plan.count is None else windows
            if key not in features.rows:
                features.rows[key] = allocate(key, (len(items), *rows.shape))
            features.rows[key][place] = rows
        features.read[place] = True
    return features
