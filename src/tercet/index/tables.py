"""Timed results as a CSV file, a Raven selection table, or Audacity labels."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tercet.errors import TercetError, suggest
from tercet.index.rows import Rows
from tercet.media.saving import sample_rate_of
from tercet.runtime.storage import csv_text, inert

type Entry = dict[str, Any]  # with a path, start, end and label

FORMATS = {"csv": ".csv", "raven": ".selections.txt", "audacity": ".txt"}
_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin File", "Begin Path", "File Offset (s)", "Annotation", "Score"),
)


def format_of(path: Path, named: str | None) -> str:
    """The one that is named, or else the one that the file's name suggests."""
    if named is not None:
        if named.lower() not in FORMATS:
            raise TercetError(f"There is no format '{named}'. {suggest(named, FORMATS)}")
        return named.lower()
    for name in ("csv", "raven"):
        if path.name.lower().endswith(FORMATS[name]):
            return name
    raise TercetError(f"Give --format csv, raven or audacity, since the name {path.name} does not say which.")


def csv_table(entries: Sequence[Entry], last: str = "score") -> str:
    columns = ("path", "start", "end", "label", last)
    return csv_text([{column: entry[column] for column in columns} for entry in entries], columns)


def _lines(rows: Iterable[Sequence[object]]) -> str:
    """Neither program knows quotation marks, so a cell can hold no tab and no line break."""
    text = io.StringIO()
    for row in rows:
        print(*(" ".join(str(cell).replace("\t", " ").splitlines()) for cell in row), sep="\t", file=text)
    return text.getvalue()


def _in_order(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (entry["path"], entry["start"], entry["end"]))


def raven_table(entries: Sequence[Entry], rows: Rows, root: Path) -> str:
    """Raven plays files one after another, so its times run on through all the index's files, in order of name."""
    lengths = rows.end[rows.gaps == np.inf]
    names = list(dict.fromkeys(entry["path"] for entry in entries))
    begins = (np.cumsum(lengths) - lengths)[rows.files_with(names, rows.names)]  # type: ignore[index]
    begin_of = dict(zip(names, begins.tolist(), strict=True))
    highest = {name: sample_rate_of(root / name) / 2 for name in names}
    table: list[Sequence[object]] = [_RAVEN_COLUMNS]
    for number, entry in enumerate(_in_order(entries), 1):
        name, path = entry["path"], root / entry["path"]
        times = [f"{begin_of[name] + entry[key]:.6f}" for key in ("start", "end")]
        place = (inert(path.name), path, f"{entry['start']:.6f}")
        said = (inert(entry["label"]), f"{entry['score']:.4f}")
        table.append((number, "Spectrogram 1", 1, *times, "0.0", f"{highest[name]:.1f}", *place, *said))
    return _lines(table)


def audacity_labels(entries: Sequence[Entry]) -> dict[str, str]:
    """Audacity's labels name no recording, so each has a file of its own. These are by that file's name."""
    tracks: dict[str, list[Sequence[object]]] = {}
    for entry in _in_order(entries):
        name = PurePosixPath(*(part for part in PurePosixPath(entry["path"]).parts if part not in ("/", "..")))
        tracks.setdefault(f"{name}.txt", []).append((f"{entry['start']:.6f}", f"{entry['end']:.6f}", entry["label"]))
    return {name: _lines(track) for name, track in tracks.items()}
