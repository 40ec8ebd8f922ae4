"""A+B: A's picture side with B's sound side."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from torch import nn

from tercet.encoders.encoder import Encoder
from tercet.encoders.labels import Words
from tercet.encoders.untrained import Untrained
from tercet.errors import TercetError
from tercet.models.backbone import BACKBONE
from tercet.recipes.settings import SECTIONS, Inputs
from tercet.runtime.storage import digest


class Pair(Encoder):
    """It has the two backbones' own spaces. A run's heads stay behind, since they were fitted to its other side."""

    modalities = ("video", "audio")

    def __init__(self, picture: Encoder, sound: Encoder) -> None:
        super().__init__(picture.device)
        self._sides = {"video": picture, "audio": sound}
        for modality, side in self._sides.items():
            if modality not in side.modalities:
                raise TercetError(f"{side.name} has no {SECTIONS[modality]} side. Write PICTURE_MODEL+SOUND_MODEL.")
        self.name, self.sources = f"{picture.name}+{sound.name}", picture.sources + sound.sources
        self.worded = tuple(m for m, side in self._sides.items() if m in side.worded and side.spaces == (BACKBONE,))
        self.trained_on, self.ranges = picture.trained_on | sound.trained_on, picture.ranges

    @cached_property
    def inputs(self) -> Inputs:
        seen, heard = (side.inputs for side in self._sides.values())
        return Inputs(picture=seen.picture, sound=heard.sound, pipelines=seen.pipelines)

    @cached_property
    def identity(self) -> str:
        return digest([side.identity for side in self._sides.values()])

    def load_tower(self, modality: str) -> nn.Module:
        return self._sides[modality].backbone(modality)

    def text_source(self, modality: str) -> str | Path | None:
        return self._sides[modality].text_source(modality)

    def untrained(self) -> Encoder:
        return Untrained(self)

    def words(self, texts: Sequence[str], modality: str, facet: str | None = None) -> Words:
        if modality not in self.worded:
            return super().words(texts, modality)
        return self._sides[modality].words(texts, modality, facet)
