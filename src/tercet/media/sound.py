"""The sound of a stretch of time, in mono, placed by its timestamps."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av import AudioFrame
from numpy.typing import NDArray

from tercet.errors import MediaError
from tercet.media.container import Container, decode_packet

Wave = NDArray[np.float32]

_RUN_IN = 0.2  # seconds decoded early, because codecs overlap their frames and fade in after a seek
_SETTLING = 2.0  # seconds in which an adaptive decoder forgets where it began
_FILTER_REACH = 0.01  # seconds that the resampler needs on each side
_GAP = 0.04  # timestamps jitter by less than this; a larger jump means that packets were lost


def sound_at(container: Container, first: int, count: int, rate: int, mix: tuple[float, ...] = ()) -> Wave:
    """Samples `first` to `first + count` at `rate`. Where the file has no sound, there are zeros."""
    begin, end = first / rate - _FILTER_REACH, (first + count) / rate + _FILTER_REACH
    frames = container.decode_from(begin - _RUN_IN, "audio", lambda: timed_sound(container, begin - _RUN_IN))
    runs: list[tuple[float, list[AudioFrame]]] = []
    expected, previous = math.inf, None
    for time, frame in frames:
        if time > end:
            break
        kind = (frame.sample_rate, frame.format.name, frame.layout.name)
        if kind != previous or abs(time - expected) > _GAP:
            runs.append((time, []))
            expected, previous = time, kind
        expected += frame.samples / frame.sample_rate
        if expected < begin:
            runs[-1] = (expected, [])
        else:
            runs[-1][1].append(frame)
    result = np.zeros(count, np.float32)
    for time, run in runs:
        if run:
            place, wave = _resample(to_mono(run, mix), round(time * run[0].sample_rate), run[0].sample_rate, rate)
            low, high = max(place, first), min(place + len(wave), first + count)
            if low < high:
                result[low - first : high - first] += wave[low - place : high - place]
    return result


def timed_sound(container: Container, since: float = 0.0) -> Iterator[tuple[float, AudioFrame]]:
    """Where the file allows no seek, what lies well before `since` is passed over undecoded."""
    stream: Any = container.audio
    tick, time = float(stream.time_base), 0.0
    packets = container.packets(stream)
    if not container.seekable:
        packets = itertools.dropwhile(lambda packet: (packet.pts or 0) * tick < since - _SETTLING, packets)
    for packet in itertools.chain(packets, [None]):
        for frame in decode_packet(stream, packet):
            if frame.pts is not None:
                time = frame.pts * tick - container.origin
            yield time, frame
            time += frame.samples / frame.sample_rate


def channels_of(frames: list[AudioFrame]) -> Wave:
    """Frames of one format, joined as [channels, samples], with full scale at 1."""
    queue = av.AudioFifo()  # several times faster than an array from each frame
    for frame in frames:
        frame.pts = None  # or it would insist on timestamps without jitter
        queue.write(frame)
    try:
        samples: NDArray[Any] = (queue.read() or frames[0]).to_ndarray()
    except ValueError as error:
        raise MediaError(f"its sound has samples of the type {frames[0].format.name}, which PyAV lacks") from error
    if not frames[0].format.is_planar:
        samples = samples.reshape(-1, frames[0].layout.nb_channels).T
    if samples.dtype.kind == "f":
        return np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    channels = samples.astype(np.float32)
    channels *= 2.0 ** (1 - 8 * samples.itemsize)
    if samples.dtype.kind == "u":
        channels -= 1
    return channels


def channel_names(frame: AudioFrame) -> tuple[str, ...]:
    return tuple(channel.name for channel in frame.layout.channels)


def to_mono(frames: list[AudioFrame], mix: tuple[float, ...]) -> Wave:
    names = channel_names(frames[0])
    weights = np.array(mix, np.float32) if len(mix) == len(names) else downmix(names)
    wave: Wave = weights @ channels_of(frames)
    return wave


@functools.cache
def downmix(channels: tuple[str, ...]) -> Wave:
    """The usual downmix to stereo, then the mean: mono and its stereo copy come out equally loud."""
    if len(channels) <= 2 or not {"FL", "FR"} <= set(channels):
        return np.full(len(channels), 1 / len(channels), np.float32)
    known = {"FL": 0.5, "FR": 0.5, "FC": 0.5**0.5, "LFE": 0.0}
    return np.array([known.get(name, 0.5**1.5) for name in channels], np.float32)


def _resample(wave: Wave, place: int, source_rate: int, rate: int) -> tuple[int, Wave]:
    """`wave`, which begins at source sample `place`, at `rate`; and the sample at which it now begins."""
    if source_rate == rate:
        return place, wave
    # Begin where the two grids meet, so that neighbouring windows join without a seam.
    lead = place % (source_rate // math.gcd(source_rate, rate))
    frame = AudioFrame.from_ndarray(np.pad(wave, (lead, 0))[None], format="flt", layout="mono")
    frame.sample_rate = source_rate
    resampler = av.AudioResampler("flt", "mono", rate, threads=1)
    parts = [part.to_ndarray()[0] for part in resampler.resample(frame) + resampler.resample(None)]
    return (place - lead) * rate // source_rate, np.concatenate([wave[:0], *parts])
