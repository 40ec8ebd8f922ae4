"""A short, small copy of a part of a file, which any browser plays."""

import io
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.errors import MediaError
from tercet.media.info import Info
from tercet.media.render import Box, Shot
from tercet.media.sound import Wave
from tercet.media.source import open_source
from tercet.media.writing import write_clip


class Cut(NamedTuple):
    """Unless it `plays`, only the middle frame is wanted."""

    path: Path
    info: Info
    frame_rate: float
    start: float
    length: float
    height: int
    plays: bool
    fps: int = 8
    rate: int = 16000


class Cutting(NamedTuple):
    frame: NDArray[np.uint8] | None  # the middle one, [H, W, 3]
    sound: Wave | None
    webm: bytes


def cut_out(cut: Cut) -> Cutting | None:
    """None if the file can no longer be read."""
    info, frames, sound = cut.info, np.zeros((0, 0, 0, 3), np.uint8), None
    times = [cut.start + cut.length / 2]
    if cut.plays:
        times = [cut.start + number / cut.fps for number in range(math.ceil(cut.length * cut.fps))]
    try:
        with open_source(cut.path, info, cut.frame_rate) as source:
            if info.width:
                width = 2 * round(min(max(info.width / info.height, 0.5), 2) * cut.height / 2)
                frames = source.pictures([Shot(times, Box(), width, cut.height)])[0].transpose(1, 2, 3, 0)
            if info.has_track and (cut.plays or not info.width):
                sound = source.sound(round(cut.start * cut.rate), round(cut.length * cut.rate), cut.rate)
    except MediaError:
        return None
    webm = io.BytesIO()
    if cut.plays:
        write_clip(webm, "webm", frames, cut.fps, sound, cut.rate)
    return Cutting(frames[len(frames) // 2] if info.width else None, sound, webm.getvalue())
