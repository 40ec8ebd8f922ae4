"""Marks, matched with the rows of an index as it is now. They go by content and time, so any model's rows will do."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pyarrow import compute

from tercet.catalog.marks import Mark
from tercet.index.learning import Example, Examples
from tercet.index.opened import content_of
from tercet.index.rows import Places, Rows


def _files_of(rows: Rows, marks: Sequence[Mark]) -> list[int | None]:
    """The file of the same name and content, or else one that has only been renamed."""
    named = rows.files_with([mark.path for mark in marks], rows.names)
    files = [
        file if file is not None and content_of(rows.versions[file].as_py()) == content_of(mark.version) else None
        for file, mark in zip(named, marks, strict=True)
    ]
    if None not in files:
        return files
    contents = compute.list_element(compute.split_pattern(rows.versions, "+"), 0)
    renamed = rows.files_with([content_of(mark.version) for mark in marks], contents)
    return [other if file is None else file for file, other in zip(files, renamed, strict=True)]


def made_by(modality: str, marks: Sequence[Mark]) -> list[Mark]:
    """Those of the labels that were mostly marked in this modality. An owl that was heard is not in the picture."""
    leads = Counter[str]()
    for mark in marks:
        leads[mark.label] += 1 if mark.modality == modality else -1
    return [mark for mark in marks if leads[mark.label] >= 0]


class Marked:
    """It leaves out the marks on files that have changed or gone."""

    def __init__(self, rows: Rows, marks: Sequence[Mark]) -> None:
        self._rows = rows
        self.places: dict[Mark, Places] = {}
        for mark, file in zip(marks, _files_of(rows, marks), strict=True):
            if file is not None and len(places := rows.covering(file, mark.start, mark.end)):
                self.places[mark] = places

    def examples(self) -> dict[str, Examples]:
        found = defaultdict[str, Examples](lambda: Examples([], []))
        for mark, places in self.places.items():
            examples = found[mark.label]
            (examples.yes if mark.present else examples.no).append(Example.of(self._rows, places))
        return dict(found)

    def renamed(self) -> dict[tuple[str, str], str]:
        """From a file's old name and its version to its new name."""
        names = {(mark.path, mark.version): self._rows.name_at(places[0]) for mark, places in self.places.items()}
        return {old: new for old, new in names.items() if old[0] != new}
