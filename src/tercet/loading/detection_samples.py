"""What a worker reads for a detector: a picture with its boxes and masks, scaled, cropped and flipped."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.catalog.items import Item, Skipped
from tercet.errors import MediaError
from tercet.media.render import resize_planes
from tercet.media.still import open_still, planes_of
from tercet.recipes.methods import Detect

type Sample = tuple[NDArray[np.uint8], dict[str, NDArray[Any]]]  # [3, H, W], and torchvision's boxes, labels and masks


class Annotated(NamedTuple):
    """One picture's objects."""

    root: Path
    item: Item
    boxes: list[list[float]]  # left, top, width and height
    labels: list[int]
    masks: list[dict[str, Any]]  # run-length coded


def read_sample(annotated: Annotated, masks: bool) -> Sample:
    picture = planes_of(open_still(annotated.root / annotated.item.path, annotated.item.info))
    boxes = np.array(annotated.boxes, np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    target: dict[str, NDArray[Any]] = {"boxes": boxes, "labels": np.array(annotated.labels, np.int64)}
    if masks:
        from pycocotools.mask import decode  # an optional package

        planes = np.array([decode(mask) for mask in annotated.masks], np.uint8)
        target["masks"] = planes.reshape(-1, *picture.shape[1:])
    return picture, target


def resized(picture: NDArray[np.uint8], scale: float) -> NDArray[np.uint8]:
    height, width = (max(1, round(side * scale)) for side in picture.shape[1:])
    return resize_planes(picture, width, height, bicubic=False)


def test_scale(settings: Detect, height: int, width: int) -> float:
    return min(settings.short_side[1] / min(height, width), settings.long_side / max(height, width))


def _random_stretch(side: int, longest: int, rng: np.random.Generator) -> NDArray[np.int64]:
    first = rng.integers(max(side - longest, 0) + 1)
    return first + np.arange(min(side, longest))


def augmented(sample: Sample, settings: Detect, rng: np.random.Generator) -> Sample:
    """A random scale and flip; with `jitter`, large-scale jitter and a crop to the square of `long_side`."""
    picture, target = sample
    old_height, old_width = old = picture.shape[1:]
    scale = min(rng.uniform(*settings.short_side) / min(old), settings.long_side / max(old))
    if settings.jitter:
        scale = rng.uniform(*settings.jitter) * settings.long_side / max(old)
    picture = resized(picture, scale)
    height, width = picture.shape[1:]

    rows = _random_stretch(height, settings.long_side, rng)
    columns = _random_stretch(width, settings.long_side, rng)
    corners = target["boxes"].reshape(-1, 2, 2) * [width / old_width, height / old_height] - [columns[0], rows[0]]
    boxes = corners.clip(0, [len(columns), len(rows)]).reshape(-1, 4).astype(np.float32)
    if rng.random() < 0.5:
        columns = columns[::-1]
        boxes[:, [0, 2]] = len(columns) - boxes[:, [2, 0]]

    target = target | {"boxes": boxes}
    if "masks" in target:
        nearest_rows = ((rows + 0.5) * old_height / height).astype(int)
        nearest_columns = ((columns + 0.5) * old_width / width).astype(int)
        target["masks"] = target["masks"].take(nearest_rows, 1).take(nearest_columns, 2)
    visible = (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)
    return picture.take(rows, 1).take(columns, 2), {name: values[visible] for name, values in target.items()}


def read_augmented(settings: Detect, job: tuple[Annotated, list[int]]) -> Sample | Skipped:
    """The job's numbers seed its draws."""
    annotated, seed = job
    try:
        return augmented(read_sample(annotated, settings.masks), settings, np.random.default_rng(seed))
    except MediaError as error:
        return Skipped(annotated.item.path, str(error))
