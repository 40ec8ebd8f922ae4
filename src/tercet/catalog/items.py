"""Items, the unit that everything trains and scores on, and the catalog that lists them."""

import base64
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tercet.catalog.columns import Column, Rows
from tercet.media.info import UNPROBED, Info
from tercet.runtime.console import say
from tercet.runtime.storage import digest

TRAIN, VAL, TEST, UNUSED = "train", "val", "test", "unused"


class Item(NamedTuple):
    """A file, or a stretch of one."""

    path: str  # relative to the catalog's root, or absolute
    labels: tuple[str, ...] = ()
    roles: tuple[str, ...] = (TRAIN,)  # in each of the catalog's splits
    group: str = ""  # items of one group share a source, so a split keeps them together
    start: float = 0.0
    end: float = math.inf
    frame_rate: float = 0.0  # only for a folder of frames
    # Scanning fills in the rest.
    stamp: str = ""  # changes whenever the file does
    fingerprint: int = 0  # the same for every copy of the file
    info: Info = UNPROBED
    facet: str = ""  # its dataset's name, in a run on several
    sampled_hash: int = 0  # of a large file: what format 1 of models, plans and embeddings knew it by

    @property
    def source(self) -> str:
        return self.group or str(self.fingerprint)

    @property
    def reading(self) -> str:
        """Empty for an ordinary file. For any other, it changes with how the file is read, so caches go by it too."""
        info = self.info
        plain = not (info.note or info.set_range or info.tracks) and info.seekable
        return "" if plain else f"+{digest(info.set_range)[:8]}"

    @property
    def fps(self) -> float:
        """Its own frames a second; 0 for a picture or a sound."""
        return self.frame_rate or self.info.fps

    @property
    def is_packable(self) -> bool:
        return not (self.info.still or self.info.pages or self.frame_rate)

    @property
    def fingerprints(self) -> set[int]:
        """With the one that files of format 1 know it by."""
        return {self.fingerprint, self.sampled_hash or self.fingerprint}

    def overlaps(self, other: Item) -> bool:
        """In time, supposing that they are of one file."""
        return self.info.still or max(self.start, other.start) < min(self.end, other.end)


class Items(Rows[Item]):
    row = Item

    def of_facet(self, name: str) -> Items:
        return self[self.columns["facet"].where(name.__eq__)]

    def to_json(self) -> dict[str, Any]:
        """By field: its values, and unless all rows share one or each has the next, their codes in base 64."""
        stored = {}
        for name, column in self.columns.items():
            values, codes = column.compact()
            stored[name] = {"values": values.tolist()}
            if len(values) > 1 and not np.array_equal(codes, np.arange(len(self))):
                stored[name]["codes"] = base64.b64encode(codes.astype("<i4")).decode()
        return {"count": len(self), "columns": stored}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Items:
        columns = {}
        for name, found in stored["columns"].items():
            column = Column.each(found["values"])
            if "codes" in found:
                column = column.take(np.frombuffer(base64.b64decode(found["codes"]), "<i4"))
            else:
                column = column.take(np.arange(stored["count"]) % max(len(column.values), 1))
            columns[name] = column.map(_FROM_LISTS[name]) if name in _FROM_LISTS else column
        return cls(columns)


_FROM_LISTS: dict[str, Any] = {"labels": tuple, "roles": tuple, "info": Info.of}


class Skipped(NamedTuple):
    path: str
    cause: str


@dataclass(frozen=True)
class Catalog:
    root: Path
    items: Sequence[Item]
    layout: str = "folders"
    splits: tuple[str, ...] = ("1",)  # official splits or folds
    missing: list[Item] = field(default_factory=list)  # listed, but not on disk

    def column(self, name: str) -> Column:
        return _column_of(self.items, name)


def _column_of(items: Iterable[Item], name: str) -> Column:
    if isinstance(items, Items):
        return items.columns[name]
    return Column.of([getattr(item, name) for item in items])


def fingerprints_of(items: Iterable[Item]) -> frozenset[int]:
    return frozenset(_column_of(items, "fingerprint").compact().values)


def obstacle(item: Item, modalities: Sequence[str], stills: bool) -> str:
    """Why a scanned item cannot give these inputs; empty if it can."""
    info = item.info
    if info.still:
        return "" if stills and "audio" not in modalities else "it is a still picture"
    if info.status == "unreadable" or info.duration <= 0:
        return info.cause
    if "video" in modalities and not info.width:
        return "it has no picture"
    if "audio" in modalities and not info.sound_end:
        return "its sound track is silent" if info.has_track else "it has no sound"
    if item.start >= info.duration:
        return f"it ends at {info.duration:.1f} s, before the labelled start of {item.start:g} s"
    if "audio" in modalities and min(item.end, info.sound_end) - max(item.start, info.sound_start) < 0.01:
        return "it has no sound in the labelled stretch"
    return ""


def trimmed(item: Item, modalities: Sequence[str]) -> Item:
    """The item, cut to the time in which all these inputs exist."""
    info = item.info
    start, end = (info.sound_start, info.sound_end) if "audio" in modalities else (0.0, info.duration)
    return item._replace(start=0.0 if info.still else max(item.start, start), end=min(item.end, end))


def offered(item: Item, modalities: Sequence[str], stills: bool) -> tuple[str, ...]:
    """Those of the inputs that it can give."""
    if not obstacle(item, modalities, stills):
        return tuple(modalities)
    return tuple(modality for modality in modalities if not obstacle(item, (modality,), stills))


def made_usable(item: Item, modalities: Sequence[str], stills: bool, either: bool = False) -> tuple[Item, str]:
    """The item, trimmed; or as it is, with its obstacle. With `either`, one of the inputs is enough."""
    if not (cause := obstacle(item, modalities, stills)):
        return trimmed(item, modalities), ""
    if either and (some := offered(item, modalities, stills)):
        return trimmed(item, some), ""
    return item, cause


def usable(
    items: Iterable[Item], modalities: Sequence[str], stills: bool, either: bool = False
) -> tuple[Items, list[Skipped]]:
    """Those that can be `made_usable`, and the others."""
    items = Items.of(items)
    outcomes = items.map(lambda item: made_usable(item, modalities, stills, either), "info", "start", "end")
    cut, why = outcomes.map(itemgetter(0)), outcomes.map(itemgetter(1))
    items = items.replace(start=cut.map(attrgetter("start")), end=cut.map(attrgetter("end")))
    is_skipped = why.where()
    paths = items.columns["path"].take(is_skipped)
    return items[~is_skipped], list(map(Skipped, paths.tolist(), why.take(is_skipped).tolist(), strict=True))


def causes(skipped: Sequence[Skipped]) -> str:
    commonest = Counter(entry.cause for entry in skipped).most_common(3)
    return "; ".join(f"{cause} ({count})" for cause, count in commonest)


def skips(skipped: Collection[tuple[str, str]]) -> dict[str, Any]:
    """What a command's result says about them."""
    return {"skipped": len(skipped), "skipped_files": [{"path": path, "cause": cause} for path, cause in skipped]}


def tell_skipped(skipped: Sequence[Skipped]) -> None:
    if skipped:
        say(f"Skipped {len(skipped)} unusable {'file' if len(skipped) == 1 else 'files'}:")
    for path, cause in skipped[:10]:
        say(f"  {path}: {cause}")
    if len(skipped) > 10:
        say(f"  and {len(skipped) - 10} more; --json has them all")
