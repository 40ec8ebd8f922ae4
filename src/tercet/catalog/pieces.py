"""Cutting long files into items."""

from collections.abc import Iterable

import numpy as np

from tercet.catalog.columns import Column
from tercet.catalog.items import Item, Items
from tercet.recipes.settings import Recipe

_PIECE = 10.0  # seconds, the length of a Kinetics or AudioSet clip


def pieces(items: Iterable[Item], recipe: Recipe) -> Items:
    """Long items as many, so that an hour counts the same in one file as in hundreds."""
    length = max(_PIECE, *(2 * part.seconds for part in (recipe.picture, recipe.sound) if part))
    items = Items.of(items)
    starts, ends = (items.columns[name].array(float) for name in ("start", "end"))
    counts = np.maximum((ends - starts) / length, 1).astype(int)
    if (counts == 1).all():
        return items

    whole = np.arange(len(items)).repeat(counts)  # each piece's item
    number = np.arange(len(whole)) - (counts.cumsum() - counts)[whole]
    step = ((ends - starts) / counts)[whole]
    piece_starts = starts[whole] + number * step
    piece_ends = np.where(number + 1 == counts[whole], ends[whole], starts[whole] + (number + 1) * step)
    return items[whole].replace(start=Column.of(piece_starts.tolist()), end=Column.of(piece_ends.tolist()))


def random_clips(items: Iterable[Item], count: int, seconds: float, seed: int) -> list[Item]:
    """From each long item, `count` clips at random places. A short item stays whole."""
    clips = []
    for item in items:
        if (room := item.end - item.start - seconds) <= 0:
            clips.append(item)
            continue
        starts = item.start + room * np.sort(np.random.default_rng([seed, item.fingerprint]).random(count))
        clips += [item._replace(start=start, end=start + seconds) for start in starts.tolist()]
    return clips
