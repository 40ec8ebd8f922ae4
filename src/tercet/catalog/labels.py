"""A user's own table of paths and labels."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path

from tercet.catalog.folders import fold, is_media, source_of
from tercet.catalog.items import TEST, TRAIN, Catalog, Item
from tercet.catalog.names import readable
from tercet.catalog.roles import BESIDE_TRAIN
from tercet.catalog.table import Table
from tercet.catalog.tree import Tree
from tercet.errors import TercetError
from tercet.runtime.console import say


def _time_names(word: str) -> tuple[str, ...]:
    return (
        *(word + time + unit for time in ("", "time") for unit in ("", "s", "sec", "secs", "seconds")),
        f"time{word}",
    )


_COLUMNS = {
    "path": ("path", "filepath", "file", "filename", "video", "audio", "image", "clip", "beginpath", "beginfile"),
    "label": (
        "label",
        "labels",
        "class",
        "classes",
        "classname",
        "category",
        "tag",
        "tags",
        "species",
        "commonname",
        "annotation",
    ),
    "split": ("split", "subset", "set", "partition", "fold"),
    "group": ("group", "groupid"),
    "start": (*_time_names("start"), *_time_names("begin"), *_time_names("onset"), "tmin", "from"),
    "end": (*_time_names("end"), *_time_names("stop"), "tmax", "to"),
    "offset": _time_names("offset"),  # the end where there is an onset, and otherwise the start
    "duration": (*_time_names("duration"), "deltatime", "length"),
    "file offset": ("fileoffset",),  # Raven's start within the file, where its other times run on through several
}
NO_LABEL = "(none)"  # the class of rows whose label is empty: examples of nothing of interest
_RAVEN_NAME = re.compile(r"(.+?)(\.Table\.\d+)?\.selections\.txt", re.IGNORECASE)
_NOT_A_TIME = re.compile(r"freq|hz|date|year|hour|clock|lat|lon|depth", re.IGNORECASE)
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_PLURALS = ("labels", "classes", "tags")
_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?\+?(\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?|[.,]\d+)\s*s?", re.ASCII)


def from_table(tree: Tree, path: Path) -> Catalog:
    """Files that the table leaves out stay in the catalog, without labels."""
    recording = _RAVEN_NAME.fullmatch(path.name)  # Raven names a table after its one recording
    table = Table(path, _COLUMNS, ("label",) if recording else ("path", "label"))
    rows = list(table)
    if recording and "path" not in table.names:
        for _, row in rows:
            row["path"] = recording[1]
    _check_ignored(table)
    for _, row in rows if "offset" in table.names else ():
        column = "end" if "start" in table.names else "start"
        row[column] = row[column] or row["offset"]
    splits, roles_of = _splits(table, rows)
    seconds = _clock(table, rows)
    separators = "[;|,]" if table.names["label"] in _PLURALS else "[;|]"
    spellings: dict[str, str] = {}
    found: dict[tuple[object, ...], Item] = {}
    missing = []
    parts_with_labels = {row["split"].lower() for _, row in rows if row["label"]}
    for line, row in rows:
        if not row["path"]:
            raise table.error(line, "it has no path")
        start, end = seconds(line, row["start"], 0.0), seconds(line, row["end"], math.inf)
        if row["start"] and not row["end"]:
            end = start + seconds(line, row["duration"], math.inf)
        if row["file offset"]:
            shift = seconds(line, row["file offset"], 0.0) - start
            start, end = start + shift, end + shift
        if start >= end:
            raise table.error(line, f"the start, {row['start'] or 0}, must come before the end, {row['end']}")
        names = (" ".join(name.split()) for name in _names(row["label"], separators))
        labels = tuple(spellings.setdefault(fold(name), name) for name in names if name)
        if not labels and row["split"].lower() in parts_with_labels:  # a test part may come with none at all
            labels = (NO_LABEL,)
        file = _locate(tree, table, line, row["path"])
        where = file or row["path"]
        roles = roles_of(line, row["split"]) if "split" in table.names else (tree.role_of(where),)
        item = Item(where, labels, roles, fold(row["group"]) or source_of(where), start, end)
        if file is None:
            missing.append(item)
            continue
        earlier = found.get(key := (file, start, end, roles), item)  # rows of one item add up to its labels
        joined = tuple(dict.fromkeys(earlier.labels + labels))
        found[key] = earlier._replace(labels=tuple(name for name in joined if name != NO_LABEL) or joined)
    if negatives := sum(item.labels == (NO_LABEL,) for item in found.values()):
        say(f"{path.name}: {negatives} rows have an empty label, and count as the class {NO_LABEL}.")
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


def _names(cell: str, separators: str) -> list[str]:
    """pandas writes several labels as a list, ['a', 'b']."""
    if re.fullmatch(rf"\[({_QUOTED}[, ]*)*]", cell):
        return [name[1:-1] for name in re.findall(_QUOTED, cell)]
    return re.split(separators, cell)


def _check_ignored(table: Table) -> None:
    """A column of times or splits under a name that is not known must not pass unnoticed."""
    ignored = table.ignored()
    for name, values in ignored.items():
        has_roles = {value.lower() for value in values} <= set(BESIDE_TRAIN)
        is_flag = readable(name).removeprefix("is ") in ("train", "training", "val", "valid", "validation", "test")
        if "split" not in table.names and values and (has_roles or is_flag):
            raise TercetError(
                f"{table.path}: '{name}' looks like the split. Name it 'split', and write train, val or test."
            )
        for column, words in (("start", "start|begin|onset"), ("end", "end|stop")):
            is_a_time = re.search(rf"(?<![a-z])({words})(?![a-z])", readable(name)) and all(
                map(_TIME.fullmatch, values)
            )
            if is_a_time and values and column not in table.names and not _NOT_A_TIME.search(name):
                raise TercetError(
                    f"{table.path}: the column '{name}' looks like the {column}, but is unknown or not in seconds. "
                    f"Give it in seconds, as '{column}'."
                )
    if ignored:
        say(f"{table.path.name}: using the columns {', '.join(table.names.values())}; ignoring {', '.join(ignored)}.")


def _locate(tree: Tree, table: Table, line: int, listed: str) -> str | None:
    if "/" in listed or "\\" in listed:  # a path that leads straight to a file beats a guess from its ending
        for folder in (tree.root, table.path.parent):
            path = Path(os.path.normpath(folder / listed.replace("\\", "/")))
            if is_media(listed) and os.path.isfile(path):  # noqa: PTH113 (which never raises)
                return (path.relative_to(tree.root) if path.is_relative_to(tree.root) else path).as_posix()
    matches = tree.matches(listed)
    if len(matches) > 1:
        raise table.error(line, f"'{listed}' could be {matches[0]} or {matches[1]}. Give more of its path")
    return matches[0] if matches else None


def _splits(
    table: Table, rows: list[tuple[int, dict[str, str]]]
) -> tuple[tuple[str, ...], Callable[[int, str], tuple[str, ...]]]:
    """The splits' names, and a function from a cell to its roles. Numbers are folds for cross-validation."""

    def number(cell: str) -> int | None:
        match = re.fullmatch(r"(?:fold[ _-]?)?(\d{1,2})(?:[.,]0+)?", cell.lower(), re.ASCII)
        return int(match[1]) if match else None

    numbers = {number(row["split"]) for _, row in rows if row["split"]}
    folds = sorted(n for n in numbers if n is not None) if None not in numbers else []

    def roles(line: int, cell: str) -> tuple[str, ...]:
        if not cell:
            raise table.error(line, f"its {table.names['split']} is empty")
        return tuple(TEST if number(cell) == each else TRAIN for each in folds) or (table.role(line, cell),)

    return tuple(map(str, folds)) or ("1",), roles


def _clock(table: Table, rows: list[tuple[int, dict[str, str]]]) -> Callable[[int, str, float], float]:
    """A function from a cell to seconds. "1,500" is read as 1.5 only if other cells show a decimal comma."""
    cells = [row[column] for _, row in rows for column in ("start", "end", "duration", "file offset")]
    clocks = [cell for cell in cells if ":" in cell]
    if clocks and all(re.fullmatch(r"\d+:\d\d:00", cell) for cell in clocks) and table.is_workbook:
        raise TercetError(
            f"{table.path}: a time such as {clocks[0]} is in hours and minutes, which is how a spreadsheet takes "
            "what is typed as minutes and seconds. Write seconds instead."
        )
    thousands = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
    marks = {mark for cell in cells if not thousands.fullmatch(cell) for mark in ".," if mark in cell} or {"."}

    def seconds(line: int, cell: str, default: float) -> float:
        if not cell:
            return default
        if thousands.fullmatch(cell) and (cell[-4] not in marks or len(marks) > 1):
            plain, decimal = cell[:-4] + cell[-3:], f"{cell[:-4]}.{cell[-3:]}0"
            raise table.error(line, f"the time '{cell}' is ambiguous. Write {plain} or {decimal}")
        if not (match := _TIME.fullmatch(cell)):
            raise table.error(line, f"'{cell}' is not a time. Write seconds, as in 83.5, or 1:23.5")
        return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))

    return seconds
