"""One scale for all of a set's deep pictures, so that a dim cell stays dimmer than a bright one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tercet.catalog.items import Item, Items
from tercet.media.info import Info, Range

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


def with_shared_ranges(items: Items, known: Ranges) -> Items:
    """A `known` range is kept unless most pictures lie outside it, and so come from another instrument."""
    infos, owns = items.columns["info"], defaultdict(list)
    for info in infos.take(infos.where(lambda info: info.depth)).tolist():
        owns[info.depth].append(info.own_range)
    if not owns:
        return items
    ranges = {}
    for depth, each in owns.items():
        usual = tuple(known.get(depth, ()))
        suits = not usual or 2 * sum(_lies_in(own, _widened(usual)) for own in each) >= len(each)
        ranges[depth] = usual if depth in known and suits else _common(each)

    def sharing(info: Info) -> Info:
        shared = ranges.get(info.depth, ())
        return info._replace(set_range=shared) if _lies_in(info.own_range, _widened(shared)) else info

    return items.replace(info=infos.map(sharing))


def ranges_of(items: Iterable[Item]) -> Ranges:
    """Those that scanned items were given."""
    ranges: dict[str, Range] = {}
    infos = Items.of(items).columns["info"].compact().values
    for info in (info for info in infos if info.depth):
        ranges[info.depth] = ranges.get(info.depth) or info.set_range
    return ranges
