"""SigLIP, and SigLIP 2 at a fixed size (Zhai et al., 2023; Tschannen et al., 2025)."""

from typing import Any

from torch import Tensor

from tercet.models.families.base import Frames


class Siglip(Frames):
    architecture, text_architecture = "SiglipVisionModel", "SiglipTextModel"

    @classmethod
    def side(cls, config: Any) -> Any:
        return config.vision_config

    @classmethod
    def embed_texts(cls, model: Any, tokenizer: Any, texts: list[str]) -> Tensor:
        """It was trained on texts padded to their full length, with no mask, and reads the last place."""
        length = model.config.max_position_embeddings
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        return model(tokens["input_ids"]).pooler_output  # type: ignore[no-any-return]

    def vectors(self, output: Any) -> Tensor:
        return output.pooler_output  # type: ignore[no-any-return]
