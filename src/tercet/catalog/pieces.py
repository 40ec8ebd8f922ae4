"""Cutting long files into items."""

import itertools
from collections.abc import Iterable

import numpy as np

from tercet.catalog.items import Item
from tercet.recipes.settings import Recipe

_PIECE = 10.0  # seconds, the length of a Kinetics or AudioSet clip


def pieces(items: Iterable[Item], recipe: Recipe) -> list[Item]:
    """Long items as many, so that an hour counts the same in one file as in hundreds."""
    length = max(_PIECE, *(2 * part.seconds for part in (recipe.picture, recipe.sound) if part))
    found = []
    for item in items:
        if (count := int((item.end - item.start) / length)) < 2:
            found.append(item)
        else:
            edges = np.linspace(item.start, item.end, count + 1).tolist()
            found += [item._replace(start=start, end=end) for start, end in itertools.pairwise(edges)]
    return found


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
