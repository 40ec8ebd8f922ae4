"""CLAP (Wu et al., 2023), in the space that it shares with text."""

from typing import Any

import torch
from torch import Tensor

from tercet.models.families.base import Family


class Clap(Family):
    modality, kernel = "audio", "eager"
    architecture, text_architecture = "ClapAudioModelWithProjection", "ClapTextModelWithProjection"
    prompt, scale_name = "this is a sound of {}.", "logit_scale_a"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.dim = self.config.projection_dim

    @classmethod
    def side(cls, config: Any) -> Any:
        return config.audio_config

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """No window is longer than the model's, so a model that fuses four spectrograms gets copies of one."""
        features = x.mT.expand(-1, 4 if self.config.enable_fusion else 1, -1, -1)
        output = self.model(features, is_longer=torch.zeros(x.shape[0], 1, dtype=torch.bool))
        return output.last_hidden_state, output.audio_embeds
