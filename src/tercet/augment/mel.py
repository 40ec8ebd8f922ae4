"""The log-mel spectrogram, as librosa computes it by default."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from tercet.recipes.settings import Sound

_FLOOR = torch.finfo(torch.float32).eps
# Slaney's scale: linear up to 1 kHz, which is mel 15, and logarithmic above.
_HZ_PER_MEL, _LOG_PER_MEL = 200 / 3, np.log(6.4) / 27


def _filters(sound: Sound) -> NDArray[np.float64]:
    """Triangles of equal area: [mels, fft / 2 + 1]."""
    low, high = (
        hz / _HZ_PER_MEL if hz < 1000 else 15 + np.log(hz / 1000) / _LOG_PER_MEL
        for hz in (sound.low_hz, sound.high_hz or sound.sample_rate / 2)
    )
    mels = np.linspace(low, high, sound.mels + 2)
    edges = np.where(mels < 15, mels * _HZ_PER_MEL, 1000 * np.exp((mels - 15) * _LOG_PER_MEL))
    bins = np.fft.rfftfreq(sound.fft, 1 / sound.sample_rate)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.stack([np.interp(bins, three, (0, 2 / (three[2] - three[0]), 0)) for three in corners])


class LogMel(nn.Module):
    window: Tensor
    filters: Tensor
    basis: Tensor | None

    def __init__(self, sound: Sound, by_matrix: bool = False) -> None:
        """With `by_matrix` the Fourier transform is a product, which every ONNX runtime does well at any length."""
        super().__init__()
        self._sound = sound
        basis = (
            torch.view_as_real(torch.fft.rfft(torch.eye(sound.fft).double())).flatten(1).float() if by_matrix else None
        )
        self.register_buffer("basis", basis, persistent=False)
        self.register_buffer("window", torch.hann_window(sound.fft), persistent=False)
        self.register_buffer("filters", torch.from_numpy(_filters(sound)).float(), persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        """[B, samples] to normalised [B, 1, mels, 1 + samples // hop]."""
        sound = self._sound
        frames = functional.pad(wave, (sound.fft // 2,) * 2).unfold(1, sound.fft, sound.hop) * self.window
        if self.basis is None:
            squares = torch.view_as_real(torch.fft.rfft(frames)).square_()
        else:
            squares = (frames @ self.basis).unflatten(2, (-1, 2)).square_()
        power = self.filters @ (squares[..., 0] + squares[..., 1]).transpose(1, 2)
        return power.add_(_FLOOR).log_().sub_(sound.mean).div_(sound.std).unsqueeze(1)
