"""Pictures of more than 8 bits: from a microscope's counts or a thermal camera's kelvins to grey levels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from tercet.media.info import Info, Range

type Values = NDArray[Any]  # [H, W, bands], with NaN where there are no data

SAMPLED = 8  # frames or pages that a range is measured on
_NO_DATA = (-9999, -32768, -32767)
_MOST_MEASURED = 1 << 20  # values of one picture


def without_no_data(values: Values, stated: float | None = None) -> NDArray[np.float32]:
    """Maps fill their gaps with a number that no measurement comes near."""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = values.astype(np.float32)
        gaps = ~(np.abs(floats) < 1e30)
    for number in (*(() if values.dtype.kind == "u" else _NO_DATA), *(() if stated is None else (stated,))):
        gaps |= floats == number
    floats[gaps] = np.nan
    return floats


def _extremes(values: Values) -> Range:
    """Less a few hot pixels, and less a fill value that lies far from all the others."""
    stride = math.isqrt(values.size // _MOST_MEASURED) + 1
    floats = without_no_data(values[::stride, ::stride])
    known = np.sort(floats[~np.isnan(floats)])
    if not len(known):
        return ()
    inner = known[known.searchsorted(known[0], "right") : known.searchsorted(known[-1])]
    if len(inner) > len(known) // 10 and (span := inner[-1] - inner[0]) > 0:
        known = known[(known > inner[0] - 8 * span) & (known < inner[-1] + 8 * span)]
    hot = min(max(len(known) // 10_000, 3), len(known) // 100)
    return float(known[hot]), float(known[-1 - hot])


def measured(info: Info, pictures: Sequence[Values]) -> Info:
    """With the type and the range of its values."""
    extremes = [value for picture in pictures for value in _extremes(picture)] or [0.0]
    info = info._replace(depth=pictures[0].dtype.name, own_range=(min(extremes), max(extremes)))
    if shown_range(info) in ((0, 65535), (0, 1)):
        return info
    return info.noting(f"its {info.depth} values are stretched to grey levels, alike for all of a set")


def shown_range(info: Info) -> tuple[float, float]:
    """From black to white: all that a sensor of so many bits can give, if the values use a quarter of that."""
    low, high = info.set_range or info.own_range
    is_float = info.depth.startswith("float")
    full = 1 if is_float and high <= 1 else 2 ** max(int(max(high, 0)).bit_length(), 8) - 1
    if low == high:  # a blank picture says nothing about its scale
        return 0, 65535 if info.depth == "uint16" else full
    return (0, full) if low >= 0 and high - low >= full / 4 else (low, high)


def to_bytes(values: Values, info: Info) -> NDArray[np.uint8]:
    """RGB [H, W, 3]. More than three bands are averaged in three runs, and gaps are black."""
    low, high = shown_range(info)
    floats = without_no_data(values)
    if floats.shape[2] > 3:
        floats = np.stack([run.mean(2) for run in np.array_split(floats, 3, 2)], 2)
    elif floats.shape[2] == 2:
        floats = np.dstack([floats, floats.mean(2)])
    floats -= low
    floats *= 256 / (high - low)
    levels = np.nan_to_num(floats, copy=False).clip(0, 255).astype(np.uint8)
    return levels if levels.shape[2] == 3 else levels.repeat(3, 2)


def is_deep(frame: VideoFrame) -> bool:
    """An instrument's video. A camera's 10-bit YUV has a range of its own."""
    form = frame.format
    bits = form.components[0].bits
    return (form.name.startswith("gray") and bits > 8) or (form.is_rgb and bits >= 16)


def values_of(frame: VideoFrame) -> Values:
    if frame.format.is_rgb:
        return frame.to_ndarray(format="rgb48le")
    return frame.to_ndarray(format="grayf32le" if "f32" in frame.format.name else "gray16le")[..., None]
