"""A pass over a file's packets, undecoded: how long each track really is, and where its clock breaks."""

import itertools
import math
import mmap
import re
import struct
from dataclasses import dataclass, field
from typing import Any

from tercet.media.container import RAW_STREAMS, Container

_STATED_LENGTH = ("mov", "matroska", "avi", "flv", "asf", "flac")  # other formats only estimate theirs
_BROADCAST = ("mpegts", "mpeg")  # two files put end to end still play, but on two clocks
_BACK, _FORWARD = 0.1, 10.0  # seconds; a decoding time that jumps further belongs to another clock
_RAW_PART = 10.0  # seconds of a raw stream from one place that it can be entered at to the next
_PARAMETERS = {"h264": re.compile(rb"\x00\x00\x01[\x27\x47\x67]"), "hevc": re.compile(rb"\x00\x00\x01\x40\x01")}
_OGG_START = re.compile(rb"OggS\x00\x02\x00{8}")
_OGG_HEADERS = 512  # bytes; the first pages of one recording's tracks lie closer together
_TS_PACKET, _TS_PAYLOAD = 188, 184  # bytes


@dataclass(slots=True)
class Track:
    """In its own ticks."""

    tick: float
    first: int
    end: int
    latest: int  # decoding time
    step: int = 0  # from the one before
    size: int = 0  # bytes


@dataclass
class Timeline:
    tracks: dict[int, Track] = field(default_factory=dict)  # by stream; none for an empty one
    cuts: list[int] = field(default_factory=list)  # bytes at which another part begins

    def span(self, container: Container, stream: Any) -> tuple[float, float]:
        track = self.tracks[stream.index]
        return track.first * track.tick - container.origin, track.end * track.tick - container.origin


def read_timeline(container: Container) -> Timeline:
    timeline, ticks = Timeline(), {stream.index: float(stream.time_base or 0) for stream in container.file.streams}
    watched = {stream.index for stream in container.streams if container.format in _BROADCAST}
    parameters = _PARAMETERS.get(container.format)
    behind: set[int] = set()  # streams that have yet to follow the latest jump
    next_entry, reached = _RAW_PART, 0
    for packet in container.packets():
        index, stamp = packet.stream_index, packet.pts
        track = timeline.tracks.get(index)
        if stamp is None:
            stamp = packet.dts
        if stamp is None and (track or container.format in RAW_STREAMS):
            stamp = track.end if track else 0
        if stamp is None or packet.is_discard or index not in ticks:
            continue
        if track is None:
            track = timeline.tracks[index] = Track(ticks[index], stamp, stamp, packet.dts or stamp)
        if index in watched and packet.dts is not None and packet.pos is not None:
            reached = max(reached, packet.pos + math.ceil(packet.size / _TS_PAYLOAD) * _TS_PACKET)
            others = [] if index in behind else [timeline.tracks[n] for n in watched if n in timeline.tracks]
            if _jumps(packet, track, others):
                if index in behind:
                    timeline.cuts[-1] = min(timeline.cuts[-1], packet.pos)
                else:
                    timeline.cuts.append(packet.pos)
                    behind = set(watched)
                behind.remove(index)
                track.end = stamp
            track.step, track.latest = packet.dts - track.latest, packet.dts
        elif (
            parameters and stamp * track.tick >= next_entry and packet.is_keyframe and parameters.search(bytes(packet))
        ):
            timeline.cuts.append(packet.pos)
            next_entry = stamp * track.tick + _RAW_PART
        if stamp < track.first:  # and not `min`, since this loop is a quarter of the time to check a file
            track.first = stamp
        if (end := stamp + (packet.duration or 0)) > track.end:
            track.end = end
        track.size += packet.size
    timeline.cuts += _unannounced_parts(container, reached)
    return timeline


def _jumps(packet: Any, track: Track, others: list[Track]) -> bool:
    """A gap is no jump if another track fills it, or if frames are that far apart anyway, as in a time lapse."""
    if (track.latest - packet.dts) * track.tick > _BACK:
        return True
    gap = packet.dts * track.tick - max(each.end * each.tick for each in [track, *others])
    return gap > _FORWARD and track.step != 0 and gap > 4 * track.step * track.tick


def _unannounced_parts(container: Container, reached: int) -> list[int]:
    """Recordings that follow with tracks or headers of their own, which FFmpeg passes over or misreads."""
    if container.format == "mpegts":
        size = container.file.size or 0
        return [reached] if reached and size - reached > max(20_000, size // 50) else []
    if container.format != "ogg" or container.part.end:
        return []
    with container.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        starts = [match.start() for match in _OGG_START.finditer(data)]
    return [start for before, start in itertools.pairwise(starts) if start - before > _OGG_HEADERS]


def after_wav_data(container: Container) -> tuple[int, bytes]:
    """Where something follows the sound that a WAV's header states, and its first bytes; empty if it is only tags."""
    with container.path.open("rb") as file:
        end = container.part.end or file.seek(0, 2)
        place, passed_data = container.part.first + 12, False
        while end - place > 64:
            file.seek(place)
            head = file.read(12)
            name, size = struct.unpack_from("<4sI", head)
            is_chunk = re.fullmatch(rb"[\w ]{4}", name) and size <= end - place
            if passed_data and (name == b"RIFF" or not (is_chunk or name.startswith((b"ID3", b"TAG", b"APET")))):
                is_padding = end - place <= 65536 and not any(head + file.read(end - place))
                return (0, b"") if is_padding else (place - container.part.first, head)
            if not is_chunk or size == 0xFFFFFFFF:
                break
            passed_data |= name == b"data"
            place += 8 + size + size % 2
    return 0, b""


def shortfall(container: Container, timeline: Timeline) -> str:
    """Why the rest of the file cannot be read, if it promises more than it has."""
    if container.format not in _STATED_LENGTH:
        return ""
    end = max(track.end * track.tick for track in timeline.tracks.values()) - container.origin
    # A picture that stops early is only a still ending, unless the file promised more of it.
    promises = [(end + max(container.origin, 0), (container.file.duration or 0) / 1e6)]
    for stream in container.streams:
        track = timeline.tracks[stream.index]
        if container.format == "mov":
            promises.append((track.end * track.tick, (stream.duration or 0) * track.tick))
        elif container.format == "avi" and stream.type == "video":
            promises.append((end, stream.frames * track.tick))
    for found, stated in promises:
        if found < stated - 0.3:
            return f"it should last {stated:.1f} s, but its data stops at {found:.1f} s"
    return ""


def seeks_astray(container: Container, timeline: Timeline) -> bool:
    """FFmpeg seeks in a WAV by the header's bit rate, which some writers get wrong."""
    if container.format != "wav" or container.audio is None:
        return False
    track, stated = timeline.tracks[container.audio.index], container.audio.codec_context.bit_rate
    seconds = (track.end - track.first) * track.tick
    return bool(stated and seconds and abs(8 * track.size / stated - seconds) > 0.05)
