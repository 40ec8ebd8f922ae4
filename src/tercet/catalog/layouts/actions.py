"""Video datasets that come as one download."""

import json
from collections.abc import Iterable
from pathlib import Path

from tercet.catalog.folders import source_of
from tercet.catalog.items import TEST, TRAIN, UNUSED, VAL, Catalog, Item
from tercet.catalog.tree import Tree, read_fields, read_text
from tercet.errors import TercetError

_SOMETHING_V1_FPS = 12.0


def across_splits(tree: Tree, layout: str, entries: Iterable[tuple[str, str, str, str]]) -> Catalog:
    """From (split, role, path, label), for datasets that list each file once per split."""
    files: dict[tuple[str, str], dict[str, str]] = {}
    for split, role, path, label in entries:
        files.setdefault((path, label), {})[split] = role
    splits = sorted({split for roles in files.values() for split in roles}, key=int)
    items = (
        Item(path, (label,), tuple(roles.get(split, UNUSED) for split in splits), source_of(path))
        for (path, label), roles in files.items()
    )
    return tree.catalog(layout, items, splits or ["1"])


def ucf101(tree: Tree) -> Catalog | None:
    entries = [
        (path.stem[-1], TRAIN if path.name.lower().startswith("train") else TEST, name, label)
        for path in tree.lists(r"(train|test)list0[123]\.txt")
        for label, name in read_fields(path, r"(\w+)[/\\](\S+)(?:\s+\d+)?", "Archery/v_Archery_g01_c01.avi 3")
    ]
    return across_splits(tree, "UCF101", entries) if entries else None


def hmdb51(tree: Tree) -> Catalog | None:
    entries = [
        (path.stem[-1], (UNUSED, TRAIN, TEST)[int(role)], name, path.stem[: -len("_test_split1")])
        for path in tree.lists(r".+_test_split[123]\.txt")
        for name, role in read_fields(path, r"(.+?)\s+([012])", "clip.avi 1")
    ]
    return across_splits(tree, "HMDB51", entries) if entries else None


def _role(path: Path) -> str:
    name = path.name.lower()
    return TRAIN if "train" in name else VAL if "validation" in name else TEST


def something_something(tree: Tree) -> Catalog | None:
    """V2 has a video per id, and V1 a folder of frames."""
    if lists := tree.lists(r"something-something-v1-(train|validation)\.csv"):
        folders = {folder.rpartition("/")[2]: folder for folder in {path.rpartition("/")[0] for path in tree.media}}
        items = [
            Item(folders.get(name, name), (label,), (_role(path),), frame_rate=_SOMETHING_V1_FPS)
            for path in lists
            for name, label in read_fields(path, r"(\d+);(.+)", "100218;Something falling like a feather")
        ]
        return tree.catalog("Something-Something V1", items)
    items = []
    for path in tree.lists(r"(something-something-v2-)?(train|validation)\.json"):
        try:
            entries = [(str(entry["id"]), entry["template"]) for entry in json.loads(read_text(path))]
            items += [Item(name, (label.replace("[", "").replace("]", ""),), (_role(path),)) for name, label in entries]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if path.name.lower().startswith("something"):  # a plain train.json may be anything
                raise TercetError(f"{path} should be a JSON list of entries with an id and a template.") from error
    return tree.catalog("Something-Something V2", items) if items else None


def moments(tree: Tree) -> Catalog | None:
    items = [
        Item(name, (label,), (_role(path),))
        for path in tree.lists(r"(training|validation)Set\.csv")
        for name, label in read_fields(path, r"(.+),([^,]+),\d+,\d+", "running/clip.mp4,running,4,0")
    ]
    return tree.catalog("Moments in Time", items) if items else None


def yup(tree: Tree) -> Catalog | None:
    """Classes lie under a folder for each kind of camera."""
    entries = [
        (path.stem.rpartition("_")[2], TRAIN if role == "train" else TEST, name, name.partition("_")[0])
        for path in tree.lists(r"10_90_randsplit_\d+\.txt")
        for name, role in read_fields(path, r"(\S+)\s+(?:static|moving)_(\w+)", "Beach_static_cam_1 static_train")
    ]
    if entries:
        return across_splits(tree, "YUP++", entries)
    items = [
        Item(path, (parts[-2],))
        for path in tree.media
        if "camera_" in path and (parts := path.split("/"))[-3:-2] in (["camera_stationary"], ["camera_moving"])
    ]
    return Catalog(tree.root, items, "YUP++") if items and len(items) == len(tree.media) else None
