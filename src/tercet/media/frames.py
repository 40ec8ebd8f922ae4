"""Which frame a player shows at a given time."""

import bisect
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from av import VideoFrame

from tercet.errors import MediaError
from tercet.media.container import Container, decode_packet

_ROUNDING = 0.001  # Matroska keeps times in whole milliseconds
_FAR = 10.0  # seconds; longer than the usual distance between keyframes
_LEAST_SKIP = 0.15  # seconds; a seek wastes about this much that was read ahead
_LOOK_AHEAD = 8  # packets
_CHUNK_HEADER = 8  # bytes, in AVI


def frames_at(container: Container, times: Sequence[float]) -> Iterator[VideoFrame]:
    """For each of the ascending `times`, the last frame at or before it.

    The first frame stands in before the picture starts, and the last one after it ends.
    """
    times = [time + _ROUNDING for time in times]
    shown: VideoFrame | None = None
    coming: tuple[float, VideoFrame] | None = None
    frames: Iterator[tuple[float, VideoFrame]] = iter(())
    for place, time in enumerate(times):
        if place == 0 or (coming is not None and _worth_a_seek(container, coming[0], time)):
            frames = container.decode_from(time, "video", lambda: _decode(container, times))
            if (coming := next(frames, None)) is None:
                raise MediaError("its picture cannot be decoded")
            shown = coming[1]
        while coming is not None and coming[0] <= time:
            shown, coming = coming[1], next(frames, None)
        assert shown is not None
        yield shown


def _worth_a_seek(container: Container, now: float, time: float) -> bool:
    """It is if the file's index has a keyframe on the way. Not every file has an index, or a whole one."""
    if not container.seekable:
        return False
    if not 2 * _LEAST_SKIP < time - now <= _FAR:
        return time - now > _FAR
    stream: Any = container.video
    tick, index = float(stream.time_base), stream.index_entries
    # The index has decoding times, and a keyframe is shown a little later than that.
    place = index.search_timestamp(int((time - _LEAST_SKIP + container.origin) / tick))
    return bool(place >= 0 and index[place].timestamp * tick - container.origin > now + _LEAST_SKIP)


def _can_skip(context: Any) -> bool:
    """Whether a frame that the decoder takes for a non-reference one is really needed by no other.

    HEVC marks them only within a temporal layer, so its header must say that there is just one (ISO 14496-15, 8.3.3.1).
    """
    header = context.extradata or b""
    single_layer = len(header) > 21 and header[0] == 1 and header[21] >> 3 & 7 == 1
    return bool(context.name == "h264" or (context.name == "hevc" and single_layer))


def _decode(container: Container, times: list[float]) -> Iterator[tuple[float, VideoFrame]]:
    stream: Any = container.video
    tick, period = float(stream.time_base), 1 / float(stream.guessed_rate or 25)
    next_time = 0.0 if container.at_start else None  # for a frame without a timestamp; unknown after a seek
    packets = container.packets(stream)

    def seconds(stamp: int) -> float:
        """Skipping and showing must round alike."""
        return stamp * tick - container.origin

    # AVI has only decoding times, which run late by the decoder's delay.
    in_avi = container.format == "avi"
    if in_avi and not container.at_start:
        packets = _timed_by_index(packets, stream)
    if _can_skip(stream.codec_context) and not in_avi:
        packets = _skipping_unseen(packets, stream, times, seconds)
    for packet in itertools.chain(packets, [None]):
        for frame in decode_packet(stream, packet):
            stamp = frame.dts if in_avi else frame.pts
            if stamp is not None:
                delay = stream.codec_context.reorder_depth * period if in_avi else 0.0
                next_time = seconds(stamp) - delay
            if next_time is not None:
                yield next_time, frame
                next_time += period if in_avi or not frame.duration else frame.duration * tick


def _timed_by_index(packets: Iterator[Any], stream: Any) -> Iterator[Any]:
    """After a seek in AVI, FFmpeg counts dropped frames that lie before the keyframe a second time."""
    index, shift = stream.index_entries, None
    for packet in packets:
        if shift is None and packet.dts is not None and packet.pos is not None:
            place = bisect.bisect_right(range(len(index)), packet.pos, key=lambda place: index[place].pos) - 1
            found = place >= 0 and packet.pos - index[place].pos <= _CHUNK_HEADER
            shift = index[place].timestamp - packet.dts if found else 0
        if shift and packet.dts is not None:
            packet.dts += shift
        yield packet


def _skipping_unseen(
    packets: Iterator[Any], stream: Any, wanted: list[float], seconds: Callable[[int], float]
) -> Iterator[Any]:
    """Pass packets on, telling the decoder which frames it may drop unless others refer to them.

    A frame is unseen when a neighbour replaces it before the next wanted time.
    """
    ahead = deque(itertools.islice(packets, _LOOK_AHEAD))
    nearby = deque((seconds(packet.pts) for packet in ahead if packet.pts is not None), maxlen=2 * _LOOK_AHEAD)
    while ahead:
        packet = ahead.popleft()
        if (new := next(packets, None)) is not None:
            ahead.append(new)
            if new.pts is not None:
                nearby.append(seconds(new.pts))
        unseen = False
        if packet.pts is not None and (place := bisect.bisect_left(wanted, time := seconds(packet.pts))) < len(wanted):
            unseen = any(time < other <= wanted[place] for other in nearby)
        stream.codec_context.skip_frame = "NONREF" if unseen else "DEFAULT"
        yield packet
