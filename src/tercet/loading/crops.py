"""Which part of the picture a view shows."""

import math
from collections.abc import Callable

from numpy.random import Generator

from tercet.media.render import Box


def random_box(aspect: float, area: tuple[float, float], shape: tuple[float, float], rng: Generator) -> Box:
    """torchvision's random resized crop, for a picture that is `aspect` times as wide as it is high."""
    for _ in range(10):
        size, slant, left, top = rng.random(4).tolist()
        share = area[0] + size * (area[1] - area[0])
        ratio = shape[0] * (shape[1] / shape[0]) ** slant / aspect
        width, height = math.sqrt(share * ratio), math.sqrt(share / ratio)
        if width <= 1 and height <= 1:
            return Box(left * (1 - width), top * (1 - height), width, height)
    width, height = min(shape[1] / aspect, 1), min(aspect / shape[0], 1)
    return Box((1 - width) / 2, (1 - height) / 2, width, height)


def even_boxes(aspect: float, side: float, count: int) -> list[Box]:
    """Squares of `side` times the short side: one in the centre, or several from end to end of the long side."""
    width, height = side * min(1 / aspect, 1), side * min(aspect, 1)
    places = [0.5] if count == 1 else [place / (count - 1) for place in range(count)]
    pairs = [(place, 0.5) if aspect >= 1 else (0.5, place) for place in places]
    return [Box(across * (1 - width), down * (1 - height), width, height) for across, down in pairs]


def resized_then_cut(width: int, height: int, size: int, share: float, rounding: Callable[[float], int]) -> Box:
    """The centre `size` pixels, once the short side is resized to `size / share`, as other libraries prepare it."""
    short = math.floor(size / share + 1e-6)
    across, down = (int(short * side / min(width, height)) for side in (width, height))
    return Box(rounding((across - size) / 2) / across, rounding((down - size) / 2) / down, size / across, size / down)


def uncut_size(width: int, height: int, short_side: float) -> tuple[int, int]:
    """Even sides, and at most three times as long one way as the other."""
    scale = short_side / min(width, height)
    across, down = (2 * round(min(side * scale, 3 * short_side) / 2) for side in (width, height))
    return across, down
