"""`auto`: our choice of model for what a folder holds."""

from collections.abc import Sequence

import torch

from tercet.encoders.encoder import Encoder
from tercet.encoders.from_transformers import TransformersEncoder
from tercet.encoders.pair import Pair
from tercet.errors import UnavailableError
from tercet.recipes.settings import SECTIONS
from tercet.runtime.console import say

# The best first. Each has safetensors weights, runs on a CPU, and has a licence that allows commercial use.
CHOICES = {
    "video": {
        "hf/google/siglip2-base-patch16-224": "Apache-2.0",
        "hf/google/siglip-base-patch16-224": "Apache-2.0",
        "hf/facebook/dinov2-small": "Apache-2.0",
    },
    "audio": {
        "hf/laion/clap-htsat-fused": "Apache-2.0",
        "hf/MIT/ast-finetuned-audioset-10-10-0.4593": "BSD-3-Clause",
        "hf/openai/whisper-small": "Apache-2.0",
        "hf/openai/whisper-base": "Apache-2.0",
    },
}


def _best_for(modality: str, device: torch.device) -> Encoder | None:
    for name, licence in CHOICES[modality].items():
        try:
            encoder = TransformersEncoder(name, device)
        except UnavailableError as error:
            say(f"{error} auto takes its next choice.")
            continue
        say(f"auto: {name} for the {SECTIONS[modality]} ({licence}).")
        return encoder
    return None


def choose(modalities: Sequence[str], device: torch.device) -> Encoder:
    sides = []
    for modality in modalities:
        if (side := _best_for(modality, device)) is None:
            raise UnavailableError(
                f"Cannot get any of auto's {SECTIONS[modality]} models. Go online once, or name a MODEL of your own."
            )
        sides.append(side)
    return Pair(*sides) if len(sides) == 2 else sides[0]
