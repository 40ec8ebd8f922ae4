"""Whisper's encoder (Radford et al., 2022), up to its middle layer. The later ones keep little but speech."""

from typing import Any, ClassVar

from torch import Tensor
from torch.nn import functional

from tercet.models.families.base import Family, over_time


class Whisper(Family):
    modality = "audio"
    extracting: ClassVar = {"padding": "longest"}  # and not to 30 s
    unused = ("decoder.",)

    def __init__(self, model: Any) -> None:
        super().__init__(model.encoder)

    @classmethod
    def side(cls, config: Any) -> Any:
        config.encoder_layers, config.decoder_layers = max(config.encoder_layers // 2, 1), 0
        return config

    def _layers(self, x: Tensor) -> list[Tensor]:
        """The library's own pass insists on the full length, and this one cuts the table of positions instead."""
        encoder, positions = self.model, self.model.embed_positions.weight
        states = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(x[:, 0])))).mT[:, : len(positions)]
        states = states + positions[: states.shape[1]]
        return [states := layer(states, None) for layer in encoder.layers]

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return over_time(self._layers(x)[-1])

    def levels(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        pooled = [over_time(states) for states in self._layers(x)[self.config.encoder_layers // 2 :]]
        return pooled[-1][0], [vector for _, vector in pooled]
