"""COCO-format data."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from tercet.catalog.items import Item, Skipped
from tercet.catalog.scanning import scan
from tercet.errors import TercetError, needing
from tercet.loading.detection_samples import Annotated
from tercet.runtime.console import say


def _find(root: Path, part: str) -> tuple[Path, Path]:
    """A part's annotations and pictures: as COCO lays them out, or a folder that holds both."""
    names = {"train": ["train"], "val": ["val", "valid", "validation", "test"]}[part]
    for name in names:
        for path in sorted(root.glob(f"annotations/instances_{name}*.json"), reverse=True):
            folder = path.stem.removeprefix("instances_")
            return path, next(
                (f for f in (root / folder, root / "images" / folder, root / "images") if f.is_dir()), root
            )
        for path in sorted(root.glob(f"{name}/*.json")):
            return path, path.parent
    raise TercetError(f"{root} has no annotations/instances_{part}*.json or {part}/*.json in COCO's format.")


def _outline(segmentation: Any) -> Any:
    """A run-length mask as it is, or the polygons that have three corners or more."""
    if not isinstance(segmentation, list):
        return segmentation
    polygons = segmentation if all(isinstance(part, list) for part in segmentation) else [segmentation]
    return [polygon for polygon in polygons if len(polygon) >= 6]


class Coco:
    """One part of a dataset, less the pictures that cannot be read."""

    def __init__(self, root: Path, part: str, workers: int | None) -> None:
        with needing("pycocotools", "detection"):
            from pycocotools.coco import COCO
        self.root, (self.annotations, folder) = root, _find(root, part)
        try:
            self.index: Any = COCO()
            self.index.dataset = json.loads(self.annotations.read_bytes())
            # pycocotools takes an id of 0 for "unmatched", and loses objects whose ids repeat.
            for number, entry in enumerate(self.index.dataset["annotations"], 1):
                entry["id"], entry["segmentation"] = number, _outline(entry.get("segmentation"))
            with contextlib.redirect_stdout(io.StringIO()):
                self.index.createIndex()
            self.categories = {number: str(entry["name"]) for number, entry in sorted(self.index.cats.items())}
            listed = [
                Item((folder / entry["file_name"].replace("\\", "/")).relative_to(root).as_posix())
                for entry in self.index.imgs.values()
            ]
            sizes = [(entry["width"], entry["height"]) for entry in self.index.imgs.values()]
            for entry in self.index.anns.values():
                entry.setdefault("iscrowd", 0)
                entry.setdefault("area", entry["bbox"][2] * entry["bbox"][3])
                if entry["category_id"] not in self.categories:
                    raise ValueError(f"the category {entry['category_id']} is not listed")
        except (ValueError, KeyError, TypeError, AssertionError, IndexError, AttributeError) as error:
            raise TercetError(f"{self.annotations} is not in COCO's format: {error!r}.") from error
        if not self.index.anns:
            raise TercetError(f"{self.annotations} has no annotations.")
        bare = [entry for entry in self.index.anns.values() if not entry["segmentation"]]
        self.has_masks = 2 * len(bare) < len(self.index.anns)
        if bare:
            outcome = "their boxes stand in" if self.has_masks else "only boxes are trained and scored"
            say(f"In {self.annotations}, {len(bare)} of {len(self.index.anns)} have no usable mask, so {outcome}.")
        for entry in bare:
            x, y, width, height = entry["bbox"]
            entry["segmentation"] = [[x, y, x + width, y, x + width, y + height, x, y + height]]
        self.ids, self.items, self.skipped = [], [], []
        for number, item, size in zip(self.index.imgs, scan(root, listed, workers), sizes, strict=True):
            if not item.info.still:
                self.skipped.append(Skipped(item.path, item.info.cause or "it is not a picture"))
            elif (item.info.width, item.info.height) != size:
                self.skipped.append(Skipped(item.path, f"upright, it is not the {size[0]}x{size[1]} that is listed"))
            else:
                self.ids.append(number)
                self.items.append(item)
        if not self.items:
            raise TercetError(f"None of the {len(listed)} pictures in {self.annotations} can be read from {folder}.")

    def annotated(self, place: int) -> Annotated:
        """Crowds are left out. Class 0 is the background."""
        item, classes = self.items[place], list(self.categories)
        objects = [entry for entry in self.index.imgToAnns[self.ids[place]] if not entry["iscrowd"]]
        return Annotated(
            self.root,
            item,
            [entry["bbox"] for entry in objects],
            [1 + classes.index(entry["category_id"]) for entry in objects],
            [self.index.annToRLE(entry) for entry in objects] if self.has_masks else [],
        )
