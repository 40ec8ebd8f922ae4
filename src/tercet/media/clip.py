"""`read_clip`: a stretch of one file, for people who bring their own loop."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from tercet.errors import MediaError, TercetError
from tercet.media.info import Info
from tercet.media.probe import probe
from tercet.media.recording import Recording
from tercet.media.render import Box, Shot
from tercet.media.source import open_source

_SLACK = 0.05  # seconds by which a window may overrun, since streams seldom end on a round time


@dataclass(frozen=True)
class Clip:
    frames: torch.Tensor | None
    """uint8 [T, 3, H, W], as a player shows it; None without a picture."""
    audio: torch.Tensor | None
    """float32 [N], mono, on the same clock; None without sound."""


@functools.lru_cache(maxsize=4096)
def _probed(path: Path, version: object) -> Info:
    return probe(path)


def read_clip(
    path: str | os.PathLike[str],
    start: float = 0.0,
    duration: float | None = None,
    fps: float = 16,
    sample_rate: int = 16000,
) -> Clip:
    """Read `duration` seconds from `start`, or all that follows it.

    Frame k is the one on screen at `start + k / fps`. A picture is a clip of one frame.
    A window that runs past the end of the data raises `MediaError`; it is never padded.
    """
    if not (start >= 0 and fps > 0 and sample_rate > 0 and (duration is None or duration > 0)):
        raise TercetError("The start must not be negative, and duration, fps and sample_rate must be positive.")
    path = Path(path).absolute()
    try:
        stat = path.stat()
        info = _probed(path, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        if info.status == "unreadable":
            raise MediaError(info.cause)
        if info.still:
            start, duration = 0.0, 1 / fps
        elif duration is None:
            duration = info.duration - start
        if not info.still and (duration <= 0 or start + duration > info.duration + _SLACK):
            end = info.cause if info.status == "partial" else f"it lasts {info.duration:.2f} s"
            raise MediaError(f"the window {start:g} s to {start + max(duration, 0):g} s is past its end: {end}")
        frames = audio = None
        with open_source(path, info) as source:
            if info.width:
                times = [start + k / fps for k in range(max(1, round(duration * fps)))]
                [pixels] = source.pictures([Shot(times, Box(), info.width, info.height, bicubic=True)])
                frames = torch.from_numpy(pixels).transpose(0, 1).contiguous()
            if info.has_track and isinstance(source, Recording):
                first, count = round(start * sample_rate), round(duration * sample_rate)
                audio = torch.from_numpy(source.recorded_sound(first, count, sample_rate))
        return Clip(frames, audio)
    except (MediaError, OSError) as error:
        raise MediaError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
