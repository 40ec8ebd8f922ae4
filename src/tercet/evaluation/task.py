"""What is scored: labelled items, their splits, and whatever makes the score less than fair."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from tercet.catalog.items import Catalog, Item, Skipped, causes, obstacle, trimmed
from tercet.catalog.splits import apart, held_out, of_each_class, scored_parts
from tercet.errors import TercetError
from tercet.evaluation.intervals import FEW_SOURCES
from tercet.evaluation.leaks import Leaks, repeats_of, seen_by, without_leaks
from tercet.loading.metadata import targets_of
from tercet.recipes.evaluation import Evaluation

type Sides = dict[str, tuple[list[int], list[int]]]  # by split, the training and the test places in a catalog

_TEST_SHARE = 0.2  # of the sources, where the data has no split


class Split(NamedTuple):
    name: str
    train: list[int]  # places in the task's items
    test: list[int]


@dataclass(frozen=True)
class Task:
    root: Path
    items: list[Item]  # those that any split trains on come first
    classes: list[str]
    targets: Tensor  # bool [items, classes]
    splits: list[Split]
    skipped: list[Skipped]
    warnings: list[str]
    own_split: bool = False  # the data had none, so one was made up
    leaks: Leaks = dataclasses.field(default_factory=Leaks)

    @property
    def multi_label(self) -> bool:
        return any(len(item.labels) > 1 for item in self.items)

    @property
    def trainable(self) -> int:
        return 1 + max(max(split.train) for split in self.splits)

    def pick(self, places: Sequence[int]) -> list[Item]:
        return [self.items[place] for place in places]

    def for_tuning(self, split: Split, share: float) -> Split | None:
        """The split's training part, divided again. None if it has no source to spare."""
        train, test = apart(split.train, held_out(self.pick(split.train), share))
        return Split(f"{split.name}-tuning", train, test) if test else None

    def without(self, failures: Sequence[Skipped]) -> Task:
        """Less the files that could not be read after all. Places stay as they are."""
        lost = {path for path, _ in failures}
        splits = [
            Split(split.name, *([p for p in part if self.items[p].path not in lost] for part in split[1:]))
            for split in self.splits
        ]
        if any(not new.test or (old.train and not new.train) for old, new in zip(self.splits, splits, strict=True)):
            raise TercetError(f"Too few files could be read: {causes(failures)}.")
        return dataclasses.replace(self, splits=splits, skipped=list(dict.fromkeys([*self.skipped, *failures])))


def make_task(
    catalog: Catalog,
    modalities: Sequence[str],
    stills: bool,
    split: str | None,
    trained_on: frozenset[int],
    settings: Evaluation,
    workers: int | None,
) -> Task:
    """From a scanned catalog. `split` names an official split, or says whether to test on "val" or "test"."""
    kept, skipped = _scorable(catalog, modalities, stills)
    sides, warnings = scored_parts(catalog, split, kept), []
    own_split = split is None and len(sides) == 1 and not all(*sides.values())
    if own_split:
        [(name, (train, test))] = sides.items()
        sides[name] = train, test = _own_split(catalog, train or test, trained_on)
        warnings.append(f"The data has no usable split, so {len(test)} items were set aside to test on.")
    if settings.per_class:
        sides = {
            name: (_few(catalog, a, settings.per_class), _few(catalog, b, settings.per_class))
            for name, (a, b) in sides.items()
        }
    every = list(sides)
    sides = {name: side for name, side in sides.items() if all(side)}
    if not sides:
        raise TercetError(f"{catalog.root} has no split with both training and test files that are usable.")
    sides, leaks = _clean(catalog, sides, trained_on, settings.leaks == "keep", workers)
    if lost := [name for name in every if name not in sides]:
        warnings.append(f"Splits with no clean and usable files are left out: {', '.join(lost)}.")

    order = list(dict.fromkeys(place for side in zip(*sides.values(), strict=True) for part in side for place in part))
    renumber = {place: number for number, place in enumerate(order)}
    items = [trimmed(catalog.items[place], modalities) for place in order]
    captions = catalog.layout == "captions"  # which are no classes
    classes = [] if captions else sorted({label for item in items for label in item.labels})
    if len(classes) < 2 and not captions:
        raise TercetError(f"Scoring needs two classes or more, and {catalog.root} has only '{classes[0]}'.")
    splits = [Split(name, *([renumber[place] for place in side] for side in pair)) for name, pair in sides.items()]
    task = Task(catalog.root, items, classes, targets_of(items, classes), splits, skipped, warnings, own_split, leaks)
    if (sources := len({items[place].source for split in splits for place in split.test})) < FEW_SOURCES:
        warnings.append(f"Warning: the test items come from only {sources} recordings, so the scores say little.")
    if not captions and (strangers := _of_unknown_classes(task)):
        warnings.append(
            f"Warning: {len(strangers)} test files have a class that no training file has, such as {strangers[0]}."
        )
    return task


def _scorable(catalog: Catalog, modalities: Sequence[str], stills: bool) -> tuple[list[int], list[Skipped]]:
    kept, skipped = [], []
    for place, item in enumerate(catalog.items):
        if cause := obstacle(item, modalities, stills) if item.labels else "it has no label":
            skipped.append(Skipped(item.path, cause))
        else:
            kept.append(place)
    if not kept:
        raise TercetError(f"Nothing in {catalog.root} can be scored: {causes(skipped)}.")
    return kept, skipped


def _few(catalog: Catalog, places: list[int], count: int) -> list[int]:
    return [places[chosen] for chosen in of_each_class([catalog.items[place] for place in places], count)]


def _own_split(catalog: Catalog, places: list[int], trained_on: frozenset[int]) -> tuple[list[int], list[int]]:
    """Sources that the model has not seen are tested on, if there are any."""
    items = [catalog.items[place] for place in places]
    if catalog.layout == "captions":
        items = [item._replace(labels=()) for item in items]
    held = held_out(items, _TEST_SHARE, is_barred=seen_by(trained_on))
    if not any(held):
        held = held_out(items, _TEST_SHARE)
    if not any(held):
        raise TercetError(f"{catalog.root} has too few separate recordings to split. Give a table with a split column.")
    return apart(places, held)


def _clean(
    catalog: Catalog, sides: Sides, trained_on: frozenset[int], keep: bool, workers: int | None
) -> tuple[Sides, Leaks]:
    def pick(places: Iterable[int]) -> list[Item]:
        return [catalog.items[place] for place in places]

    trains, tests = (pick(sorted(set().union(*parts))) for parts in zip(*sides.values(), strict=True))
    repeats = {} if keep else repeats_of(catalog.root, trains, tests, workers)
    pairs = [(pick(train), pick(test)) for train, test in sides.values()]
    chosen, leaks = without_leaks(pairs, trained_on, repeats, keep)
    clean = {
        name: (train, list(itertools.compress(test, scored)))
        for (name, (train, test)), scored in zip(sides.items(), chosen, strict=True)
        if any(scored)
    }
    return clean, leaks


def _of_unknown_classes(task: Task) -> list[str]:
    paths = []
    for _, train, test in task.splits:
        known = {label for item in task.pick(train) for label in item.labels}
        paths += [item.path for item in task.pick(test) if not known.issuperset(item.labels)]
    return list(dict.fromkeys(paths))
