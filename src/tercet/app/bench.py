"""What the app does, apart from HTTP: rank, mark and export."""

import io
import itertools
import math
import zipfile
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import AfterValidator, BaseModel, Field

from tercet.catalog.folders import fold
from tercet.catalog.marks import Mark, Marks, marks_beside
from tercet.errors import TercetError
from tercet.index import tables
from tercet.index.events import events_of
from tercet.index.hits import Scores, hits, summits
from tercet.index.learning import NO_ROWS, Examples, log_odds, probability
from tercet.index.marked import Marked, made_by
from tercet.index.opened import Index, Query
from tercet.index.rows import Places, Rows
from tercet.models.backbone import BACKBONE

type Modality = Literal["video", "audio"]
type Label = Annotated[str, Field(max_length=200, pattern=r"^[^;|]*$"), AfterValidator(lambda s: " ".join(s.split()))]

_BINS = 240  # of a timeline


class Search(BaseModel, frozen=True):
    modality: Modality
    label: Label = ""
    words: str = Field("", max_length=500)
    rows: tuple[int, ...] = Field((), max_length=100)  # to find more like
    dropped: tuple[int, ...] = Field((), max_length=100)  # the numbers of files that were dropped on the page
    # "likeness" goes by those; the others by the label's marks alone, as `events` does, once one of them is a yes.
    order: Literal["likeness", "best", "doubtful", "marked"] = "likeness"


class Ranking(NamedTuple):
    scores: Scores
    is_learned: bool  # they are log odds then, and otherwise cosines

    def shown(self, row: int) -> float:
        return probability(float(self.scores[row])) if self.is_learned else float(self.scores[row])


class Bench:
    """Calls must come one at a time."""

    def __init__(self, index: Index) -> None:
        self.index, self.marks = index, Marks(marks_beside(index.path))
        self._dropped: list[tuple[str, Query]] = []
        self._last: tuple[object, Ranking | None] = None, None

    def open(self) -> dict[str, Any]:
        current, found = self.marks.current(), set[Mark]()
        for modality in self.index.modalities:
            marked = Marked(self.index.rows(modality), current)
            found |= marked.places.keys()
            if renamed := marked.renamed():  # so that the marks stay right as a table of labels
                self.marks.rename(renamed)
        rows = self.index.rows(self.index.pick(None))
        return {
            "name": self.index.path.name,
            "sides": {each: len(self.index.rows(each)) for each in self.index.modalities},
            "has_files": self.index.root(rows) is not None,
            "stray_marks": len(current) - len(found),
            "labels": self.labels(),
        }

    def labels(self) -> list[dict[str, Any]]:
        counts = Counter((mark.label, mark.present) for mark in self.marks.current())
        names = sorted({label for label, _ in counts})
        return [{"label": name, "yes": counts[name, True], "no": counts[name, False]} for name in names]

    def _spelled(self, label: str) -> str:
        """As it was first typed. A table's reader takes `Dog` and `dog` for one label too."""
        return next((mark.label for mark in self.marks.current() if fold(mark.label) == fold(label)), label)

    def rows(self, modality: str, *places: int) -> Rows:
        rows = self.index.rows(modality)
        if not all(0 <= place < len(rows) for place in places):
            raise TercetError("The index has no such row. Load the page again.")
        return rows

    def add_dropped(self, path: Path, modality: str) -> int:
        query = self.index.by_example(self.index.example(path), modality, modality)
        self._dropped.append((modality, query))
        return len(self._dropped) - 1

    def _ranking(self, search: Search, marked: Marked) -> Ranking | None:
        key = search, list(marked.places)
        if self._last[0] != key:
            self._last = key, self._rank(search, marked.examples())
        return self._last[1]

    def _rank(self, search: Search, labels: dict[str, Examples]) -> Ranking | None:
        rows, label = self.rows(search.modality, *search.rows), self._spelled(search.label)
        if not all(0 <= n < len(self._dropped) and self._dropped[n][0] == search.modality for n in search.dropped):
            raise TercetError("Drop the file again.")
        yes, no = labels.get(label, Examples([], []))
        wanted = [Query(BACKBONE, vector) for vector in rows.vectors(search.rows)]
        wanted += [self._dropped[number][1] for number in search.dropped]
        if yes and not (search.order == "likeness" and (wanted or search.words)):
            return Ranking(log_odds(rows, label, labels), True)
        wanted += [self.index.by_words(search.words, search.modality)] if search.words.strip() else []
        unwanted = [Query(BACKBONE, example.vectors.mean(0)) for example in no if not yes]
        return Ranking(self.index.likeness(rows.modality, wanted, unwanted), False) if wanted else None

    def _marked(self, search: Search) -> tuple[Rows, Marked, dict[Mark, Places]]:
        """With the marks of the search's own label."""
        rows, label = self.index.rows(search.modality), self._spelled(search.label)
        marked = Marked(rows, self.marks.current())
        return rows, marked, {mark: places for mark, places in marked.places.items() if mark.label == label}

    def results(self, search: Search, count: int) -> dict[str, Any]:
        rows, marked, own = self._marked(search)
        ranking = self._ranking(search, marked)
        if search.order == "marked":
            places = [int(places[len(places) // 2]) for places in reversed(own.values())]
        elif ranking is None:
            places = rows.sampled[:count].tolist()
        else:
            places = _unmarked(rows, ranking, np.concatenate([NO_ROWS, *own.values()]), search.order, count)
        return {
            "cards": [_card(rows, place, ranking, own) for place in list(dict.fromkeys(places))[:count]],
            "ranked_by": ranking and ("marks" if ranking.is_learned else "likeness"),
            "labels": self.labels(),
        }

    def timeline(self, search: Search, row: int) -> dict[str, Any]:
        """The row, and its file in bins, each with its best row."""
        rows, marked, own = self._marked(search)
        self.rows(search.modality, row)
        ranking, file = self._ranking(search, marked), rows.of_file(int(rows.file[row]))
        present = {place: mark.present for mark, places in own.items() for place in places.tolist() if place in file}
        heights = np.zeros(len(file), np.float32)
        if ranking:
            heights = ranking.scores[file.start : file.stop]
            floor = float(np.median(ranking.scores[rows.sampled]))
            heights = (heights - floor) / max(float(ranking.scores.max()) - floor, 1e-9)
        step = math.ceil(len(file) / _BINS)
        marks = {(place - file.start) // step: answer for place, answer in present.items()}
        bins = []
        for number, first in enumerate(range(0, len(file), step)):
            best = first + int(heights[first : first + step].argmax())
            bins.append({"row": file[best], "height": max(float(heights[best]), 0), "mark": marks.get(number)})
        here = (row - file.start) // step
        return {"card": _card(rows, row, ranking, own), "bins": bins, "here": here, "length": rows.end[file[-1]]}

    def mark(self, modality: str, row: int, label: str, present: bool | None) -> bool:
        """Whether that changed anything."""
        if not label:
            raise TercetError("Name the label first.")
        rows, _, own = self._marked(Search.model_validate({"modality": modality, "label": label}))
        facts = self.rows(modality, row).facts(row)
        # An earlier mark may have other times, from an index with another window. It is changed, and not doubled.
        stretch = facts["path"], facts["start"], facts["end"]
        fresh = Mark(*stretch, self._spelled(label), None, modality, rows.version_at(row))
        earlier = next((mark for mark, places in own.items() if row in places), None)
        if (earlier or fresh).present == present:
            return False
        self.marks.add((earlier or fresh)._replace(present=present))
        return True

    def undo(self) -> dict[str, Any] | None:
        """Which mark that was, and its row."""
        if (mark := self.marks.undo()) is None:
            return None
        modality = mark.modality if mark.modality in self.index.modalities else self.index.pick(None)
        places = Marked(self.index.rows(modality), [mark]).places.get(mark)
        return {"label": mark.label, "modality": modality, "row": None if places is None else int(places[0])}

    def export(self, modality: str, what: str, form: str) -> tuple[str, bytes]:
        """A file's name and content. `what` is "marks" or "events"."""
        rows = self.index.rows(modality)
        marked = Marked(rows, self.marks.current())
        if not marked.places:
            raise TercetError("There is nothing to export yet. Mark something first.")
        if what == "events":
            entries = events_of(rows, Marked(rows, made_by(modality, self.marks.current())).examples())
        else:
            entries = [
                mark._asdict() | {"present": "yes" if mark.present else "no", "score": 1.0}
                for mark in marked.places
                if mark.present or form == "csv"  # the other formats cannot say no
            ]
        name = f"{self.index.path.stem}-{what}"
        if form == "csv":
            return f"{name}.csv", tables.csv_table(entries, "score" if what == "events" else "present").encode()
        if form == "raven":
            return f"{name}.selections.txt", tables.raven_table(entries, rows, self.index.needed_root(rows)).encode()
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for track, text in tables.audacity_labels(entries).items():
                archive.writestr(track, text)
        return f"{name}.zip", buffer.getvalue()


def _unmarked(rows: Rows, ranking: Ranking, marked: Places, order: str, count: int) -> list[int]:
    """One row for each event that has no mark."""
    is_seen = np.zeros(len(rows), bool)
    is_seen[rows.overlapping(marked)] = True
    if order == "doubtful" and ranking.is_learned:
        peaks = summits(rows, ranking.scores)
        peaks = peaks[~is_seen[peaks]]
        doubt = torch.from_numpy(np.abs(ranking.scores[peaks]))
        return peaks[doubt.topk(min(count, len(peaks)), largest=False).indices.numpy()].tolist()  # type: ignore[no-any-return]
    found = (hit for hit in hits(rows, ranking.scores, touching=True) if not is_seen[hit.first : hit.last + 1].any())
    return [hit.peak for hit in itertools.islice(found, count)]


def _card(rows: Rows, row: int, ranking: Ranking | None, marks: dict[Mark, Places]) -> dict[str, Any]:
    present = next((mark.present for mark, places in marks.items() if row in places), None)
    return rows.facts(row) | {"row": row, "score": ranking and ranking.shown(row), "mark": present}
