"""Test items that a model or its probe has seen in some form, and that would flatter its score."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tercet.catalog.duplicates import Originals
from tercet.catalog.items import Item, Skipped
from tercet.catalog.splits import overlapping
from tercet.runtime import ranks

type Repeats = dict[str, set[str]]  # for a test file, the other files that show the same footage


class Screened(NamedTuple):
    clean: list[bool]  # for each test item
    leaks: list[Skipped]


class Leaks(NamedTuple):
    files: Sequence[Skipped] = ()
    scored: bool = False  # they were not left out
    unasked: bool = False  # and only because nothing else is there to score

    def warnings(self) -> list[str]:
        paths = defaultdict[str, list[str]](list)
        for path, cause in self.files:
            paths[cause].append(path)
        opening = "Warning: the scores are too high, since" if self.scored else "Left out of the scores:"
        lines = [f"{opening} {len(each)} test files {cause}, such as {each[0]}." for cause, each in paths.items()]
        if self.unasked:
            lines.append(
                "No test file is clean, so there is no top1. For one, label files that the model has not seen."
            )
        return lines

    def applied_to(self, result: dict[str, Any]) -> dict[str, Any]:
        """A protocol's result, with what became of the leaks. Scores that only they allow say so in their names."""
        left_out = () if self.scored else self.files
        result = result | {
            "left_out": len({path for path, _ in left_out}),
            "leaked_files": [{"path": path, "cause": cause} for path, cause in self.files],
            "warnings": [*result["warnings"], *self.warnings()],
        }
        if not self.unasked:
            return result
        for key in ("metrics", "intervals", "untrained_metrics"):
            result[key] = {f"{name}_with_leaks": value for name, value in result[key].items()}
        return result | {"top1": None, "untrained_top1": None}


def seen_by(trained_on: frozenset[int]) -> Callable[[Item], bool]:
    return lambda item: not trained_on.isdisjoint(item.fingerprints)


def repeats_of(root: Path, train: Sequence[Item], test: Sequence[Item], workers: int | None) -> Repeats:
    def search() -> Repeats:
        found = defaultdict(set)
        for copy in Originals([(root, test)], workers).copies_among(root, train):
            found[copy.other.path].add(copy.item.path)
        return dict(found)

    return ranks.first(search)


def screen(train: Sequence[Item], test: Sequence[Item], trained_on: frozenset[int], repeats: Repeats) -> Screened:
    is_trained_on, was_seen = overlapping(train), seen_by(trained_on)
    files, paths = {item.fingerprint for item in train}, {item.path for item in train}
    groups = {item.group for item in train if item.group}

    def cause_of(item: Item) -> str:
        if is_trained_on(item):
            return "are also in the training part, as the same file or a copy"
        if item.group in groups:
            return "share a source with training files"
        if not paths.isdisjoint(repeats.get(item.path, ())):
            return "repeat the footage of a training file"
        # A model knows only whole files. Of one that a table splits in time, it is taken to have seen the other part.
        return "were used to train this model" if was_seen(item) and item.fingerprint not in files else ""

    causes = list(map(cause_of, test))
    leaks = [Skipped(item.path, cause) for item, cause in zip(test, causes, strict=True) if cause]
    return Screened([not cause for cause in causes], leaks)


def without_leaks(
    sides: Sequence[tuple[Sequence[Item], Sequence[Item]]], trained_on: frozenset[int], repeats: Repeats, keep: bool
) -> tuple[list[list[bool]], Leaks]:
    """For each split's training and test items, which of the latter to score. If none is clean, all are."""
    screened = [screen(train, test, trained_on, repeats) for train, test in sides]
    found = list(dict.fromkeys(leak for each in screened for leak in each.leaks))
    none_clean = not any(any(each.clean) for each in screened)
    if keep or none_clean:
        return [[True] * len(test) for _, test in sides], Leaks(found, scored=True, unasked=not keep)
    return [each.clean for each in screened], Leaks(found)
