"""COCO-format data, and batches of it for a detector."""

import contextlib
import functools
import io
import itertools
import json
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tercet.console import say
from tercet.data.items import Item, Skipped
from tercet.data.loader import my_parts
from tercet.data.sampling import item_at
from tercet.data.scanning import scan
from tercet.data.workers import in_workers
from tercet.errors import MediaError, TercetError, needing
from tercet.media.still import open_still
from tercet.recipes.methods import Detect
from tercet.recipes.settings import Recipe

Sample = tuple[Tensor, dict[str, Tensor]]  # uint8 [3, H, W], and torchvision's boxes, labels and masks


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

    def picture(self, place: int) -> Tensor:
        return torch.from_numpy(np.array(open_still(self.root / self.items[place].path))).permute(2, 0, 1)

    def sample(self, place: int, masks: bool) -> Sample:
        picture, classes = self.picture(place), list(self.categories)
        objects = [entry for entry in self.index.imgToAnns[self.ids[place]] if not entry["iscrowd"]]
        boxes = torch.tensor([entry["bbox"] for entry in objects], dtype=torch.float32).view(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = torch.tensor([1 + classes.index(entry["category_id"]) for entry in objects], dtype=torch.int64)
        target = {"boxes": boxes, "labels": labels}  # class 0 is the background
        if masks:
            planes = np.array([self.index.annToMask(entry) for entry in objects], np.uint8)
            target["masks"] = torch.from_numpy(planes).view(-1, *picture.shape[1:])
        return picture, target


def resized(picture: Tensor, scale: float) -> Tensor:
    size = [max(1, round(side * scale)) for side in picture.shape[1:]]
    return functional.interpolate(picture[None], size, mode="bilinear", antialias=True)[0]


def test_scale(settings: Detect, height: int, width: int) -> float:
    return min(settings.short_side[1] / min(height, width), settings.long_side / max(height, width))


def augmented(sample: Sample, settings: Detect, rng: np.random.Generator) -> Sample:
    """A random scale and flip; with `jitter`, large-scale jitter and a crop to the square of `long_side`."""
    picture, target = sample
    old = picture.shape[1:]
    scale = min(rng.uniform(*settings.short_side) / min(old), settings.long_side / max(old))
    picture = resized(
        picture, rng.uniform(*settings.jitter) * settings.long_side / max(old) if settings.jitter else scale
    )
    new = picture.shape[1:]
    # Which of the new picture's rows and columns to keep.
    rows, columns = (
        torch.arange(min(side, settings.long_side)) + int(rng.integers(max(side - settings.long_side, 0) + 1))
        for side in new
    )
    boxes = target["boxes"].view(-1, 2, 2) * torch.tensor([new[1] / old[1], new[0] / old[0]])
    boxes = (
        (boxes - torch.stack([columns[0], rows[0]]))
        .clamp(min=0)
        .minimum(torch.tensor([len(columns), len(rows)]))
        .flatten(1)
    )
    if rng.random() < 0.5:
        columns, boxes[:, [0, 2]] = columns.flip(0), len(columns) - boxes[:, [2, 0]]
    target = target | {"boxes": boxes}
    if "masks" in target:
        down, across = (((kept + 0.5) * a / b).long() for kept, a, b in zip((rows, columns), old, new, strict=True))
        target["masks"] = target["masks"][:, down][:, :, across]
    visible = (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)
    return picture[:, rows][:, :, columns], {name: values[visible] for name, values in target.items()}


def _read(recipe: Recipe, coco: Coco, job: tuple[int, int]) -> Sample | Skipped:
    assert recipe.method.kind == "detect"
    place = item_at(recipe, [range(len(coco.items))], *job)
    try:
        return augmented(
            coco.sample(place, recipe.method.masks), recipe.method, np.random.default_rng([recipe.seed, *job])
        )
    except MediaError as error:
        return Skipped(coco.items[place].path, str(error))


class DetectionLoader:
    """Pictures differ in size, so a batch is lists: "pictures" and "targets"."""

    def __init__(self, recipe: Recipe, coco: Coco, device: torch.device, workers: int) -> None:
        self._recipe, self._coco, self._device, self._workers = recipe, coco, device, workers
        self.waited = 0.0

    def batches(self, first_step: int = 0) -> Generator[Any, None, None]:
        parts, device = my_parts(self._recipe.train), self._device
        jobs = ((step, place) for step in itertools.count(first_step) for part in parts for place in part)
        reads = in_workers(functools.partial(_read, self._recipe, self._coco), jobs, self._workers)
        while True:
            began = time.perf_counter()
            samples = list(_readable(list(itertools.islice(reads, len(parts[0])))))
            self.waited += time.perf_counter() - began
            if not samples:
                raise TercetError(f"A whole batch could not be read. Check that {self._coco.root} is still in place.")
            yield {
                "pictures": [picture.to(device, non_blocking=True) for picture, _ in samples],
                "targets": [{k: v.to(device, non_blocking=True) for k, v in target.items()} for _, target in samples],
            }


def _readable(reads: Sequence[Sample | Skipped]) -> Iterator[Sample]:
    for read in reads:
        if isinstance(read, Skipped):
            say(f"Cannot read {read.path} any more: {read.cause}.")
        else:
            yield read
