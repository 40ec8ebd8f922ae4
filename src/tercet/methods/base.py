"""What the loop needs from a method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from tercet.loading.loader import Batch
from tercet.methods.facets import LabelSpace
from tercet.models.backbone import BACKBONE, Backbone
from tercet.models.registry import build_backbone
from tercet.recipes.settings import Recipe


class Clock(NamedTuple):
    """How far a run has come. `step` counts from 0."""

    step: int
    steps: int
    steps_per_epoch: float


def cosine(first: float, last: float, progress: float) -> float:
    """Half a cosine wave, from `first` at a progress of 0 to `last` at 1."""
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2


class Output(NamedTuple):
    loss: Tensor
    terms: dict[str, Tensor]  # scalars to log; one named "loss" is logged in place of `loss`
    embeddings: dict[str, Tensor]  # by modality, [B, D]; watched for collapse


class Method(nn.Module):
    """A recipe's backbones. A subclass adds its heads and its loss."""

    has_a_loader = True  # which needs cores too, as stored batches do not
    skips_weights = False  # whether some steps leave out weights that others use, which ranks must then look for

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.backbones = nn.ModuleDict({name: build_backbone(part) for name, part in recipe.by_modality.items()})

    @property
    def words(self) -> LabelSpace:
        """For a method with facets."""
        space = self.get_submodule("label_space")
        assert isinstance(space, LabelSpace)
        return space

    def backbone(self, modality: str) -> Backbone:
        backbone = self.backbones[modality]
        assert isinstance(backbone, Backbone)
        return backbone

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    def networks(self) -> list[nn.Module]:
        """What `train.compile` compiles: once for all views, where compiling the whole method would repeat it."""
        return list(self.backbones.values())

    def backbones_changed(self) -> None:
        """They have been given other weights to start from."""

    def before_step(self, clock: Clock) -> None:
        """Called once for each optimiser step, however many parts its batch has. So are the next two."""

    def before_update(self, clock: Clock) -> None:
        """The gradients are ready."""

    def after_update(self, clock: Clock) -> None:
        """The weights have changed."""

    def spaces(self) -> tuple[str, ...]:
        """The embeddings that `project` can give, beside the backbone's own."""
        return ()

    def project(self, modality: str, space: str, features: Tensor) -> Tensor:
        """Pooled backbone features [B, D] in one of `spaces`."""
        raise NotImplementedError

    def encode(self, modality: str, x: Tensor, spaces: Sequence[str]) -> list[Tensor]:
        """Windows in each of these spaces, which may include the backbone's, from one pass."""
        features = self.backbone(modality)(x)
        return [features if space == BACKBONE else self.project(modality, space, features) for space in spaces]

    def logits(self, modality: str, x: Tensor) -> Tensor:
        """[B, labels], for the labels of the settings' `label_sets`, one set after another."""
        raise NotImplementedError
