"""Frozen networks side by side, each behind a projection that was fitted to the user's files."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.models.backbone import Backbone, as_frames, as_maps, over_frames
from tercet.recipes.fields import Amount, Natural, Settings
from tercet.recipes.settings import Picture, Sound
from tercet.runtime.hardware import in_full_precision


class Part(Settings):
    picture: Picture | None = None
    sound: Sound | None = None
    network: Natural = 0  # its place among the blend's networks, since several parts may share one
    grid: Natural = 0  # if set, it takes an early map, in so many cells a side, in place of the levels
    output_only: bool = False  # if set, its output is its one level
    widths: tuple[int, ...] = ()  # of its levels
    kept: Amount = 0  # the length at which its own output leads the embedding, unchanged
    fitted: Natural = 0  # the width of its projection, if it has one

    @property
    def inputs(self) -> Picture | Sound:
        inputs = self.picture or self.sound
        assert inputs is not None
        return inputs

    def levels(self, network: Backbone, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        if self.output_only:
            maps, vector = network.map_and_vector(x)
            return maps, [vector]
        if not self.grid:
            return network.levels(x)
        maps = network.dense_map(x, stride=8)
        return maps, [over_frames(functional.adaptive_avg_pool2d(as_frames(maps), self.grid).flatten(1), x)]


def converted(x: Tensor, given: Picture | Sound, wanted: Picture | Sound) -> Tensor:
    """From the blend's input to a part's: its middle frames, at its own size, normalised in its own way."""
    if not (isinstance(given, Picture) and isinstance(wanted, Picture)):
        return x
    first = max((x.shape[2] - wanted.frames + 1) // 2, 0)
    x = x[:, :, first : first + wanted.frames]
    if wanted.size != given.size:
        size = [round(side * wanted.size / given.size) for side in x.shape[3:]]
        x = as_maps(functional.interpolate(as_frames(x), size, mode="bilinear", antialias=True), x)
    if (wanted.mean, wanted.std) != (given.mean, given.std):
        mean, std, new_mean, new_std = (
            x.new_tensor(each).view(3, 1, 1, 1) for each in (given.mean, given.std, wanted.mean, wanted.std)
        )
        x = (x * std + mean - new_mean) / new_std
    return x


class Blend(Backbone):
    """Its output is each part's kept output and projection, one after another. Projections have unit length."""

    def __init__(self, inputs: Picture | Sound, parts: Sequence[Part], networks: Sequence[Backbone]) -> None:
        super().__init__()
        self.inputs, self.parts = inputs, list(parts)
        self.networks = nn.ModuleList(networks)
        self.projections = nn.ModuleDict(
            {str(place): nn.Linear(sum(part.widths), part.fitted) for place, part in enumerate(parts) if part.fitted}
        )
        self.dim = sum(part.fitted + (part.widths[-1] if part.kept else 0) for part in parts)
        self.channels = networks[-1].channels

    def map_and_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The last part's map, and every part's levels as [B, all their widths]."""
        levels: list[Tensor] = []
        for part in self.parts:
            network = self.networks[part.network]
            assert isinstance(network, Backbone)
            maps, more = part.levels(network, converted(x, self.inputs, part.inputs))
            levels += more
        return maps, torch.cat(levels, 1)

    def by_part(self, features: Tensor) -> list[Tensor]:
        return list(features.split([sum(part.widths) for part in self.parts], -1))

    def project(self, features: Tensor) -> Tensor:
        outputs = []
        with in_full_precision(features.device):  # whitening magnifies small differences
            for place, (part, own) in enumerate(zip(self.parts, self.by_part(features.float()), strict=True)):
                if part.kept:
                    outputs.append(part.kept * functional.normalize(own[:, -part.widths[-1] :]))
                if part.fitted:
                    outputs.append(functional.normalize(self.projections[str(place)](own)))
        return torch.cat(outputs, 1)

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        maps, features = self.map_and_features(x)
        return maps, self.project(features)

    def feature_map(self, x: Tensor) -> Tensor:
        return self.map_and_vector(x)[0]

    def length(self, x: Tensor) -> Tensor:
        own = self.by_part(self.map_and_features(x)[1])[-1]
        return self.projections[str(len(self.parts) - 1)](own).norm(dim=1)  # type: ignore[no-any-return]
