"""The TIFF files that instruments write: any type of value, any number of bands, and stacks of pages."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tercet.errors import MediaError
from tercet.media import deep, pixels
from tercet.media.info import Info
from tercet.runtime import watchdog

PAGES_PER_SECOND = 4.0  # at which a stack plays
_CMYK = 5
_WHITE_IS_ZERO, _UNASSOCIATED_ALPHA = 0, 2


class _Stack:
    """The file's first series. Channels are bands, and any other axis, such as depth or time, is pages."""

    def __init__(self, file: Any) -> None:
        self._series = series = file.series[0]
        self._page, self.others = series.keyframe, len(file.series) - 1
        sizes = list(zip(series.axes, series.shape, strict=True))
        self.bands = math.prod(size for axis, size in sizes if axis in "CS")
        self.pages = math.prod(size for axis, size in sizes if axis not in "CSYX")
        if math.prod(series.shape) > 4 * pixels.MAX_PIXELS * self.pages:
            raise MediaError(pixels.TOO_LARGE)
        self._outer = len(sizes) - len(self._page.shape)  # axes that count the file's own pages

    def values(self, page: int) -> deep.Values:
        series, axes = self._series, self._series.axes
        paged = [place for place, axis in enumerate(axes) if axis not in "CSYX"]
        chosen = dict(zip(paged, np.unravel_index(page, [series.shape[place] for place in paged]), strict=True))
        index = tuple(chosen.get(place, slice(None)) for place in range(len(axes)))
        outer_shape = series.shape[: self._outer]
        if math.prod(outer_shape) == len(series):
            keys = np.arange(len(series)).reshape(outer_shape)[index[: self._outer]]
            stored = series.asarray(key=keys.flatten().tolist()).reshape(*keys.shape, *self._page.shape)
            values = stored[(..., *index[self._outer :])]
        else:  # ImageJ lists only the first page of a very large stack
            values = series.asarray(out="memmap")[index]
        left = [axis for axis in axes if axis in "CSYX"]
        values = np.moveaxis(values, [left.index("Y"), left.index("X")], [0, 1])
        return self._as_shown(values.reshape(*values.shape[:2], -1))

    def _as_shown(self, values: deep.Values) -> deep.Values:
        page = self._page
        if values.dtype.kind == "c":
            values = np.abs(values)
        elif values.dtype.kind == "b":
            values = values * np.uint8(255)
        if page.photometric == _WHITE_IS_ZERO and values.dtype.kind == "u":
            values = np.iinfo(values.dtype).max - values
        if page.photometric == _CMYK and values.dtype.kind == "u" and values.shape[2] == 4:
            light = 1 - values / (top := np.iinfo(values.dtype).max)
            values = (light[..., :3] * light[..., 3:] * top).astype(values.dtype)
        if _UNASSOCIATED_ALPHA in page.extrasamples and values.shape[2] in (2, 4):
            values = values[..., :-1]
        return values

    @property
    def no_data(self) -> float | None:
        return float(self._page.nodata) if "GDAL_NODATA" in self._page.tags else None

    @property
    def turn(self) -> Image.Transpose | None:
        return pixels.TURNS.get(self._page.tags.valueof("Orientation"))


@contextmanager
def _opened(path: Path) -> Iterator[_Stack]:
    import tifffile  # few collections need it, and every worker would pay for the import

    try:
        with watchdog.reading(path), ExitStack() as stack:
            file = stack.enter_context(tifffile.TiffFile(path))
            if file.series[0].is_multifile:  # each of an OME set's files would then show the whole set
                file = stack.enter_context(tifffile.TiffFile(path, is_ome=False))
            yield _Stack(file)
    except (OSError, ValueError, RuntimeError, IndexError, KeyError, TypeError, ZeroDivisionError) as error:
        raise MediaError(getattr(error, "strerror", None) or f"the picture is damaged: {error}") from error


def _known(stack: _Stack, values: deep.Values) -> deep.Values:
    return values if stack.no_data is None else deep.without_no_data(values, stack.no_data)


def describe_tiff(path: Path) -> Info:
    with _opened(path) as stack:
        sampled = np.unique(np.linspace(0, stack.pages - 1, deep.SAMPLED).round().astype(int))
        pictures = [stack.values(page) for page in sampled]
        height, width = pictures[0].shape[:2]
        size = (height, width) if stack.turn in pixels.SIDEWAYS else (width, height)
        info = Info("ok", "", 0.0, *size, still=True, depth="uint8", own_range=(0, 255))
        if pictures[0].dtype != np.uint8:
            info = deep.measured(info, [_known(stack, values) for values in pictures])
            info = info._replace(depth=pictures[0].dtype.name)
        if stack.pages > 1:
            info = info._replace(status="no_audio", cause="it has no sound", still=False, pages=stack.pages)
            info = info._replace(duration=stack.pages / PAGES_PER_SECOND)
        return info.noting(
            f"its {stack.pages} pages are read as a clip, {PAGES_PER_SECOND:g} to a second" if info.pages else "",
            f"its {stack.bands} bands are averaged into three" if pictures[0].shape[2] > 3 else "",
            f"{stack.others} more pictures in it are left unread" if stack.others else "",
        )


def read_pages(path: Path, info: Info, pages: Sequence[int]) -> Iterator[Image.Image]:
    with _opened(path) as stack:
        for page in pages:
            image = Image.fromarray(deep.to_bytes(_known(stack, stack.values(page)), info))
            yield image if stack.turn is None else image.transpose(stack.turn)
