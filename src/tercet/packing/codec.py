"""The pack's coding: H.264 that is cheap to enter anywhere, and 16-bit samples, as bare packets with checksums."""

import functools
import itertools
import math
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av import VideoFrame
from av.video.frame import PictureType

from tercet.media.info import Info
from tercet.media.recording import Recording
from tercet.media.render import Box, Renderer, Shot
from tercet.media.sound import Wave
from tercet.media.writing import REPEATABLE
from tercet.recipes.settings import Recipe

SEGMENT = 20  # seconds coded on their own, which bounds the memory and time of one job
GOP = 8  # frames from one keyframe to the next
BLOCK = 8192  # samples in a packet. They are not compressed, since FLAC takes a seventh of the workers' time
_CHECKSUM = 4  # bytes
# Decoding time follows the bit rate, so the bits go to fidelity alone, not to what pleases the eye.
_FIDELITY = "aq-mode=0:psy=0:partitions=none:chroma-qp-offset=-2"
_X264 = f"keyint={GOP}:min-keyint={GOP}:scenecut=0:bframes=0:ref=1:{_FIDELITY}:{REPEATABLE}"


class Format(NamedTuple):
    """What a pack's content depends on. A rate of 0 leaves that stream out."""

    fps: float
    short_side: int
    crf: int
    sample_rate: int
    version: int = 4
    consecutive: bool = False  # each video at its own rate, where that is known

    @classmethod
    def of(cls, recipe: Recipe) -> Format:
        rate = recipe.sound.sample_rate if recipe.sound else 0
        if recipe.picture is None:
            return cls(0, 0, 0, rate)
        short_side = max(recipe.pack.short_side, round(recipe.picture.size / recipe.picture.test_crop))
        return cls(recipe.picture.fps, short_side, recipe.pack.crf, rate, consecutive=recipe.picture.consecutive)

    def for_file(self, info: Info) -> Format:
        return self._replace(fps=info.fps) if self.consecutive and info.fps else self

    def first_frame(self, segment: int) -> int:
        return math.ceil(segment * SEGMENT * self.fps)

    def frame_size(self, info: Info) -> tuple[int, int]:
        scale = min(1.0, self.short_side / min(info.width, info.height))
        return max(2, int(info.width * scale + 0.5) // 2 * 2), max(2, int(info.height * scale + 0.5) // 2 * 2)


class DamagedError(Exception):
    """A packet does not match its checksum."""


def encode(path: Path, info: Info, segment: int, form: Format) -> dict[str, list[bytes]]:
    """The "picture" and "sound" packets of one segment of a file. The same input gives the same bytes."""
    end, form = min((segment + 1) * SEGMENT, info.duration), form.for_file(info)
    coded: dict[str, list[Any]] = {"picture": [], "sound": []}
    with closing(Recording(path, info)) as recording:
        if form.fps and info.width:
            first = form.first_frame(segment)
            times = [frame / form.fps for frame in range(first, max(first + 1, math.ceil(end * form.fps)))]
            coded["picture"] = _encode_picture(recording, Shot(times, Box(), *form.frame_size(info), True), form)
        if form.sample_rate and info.sound_end:
            first = segment * SEGMENT * form.sample_rate
            count = max(1, math.ceil(end * form.sample_rate) - first)
            coded["sound"] = _encode_sound(recording.sound(first, count, form.sample_rate))
    return {
        kind: [bytes(packet) + zlib.crc32(packet).to_bytes(_CHECKSUM) for packet in packets]
        for kind, packets in coded.items()
    }


def _encode_picture(recording: Recording, shot: Shot, form: Format) -> list[Any]:
    encoder: Any = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = shot.width, shot.height, "yuv420p", 1
    # x264 lowers the quality of fast streams, so every pack is coded as if at one rate.
    encoder.framerate, encoder.time_base = Fraction(16), Fraction(1, 16)
    encoder.options = {"preset": "veryfast", "tune": "fastdecode", "crf": str(form.crf), "x264-params": _X264}
    renderer, packets = Renderer(shot, yuv=True), []
    for number, source in enumerate(recording.frames(shot.times)):
        frame = renderer(source)
        frame.pts, frame.time_base, frame.pict_type = number, encoder.time_base, PictureType.NONE
        packets += encoder.encode(frame)
    return [packet for packet in (*packets, *encoder.encode(None)) if packet.size]


def _encode_sound(wave: Wave) -> list[Any]:
    samples = (np.pad(wave, (0, -len(wave) % BLOCK)) * 32768).round().clip(-32768, 32767).astype(np.int16)
    return list(samples.reshape(-1, BLOCK))


@functools.lru_cache(maxsize=16)
def _decoder(*owner: int) -> Any:
    """Opening a decoder or changing its size costs as much as several frames, so each thread keeps one per size."""
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    decoder.options = {"enable_er": "0"}  # checksums leave no errors to conceal
    return decoder


def _checked(stored: Any) -> memoryview:
    data = memoryview(stored)
    body = data[:-_CHECKSUM]
    if not body or zlib.crc32(body) != int.from_bytes(data[-_CHECKSUM:]):
        raise DamagedError
    return body


def decode_picture(size: tuple[int, int], stored: Sequence[Any]) -> Iterator[VideoFrame]:
    """From a keyframe on. All are checked at once, but decoded only as they are used, while in the CPU's cache."""
    decoder, packets = _decoder(threading.get_ident(), *size), []
    for body in map(_checked, stored):
        packets.append(av.Packet(len(body)))  # a copy, since decoders read a little past the end
        packets[-1].update(body)
    return itertools.chain.from_iterable(map(decoder.decode, packets))


def decode_sound(stored: Sequence[Any]) -> Wave:
    blocks = [np.frombuffer(_checked(packet), np.int16) for packet in stored]
    return np.concatenate(blocks, dtype=np.float32) * np.float32(1 / 32768)
