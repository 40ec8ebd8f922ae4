"""Reading a table as people save it: a workbook or any usual separator, a title above the header, blank rows."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tercet.catalog import audacity, marks, spreadsheets
from tercet.catalog.folders import is_media
from tercet.catalog.roles import BESIDE_TRAIN
from tercet.catalog.tree import read_text
from tercet.errors import TercetError, suggest
from tercet.runtime.storage import from_inert

type Lines = Iterable[tuple[int, list[str]]]  # each row's first line, and its cells

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_AUDACITY = "/audacity"  # a reading, by a name that no sheet can have
_END = "\ufffe"  # a last line, which is no character. A quotation mark that is never closed swallows it.


class NoHeaderError(TercetError):
    """The file is some other kind of table."""


class _Header(NamedTuple):
    reading: str  # a separator, or the name of a sheet
    line: int
    cells: list[str]
    places: dict[str, int]  # of the known columns


class Table:
    def __init__(self, path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]) -> None:
        """`columns` gives each column's accepted names, best first. Other columns are ignored."""
        self.path, self._columns = path, columns
        self.is_workbook = path.suffix.lower() in (*spreadsheets.SUFFIXES, marks.SUFFIX)
        self._readings = self._sheets() if self.is_workbook else self._separated()
        if self.is_from_audacity:
            required = [column for column in required if column != "path"]
        tops = {name: list(itertools.islice(self._lines(name), _LINES_ABOVE_HEADER)) for name in self._readings}
        headers = [
            _Header(reading, line, cells, places)
            for reading, lines in tops.items()
            for line, cells in lines
            if set(required) <= set(places := self._places(cells))
        ]
        if not headers:
            raise self._no_header(tops, required)
        if self.is_workbook and len(sheets := list(dict.fromkeys(header.reading for header in headers))) > 1:
            raise TercetError(f"{path} has a table on the sheets {' and '.join(sheets)}. Join them in one sheet.")
        best = min(headers, key=lambda header: (header.line, -len(header.places)))
        self._reading, self._header_line, self._header, self._found = best
        # What the file calls each column that it has.
        self.names = {column: _plain(self._header[place]) for column, place in self._found.items()}
        self._check_header()

    @property
    def is_from_audacity(self) -> bool:
        return _AUDACITY in self._readings

    def _sheets(self) -> dict[str, Callable[[], Lines]]:
        is_marks = self.path.suffix.lower() == marks.SUFFIX
        sheets = {"marks": marks.as_sheet(self.path)} if is_marks else spreadsheets.read_sheets(self.path)
        return {name: partial(enumerate, rows, 1) for name, rows in sheets.items()}

    def _separated(self) -> dict[str, Callable[[], Lines]]:
        text = read_text(self.path)
        if "\0" in text:
            raise TercetError(f"{self.path} is not text. Save it as 'CSV UTF-8'.")
        if labels := audacity.as_sheet(text, self.path):
            return {_AUDACITY: labels.copy}
        return {separator: partial(self._split, text, separator) for separator in _SEPARATORS}

    def _split(self, text: str, separator: str) -> Lines:
        reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator, skipinitialspace=separator != "\t")
        line = 1
        try:
            for cells in reader:
                if cells != [_END]:
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise self.error(line, f"{error}; is a quotation mark left open?") from error

    def _lines(self, reading: str) -> Iterator[tuple[int, list[str]]]:
        for line, cells in self._readings[reading]():
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped

    def _places(self, cells: list[str]) -> dict[str, int]:
        names = [_plain(cell) for cell in cells]
        found = {column: [names.index(n) for n in accepted if n in names] for column, accepted in self._columns.items()}
        return {column: places[0] for column, places in found.items() if places}

    def _near_miss(self, cell: str, columns: Sequence[str]) -> str | None:
        wanted = [self._columns[column][0] for column in columns]
        name = _plain(cell)
        same_letters = [word for word in wanted if sorted(word) == sorted(name)]
        return next(iter(same_letters or difflib.get_close_matches(name, wanted, 1, 0.85)), None)

    def _no_header(self, tops: dict[str, list[tuple[int, list[str]]]], required: Sequence[str]) -> TercetError:
        for line, cells in itertools.chain(*tops.values()):
            for cell in cells:
                if meant := self._near_miss(cell, [c for c in required if c not in self._places(cells)]):
                    return self.error(line, f"there is no column '{meant}'. Is '{cell}' meant to be it?")
        return NoHeaderError(f"{self.path} needs a header row with the columns {' and '.join(required)}.")

    def _check_header(self) -> None:
        names = [_plain(cell) for cell in self._header]
        for cell, name in zip(self._header, names, strict=True):
            if name in self.names.values() and names.count(name) > 1:
                raise self.error(self._header_line, f"there are two columns named '{cell}'")
            # Ignoring a mistyped "split" would put test files into training.
            if meant := self._near_miss(cell, [column for column in self._columns if column not in self._found]):
                raise self.error(self._header_line, f"is the column '{cell}' meant to be '{meant}'? Rename it")

    def ignored(self) -> dict[str, set[str]]:
        """The other named columns, each with some of its values."""
        rows = (cells for line, cells in self._lines(self._reading) if line > self._header_line)
        some = list(itertools.islice(rows, 100))
        return {
            name: {cells[place] for cells in some if place < len(cells)} - {""}
            for place, name in enumerate(self._header)
            if name and place not in self._found.values()
        }

    def error(self, line: int, problem: str) -> TercetError:
        return TercetError(f"{self.path}, line {line}: {problem}{'' if problem[-1] in '.?' else '.'}")

    def role(self, line: int, cell: str) -> str:
        """What a cell of the split's column means."""
        if (role := BESIDE_TRAIN.get(cell.lower())) is None:
            raise self.error(line, f"the split cannot be '{cell}'. {suggest(cell, ('train', 'val', 'test'))}")
        return role

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line number and cells. A column that the file lacks is empty."""
        blank = dict.fromkeys(self._columns, "")
        for line, cells in self._lines(self._reading):
            if line <= self._header_line or cells == self._header or (cells[0].startswith("# ") and len(cells) == 1):
                continue
            if any(cells[len(self._header) :]) and not self.is_workbook:
                raise self.error(
                    line, f"it has more cells than the header. Quote any cell that holds '{self._reading}'"
                )
            row = {column: from_inert(cells[place]) for column, place in self._found.items() if place < len(cells)}
            if not self.is_workbook and ("\n" in "".join(row.values()) or any(map(self._has_swallowed_rows, cells))):
                raise self.error(line, "a cell spans several lines; is a quotation mark left open?")
            yield line, blank | row

    def _has_swallowed_rows(self, cell: str) -> bool:
        """A note may have several lines, but none that looks like a row of the table."""
        for text in cell.split("\n")[1:]:
            cells = [each.strip(' "') for each in text.split(self._reading)]
            if text == _END or (len(cells) > 1 and (len(cells) >= len(self._header) or any(map(is_media, cells)))):
                return True
        return False


def _plain(name: str) -> str:
    """ "Start (s)" is "start", and "File Name" is "filename"."""
    return re.sub(r"\((s|sec|secs|seconds)\)|[\W_]", "", name.lower())
