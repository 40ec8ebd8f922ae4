"""wav2vec 2.0 (Baevski et al., 2020), up to its middle layer. The later ones keep little but speech."""

from typing import Any

from torch import Tensor, nn

from tercet.models.families.base import Family, over_time


class Wav2Vec2(Family):
    modality = "audio"
    unused = ("masked_spec_embed",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if self.config.do_stable_layer_norm:
            model.encoder.layer_norm = nn.Identity()  # which was fitted to the last layer

    @classmethod
    def side(cls, config: Any) -> Any:
        config.num_hidden_layers = max(config.num_hidden_layers // 2, 1)
        config.apply_spec_augment, config.layerdrop, config.add_adapter = False, 0.0, False
        return config

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return over_time(self.model(x[:, 0, 0]).last_hidden_state)
