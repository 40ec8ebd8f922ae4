"""A downloaded model's networks, with random weights."""

import torch
from torch import nn

from tercet.encoders.encoder import Encoder
from tercet.models.registry import build_backbone


class Untrained(Encoder):
    def __init__(self, like: Encoder) -> None:
        super().__init__(like.device)
        self.name, self.inputs, self.modalities = like.name, like.inputs, like.modalities

    def load_tower(self, modality: str) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return build_backbone(self.inputs.by_modality[modality])
