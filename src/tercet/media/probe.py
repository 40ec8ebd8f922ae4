"""What a file holds, and what is wrong with it."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tercet.errors import MediaError
from tercet.media import still
from tercet.media.container import RESTART, Container
from tercet.media.frames import frames_at
from tercet.media.render import Turn
from tercet.media.sound import timed_sound, to_mono

SHORTEST = 0.5  # seconds
_VIDEOS = "mp4 m4v mov qt 3gp 3g2 mkv webm avi divx ts mts m2ts mpg mpeg m2v vob flv f4v wmv asf ogv mxf dv y4m"
_SOUNDS = "wav w64 aif aiff aifc au caf flac mp3 mp2 m4a m4b mka aac ac3 ogg oga opus wma amr ape wv"
SUFFIXES = still.SUFFIXES | {f".{suffix}" for suffix in _VIDEOS.split() + _SOUNDS.split()}
_SILENT_POWER, _SILENT_STRETCH = 1e-6, 10.0  # -60 dB, in every stretch of ten seconds
_STATED_LENGTH = ("mov", "matroska", "avi", "flv", "asf", "flac")  # other formats only estimate theirs
_JOINABLE = ("mpegts", "mpeg", "ogg")  # two files put end to end still play, but on two clocks


class Info(NamedTuple):
    status: str  # ok, no_audio, silent, no_video, too_short, partial or unreadable
    cause: str = ""
    duration: float = 0.0  # of what can be read
    width: int = 0  # as a player shows it; 0 without a picture
    height: int = 0
    sound_start: float = 0.0
    sound_end: float = 0.0  # 0 without sound, or when it is silent
    has_track: bool = False  # of sound, even a silent one
    still: bool = False


def is_sound(path: str) -> bool:
    """By its name."""
    return path.rpartition(".")[2].lower() in _SOUNDS.split()


def probe(path: Path, frame_rate: float = 0.0) -> Info:
    """Describe a file, or a folder of frames that plays at `frame_rate`."""
    try:
        if frame_rate:
            if not (frames := still.frame_files(path)):
                raise MediaError("the folder holds no frames")
            return Info("no_audio", "it has no sound", len(frames) / frame_rate, *still.still_size(frames[0]))
        if path.stat().st_size == 0:
            raise MediaError("the file is empty")
        if still.is_still(path):
            return Info("ok", "", 0.0, *still.still_size(path), still=True)
        with Container(path) as container:
            return _describe(container)
    except MediaError as error:
        return Info("unreadable", str(error))
    except OSError as error:
        return Info("unreadable", error.strerror or str(error))


def _describe(container: Container) -> Info:
    spans, fault = _scan(container)
    picture, sound = (spans.get(stream.index) if stream else None for stream in (container.video, container.audio))
    ends = [span[1] for span in (picture, sound) if span]
    if not ends:
        raise MediaError("it holds neither picture nor sound")
    duration = min(ends) if fault else max(ends)
    width, height = _shown_size(container) if picture else (0, 0)
    audible = sound is not None and _audible(container, sound[1] - sound[0])
    if duration < SHORTEST:
        status, cause = "too_short", f"it lasts {duration:.2f} s, under the minimum of {SHORTEST} s"
    elif sound and not audible:
        status, cause = "silent", "its sound stays below -60 dB"
    elif not sound:
        status, cause = "no_audio", "it has no sound"
    elif not picture:
        status, cause = "no_video", "it has no picture"
    else:
        status, cause = "ok", ""
    if fault:
        status, cause = "partial", fault
    heard = (max(sound[0], 0.0), min(sound[1], duration)) if sound and audible else (0.0, 0.0)
    return Info(status, cause, duration, width, height, *heard, has_track=sound is not None)


def _scan(container: Container) -> tuple[dict[int, tuple[float, float]], str]:
    """Each stream's real start and end, from its packets; and why the rest cannot be read, if it cannot."""
    ticks: dict[int, list[int]] = {}
    clocks = {stream.index: float(stream.time_base or 0) for stream in container.file.streams}
    joinable = {stream.index for stream in container.streams if container.format in _JOINABLE}
    restarted = False
    for packet in container.packets():
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None or packet.is_discard:
            continue
        span = ticks.setdefault(index := packet.stream_index, [stamp, stamp])
        if restarted := index in joinable and (span[1] - stamp) * clocks[index] > RESTART:
            break
        span[:] = min(span[0], stamp), max(span[1], stamp + (packet.duration or 0))
    spans = {
        index: (first * clocks[index] - container.origin, last * clocks[index] - container.origin)
        for index, (first, last) in ticks.items()
    }
    end = max((last for _, last in spans.values()), default=0.0)
    if restarted:
        return spans, f"its clock restarts after {end:.1f} s, as in joined recordings"
    if container.format not in _STATED_LENGTH:
        return spans, ""
    # A picture that stops early is only a still ending, unless the file promised more of it.
    promises = [(end + max(container.origin, 0), (container.file.duration or 0) / 1e6)]
    for stream in container.streams:
        if container.format == "mov":
            promises.append((ticks.get(stream.index, [0, 0])[1] * clocks[stream.index], _length(stream)))
        elif container.format == "avi" and stream.type == "video":
            promises.append((end, stream.frames * clocks[stream.index]))
    for found, stated in promises:
        if found < stated - 0.3:
            return spans, f"it should last {stated:.1f} s, but its data stops at {found:.1f} s"
    return spans, ""


def _length(stream: Any) -> float:
    return float((stream.duration or 0) * stream.time_base)


def _shown_size(container: Container) -> tuple[int, int]:
    assert container.video is not None
    container.rewind_roughly(container.video)
    frame = next(frames_at(container, [0.0]))
    aspect = container.video.sample_aspect_ratio or 1
    # Resizing tools record their rounding as an aspect such as 1280:1281, which is not worth resampling for.
    width = frame.width if abs(float(aspect) - 1) < 0.01 else max(1, round(frame.width * aspect))
    return (frame.height, width) if Turn.of(frame).transpose else (width, frame.height)


def _audible(container: Container, seconds: float) -> bool:
    assert container.audio is not None
    container.rewind_roughly(container.audio)
    needed = _SILENT_POWER * min(seconds, _SILENT_STRETCH)
    for _, stretch in itertools.groupby(timed_sound(container), lambda timed: max(timed[0], 0) // _SILENT_STRETCH):
        energy = 0.0
        for _, frame in stretch:
            energy += float(np.square(to_mono([frame])).sum()) / frame.sample_rate
            if energy > needed:
                return True
    return False
