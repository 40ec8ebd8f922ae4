"""Where in time a sample's views lie: CrissCross's five relaxations (section 4.3)."""

import math

from numpy.random import Generator

# The stretch that two views span together, in views.
_SPREAD = {"none": 1.0, "mild": 1.5, "medium": 2.0}


def draw_starts(relaxation: str, duration: float, lengths: list[float], rng: Generator) -> list[tuple[float, float]]:
    """For each modality, with views of its length, the starts of its two views within 0 to `duration`.

    The shorter modality lies anywhere inside the longer one's stretch. In a short clip the views move together.
    """
    window = min(max(lengths), duration)
    if relaxation in _SPREAD:
        spans = [min(length * _SPREAD[relaxation], duration) for length in lengths]
        outer = rng.random() * (duration - max(spans))
        firsts = [outer + rng.random() * (max(spans) - span) for span in spans]
        return [
            (first, first + max(span - length, 0)) for first, span, length in zip(firsts, spans, lengths, strict=True)
        ]
    if relaxation == "mixed":
        one, two = (rng.random(2) * (duration - window)).tolist()
    else:  # extreme: the same place in each half
        one = rng.random() * max(duration / 2 - window, 0)
        two = min(one + duration / 2, duration - window)
    slack = [max(window - length, 0) for length in lengths]
    return [(one + rng.random() * room, two + rng.random() * room) for room in slack]


def frame_times(start: float, end: float, offset: float, frames: int, fps: float) -> list[float]:
    """The times of `frames` frames from about `start + offset`, looping if `start` to `end` holds fewer.

    They lie on one grid for the whole file, so the pack and direct reading show the same frames.
    """
    last = max(math.ceil(end * fps) - 1, 0)
    low = min(math.ceil(start * fps), last)
    count = last - low + 1
    first = min(max(math.floor((start + offset) * fps + 0.5) - low, 0), max(count - frames, 0))
    return [(low + (first + frame) % count) / fps for frame in range(frames)]


def sample_range(start: float, end: float, offset: float, samples: int, rate: int) -> tuple[int, int]:
    """The first sample from about `start + offset`, and how many of `samples` lie before `end`."""
    low, high = math.ceil(start * rate), math.floor(end * rate)
    count = max(min(samples, high - low), 1)
    return max(min(round((start + offset) * rate), high - count), low), count
