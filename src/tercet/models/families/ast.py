"""The Audio Spectrogram Transformer (Gong et al., 2021), by the mean of its two class tokens."""

from typing import ClassVar

from torch import Tensor
from torch.nn import functional

from tercet.models.families.base import Tokens


class Ast(Tokens):
    modality = "audio"
    settings: ClassVar = {"hop": 160}

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        config = self.config
        output = self.model(functional.pad(x[:, 0], (0, config.max_length - x.shape[3])).mT)
        bands = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        return output.last_hidden_state[:, 2:].mT.unflatten(2, (bands, -1)), output.pooler_output
