"""What every backbone offers."""

import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """Takes normalised clips [B, 3, T, H, W] or spectrograms [B, 1, mels, frames], and gives [B, dim]."""

    dim: int

    def feature_map(self, x: Tensor) -> Tensor:
        """The last map: [B, dim, T', H', W'] or [B, dim, mels', frames']."""
        raise NotImplementedError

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
