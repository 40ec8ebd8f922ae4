"""What is scored: labelled items, their splits, and whatever makes the score less than fair."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from tercet.data.facts import targets_of
from tercet.data.folders import ROLE_NAMES
from tercet.data.items import TEST, TRAIN, VAL, Catalog, Item, Skipped, causes, obstacle, trimmed
from tercet.data.splitting import apart, held_out, of_each_class
from tercet.errors import TercetError
from tercet.evaluation.intervals import FEW_SOURCES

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
        if not all(split.train and split.test for split in splits):
            raise TercetError(f"Too few files could be read: {causes(failures)}.")
        return dataclasses.replace(self, splits=splits, skipped=list(dict.fromkeys([*self.skipped, *failures])))


def make_task(
    catalog: Catalog,
    modalities: Sequence[str],
    stills: bool,
    split: str | None,
    trained_on: frozenset[int],
    per_class: int = 0,
) -> Task:
    """From a scanned catalog. `split` names an official split, or says whether to test on "val" or "test"."""
    part = ROLE_NAMES.get((split or "").lower())
    if part == TRAIN:
        raise TercetError("--split names what to test on: val, test, or one of the dataset's splits.")
    roles = {name: catalog.roles(name) for name in (catalog.splits if split is None or part else [split])}
    kept, skipped, warnings = [], [], []
    for place, item in enumerate(catalog.items):
        if cause := obstacle(item, modalities, stills) if item.labels else "it has no label":
            skipped.append(Skipped(item.path, cause))
        else:
            kept.append(place)
    if not kept:
        raise TercetError(f"Nothing in {catalog.root} can be scored: {causes(skipped)}.")
    sides, own_split = {}, False
    for name, all_roles in roles.items():
        found = {role: [place for place in kept if all_roles[place] == role] for role in (TRAIN, VAL, TEST)}
        train, test = found[TRAIN], found[part] if part else found[TEST] or found[VAL]
        if not (train and test) and split is None and len(roles) == 1:
            (train, test), own_split = _own_split(catalog, train or test), True
            warnings.append(f"The data has no usable split, so {len(test)} items were set aside to test on.")
        if per_class:
            train, test = (
                [side[p] for p in of_each_class([catalog.items[p] for p in side], per_class)] for side in (train, test)
            )
        if train and test:
            sides[name] = train, test
        elif len(roles) > 1:
            warnings.append(f"Split {name} is left out: it has no usable {'test' if train else 'training'} files.")
    if not sides:
        raise TercetError(f"{catalog.root} has no split with both training and {part or 'test'} files that are usable.")
    order = list(
        dict.fromkeys(place for side in zip(*sides.values(), strict=True) for places in side for place in places)
    )
    renumber = {place: number for number, place in enumerate(order)}
    items = [trimmed(catalog.items[place], modalities) for place in order]
    captions = catalog.layout == "captions"  # which are no classes
    classes = [] if captions else sorted({label for item in items for label in item.labels})
    if len(classes) < 2 and not captions:
        raise TercetError(f"Scoring needs two classes or more, and {catalog.root} has only '{classes[0]}'.")
    splits = [Split(name, *([renumber[place] for place in side] for side in pair)) for name, pair in sides.items()]
    task = Task(catalog.root, items, classes, targets_of(items, classes), splits, skipped, warnings, own_split)
    if (sources := len({items[place].source for split in splits for place in split.test})) < FEW_SOURCES:
        warnings.append(f"Warning: the test items come from only {sources} recordings, so the scores say little.")
    warnings += overlap_warnings(
        [(task.pick(train), task.pick(test)) for _, train, test in splits], trained_on, not captions
    )
    return task


def _own_split(catalog: Catalog, places: list[int]) -> tuple[list[int], list[int]]:
    items = [catalog.items[place] for place in places]
    held = held_out(
        [item._replace(labels=()) for item in items] if catalog.layout == "captions" else items, _TEST_SHARE
    )
    if not any(held):
        raise TercetError(f"{catalog.root} has too few separate recordings to split. Give a table with a split column.")
    return apart(places, held)


def overlap_warnings(
    sides: Iterable[tuple[list[Item], list[Item]]], trained_on: frozenset[int], by_class: bool = True
) -> list[str]:
    """What makes a score unfair, from each split's training and test items."""
    found: dict[str, dict[str, None]] = {}
    for train, test in sides:
        files, groups = {item.fingerprint for item in train}, {item.group for item in train if item.group}
        labels = {label for item in train for label in item.labels}
        for item in test:
            faults = {
                "are also in the training part, as the same file or a copy": item.fingerprint in files,
                "share a source with training files": item.group in groups and item.fingerprint not in files,
                "were used to train this model": item.fingerprint in trained_on,
                "have a class that no training file has": by_class and not labels.issuperset(item.labels),
            }
            for fault in filter(faults.__getitem__, faults):
                found.setdefault(fault, {})[item.path] = None
    return [f"Warning: {len(paths)} test files {fault}, such as {next(iter(paths))}." for fault, paths in found.items()]
