"""A stretch of a recording as a file of its own, at the recording's own size and rate."""

import math
import wave
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tercet.errors import MediaError
from tercet.media.container import Container
from tercet.media.info import Info
from tercet.media.recording import Recording
from tercet.media.render import Box, Shot
from tercet.media.source import Source, open_source
from tercet.media.writing import write_clip

_USUAL_RATE, _USUAL_FPS = 48000, 25
_FRAMES_AT_ONCE, _SECONDS_AT_ONCE = 50, 60


def sample_rate_of(path: Path) -> int:
    try:
        with Container(path) as container:
            return (container.audio and container.audio.codec_context.sample_rate) or _USUAL_RATE
    except MediaError:
        return _USUAL_RATE


def save_sound(path: Path, info: Info, start: float, end: float, target: Path) -> None:
    """As a mono WAV file of 24 bits."""
    rate = sample_rate_of(path)
    first, stop, step = round(start * rate), round(end * rate), _SECONDS_AT_ONCE * rate
    with closing(Recording(path, info)) as recording, wave.open(str(target), "wb") as file:
        file.setparams((1, 3, rate, 0, "NONE", ""))
        for begin in range(first, stop, step):
            samples = recording.recorded_sound(begin, min(step, stop - begin), rate)
            whole = (samples.astype(np.float64) * 2**23).round().clip(-(2**23), 2**23 - 1).astype("<i4")
            file.writeframes(whole[:, None].view(np.uint8)[:, :3].tobytes())


def _frames(source: Source, info: Info, times: list[float]) -> Iterator[NDArray[np.uint8]]:
    width, height = (max(side // 2 * 2, 2) for side in (info.width, info.height))
    for first in range(0, len(times), _FRAMES_AT_ONCE):
        [pixels] = source.pictures([Shot(times[first : first + _FRAMES_AT_ONCE], Box(), width, height)])
        yield from pixels.transpose(1, 2, 3, 0)


def save_video(path: Path, info: Info, start: float, end: float, target: Path) -> None:
    """As H.264 with AAC."""
    fps = info.fps or _USUAL_FPS
    times = [start + (number + 0.5) / fps for number in range(max(math.floor((end - start) * fps), 1))]
    with open_source(path, info) as source:
        sound = None
        if info.has_track and isinstance(source, Recording):
            sound = source.recorded_sound(round(start * _USUAL_RATE), round((end - start) * _USUAL_RATE), _USUAL_RATE)
        write_clip(str(target), "mp4", _frames(source, info, times), fps, sound, _USUAL_RATE)
