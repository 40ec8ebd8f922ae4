"""Picture models without text: ViT and DINO by their class token, and ConvNets by their pooled last map."""

from typing import Any, ClassVar

from torch import Tensor

from tercet.models.backbone import as_frames, as_maps
from tercet.models.families.base import Family, Frames


class Vit(Frames):
    options: ClassVar = {"add_pooling_layer": False}  # a classifier's checkpoint has none

    def tokens_and_vector(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.model(frames).last_hidden_state
        return tokens, tokens[:, 0]


class Dino(Vit):
    options: ClassVar = {}
    takes_any_size = True
    unused = ("mask_token",)


class ConvNet(Family):
    kernel = "eager"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.dim = self.channels = self.config.hidden_sizes[-1]

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(as_frames(x))
        return as_maps(output.last_hidden_state, x), output.pooler_output.reshape(x.shape[0], -1, self.dim).mean(1)
