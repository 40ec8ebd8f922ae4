"""The rows of a user's own table of labels, each with its file and its times."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tercet.catalog.audacity import UNNAMED
from tercet.catalog.folders import fold, is_media
from tercet.catalog.names import readable
from tercet.catalog.roles import BESIDE_TRAIN
from tercet.catalog.table import Table
from tercet.catalog.tree import Tree
from tercet.errors import TercetError
from tercet.media.suffixes import is_still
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
    "present": ("present", "ispresent"),
    "modality": ("modality",),
    "start": (*_time_names("start"), *_time_names("begin"), *_time_names("onset"), "tmin", "from"),
    "end": (*_time_names("end"), *_time_names("stop"), "tmax", "to"),
    "offset": _time_names("offset"),  # the end where there is an onset, and otherwise the start
    "duration": (*_time_names("duration"), "deltatime", "length"),
    "file offset": ("fileoffset",),  # Raven's start within the file, where its other times run on through several
}
_PRESENT = {
    **dict.fromkeys(("", "yes", "y", "true", "1", "1.0", "present", "positive"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0", "absent", "negative"), False),
}
_RAVEN_NAME = re.compile(r"(.+?)(\.Table\.\d+)?\.selections\.txt", re.IGNORECASE)
_NOT_A_TIME = re.compile(r"freq|hz|date|year|hour|clock|lat|lon|depth", re.IGNORECASE)
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_PLURALS = ("labels", "classes", "tags")
_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?\+?(\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?|[.,]\d+)\s*s?", re.ASCII)


class Row(NamedTuple):
    line: int
    listed: str  # the path as it is written
    file: str | None  # relative to the tree, or absolute; None if it is missing
    start: float
    end: float
    labels: tuple[str, ...]
    present: bool  # False says that these labels do not apply
    split: str
    group: str
    modality: str


def read_rows(tree: Tree, path: Path) -> tuple[Table, list[Row]]:
    recording = _RAVEN_NAME.fullmatch(path.name)  # Raven names a table after its one recording
    table = Table(path, _COLUMNS, ("start",) if recording else ("path", "label"))
    _check_ignored(table)
    if "label" not in table.names and (
        words := [name for name, cells in table.ignored().items() if _are_names(name, cells)]
    ):
        raise TercetError(f"{path} has no column of labels. If '{words[0]}' is that, name it 'Annotation'.")
    lines = list(table)
    if "label" not in table.names:  # selections that nobody has named
        lines = [(line, cells | {"label": UNNAMED}) for line, cells in lines]
    if "path" not in table.names:
        name = recording[1] if recording else _recording_of(tree, path)
        lines = [(line, cells | {"path": name}) for line, cells in lines]
    for _, cells in lines if "offset" in table.names else ():
        column = "end" if "start" in table.names else "start"
        cells[column] = cells[column] or cells["offset"]
    seconds = _clock(table, lines)
    separators = "[;|,]" if table.names.get("label") in _PLURALS else "[;|]"
    spellings: dict[str, str] = {}
    rows = []
    for line, cells in lines:
        if not cells["path"]:
            raise table.error(line, "it has no path")
        start, end = seconds(line, cells["start"], 0.0), seconds(line, cells["end"], math.inf)
        if cells["start"] and not cells["end"]:
            end = start + seconds(line, cells["duration"], math.inf)
        if cells["file offset"]:
            shift = seconds(line, cells["file offset"], 0.0) - start
            start, end = start + shift, end + shift
        if start == end == 0 and is_still(cells["path"]):
            end = math.inf
        if start >= end:
            raise table.error(line, f"the start, {cells['start'] or 0}, must come before the end, {cells['end']}")
        if (present := _PRESENT.get(cells["present"].lower())) is None:
            raise table.error(line, f"'present' cannot be '{cells['present']}'. Write yes or no")
        names = (" ".join(name.split()) for name in _names(cells["label"], separators))
        labels = tuple(spellings.setdefault(fold(name), name) for name in names if name)
        file = _locate(tree, table, line, cells["path"])
        rest = (cells[column] for column in ("split", "group", "modality"))
        rows.append(Row(line, cells["path"], file, start, end, labels, present, *rest))
    return table, rows


def _are_names(column: str, cells: set[str]) -> bool:
    """As against Raven's own measurements."""
    return column.lower() != "view" and any(cell[:1].isalpha() for cell in cells) and "file" not in column.lower()


def _recording_of(tree: Tree, path: Path) -> str:
    """Of Audacity's labels: the one that their file is named after, or else the only one."""
    full = path.with_suffix("").as_posix()
    for name in (full, re.sub(r"[-_. ]labels?$", "", full, flags=re.IGNORECASE)):
        # A file of labels need not lie where its recording does, so its folders count only as far as they fit.
        for depth in range(min(name.count("/"), 8), 0, -1):
            if tree.matches(ending := "/".join(name.split("/")[-depth:])):
                return ending
    if len(tree.media) == 1:
        return tree.media[0]
    raise TercetError(f"Audacity's labels do not name their recording. Name {path} after it, as in RECORDING.txt.")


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
