"""Items, the unit that everything trains and scores on, and the catalog that lists them."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tercet.errors import TercetError, suggest
from tercet.media.probe import Info
from tercet.runtime.collector import without_collecting
from tercet.runtime.console import say
from tercet.runtime.storage import digest

TRAIN, VAL, TEST, UNUSED = "train", "val", "test", "unused"
FIRST, HELD_OUT = "first", "held-out"  # names of splits that every dataset has
_HELD_SHARE = 0.3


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
    info: Info = Info("unscanned")
    facet: str = ""  # its dataset's name, in a run on several

    def plain(self) -> tuple[Any, ...]:
        """As nothing but tuples, text and numbers."""
        return (*self[:-2], tuple(self.info), self.facet)

    @classmethod
    def of(cls, plain: Sequence[Any]) -> Item:
        path, labels, roles, *rest, info, facet = plain
        return cls._make((path, tuple(labels), tuple(roles), *rest, Info._make(info), facet))

    @property
    def source(self) -> str:
        return self.group or str(self.fingerprint)

    def overlaps(self, other: Item) -> bool:
        """In time, supposing that they are of one file."""
        return self.info.still or max(self.start, other.start) < min(self.end, other.end)


class Skipped(NamedTuple):
    path: str
    cause: str


@dataclass(frozen=True)
class Catalog:
    root: Path
    items: list[Item]
    layout: str = "folders"
    splits: tuple[str, ...] = ("1",)  # official splits or folds
    missing: list[Item] = field(default_factory=list)  # listed, but not on disk

    def roles(self, split: str) -> list[str]:
        """Each item's role in a split. "4+5" tests on two folds at once, and trains on the others.

        "held-out" and "4+5+held-out" are for tuning: they test on some of the training sources, and use nothing else.
        """
        if split.lower().endswith(HELD_OUT):
            return self._for_tuning(self.roles(split[: -len(HELD_OUT)].strip("+ ") or self.splits[0]))
        places = []
        for name in (self.splits[0] if split == FIRST else split).split("+"):
            if name.strip() not in self.splits:
                raise TercetError(f"{self.root} has no split '{name}'. {suggest(name, self.splits)}")
            places.append(self.splits.index(name.strip()))
        order, listed = (TEST, VAL, UNUSED, TRAIN), [item.roles for item in self.items]
        joined = {roles: min((roles[place] for place in places), key=order.index) for roles in set(listed)}
        return [joined[roles] for roles in listed]

    def _for_tuning(self, roles: list[str]) -> list[str]:
        """Names alone decide, so that every command holds out the same sources."""
        sources = [item.group or item.path for item in self.items]
        label_of: dict[str, tuple[str, ...]] = {}
        for source, item, role in zip(sources, self.items, roles, strict=True):
            if role == TRAIN:
                label_of[source] = max(label_of.get(source, ()), item.labels[:1])
        by_class = defaultdict(list)
        for source in sorted(label_of, key=digest):
            by_class[label_of[source]].append(source)
        held = {source for some in by_class.values() for source in some[: round(_HELD_SHARE * len(some))]}
        return [
            UNUSED if role != TRAIN else VAL if source in held else TRAIN
            for source, role in zip(sources, roles, strict=True)
        ]


def obstacle(item: Item, modalities: Sequence[str], stills: bool) -> str:
    """Why a scanned item cannot give these inputs; empty if it can."""
    info = item.info
    if info.still:
        return "" if stills and "audio" not in modalities else "it is a still picture"
    if info.status in ("unreadable", "too_short") or info.duration < 0.5:
        return info.cause
    if "video" in modalities and not info.width:
        return "it has no picture"
    if "audio" in modalities and not info.sound_end:
        return "its sound stays below -60 dB" if info.has_track else "it has no sound"
    if item.start >= info.duration:
        return f"it ends at {info.duration:.1f} s, before the labelled start of {item.start:g} s"
    if "audio" in modalities and min(item.end, info.sound_end) - max(item.start, info.sound_start) < 0.01:
        return "it has no sound in the labelled stretch"
    return ""


def trimmed(item: Item, modalities: Sequence[str]) -> Item:
    """The item, cut to the time in which all these inputs exist."""
    info = item.info
    start, end = (info.sound_start, info.sound_end) if "audio" in modalities else (0.0, info.duration)
    span = (0.0 if info.still else max(item.start, start), min(item.end, end))
    return tuple.__new__(Item, item[:4] + span + item[6:])  # `_replace` is slow, and there may be millions


def offered(item: Item, modalities: Sequence[str], stills: bool) -> tuple[str, ...]:
    """Those of the inputs that it can give."""
    if not obstacle(item, modalities, stills):
        return tuple(modalities)
    return tuple(modality for modality in modalities if not obstacle(item, (modality,), stills))


@without_collecting()
def usable(
    items: Iterable[Item], modalities: Sequence[str], stills: bool, either: bool = False
) -> tuple[list[Item], list[Skipped]]:
    """With `either`, one of the inputs is enough."""
    kept, skipped = [], []
    for item in items:
        if not (cause := obstacle(item, modalities, stills)):
            kept.append(trimmed(item, modalities))
        elif either and (some := offered(item, modalities, stills)):
            kept.append(trimmed(item, some))
        else:
            skipped.append(Skipped(item.path, cause))
    return kept, skipped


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
