"""Cutting long files into items, and holding items out without separating one source's clips."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from tercet.data.folders import stem
from tercet.data.items import Item
from tercet.recipes.settings import Recipe
from tercet.runtime.storage import digest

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


def of_each_class(items: Sequence[Item], count: int) -> list[int]:
    """The places of `count` items of each class. Names alone decide, so that training and scoring choose alike."""
    taken, places = Counter[tuple[str, ...]](), []
    for place in sorted(range(len(items)), key=lambda place: digest(stem(items[place].path), items[place].start // 1)):
        taken[label := items[place].labels[:1]] += 1
        places += [place] * (taken[label] <= count)
    return sorted(places)


def apart[Value](values: Sequence[Value], held: Sequence[bool]) -> tuple[list[Value], list[Value]]:
    """Those that stay, and those that are held out."""
    return [value for value, out in zip(values, held, strict=True) if not out], list(itertools.compress(values, held))


def held_out(items: Sequence[Item], share: float, seed: int = 0) -> list[bool]:
    """Which items to hold out: about `share` of each class's sources, and never a class's last one."""
    label_of: dict[str | int, tuple[str, ...]] = {}
    owners = [item.group or item.fingerprint for item in items]
    for source, item in zip(owners, items, strict=True):
        label_of.setdefault(source, item.labels[:1])
    by_class = defaultdict(list)
    for source, label in label_of.items():
        by_class[label].append(source)
    rng = np.random.default_rng([seed, len(label_of)])
    chosen: set[str | int] = set()
    owed = 0.0  # rounding carries over, so that many small classes still add up to the share
    for _, sources in sorted(by_class.items()):
        owed += share * len(sources)
        count = max(0, min(round(owed), len(sources) - 1))
        owed = min(owed - count, 1.0)
        chosen.update(sources[place] for place in rng.permutation(len(sources))[:count])
    return [source in chosen for source in owners]


def held_out_endings(items: Sequence[Item], share: float) -> list[bool]:
    """For a few long recordings, of which none can be spared whole: the last `share` of each one's pieces."""
    held, owed = [], 0.0
    for _, group in itertools.groupby(items, lambda item: item.path):
        count = len(list(group))
        taken = round(owed := owed + share * count)
        owed -= taken
        held += [place >= count - taken for place in range(count)]
    return held
