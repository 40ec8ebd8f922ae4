"""DAVIS-format data: a folder of frames per sequence, and a folder of masks whose values number the objects."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.catalog.items import Skipped
from tercet.catalog.tree import read_fields
from tercet.errors import MediaError, TercetError
from tercet.media.still import frame_files

VOID = 255


class Sequence(NamedTuple):
    name: str
    frames: list[Path]
    masks: list[Path]


def _is_black_and_white(values: NDArray[np.uint8]) -> bool:
    """Perhaps with soft edges, whose greys are too light to be the numbers of objects."""
    levels = set(np.unique(values).tolist())
    return levels <= {0, VOID} or (VOID in levels and any(64 < level < VOID for level in levels))


def read_mask(path: Path) -> NDArray[np.uint8]:
    """0 is the background. A mask in black and white marks one object, as in DAVIS 2016."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            values = np.asarray(image if image.mode == "P" else image.convert("L"))
            return values // 128 if image.mode != "P" and _is_black_and_white(values) else values
    except (OSError, Image.DecompressionBombError) as error:
        raise MediaError(f"the mask {path.name} cannot be read") from error


def sequences(root: Path, split: str) -> tuple[list[Sequence], list[Skipped]]:
    """Those of the split's list, or all of them where there are no lists."""
    root = root / "DAVIS" if (root / "DAVIS").is_dir() else root
    frames, masks = (
        root / kind / "480p" if (root / kind / "480p").is_dir() else root / kind
        for kind in ("JPEGImages", "Annotations")
    )
    if not (frames.is_dir() and masks.is_dir()):
        raise TercetError(f"{root} is not in DAVIS's format: it needs the folders JPEGImages and Annotations.")
    if lists := sorted(root.glob(f"ImageSets/20*/{split}.txt")):
        names = [name for (name,) in read_fields(lists[-1], r"([^/\\]+)", "car-shadow")]
    elif (root / "ImageSets").is_dir():
        raise TercetError(f"{root} has no list ImageSets/2017/{split}.txt.")
    else:
        names = sorted(path.name for path in frames.iterdir() if path.is_dir())
    found, skipped = [], []
    for name in names:
        pictures = frame_files(frames / name) if (frames / name).is_dir() else []
        sequence = Sequence(name, pictures, [masks / name / f"{path.stem}.png" for path in pictures])
        if len(pictures) < 3 or not all(path.is_file() for path in sequence.masks):
            skipped.append(Skipped(name, "it needs three frames or more, and a mask for each"))
        else:
            found.append(sequence)
    return found, skipped
