"""Which items are trained on, and which are kept from training. Every command decides that here.

A source is all that may show the same thing: the items of one group or one file, and their copies. No split that is
made here divides one, and names alone give the order, so that every command holds out the same sources first.
"""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from tercet.catalog.columns import Column, Mask
from tercet.catalog.folders import stem
from tercet.catalog.items import TEST, TRAIN, UNUSED, VAL, Catalog, Item, Items
from tercet.catalog.pieces import pieces
from tercet.catalog.roles import ROLE_NAMES, roles_by_folder
from tercet.errors import TercetError, suggest
from tercet.recipes.settings import Recipe
from tercet.runtime.storage import digest

FIRST, HELD_OUT = "first", "held-out"  # names of splits that every dataset has
FEWEST = 6  # held-out sources; with fewer, no gain can be told from luck
MOST_HELD = 1000  # items, for the verdict
_TUNING_SHARE = 0.3
_ENOUGH = 20_000  # items to choose the verdict's among


def sources_of(items: Sequence[Item]) -> list[str]:
    """A name for each item's source. Copies join their groups into one, under the least of their names."""
    names = [item.group or item.path for item in items]
    joined: dict[str, str] = {}

    def least(name: str) -> str:
        while name in joined:
            name = joined[name]
        return name

    first_with: dict[int, str] = {}
    for name, item in zip(names, items, strict=True):
        if item.fingerprint and (other := first_with.setdefault(item.fingerprint, name)) != name:
            low, high = sorted((least(name), least(other)))
            if low != high:
                joined[high] = low
    return list(map(least, names)) if joined else names


def _by_class(items: Sequence[Item], sources: Sequence[str], seed: int = 0) -> list[list[str]]:
    """Each class's sources, in the order in which they are held out."""
    label_of: dict[str, tuple[str, ...]] = {}
    for source, item in zip(sources, items, strict=True):
        label_of[source] = max(label_of.get(source, ()), item.labels[:1])
    by_class = defaultdict(list)
    for source in sorted(label_of, key=(lambda source: digest(source, seed)) if seed else digest):
        by_class[label_of[source]].append(source)
    return [by_class[label] for label in sorted(by_class)]


def held_out(
    items: Sequence[Item], share: float, seed: int = 0, is_barred: Callable[[Item], bool] | None = None
) -> list[bool]:
    """Which items to hold out: about `share` of each class's sources, but never its last one, or a barred one."""
    sources = sources_of(items)
    barred = {source for source, item in zip(sources, items, strict=True) if is_barred(item)} if is_barred else set()
    chosen: set[str] = set()
    owed = 0.0  # rounding carries over, so that many small classes still add up to the share
    for some in _by_class(items, sources, seed):
        owed += share * len(some)
        taken = [source for source in some if source not in barred][: max(0, min(round(owed), len(some) - 1))]
        owed = min(owed - len(taken), 1.0)
        chosen.update(taken)
    return [source in chosen for source in sources]


def folds(items: Sequence[Item], count: int) -> list[int]:
    """Each item's fold. Every class's sources are dealt out in turn."""
    sources = sources_of(items)
    dealt = dict(zip(itertools.chain(*_by_class(items, sources)), itertools.cycle(range(count))))
    return [dealt[source] for source in sources]


def of_each_class(items: Sequence[Item], count: int) -> list[int]:
    """The places of `count` items of each class."""
    taken, places = Counter[tuple[str, ...]](), []
    for place in sorted(range(len(items)), key=lambda place: digest(stem(items[place].path), items[place].start // 1)):
        taken[label := items[place].labels[:1]] += 1
        places += [place] * (taken[label] <= count)
    return sorted(places)


def apart[Value](values: Sequence[Value], held: Sequence[bool]) -> tuple[list[Value], list[Value]]:
    """Those that stay, and those that are held out."""
    return [value for value, out in zip(values, held, strict=True) if not out], list(itertools.compress(values, held))


def overlapping(reserved: Iterable[Item]) -> Callable[[Item], bool]:
    """A test for any item that has some of these items' content, as the same file or as a copy."""
    by_content = defaultdict(list)
    for item in reserved:
        by_content[item.fingerprint].append(item)
    return lambda item: item.fingerprint in by_content and any(map(item.overlaps, by_content[item.fingerprint]))


def among(items: Items, reserved: Iterable[Item]) -> Mask:
    """Which items are `overlapping` the reserved ones."""
    reserved = Items.of(reserved)
    marks = reserved.columns["fingerprint"]
    found = items.columns["fingerprint"].where(marks.distinct().__contains__)
    alike = reserved[marks.where(items[found].columns["fingerprint"].distinct().__contains__)]
    found[found] = list(map(overlapping(alike), items[found]))
    return found


def roles_in(catalog: Catalog, split: str | int | None) -> Column:
    """Each item's role in a split; by default the first. "4+5" tests on two folds at once, and trains on the others.

    "held-out" and "4+5+held-out" are for tuning: they test on some of the training sources, and use nothing else.
    """
    split = FIRST if split is None else str(split)
    if split.lower().endswith(HELD_OUT):
        roles = roles_in(catalog, split[: -len(HELD_OUT)].strip("+ ") or FIRST)
        return Column.of(_for_tuning(catalog.items, roles.tolist()))
    places = []
    for name in (catalog.splits[0] if split == FIRST else split).split("+"):
        if name.strip() not in catalog.splits:
            raise TercetError(f"{catalog.root} has no split '{name}'. {suggest(name, catalog.splits)}")
        places.append(catalog.splits.index(name.strip()))
    order, listed = (TEST, VAL, UNUSED, TRAIN), catalog.column("roles")
    return listed.map(lambda roles: min((roles[place] for place in places), key=order.index))


def _for_tuning(items: Sequence[Item], roles: list[str]) -> list[str]:
    train = [item for item, role in zip(items, roles, strict=True) if role == TRAIN]
    sources = sources_of(train)
    held = {source for some in _by_class(train, sources) for source in some[: round(_TUNING_SHARE * len(some))]}
    theirs = (VAL if source in held else TRAIN for source in sources)
    return [next(theirs) if role == TRAIN else UNUSED for role in roles]


def pretraining_roles(catalog: Catalog, split: str | int | None) -> Column:
    """Whatever a list says, a folder named val or test is never pretrained on."""
    roles = roles_in(catalog, split)
    if catalog.layout == "folders":  # whose roles are those of its folders already
        return roles
    by_folder = roles_by_folder(item.path for item in catalog.items if not os.path.isabs(item.path))  # noqa: PTH117
    pairs = zip(catalog.items, roles.tolist(), strict=True)
    return Column.of([by_folder.get(item.path, TRAIN) if role == TRAIN else role for item, role in pairs])


def scored_parts(
    catalog: Catalog, split: str | int | None, places: Sequence[int] | None = None
) -> dict[str, tuple[list[int], list[int]]]:
    """By split, the training and the test items among `places`, which by default are all that have labels.

    `split` names one split, or says whether to test on "val" or "test". Otherwise "test" is preferred.
    """
    part = ROLE_NAMES.get(str(split).lower())
    if part == TRAIN:
        raise TercetError("--split names what to test on: val, test, or one of the dataset's splits.")
    if places is None:
        places = [place for place, item in enumerate(catalog.items) if item.labels]
    parts = {}
    for name in catalog.splits if split is None or part else [str(split)]:
        roles = roles_in(catalog, name).tolist()
        found = {role: [place for place in places if roles[place] == role] for role in (TRAIN, VAL, TEST)}
        parts[name] = found[TRAIN], found[part] if part else found[TEST] or found[VAL]
    return parts


def set_aside(items: Sequence[Item], recipe: Recipe) -> tuple[Sequence[Item], Sequence[Item]]:
    """The pieces to train on, and those kept back for the verdict."""
    parts = pieces(items, recipe)
    sample = parts[:: len(parts) // _ENOUGH + 1]
    if len(sample) < len(parts) and len(set(sources_of(sample))) >= 3 * FEWEST:
        held = _of_same_sources(parts, Items.of(_set_aside(sample, recipe)[1]))
        if held.mean() < 0.5:  # unless copies that the sample missed tie most of them into one source
            return parts[~held], parts[held]
    return _set_aside(parts, recipe)


def _of_same_sources(items: Items, some: Items) -> Mask:
    """A group brings in its files' copies, and those their groups, until no more come."""
    found, count = np.zeros(len(items), bool), 0
    while len(some) > count:
        count = len(some)
        for name in ("group", "fingerprint"):
            found |= items.columns[name].where((some.columns[name].distinct() - {"", 0}).__contains__)
        some = items[found]
    return found


def _set_aside(parts: Sequence[Item], recipe: Recipe) -> tuple[Sequence[Item], Sequence[Item]]:
    share = min(recipe.train.hold_out, MOST_HELD / len(parts))
    if not share or len(parts) < 3 * FEWEST:
        return parts, []
    if len(sizes := Counter(sources := sources_of(parts))) >= 3 * FEWEST:
        share = max(share, FEWEST / len(sizes))
        # One source may be most of the footage, and is then too much to spare.
        large = {part.path for part, source in zip(parts, sources, strict=True) if 4 * sizes[source] > len(parts)}
        choose = partial(held_out, share=share, is_barred=lambda part: part.path in large)
        held = choose(parts)
        if len({part.source for part in itertools.compress(parts, held)}) < FEWEST:
            held = choose([part._replace(labels=()) for part in parts])  # folders of one recording each
        return apart(parts, held)
    held = _whole_groups(parts, share) if any(part.group for part in parts) else _endings(parts, share)
    # With so few sources, each piece has to count as one in the verdict's intervals.
    train, kept = apart([part._replace(group=f"{part.fingerprint}@{part.start}") for part in parts], held)
    is_kept = overlapping(kept)
    train = [part for part in train if not is_kept(part)]
    if len({part.group for part in kept}) < FEWEST or len(train) < len(kept):
        return parts, []
    return train, kept


def _whole_groups(parts: Sequence[Item], share: float) -> list[bool]:
    """One source after another, from each class in turn, until there are pieces enough."""
    sources, held = sources_of(parts), set[str]()
    sizes, classes = Counter(sources), _by_class(parts, sources)
    spare = itertools.chain.from_iterable(itertools.zip_longest(*(some[:-1] for some in classes)))
    for source in filter(None, spare):
        if sum(sizes[each] for each in held) >= max(FEWEST, share * len(parts)):
            break
        held.add(source)
    return [source in held for source in sources]


def _endings(parts: Sequence[Item], share: float) -> list[bool]:
    """For a few long recordings, of which none can be spared whole: the last pieces of each, and of its copies."""
    starts = defaultdict(set)
    for part in parts:
        starts[part.fingerprint].add(part.start)
    share = max(share, FEWEST / sum(map(len, starts.values())))
    held, owed = set[tuple[int, float]](), 0.0
    for fingerprint, each in starts.items():
        owed += share * len(each)
        count = round(owed)
        owed -= count
        held.update((fingerprint, start) for start in sorted(each, reverse=True)[:count])
    return [(part.fingerprint, part.start) in held for part in parts]
