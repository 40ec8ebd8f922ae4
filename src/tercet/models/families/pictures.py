"""Picture models without text: ViT and DINO by their class token, and ConvNets by their pooled last map."""

from typing import Any, ClassVar

from torch import Tensor

from tercet.models.backbone import as_frames, as_maps, mean_over_space, over_frames
from tercet.models.families.base import Family, Frames


class Vit(Frames):
    options: ClassVar = {"add_pooling_layer": False}  # a classifier's checkpoint has none

    def vectors(self, output: Any) -> Tensor:
        return output.last_hidden_state[:, 0]  # type: ignore[no-any-return]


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
        maps = as_maps(self.model(as_frames(x)).last_hidden_state, x)
        rows = mean_over_space(as_frames(maps))  # from this very map, so that Grad-CAM can follow it
        if hasattr(self.model, "layernorm"):  # ConvNeXt's
            rows = self.model.layernorm(rows)
        return maps, over_frames(rows, x)
