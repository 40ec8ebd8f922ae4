"""A catalog from a user's own table of labels."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from tercet.catalog.folders import fold, source_of
from tercet.catalog.items import TEST, TRAIN, Catalog, Item
from tercet.catalog.label_rows import Row, read_rows
from tercet.catalog.table import Table
from tercet.catalog.tree import Tree
from tercet.errors import TercetError
from tercet.runtime.console import say

NO_LABEL = "(none)"  # the class of rows whose label is empty: examples of nothing of interest


def from_table(tree: Tree, path: Path) -> Catalog:
    """Files that the table leaves out stay in the catalog, without labels."""
    table, rows = read_rows(tree, path)
    rows = _without_denials(rows, path)
    splits, roles_of = _splits(table, rows)
    found: dict[tuple[object, ...], Item] = {}
    missing = []
    parts_with_labels = {row.split.lower() for row in rows if row.labels}
    for row in rows:
        labels = row.labels
        if not labels and row.split.lower() in parts_with_labels:  # a test part may come with none at all
            labels = (NO_LABEL,)
        where = row.file or row.listed
        roles = roles_of(row.line, row.split) if "split" in table.names else (tree.role_of(where),)
        item = Item(where, labels, roles, fold(row.group) or source_of(where), row.start, row.end)
        if row.file is None:
            missing.append(item)
            continue
        earlier = found.get(key := (row.file, row.start, row.end, roles), item)  # rows of one item add up
        joined = tuple(dict.fromkeys(earlier.labels + labels))
        found[key] = earlier._replace(labels=tuple(name for name in joined if name != NO_LABEL) or joined)
    if negatives := sum(item.labels == (NO_LABEL,) for item in found.values()):
        say(f"{path.name}: {negatives} rows have an empty label or say no, and count as the class {NO_LABEL}.")
    if merged := len(rows) - len(found) - len(missing):
        say(f"{path.name}: {merged} rows repeat an item, and add their labels to it.")
    listed = {item.path for item in found.values()}
    rest = [
        Item(file, (), (tree.role_of(file),) * len(splits), source_of(file))
        for file in tree.media
        if file not in listed
    ]
    if not listed:
        example = f", such as '{missing[0].path}'," if missing else ""
        raise TercetError(f"None of the {len(missing)} files in {path}{example} is in {tree.root}.")
    return Catalog(tree.root, sorted([*found.values(), *rest]), "table", splits, missing)


def _without_denials(rows: list[Row], path: Path) -> list[Row]:
    """A stretch that is said to lack every label is a negative. One that lacks only some has no known class."""
    everything = {label for row in rows for label in row.labels}
    lacking = defaultdict[tuple[str, float, float], set[str]](set)
    for row in (row for row in rows if not row.present):
        lacking[row.listed, row.start, row.end].update(row.labels or everything)
    kept = [
        row if row.present else row._replace(labels=())
        for row in rows
        if row.present or lacking[row.listed, row.start, row.end] == everything
    ]
    if len(kept) < len(rows):
        say(f"{path.name}: {len(rows) - len(kept)} rows only say what a stretch is not, and are left out.")
    return kept


def _splits(table: Table, rows: list[Row]) -> tuple[tuple[str, ...], Callable[[int, str], tuple[str, ...]]]:
    """The splits' names, and a function from a cell to its roles. Numbers are folds for cross-validation."""

    def number(cell: str) -> int | None:
        match = re.fullmatch(r"(?:fold[ _-]?)?(\d{1,2})(?:[.,]0+)?", cell.lower(), re.ASCII)
        return int(match[1]) if match else None

    numbers = {number(row.split) for row in rows if row.split}
    folds = sorted(n for n in numbers if n is not None) if None not in numbers else []

    def roles(line: int, cell: str) -> tuple[str, ...]:
        if not cell:
            raise table.error(line, f"its {table.names['split']} is empty")
        return tuple(TEST if number(cell) == each else TRAIN for each in folds) or (table.role(line, cell),)

    return tuple(map(str, folds)) or ("1",), roles
