"""What every backbone offers."""

import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """Takes normalised clips [B, 3, T, H, W] or spectrograms [B, 1, mels, frames], and gives [B, dim]."""

    dim: int

    def feature_map(self, x: Tensor) -> Tensor:
        """The last map: [B, C, T', H', W'] or [B, C, mels', frames']."""
        raise NotImplementedError

    def dense_map(self, x: Tensor) -> Tensor:
        """A map fine enough to follow outlines with."""
        return self.feature_map(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.feature_map(x).flatten(2).mean(2)


def channels_last(x: Tensor) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    # Unlike `contiguous`, `to` also marks a tensor of one channel, so that the layers after it follow.
    return x.to(memory_format=formats[x.ndim]) if x.ndim in formats else x


def init_convolutions(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            layer.weight.data = channels_last(layer.weight.data)


def as_frames(x: Tensor) -> Tensor:
    """For a 2D network: clips as [B * T, 3, H, W]. Plain pictures and spectrograms pass as they are."""
    return channels_last(x.transpose(1, 2).flatten(0, 1) if x.ndim == 5 else x)


def as_maps(maps: Tensor, x: Tensor) -> Tensor:
    """The maps of `as_frames(x)`, with the time axis that `x` had."""
    return maps.view(len(x), -1, *maps.shape[1:]).transpose(1, 2) if x.ndim == 5 else maps
