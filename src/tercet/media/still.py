"""Opening pictures as a viewer shows them: upright, 8-bit RGB, and on white where they are transparent."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from tercet.errors import MediaError
from tercet.media.render import Shot, resize_planes
from tercet.runtime import watchdog

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic", ".ppm", ".pgm"}
)
_ENDINGS = tuple(SUFFIXES)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
_TURNS = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]
_TOO_LARGE = f"it is past the limit of {MAX_PIXELS // 10**6} megapixels"


def is_still(path: Path | str) -> bool:
    return os.fspath(path).lower().endswith(_ENDINGS)


def frame_files(folder: Path) -> list[Path]:
    """The pictures of a folder of frames, in order, so that 9.jpg precedes 10.jpg."""
    files = (path for path in folder.iterdir() if is_still(path) and not path.name.startswith("."))
    return sorted(files, key=lambda path: (len(path.stem), path.stem))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            watchdog.reading(path),
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise MediaError(_TOO_LARGE)
            yield image
    except Image.DecompressionBombError as error:
        raise MediaError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise MediaError(f"it is not a picture in one of these formats: {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError) as error:  # Pillow raises all three for damaged files
        raise MediaError(getattr(error, "strerror", None) or f"the picture is damaged: {error}") from error


def still_size(path: Path) -> tuple[int, int]:
    """Width and height when upright. The whole picture is decoded, to find damage."""
    with _opened(path) as image:
        width, height = image.size
        image.draft(None, (1, 1))
        sideways = _turn(image) in _SIDEWAYS
        image.load()
        return (height, width) if sideways else (width, height)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow turns a TIFF by itself. Its own function for the others rewrites the EXIF data, and fails on odd tags."""
    orientation = None if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation)
    return _TURNS.get(orientation) if isinstance(orientation, int) else None


def open_still(path: Path, scale: float = 1.0) -> Image.Image:
    """The picture, at no less than `scale` times its size: a JPEG decodes much faster at 1/2, 1/4 or 1/8."""
    with _opened(path) as stored:
        stored.draft(None, (math.ceil(stored.width * scale), math.ceil(stored.height * scale)))
        turn = _turn(stored)
        stored.load()
        image = stored if turn is None else stored.transpose(turn)
        if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values
            deep = np.asarray(image).clip(0, 65535)
            grey = np.where(deep == image.info.get("transparency", -1), 255, deep >> 8)
            return Image.fromarray(grey.astype(np.uint8)).convert("RGB")
        if image.mode == "F":
            values = np.nan_to_num(np.asarray(image))
            values = (values - values.min(initial=0)) / (values.max(initial=1) - values.min(initial=0))
            return Image.fromarray((values * 255).round().astype(np.uint8)).convert("RGB")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        return image if image.mode == "RGB" else image.convert("RGB")


def planes_of(image: Image.Image) -> NDArray[np.uint8]:
    """RGB [3, H, W], read-only."""
    lines = np.frombuffer(image.tobytes("raw", "RGB;L"), np.uint8)  # each line's reds, then its greens and blues
    return lines.reshape(image.height, 3, image.width).transpose(1, 0, 2)


def views_of(image: Image.Image, shots: Sequence[Shot]) -> Iterator[NDArray[np.uint8]]:
    """Each shot's box at its size, as RGB [3, H, W]."""
    planes = None if all(shot.exact for shot in shots) else planes_of(image)
    for shot in shots:
        left, top, across, down = shot.box.pixels(*image.size)
        if planes is None or shot.exact:
            method = Image.Resampling.BICUBIC if shot.bicubic else Image.Resampling.BILINEAR
            yield planes_of(
                image.crop((left, top, left + across, top + down)).resize((shot.width, shot.height), method)
            )
        else:
            crop = planes[:, top : top + down, left : left + across]
            yield resize_planes(crop, shot.width, shot.height, shot.bicubic)
