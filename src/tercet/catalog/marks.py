"""The app's yes and no marks, in an SQLite file beside the index.

It is a log: the last entry for a stretch and a label counts, and undoing drops the last entry of all.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from tercet.errors import TercetError

SUFFIX, FORMAT = ".sqlite", 1
_APPLICATION = int.from_bytes(b"Trct")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS log (
    id INTEGER PRIMARY KEY, path TEXT NOT NULL, start REAL NOT NULL, "end" REAL NOT NULL, label TEXT NOT NULL,
    present INTEGER, modality TEXT NOT NULL, version TEXT NOT NULL
);
CREATE VIEW IF NOT EXISTS marks AS SELECT * FROM log
    WHERE id IN (SELECT max(id) FROM log GROUP BY path, version, start, "end", label) AND present IS NOT NULL;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_FIELDS = 'path, start, "end", label, present, modality, version'


class Mark(NamedTuple):
    path: str
    start: float
    end: float  # 0 for a picture
    label: str
    present: bool | None  # None takes a mark away
    modality: str  # by which it was found
    version: str  # of the file, which finds it again under another name


def marks_beside(index: Path) -> Path:
    return index.with_suffix(f".marks{SUFFIX}")


class Marks:
    """The file is made by the first mark. Each change is on disk when its call returns."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as database, database:
                if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    database.executescript(_SCHEMA)
                if database.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
                    raise TercetError(f"{self.path} is a database, but does not hold Tercet's marks.")
                if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                    raise TercetError(f"{self.path} was written by a later version of Tercet. Upgrade to open it.")
                yield database
        except sqlite3.Error as error:
            raise TercetError(f"Cannot use the marks in {self.path}: {error}.") from error

    def current(self) -> list[Mark]:
        """Oldest first."""
        if not self.path.exists():
            return []
        with self._opened() as database:
            found = map(Mark._make, database.execute(f"SELECT {_FIELDS} FROM marks ORDER BY id"))
            return [mark._replace(present=bool(mark.present)) for mark in found]

    def add(self, mark: Mark) -> None:
        with self._opened() as database:
            database.execute(f"INSERT INTO log ({_FIELDS}) VALUES (?, ?, ?, ?, ?, ?, ?)", mark)

    def undo(self) -> Mark | None:
        """Gives the entry that was dropped."""
        if not self.path.exists():
            return None
        with self._opened() as database:
            dropped = database.execute(f"DELETE FROM log WHERE id = (SELECT max(id) FROM log) RETURNING {_FIELDS}")
            return next(map(Mark._make, dropped.fetchall()), None)

    def rename(self, names: Mapping[tuple[str, str], str]) -> None:
        """From a file's old name and its version to its new name."""
        with self._opened() as database:
            changes = [(new, old, version) for (old, version), new in names.items()]
            database.executemany("UPDATE log SET path = ? WHERE path = ? AND version = ?", changes)


def as_sheet(path: Path) -> list[list[str]]:
    """The marks as a table of labels."""
    rows = [["path", "start", "end", "label", "present", "modality"]]
    for mark in Marks(path).current():
        times = [f"{mark.start:.6f}", f"{mark.end:.6f}"] if mark.end else ["", ""]
        rows.append([mark.path, *times, mark.label, "yes" if mark.present else "no", mark.modality])
    return rows
