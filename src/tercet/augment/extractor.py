"""A transformers model's own front end, in place of our log-mel."""

import json
import warnings
from typing import Any

import torch
from torch import Tensor

from tercet.errors import TercetError
from tercet.recipes.settings import Sound


class Extractor:
    def __init__(self, sound: Sound) -> None:
        import transformers  # which takes several seconds

        described = json.loads(sound.hub or "{}")
        name = described["extractor"]["feature_extractor_type"]
        kind: Any = getattr(transformers, name, None) if name.endswith("FeatureExtractor") else None
        if kind is None:
            raise TercetError(f"transformers has no feature extractor '{name}'.")
        with warnings.catch_warnings(action="ignore"):  # AST's own settings draw one
            self._extractor, self._mels = kind.from_dict(described["extractor"]), sound.mels
        self._options = described["options"] | {"sampling_rate": sound.sample_rate, "return_tensors": "pt"}

    def __call__(self, waves: Tensor) -> Tensor:
        """[B, samples] to [B, 1, mels, frames]. A model that takes the samples themselves has one "mel"."""
        x: Tensor = self._extractor(list(waves.cpu().numpy()), **self._options)[self._extractor.model_input_names[0]]
        x = x.view(len(x), -1, *x.shape[-2:])[:, :1] if x.ndim > 2 else x[:, None, None]
        return (x if x.shape[2] == self._mels else x.mT).to(waves.device, torch.float32)
