"""Opening pictures as a viewer shows them: upright, in 8-bit sRGB, and on white where they are transparent."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from tercet.errors import MediaError
from tercet.media import deep, heif, pixels, tiff
from tercet.media.container import NotMediaError
from tercet.media.info import UNPROBED, Info
from tercet.media.render import Shot, resize_planes, resized_as_libraries
from tercet.media.suffixes import is_still
from tercet.runtime import watchdog

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000", "TGA")  # that Pillow may try
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_END_OF_JPEG = b"\xff\xd9"


def frame_files(folder: Path) -> list[Path]:
    """The pictures of a folder of frames, in order, so that 9.jpg precedes 10.jpg."""
    files = (path for path in folder.iterdir() if is_still(path) and not path.name.startswith("."))
    return sorted(files, key=lambda path: (len(path.stem), path.stem))


@contextmanager
def _reading(path: Path) -> Iterator[bytes]:
    """Gives the file's first bytes, and turns the decoders' errors into causes."""
    try:
        with watchdog.reading(path), warnings.catch_warnings(action="ignore"):
            with path.open("rb", buffering=0) as file:
                head = file.read(32)
            yield head
    except Image.DecompressionBombError as error:
        raise MediaError(pixels.TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise NotMediaError("it is not a picture, or not in a format that can be read") from error
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError) as error:  # all are raised for damaged files
        raise MediaError(getattr(error, "strerror", None) or f"the picture is damaged: {error}") from error


def _is_plain_tiff(path: Path) -> bool:
    """One page of up to four 8-bit channels, which Pillow reads in every colour model."""
    try:
        with Image.open(path, formats=["TIFF"]) as image:
            tags: Any = getattr(image, "tag_v2", {})
            shallow = max(tags.get(ExifTags.Base.BitsPerSample, (1,))) <= 8
            unsigned = set(tags.get(ExifTags.Base.SampleFormat, (1,))) == {1}
            all_bands = tags.get(ExifTags.Base.SamplesPerPixel, 1) == len(image.getbands())
            return shallow and unsigned and all_bands and not getattr(image, "is_animated", False)
    except UnidentifiedImageError:
        return False


def _is_deep_png(head: bytes) -> bool:
    return head.startswith(b"\x89PNG") and head[24:25] == b"\x10"


def _load(source: Path | io.BytesIO, scale: float) -> tuple[Image.Image, tuple[int, int]]:
    """Upright, and its full size. A JPEG decodes much faster at 1/2, 1/4 or 1/8, if that is at least `scale`."""
    with Image.open(source, formats=_FORMATS) as image:
        width, height = image.size
        if width * height > pixels.MAX_PIXELS:
            raise MediaError(pixels.TOO_LARGE)
        if image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
            raise NotMediaError("it is an animation that cannot be played")
        image.draft(None, (max(math.ceil(width * scale), 1), max(math.ceil(height * scale), 1)))
        turn = _turn(image)
        image.load()
        upright = image if turn is None else image.transpose(turn)
        return upright, (height, width) if turn in pixels.SIDEWAYS else (width, height)


def _turn(image: ImageFile.ImageFile) -> Image.Transpose | None:
    """Pillow turns a TIFF by itself. Its own function for the others rewrites the EXIF data, and fails on odd tags."""
    orientation = None if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation)
    return pixels.TURNS.get(orientation) if isinstance(orientation, int) else None


def _load_unended_jpeg(path: Path, scale: float) -> tuple[Image.Image, tuple[int, int]]:
    """Some cameras leave off the end marker. Where data are missing too, the decoder fills in plain grey."""
    content = path.read_bytes() + _END_OF_JPEG
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        image.draft(None, (1, 1))
        stored = np.asarray(image.convert("L"))
    if (stored[-max(len(stored) // 8, 1) :] == 128).all():
        raise MediaError("the picture is damaged: its data stop early")
    return _load(io.BytesIO(content), scale)


def _decode(path: Path, head: bytes, scale: float) -> tuple[Image.Image | deep.Values, tuple[int, int]]:
    """A picture of 8 bits, or the values of a deeper one; and its full size."""
    if heif.is_heif(head):
        image = heif.open_heif(path)
        return image, image.size
    if head.startswith(_JPEG_XL):
        return _decode_jpeg_xl(path)
    try:
        image, size = _load(path, scale)
    except OSError as error:
        if not (head.startswith(b"\xff\xd8") and "truncated" in str(error)):
            raise
        image, size = _load_unended_jpeg(path, scale)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, np.float32 if image.mode == "F" else np.uint16)
        return np.where(values == image.info.get("transparency", -1), 65535, values)[..., None], size
    # Pillow keeps only the high byte of each colour. That will do for a photo, which has a profile or EXIF data.
    if _is_deep_png(head) and not (image.has_transparency_data or "icc_profile" in image.info or image.getexif()):
        import imagecodecs  # few collections need it, and every worker would pay for the import

        return imagecodecs.png_decode(path.read_bytes()), size
    return image, size


def _decode_jpeg_xl(path: Path) -> tuple[Image.Image | deep.Values, tuple[int, int]]:
    import imagecodecs

    values = np.atleast_3d(imagecodecs.jpegxl_decode(path.read_bytes(), index=0, numthreads=1))
    height, width, bands = values.shape
    if values.dtype == np.uint8:
        return Image.fromarray(values[..., 0] if bands == 1 else values), (width, height)
    if bands in (2, 4):
        white = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 1
        alpha = values[..., -1:] / white
        values = (values[..., :-1] * alpha + white * (1 - alpha)).astype(values.dtype)
    return values, (width, height)


def describe_still(path: Path) -> Info:
    """The whole picture is decoded, to find damage."""
    with _reading(path) as head:
        if head.startswith(_TIFF) and not _is_plain_tiff(path):
            return tiff.describe_tiff(path)
        picture, size = _decode(path, head, 0)
        info = Info("ok", "", 0.0, *size, still=True)
        if not isinstance(picture, Image.Image):
            return deep.measured(info, [picture])
        return info.noting("its colours are converted to sRGB") if pixels.profile_transform(picture) else info


def open_still(path: Path, info: Info = UNPROBED, scale: float = 1.0) -> Image.Image:
    """The picture, at no less than `scale` times its size."""
    with _reading(path) as head:
        if head.startswith(_TIFF) and info.depth:
            [image] = tiff.read_pages(path, info, [0])
            return image
        picture, _ = _decode(path, head, scale)
        if isinstance(picture, Image.Image):
            return pixels.in_srgb(picture)
        return Image.fromarray(deep.to_bytes(picture, info if info.depth else deep.measured(info, [picture])))


def planes_of(image: Image.Image) -> NDArray[np.uint8]:
    """RGB [3, H, W], read-only."""
    lines = np.frombuffer(image.tobytes("raw", "RGB;L"), np.uint8)  # each line's reds, then its greens and blues
    return lines.reshape(image.height, 3, image.width).transpose(1, 0, 2)


def views_of(image: Image.Image, shots: Sequence[Shot]) -> Iterator[NDArray[np.uint8]]:
    """Each shot's box at its size, as RGB [3, H, W]."""
    planes = None if all(shot.exact for shot in shots) else planes_of(image)
    for shot in shots:
        left, top, across, down = shot.box.pixels(*image.size)
        if shot.as_libraries:
            yield planes_of(resized_as_libraries(image, shot))
        elif planes is None or shot.exact:
            crop = image.crop((left, top, left + across, top + down))
            yield planes_of(crop.resize((shot.width, shot.height), shot.filter))
        else:
            part = planes[:, top : top + down, left : left + across]
            yield resize_planes(part, shot.width, shot.height, shot.bicubic)
