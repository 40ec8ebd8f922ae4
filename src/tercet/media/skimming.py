"""A fast pass over long video. A keyframe decodes alone, while any other frame needs those since the last keyframe."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from av import VideoFrame
from av.video.frame import PictureType

from tercet.media.container import Container, decode_packet
from tercet.media.frames import frames_at

_FAR = 20.0  # seconds of packets, past which a seek is quicker than reading on


def skim(container: Container, times: Sequence[float], slack: float) -> Iterator[VideoFrame]:
    """For each of the ascending `times`, the frame within `slack` seconds of it that is quickest to decode."""
    with container.twin() as aside:  # its decoder is drained after every frame
        keyframes = _nearest_keyframes(aside, times, slack)
        # Where there is none, the earliest frame has the fewest others before it.
        others = frames_at(container, [time - slack for time in times if time not in keyframes])
        for time in times:
            if time in keyframes:
                yield _decode_alone(aside, keyframes[time]) or next(frames_at(aside, [time]))
            else:
                yield next(others)


def _timed_packets(container: Container) -> Iterator[tuple[float, Any]]:
    stream: Any = container.video
    tick = float(stream.time_base)
    return ((each.pts * tick - container.origin, each) for each in container.packets(stream) if each.pts is not None)


def _nearest_keyframes(container: Container, times: Sequence[float], slack: float) -> dict[float, Any]:
    """Their packets, for those times that have one. Not every file has an index, so the packets are read."""
    packets: Iterator[tuple[float, Any]] = iter(())
    reached, seen, nearest = -math.inf, dict[float, Any](), {}
    for time in times:
        if time - slack - reached > _FAR:
            packets = container.decode_from(time - slack, "video", partial(_timed_packets, container))
        while reached <= time + slack and (timed := next(packets, None)):
            reached, packet = timed
            if packet.is_keyframe:
                seen[reached] = packet
        seen = {when: packet for when, packet in seen.items() if when >= time - slack}
        if gaps := {abs(when - time): packet for when, packet in seen.items() if when <= time + slack}:
            nearest[time] = gaps[min(gaps)]
    return nearest


def _decode_alone(container: Container, packet: Any) -> VideoFrame | None:
    """None for a keyframe that only begins a gradual refresh, or that holds one field of two."""
    stream: Any = container.video
    stream.codec_context.flush_buffers()
    stream.codec_context.skip_frame = "DEFAULT"
    frames = [*decode_packet(stream, packet), *decode_packet(stream, None)]
    stream.codec_context.flush_buffers()
    is_whole = len(frames) == 1 and frames[0].pict_type == PictureType.I and not frames[0].is_corrupt
    return frames[0] if is_whole else None
