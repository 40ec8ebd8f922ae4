"""What a file holds, and what is wrong with it."""

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tercet.errors import MediaError
from tercet.media import deep, hdr, still
from tercet.media.container import RAW_STREAMS, Container, NotMediaError
from tercet.media.frames import frames_at
from tercet.media.info import Info, Part
from tercet.media.listening import Hearing, listen
from tercet.media.render import Turn
from tercet.media.suffixes import is_still
from tercet.media.timeline import Timeline, after_wav_data, read_timeline, seeks_astray, shortfall

_SHORT = 0.5  # seconds of video


_FASTEST = 240.0  # frames a second; a file with no steady rate may claim thousands


def probe(path: Path, frame_rate: float = 0.0) -> Info:
    """Describe a file, or a folder of frames that plays at `frame_rate`. Its name only says what to try first."""
    try:
        if frame_rate:
            if not (frames := still.frame_files(path)):
                raise MediaError("the folder holds no frames")
            first = still.describe_still(frames[0])
            return first._replace(
                status="no_audio", cause="it has no sound", duration=len(frames) / frame_rate, still=False
            )
        if path.stat().st_size == 0:
            raise MediaError("the file is empty")
        likely, other = (still.describe_still, _recording) if is_still(path) else (_recording, still.describe_still)
        try:
            return likely(path)
        except NotMediaError:
            with contextlib.suppress(NotMediaError):
                return other(path)
            raise
    except MediaError as error:
        return Info("unreadable", str(error))
    except OSError as error:
        return Info("unreadable", error.strerror or str(error))


def _recording(path: Path) -> Info:
    parts = _parts(path, Part())
    return parts[0][1] if len(parts) == 1 else _joined(parts)


def _parts(path: Path, part: Part, is_raw: bool = False) -> list[tuple[Part, Info]]:
    """Each stretch of the bytes that plays on a clock of its own. As a rule there is one."""
    with Container(path, part=part) as container:
        place, beyond = after_wav_data(container) if container.format == "wav" else (0, b"")
        if beyond and not beyond.startswith(b"RIFF"):
            with Container(path, Info("", past_header=True), part) as whole:
                info = _describe(whole, read_timeline(whole))._replace(past_header=True)
            return [(part, info.noting("its header understates its length, and all of it is read"))]
        timeline = read_timeline(container)
        end = part.end or path.stat().st_size
        cuts = sorted({part.first + cut for cut in [place, *timeline.cuts] if 0 < cut < end - part.first})
        if is_raw or not cuts:
            return [(part, _describe(container, timeline))]
        is_raw = container.format in RAW_STREAMS
    found = []
    for first, last in itertools.pairwise([part.first, *cuts, end]):
        try:
            found += _parts(path, Part(first, last), is_raw)
        except MediaError as error:
            found.append((Part(first, last), Info("unreadable", str(error))))
    return found


def _joined(described: Sequence[tuple[Part, Info]]) -> Info:
    """One after another, with no gaps. Scraps that lack the picture of the longest part are left out."""
    longest = max((info for _, info in described), key=lambda info: info.duration)
    kept = [(part, info) for part, info in described if info.duration and (info.width or not longest.width)]
    if not kept:
        return longest
    starts = [0.0, *itertools.accumulate(info.duration for _, info in kept)]
    timed = [(start, info) for start, (_, info) in zip(starts, kept, strict=False)]
    whole = longest._replace(
        duration=starts[-1],
        parts=tuple((part.first, part.end, start) for start, (part, _) in zip(starts, kept, strict=False)),
        has_track=any(info.has_track for _, info in kept),
    )
    if heard := [(start, info) for start, info in timed if info.sound_end]:
        loudest = min((info for _, info in heard), key=lambda info: info.gain)
        whole = whole._replace(
            sound_start=heard[0][0] + heard[0][1].sound_start,
            sound_end=heard[-1][0] + heard[-1][1].sound_end,
            mix=loudest.mix,
            gain=loudest.gain,
            ultrasonic=any(info.ultrasonic for _, info in heard),
        )
    left_out = len(described) - len(kept)
    return _with_status(whole).noting(
        f"it is read as {len(kept)} parts, one after another",
        f"{left_out} more parts cannot be played, and are left unread" if left_out else "",
    )


def _describe(container: Container, timeline: Timeline) -> Info:
    """Of a player's tracks, the first picture that decodes, and the first sound that can be heard."""
    streams = container.file.streams
    pictures, sounds = (
        [place for place, stream in enumerate(each) if stream.index in timeline.tracks]
        for each in (container.pictures, container.sounds)
    )
    undecodable = sum(stream.codec_context is None for stream in (*streams.video, *streams.audio))
    nothing = len(streams)
    picture, info = _first_picture(container, pictures, nothing)
    sound, hearing = _first_sound(container, timeline, picture, sounds, nothing)
    container.choose(picture, sound)
    if not container.streams:
        raise MediaError("there is no decoder for its tracks" if undecodable else "it holds neither picture nor sound")

    fault = shortfall(container, timeline)
    ends = [timeline.span(container, stream)[1] for stream in container.streams]
    duration = min(ends) if fault else max(ends)
    start, end = timeline.span(container, container.audio) if hearing.audible else (0.0, 0.0)
    is_default = container.streams == [*container.pictures[:1], *container.sounds[:1]]
    info = info._replace(
        duration=duration,
        sound_start=max(start, 0.0),
        sound_end=min(end, duration),
        has_track=container.audio is not None,
        fps=min(float((container.video and container.video.guessed_rate) or 0), _FASTEST),
        tracks=() if is_default else (picture, sound),
        seekable=not seeks_astray(container, timeline),
        mix=hearing.mix,
        gain=hearing.gain,
        ultrasonic=hearing.ultrasonic,
    )
    unread = len(pictures) + len(sounds) - len(container.streams)
    info = info.noting(
        *hearing.notes,
        f"{undecodable} of its tracks cannot be decoded" if undecodable else "",
        f"{unread} more of its tracks are left unread" if unread else "",
    )
    return info._replace(status="partial", cause=fault) if fault else _with_status(info)


def _with_status(info: Info) -> Info:
    if info.width and info.duration < _SHORT:
        status, cause = "too_short", f"it lasts only {info.duration:.2f} s, and is looped"
    elif not info.has_track:
        status, cause = "no_audio", "it has no sound"
    elif not info.sound_end:
        status, cause = "silent", "its sound track is silent"
    elif not info.width:
        status, cause = "no_video", "it has no picture"
    else:
        status, cause = "ok", ""
    return info._replace(status=status, cause=cause)


def _first_picture(container: Container, places: list[int], nothing: int) -> tuple[int, Info]:
    for place in places:
        container.choose(place, 0)
        try:
            return place, _look(container)
        except MediaError:
            if place == places[-1]:
                raise
    return nothing, Info("")


def _first_sound(
    container: Container, timeline: Timeline, picture: int, places: list[int], nothing: int
) -> tuple[int, Hearing]:
    for place in places:
        container.choose(picture, place)
        start, end = timeline.span(container, container.audio)
        if (hearing := listen(container, end - start)).audible:
            return place, hearing
    return next(iter(places), nothing), Hearing()


def _look(container: Container) -> Info:
    """What the chosen picture's first frame says about it."""
    container.rewind_roughly(container.streams[0])
    stream: Any = container.video
    frame = next(frames_at(container, [0.0]))
    aspect = stream.sample_aspect_ratio or 1
    # Resizing tools record their rounding as an aspect such as 1280:1281, which is not worth resampling for.
    width = frame.width if abs(float(aspect) - 1) < 0.01 else max(1, round(frame.width * aspect))
    size = (frame.height, width) if Turn.of(frame).transpose else (width, frame.height)
    info = Info("", "", 0.0, *size).noting(
        "its HDR is mapped to sRGB" if hdr.is_hdr(frame) else "",
        "it is interlaced, so one field of each frame is read" if frame.interlaced_frame else "",
    )
    if not deep.is_deep(frame):
        return info
    seconds = (container.file.duration or 0) / 1e6
    frames = frames_at(container, np.linspace(0, seconds, deep.SAMPLED).tolist())
    return deep.measured(info, [deep.values_of(frame) for frame in frames])
