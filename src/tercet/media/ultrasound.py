"""Bringing ultrasound into a model's band, in real time, as a bat detector's frequency division does."""

from collections.abc import Callable

import numpy as np

from tercet.media.sound import Wave

DIVISION = 16  # so that 16 to 128 kHz become 1 to 8 kHz
HEARS_ULTRASOUND = 88_200  # a model with such a sample rate gets the sound as it is
_FRAME, _HOP = 256, 128  # samples of the result


def _hann(length: int) -> Wave:
    return np.hanning(length + 1)[:-1].astype(np.float32)


def divided(read: Callable[[int, int, int], Wave], first: int, count: int, rate: int) -> Wave:
    """Samples `first` to `first + count` at `rate`, of the sound that `read(first, count, rate)` gives.

    Each frame's power is pooled over 16 bins, and drives one oscillator. Frames lie on one grid for the whole file, so
    a sample does not depend on the window that it was read in.
    """
    numbers = np.arange(first // _HOP - 1, (first + count - 1) // _HOP + 1)  # frame n begins at n * _HOP
    wave = read(int(numbers[0]) * _HOP * DIVISION, (len(numbers) + 1) * _HOP * DIVISION, rate * DIVISION)
    frames = np.lib.stride_tricks.sliding_window_view(wave, _FRAME * DIVISION)[:: _HOP * DIVISION]
    power = np.abs(np.fft.rfft(frames * _hann(_FRAME * DIVISION))) ** 2
    # The bins are as wide before as after, so bin k gathers those around 16 k. The first and the last stay empty.
    pooled = power[:, DIVISION // 2 : -DIVISION // 2 - 1].reshape(len(frames), -1, DIVISION).sum(2)
    pooled[:, : _FRAME // 2 // DIVISION - 1] = 0  # the model hears that band as it is
    sizes = np.sqrt(np.pad(pooled, ((0, 0), (1, 1))) * 8 / 3) / DIVISION  # a Hann window keeps 3/8 of the power

    bins = np.arange(sizes.shape[1])
    phases = np.pi * (bins**2 / len(bins) + np.outer(numbers % 2, bins))  # spread out, or they would add up to clicks
    pieces = np.fft.irfft(sizes * np.exp(1j * phases)) * _hann(_FRAME)
    joined = (pieces[:-1, _HOP:] + pieces[1:, :_HOP]).flatten()
    return joined[first % _HOP :][:count].astype(np.float32)
