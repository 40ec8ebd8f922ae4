"""`auto`: our choice of model for what a folder holds."""

from collections.abc import Mapping, Sequence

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
# What `pretrain` fits to specialist files. That takes thousands of passes, and layers that keep more than names.
SPECIALISTS = {
    "video": {"hf/facebook/dinov2-small": "Apache-2.0"},
    "audio": {"hf/openai/whisper-small": "Apache-2.0", "hf/openai/whisper-base": "Apache-2.0"},
}
HELPER = "timm/resnet18.a1_in1k"  # a ConvNet, whose mistakes are not a ViT's
REFEREE = "timm/mobilenetv3_large_100.ra_in1k"  # which has no part in a fit, and so can judge it
STUDENTS = {"video": REFEREE, "audio": "hf/openai/whisper-tiny"}


def licence_of(name: str) -> str | None:
    """Of the models that Tercet picks by itself."""
    known = dict.fromkeys((HELPER, *STUDENTS.values()), "Apache-2.0")
    for choices in (*CHOICES.values(), *SPECIALISTS.values()):
        known |= choices
    return known.get(name.partition("@")[0])


def best_of(choices: Mapping[str, str], modality: str, device: torch.device) -> tuple[Encoder, str]:
    """The first that can be had, with its name."""
    for name in choices:
        try:
            return TransformersEncoder(name, device), name
        except UnavailableError as error:
            say(f"{error} auto takes its next choice, if it has one.")
    raise UnavailableError(
        f"Cannot get any of auto's {SECTIONS[modality]} models. Go online once, or name a MODEL of your own."
    )


def choose(modalities: Sequence[str], device: torch.device) -> Encoder:
    sides = []
    for modality in modalities:
        encoder, name = best_of(CHOICES[modality], modality, device)
        say(f"auto: {name} for the {SECTIONS[modality]} ({CHOICES[modality][name]}).")
        sides.append(encoder)
    return Pair(*sides) if len(sides) == 2 else sides[0]
