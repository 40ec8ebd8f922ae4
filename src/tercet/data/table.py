"""Reading a CSV or TSV file as people save it: any usual separator, a title above the header, blank rows."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tercet.data.folders import ROLE_NAMES
from tercet.data.tree import read_text
from tercet.errors import TercetError, suggest

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50


class NoHeaderError(TercetError):
    """The file is some other kind of table."""


class Table:
    def __init__(self, path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]) -> None:
        """`columns` gives each column's accepted names, best first. Other columns are ignored."""
        self.path, self._text, self._columns = path, read_text(path), columns
        self.names: dict[str, str] = {}  # what the file calls each column that it has
        if "\0" in self._text:
            raise TercetError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
        tops = {
            separator: list(itertools.islice(self._lines(separator), _LINES_ABOVE_HEADER)) for separator in _SEPARATORS
        }
        headers = [
            (len(places), -line, separator, cells, places)
            for separator, lines in tops.items()
            for line, cells in lines
            if set(required) <= set(places := self._places(cells))
        ]
        if not headers:
            raise self._no_header(tops, required)
        _, line, self._separator, self._header, self._found = max(headers, key=lambda header: header[1::-1])
        self._header_line = -line
        self.names = {column: _plain(self._header[place]) for column, place in self._found.items()}
        self._check_header()

    def _lines(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text), delimiter=separator, skipinitialspace=separator != "\t")
        try:
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise self.error(reader.line_num, f"{error}; is a quotation mark left open?") from error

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
        rows = (cells for line, cells in self._lines(self._separator) if line > self._header_line)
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
        if (role := ROLE_NAMES.get(cell.lower())) is None:
            raise self.error(line, f"the split cannot be '{cell}'. {suggest(cell, ('train', 'val', 'test'))}")
        return role

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line number and cells. A column that the file lacks is empty."""
        blank = dict.fromkeys(self._columns, "")
        for line, cells in self._lines(self._separator):
            if line <= self._header_line or cells == self._header or (cells[0].startswith("# ") and len(cells) == 1):
                continue
            if any(cells[len(self._header) :]):
                raise self.error(
                    line, f"it has more cells than the header. Quote any cell that holds '{self._separator}'"
                )
            row = {column: cells[place] for column, place in self._found.items() if place < len(cells)}
            if any("\n" in cell for cell in row.values()):
                raise self.error(line, "a cell spans several lines; is a quotation mark left open?")
            yield line, blank | row


def _plain(name: str) -> str:
    """ "Start (s)" is "start", and "File Name" is "filename"."""
    return re.sub(r"\((s|sec|secs|seconds)\)|[\W_]", "", name.lower())
