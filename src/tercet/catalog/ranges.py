"""One scale for all of a set's deep pictures, so that a dim cell stays dimmer than a bright one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tercet.catalog.items import Item
from tercet.media.info import Range

type Ranges = Mapping[str, Sequence[float]]  # by type of value; empty where each picture has a scale of its own

_LEAST_SHARE = 1 / 32  # of the set's range, which its more varied pictures must span


def _common(owns: list[Range]) -> Range:
    """Empty where it would leave nearly all pictures flat, as it would tiles of terrain from every altitude."""
    lows, highs = np.array(owns).T
    low, high = np.quantile(lows, 0.01, method="lower"), np.quantile(highs, 0.99, method="higher")
    return (float(low), float(high)) if np.quantile(highs - lows, 0.9) >= _LEAST_SHARE * (high - low) else ()


def _lies_in(own: Range, shared: Range) -> bool:
    """At least by half."""
    return bool(shared) and 2 * (min(own[1], shared[1]) - max(own[0], shared[0])) >= own[1] - own[0]


def _widened(shared: Range) -> Range:
    """A picture that is somewhat darker or brighter than any before is still of the same kind."""
    return shared and (shared[0] - (shared[1] - shared[0]) / 4, shared[1] + (shared[1] - shared[0]) / 4)


def with_shared_ranges(items: list[Item], known: Ranges) -> list[Item]:
    """A `known` range is kept unless most pictures lie outside it, and so come from another instrument."""
    owns = defaultdict(list)
    for item in items:
        if item.info.depth:
            owns[item.info.depth].append(item.info.own_range)
    if not owns:
        return items
    ranges = {}
    for depth, each in owns.items():
        usual = tuple(known.get(depth, ()))
        suits = not usual or 2 * sum(_lies_in(own, _widened(usual)) for own in each) >= len(each)
        ranges[depth] = usual if depth in known and suits else _common(each)

    def sharing(item: Item) -> Item:
        shared = ranges.get(item.info.depth, ())
        fits = _lies_in(item.info.own_range, _widened(shared))
        return item._replace(info=item.info._replace(set_range=shared)) if fits else item

    return list(map(sharing, items))


def ranges_of(items: Iterable[Item]) -> Ranges:
    """Those that scanned items were given."""
    ranges: dict[str, Range] = {}
    for info in (item.info for item in items if item.info.depth):
        ranges[info.depth] = ranges.get(info.depth) or info.set_range
    return ranges
