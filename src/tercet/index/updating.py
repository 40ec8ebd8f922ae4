"""What a second `embed` does to an index. No row goes unless a newer one takes its place, or the user says so."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tercet.catalog.items import Item
from tercet.errors import TercetError
from tercet.index.file import first_version_of, name_of, version_of

type File = tuple[str, str]  # a name and a version


class Rooting(NamedTuple):
    """The folder that an index's paths count from, and what then goes before the paths of DATA and of its old rows."""

    root: Path
    new_prefix: str = ""
    old_prefix: str = ""


def _prefix(inner: Path, outer: Path) -> str:
    return "" if inner == outer else f"{inner.relative_to(outer).as_posix()}/"


def rooting(
    data: Path, items: Sequence[Item], old: Collection[File], old_roots: Sequence[Path], index: Path
) -> Rooting:
    """DATA may be the index's folder, a part of it, a folder above it, or that folder in a new place."""
    related = [Rooting(root, new_prefix=_prefix(data, root)) for root in old_roots if data.is_relative_to(root)]
    related += [Rooting(data, old_prefix=_prefix(root, data)) for root in old_roots if root.is_relative_to(data)]
    versions = {version for _, version in old}
    known = sum(not versions.isdisjoint((version_of(item), first_version_of(item))) for item in items)
    has_moved = 2 * known >= min(len(items), len(old))
    if not (related or has_moved):
        raise TercetError(
            f"{index} holds the embeddings of other data: {data} has only {known} of its {len(old)} files. "
            "Give --out a new file."
        )

    def names_in_common(each: Rooting) -> int:
        names = {each.old_prefix + name for name, _ in old}
        return sum(each.new_prefix + name_of(item) in names for item in items)

    return max([*related, *[Rooting(data)] * has_moved], key=names_in_common)


class Update:
    """Rows depend on a file's content alone, so one that was moved or copied takes those that are there."""

    def __init__(self, items: Sequence[Item], rows_of: Callable[[Item], int], old: Mapping[File, int]) -> None:
        self._old = old
        self.expected = {version_of(item): rows_of(item) for item in items}
        self._versions = {name_of(item): version_of(item) for item in items}
        self._in_old: dict[str, File] = {}  # by version, a file with all its rows
        for file, count in old.items():
            if self.expected.get(file[1]) == count:
                self._in_old.setdefault(file[1], file)
        self._own: dict[str, File] = {}  # by name, if its own rows still hold
        for item in items:
            for file in ((name_of(item), version) for version in (version_of(item), first_version_of(item))):
                if old.get(file) == self.expected[version_of(item)]:
                    self._own[file[0]] = file
                    self._in_old.setdefault(version_of(item), file)

    def lacking(self, items: Sequence[Item], in_parts: Counter[File]) -> list[tuple[Item, int]]:
        """One item for each version that is still to be embedded, with the number of rows that it has already."""
        found: dict[str, tuple[Item, int]] = {}
        for item in items:
            version = version_of(item)
            done = in_parts[name_of(item), version]
            if version not in self._in_old and (version not in found or done > found[version][1]):
                found[version] = item, done
        return [(item, done) for version, (item, done) in found.items() if done < self.expected[version]]

    def sources(self, in_parts: Counter[File]) -> tuple[dict[File, list[File]], dict[File, list[File]]]:
        """For the files of the old index and of the parts, the files of the new index that take their rows."""
        whole = {file[1]: file for file, count in in_parts.items() if self.expected.get(file[1]) == count}
        from_old, from_parts = dict[File, list[File]](), dict[File, list[File]]()
        for name, version in self._versions.items():
            if source := self._own.get(name) or self._in_old.get(version):
                from_old.setdefault(source, []).append((name, version))
            elif version in whole:
                from_parts.setdefault(whole[version], []).append((name, version))
        return from_old, from_parts

    def absent(self, root: Path, written: Collection[str]) -> list[File]:
        """The old files that get no rows under their name, less those that have only been renamed."""
        old_names = {name for name, _ in self._old}
        arrivals = Counter(self._versions[name] for name in written if name not in old_names)
        found = []
        for name, version in self._old:
            if name in written:
                continue
            if arrivals[version] and not os.path.lexists(root / name):
                arrivals[version] -= 1
            else:
                found.append((name, version))
        return found
