"""Datasets that are lists of YouTube ids. Their files are expected to be cut to the listed times already."""

import re
from collections.abc import Iterable

from tercet.catalog.folders import stem
from tercet.catalog.items import TEST, TRAIN, Catalog, Item
from tercet.catalog.roles import ROLE_NAMES
from tercet.catalog.table import Table
from tercet.catalog.tree import Tree, read_fields
from tercet.errors import TercetError

Entry = tuple[str, str, tuple[str, ...], str]  # id, start in seconds (or empty), labels and role

_KINETICS_COLUMNS = {"id": ("youtubeid",), "start": ("timestart",), "label": ("label",), "split": ("split",)}


def _catalog(tree: Tree, layout: str, entries: Iterable[Entry]) -> Catalog:
    def begins_at(path: str, name: str, start: str) -> bool:
        written = re.match(r"[_.](\d+)", stem(path).partition(name)[2])
        return not (written and start) or int(written[1]) in (int(start), 1000 * int(start))

    items, missing = [], []
    for name, start, labels, role in entries:
        paths = [path for path in tree.by_youtube_id.get(name, ()) if begins_at(path, name, start)]
        # A whole video may have been cut into several clips; a listed stretch has one file.
        items += [Item(path, labels, (role,), name) for path in (paths[:1] if start else paths)]
        missing += [] if paths else [Item(name, labels, (role,), name)]
    return Catalog(tree.root, items, layout, missing=missing)


def kinetics(tree: Tree) -> Catalog | None:
    entries = []
    for path in tree.lists(r"(kinetics.*[-_])?(train|val|validate|test)\.csv"):
        with path.open("rb") as file:
            if b"youtube_id" not in file.read(4096).lower():
                continue
        table = Table(path, _KINETICS_COLUMNS, ("id", "start"))
        role = ROLE_NAMES[re.split("[-_]", path.stem.lower())[-1]]
        for line, row in table:
            if not (start := re.fullmatch(r"([0-9]{1,9})([.,]\d*)?", row["start"])):
                raise table.error(line, f"time_start should be a number of seconds, not '{row['start']}'")
            entries.append((row["id"], start[1], (row["label"],) if row["label"] else (), role))
    return _catalog(tree, "Kinetics", entries) if entries else None


def audioset(tree: Tree) -> Catalog | None:
    if not (lists := tree.lists(r"(eval|(un)?balanced_train)_segments\.csv")):
        return None
    names = {
        row["mid"]: row["name"]
        for path in tree.lists(r"class_labels_indices\.csv")
        for _, row in Table(path, {"mid": ("mid",), "name": ("displayname",)}, ("mid", "name"))
    }
    pattern, example = (
        r'([\w-]{11}),\s*(\d{1,9})[.\d]*,\s*[.\d]+,\s*"?([^"]*)"?',
        '--4gqARaEJE, 0.000, 10.000, "/m/068hy"',
    )
    entries = (
        (name, start, tuple(names.get(mid, mid) for mid in mids.split(",")), TRAIN if "train" in path.name else TEST)
        for path in lists
        for name, start, mids in read_fields(path, pattern, example)
    )
    return _catalog(tree, "AudioSet", entries)


def sports1m(tree: Tree) -> Catalog | None:
    if not (lists := tree.lists(r"(train|test)_partition\.txt")):
        return None
    names = [name for path in tree.lists(r"labels\.txt") for (name,) in read_fields(path, "(.+)", "boxing")]
    entries = []
    for path in lists:
        example = "https://www.youtube.com/watch?v=UDqivjS-lpI 168,169"
        for name, numbers in read_fields(path, r"\S*?([\w-]{11})\s+(\d{1,4}(?:,\d{1,4})*)", example):
            classes = [int(number) for number in numbers.split(",")]
            if names and max(classes) >= len(names):
                raise TercetError(f"{path} has the label {max(classes)}, but labels.txt has only {len(names)} names.")
            labels = tuple(names[number] if names else str(number) for number in classes)
            entries.append((name, "", labels, TRAIN if path.name.lower().startswith("train") else TEST))
    return _catalog(tree, "Sports-1M", entries)
