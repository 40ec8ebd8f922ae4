"""Whether a track has sound, and what has to be done for a model to hear it.

Ordinary sound settles that within its first loud frames, and no more of it is decoded.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from av import AudioFrame
from numpy.typing import NDArray

from tercet.media.container import Container
from tercet.media.sound import Wave, channel_names, channels_of, downmix, timed_sound
from tercet.media.ultrasound import DIVISION, HEARS_ULTRASOUND

# Levels are mean powers in the loudest stretch of ten seconds.
_STRETCH = 10.0
_QUIET = 1e-6  # -60 dB; anything quieter is lifted to this
_SILENT, _SILENT_IF_DEEP = 1e-8, 1e-12  # -80 dB is three steps of a 16-bit sample; 24 bits reach much lower
_LOST = 0.05  # of the loudest channel's power; a downmix that keeps less has cancelled it, or left it out
_HUM = 0.03  # a peak below this may be only a lead-in, on which channels agree whatever follows
_BASS = 400  # Hz; a real LFE channel stays below
_FRAME = 512  # samples in a spectrum
_WINDOW = np.hanning(_FRAME).astype(np.float32)
_LONGEST_BLOCK = 64  # frames of the codec


class Hearing(NamedTuple):
    audible: bool = False
    mix: tuple[float, ...] = ()
    gain: float = 1.0
    ultrasonic: bool = False
    notes: tuple[str, ...] = ()


def _blocks(container: Container) -> Iterator[tuple[float, list[AudioFrame]]]:
    """Timed runs of frames in one format. They start short, since the first is often enough."""
    size = 1
    for _, frames in itertools.groupby(timed_sound(container), lambda timed: _format_of(timed[1])):
        while block := list(itertools.islice(frames, size)):
            yield max(block[0][0], 0), [frame for _, frame in block]
            size = min(2 * size, _LONGEST_BLOCK)


@functools.cache
def _frequencies(rate: int) -> NDArray[Any]:
    return np.fft.rfftfreq(_FRAME, 1 / rate)


def _format_of(frame: AudioFrame) -> tuple[object, ...]:
    return frame.sample_rate, frame.format.name, frame.layout.name


class _Meter:
    """Sums over what has been decoded so far."""

    def __init__(self, names: tuple[str, ...], rate: int, seconds: float) -> None:
        self.names, self.rate = names, rate
        self._stretch = max(min(seconds, _STRETCH), 0.01)
        self._products = np.zeros((len(names), len(names)))  # of every two channels, over time
        self._energies = defaultdict[float, NDArray[np.float64]](lambda: np.zeros(len(names)))  # by stretch
        self._lfe_change = 0.0  # the energy of its differences from sample to sample
        self._in_band = self._above_band = 0.0
        self.peak, self.has_calls = 0.0, False

    def add(self, time: float, channels: Wave) -> None:
        exact = channels.astype(np.float64)
        products = exact @ exact.T / self.rate
        self._products += products
        self._energies[time // _STRETCH] += products.diagonal()
        self.peak = max(self.peak, float(np.abs(channels).max(initial=0)))
        if "LFE" in self.names:
            self._lfe_change += float(np.square(np.diff(exact[self.names.index("LFE")])).sum()) / self.rate
        if self.rate > 24_000 and channels.shape[1] >= _FRAME:
            self._add_spectra(channels[products.diagonal().argmax()])

    def _add_spectra(self, wave: Wave) -> None:
        frames = wave[: len(wave) // _FRAME * _FRAME].reshape(-1, _FRAME) * _WINDOW
        power = np.abs(np.fft.rfft(frames, norm="forward")) ** 2
        hertz = _frequencies(self.rate)
        self._in_band += float(power[:, hertz < 8000].sum())
        self._above_band += float(power[:, hertz > 9000].sum())
        if self.rate >= HEARS_ULTRASOUND:
            # A call stands out above hearing, whatever wind and traffic do at the bottom. Music and noise never do.
            highest = power[:, hertz > 18_000].max(1)
            audible = power[:, (hertz > 2000) & (hertz < 16_000)].max(1, initial=0)
            self.has_calls |= bool((highest > np.maximum(100 * audible, _SILENT)).any())

    @property
    def level(self) -> float:
        """Of the loudest channel."""
        return max(float(energy.max()) for energy in self._energies.values()) / self._stretch

    @property
    def is_above_band(self) -> bool:
        return self._above_band > 100 * self._in_band

    @property
    def channels_agree(self) -> bool:
        """As in mono, in stereo from one place, or with one channel unplugged."""
        if len(self.names) != 2:
            return len(self.names) == 1
        (left, both), (_, right) = self._products
        return bool(both > 0.2 * math.sqrt(left * right) or min(left, right) < 0.01 * max(left, right))

    def better_mix(self) -> tuple[float, ...]:
        """Where the usual downmix loses the sound: the mean of the live channels, each turned to agree."""
        powers, usual = self._products.diagonal(), downmix(self.names)
        live = powers > 0.01 * powers.max()
        is_array = False  # of microphones, in a file that calls its channels 5.1
        if "LFE" in self.names and live[lfe := self.names.index("LFE")]:
            is_array = self._lfe_change > (2 * math.pi * _BASS / self.rate) ** 2 * float(powers[lfe])
        if usual @ self._products @ usual >= _LOST * powers.max() and not is_array:
            return ()
        opposed = self._products[powers.argmax()] < -0.5 * np.sqrt(powers * powers.max())
        return tuple((np.where(opposed, -1, 1) * live / live.sum()).tolist())


def listen(container: Container, seconds: float) -> Hearing:
    """To the chosen sound track, which lasts about `seconds`."""
    stream: Any = container.audio
    container.rewind_roughly(stream)
    codec, form = stream.codec_context.name, stream.codec_context.format
    is_float = codec.startswith("pcm_f")  # which may pass full scale anywhere
    is_deep = is_float or (form is not None and form.name.startswith("s32"))
    patience = 30 if codec.startswith("pcm") else 3  # seconds of sound, where its first frames leave a doubt
    meter, loud_since = None, math.inf
    for time, frames in _blocks(container):
        names, rate = channel_names(frames[0]), frames[0].sample_rate
        if meter is None or (names, rate) != (meter.names, meter.rate):
            meter = _Meter(names, rate, seconds)
        meter.add(time, channels_of(frames))
        if meter.level < _QUIET:
            continue
        loud_since = min(loud_since, time)
        may_have_calls = rate >= HEARS_ULTRASOUND and container.video is None and not meter.has_calls
        unsettled = not meter.channels_agree or (len(names) == 2 and meter.peak < _HUM)
        in_doubt = (meter.is_above_band or unsettled) and time - loud_since < patience
        if not (is_float or may_have_calls or in_doubt):
            break
    if meter is None or meter.level < (_SILENT_IF_DEEP if is_deep else _SILENT):
        return Hearing()
    return _remedies(meter, is_float)


def _remedies(meter: _Meter, is_float: bool) -> Hearing:
    mix, gain, ultrasonic, notes = meter.better_mix(), 1.0, meter.has_calls or meter.is_above_band, []
    if mix:
        turned = ", with the opposed ones inverted" if min(mix) < 0 else ""
        notes.append(f"the usual downmix would lose sound, so its live channels are averaged{turned}")
    if meter.level < _QUIET:
        gain = math.sqrt(_QUIET / meter.level)
        notes.append(f"its sound is very quiet, so models hear it {20 * math.log10(gain):.0f} dB louder")
    elif is_float and meter.peak > 1:
        gain = 1 / meter.peak
        notes.append(f"its sound passes full scale, so models hear it {-20 * math.log10(gain):.0f} dB quieter")
    if ultrasonic:
        notes.append(f"it has sound above the band of a 16 kHz model, which hears that at 1/{DIVISION} of its pitch")
    return Hearing(True, mix, gain, ultrasonic, tuple(notes))
