"""CLIP (Radford et al., 2021), in the space that it shares with text."""

from typing import Any

from torch import Tensor

from tercet.models.families.base import Frames


class Clip(Frames):
    architecture, text_architecture = "CLIPVisionModelWithProjection", "CLIPTextModelWithProjection"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.dim = self.config.projection_dim

    @classmethod
    def side(cls, config: Any) -> Any:
        # Many checkpoints state the projection's width only for the whole model.
        config.vision_config.projection_dim = config.text_config.projection_dim = config.projection_dim
        return config.vision_config

    def vectors(self, output: Any) -> Tensor:
        return output.image_embeds  # type: ignore[no-any-return]
