"""What every backbone offers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

BACKBONE = "backbone"  # the name of the space that a backbone's own output lies in


class Backbone(nn.Module):
    """Takes normalised clips [B, 3, T, H, W] or spectrograms [B, 1, mels, frames], and gives [B, dim]."""

    dim: int
    channels: int  # of the last map

    def feature_map(self, x: Tensor) -> Tensor:
        """The last map: [B, C, T', H', W'] or [B, C, mels', frames']."""
        raise NotImplementedError

    def dense_map(self, x: Tensor, stride: int = 16) -> Tensor:
        """A map fine enough to follow outlines with: its cells are `stride` pixels apart, if it has such a map."""
        return self.feature_map(x)

    def levels(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The last map; and [B, C] pooled at several depths, with the output last. Earlier ones keep more detail."""
        maps, vector = self.map_and_vector(x)
        return maps, [vector]

    @property
    def has_attention(self) -> bool:
        return False

    def attention(self, x: Tensor) -> Tensor:
        """If it has any: how much its output attends to each place of the last map, [B, T', H', W'] or [B, H', W']."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.map_and_vector(x)[1]

    def length(self, x: Tensor) -> Tensor:
        """[B], of its output before that is normalised."""
        return self(x).norm(dim=1)  # type: ignore[no-any-return]

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The last map and the output, from one pass."""
        maps = self.feature_map(x)
        return maps, mean_over_space(as_frames(maps)).view(maps.shape[0], -1, maps.shape[1]).mean(1)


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


def mean_over_space(maps: Tensor) -> Tensor:
    """[B, C, H, W] to [B, C]. Unlike that of `mean`, its gradient is in channels-last order too, which saves a copy."""
    return functional.adaptive_avg_pool2d(maps, 1).flatten(1)


def filled(x: Tensor, depth: int) -> Tensor:
    """Clips with their last frame repeated, up to a multiple of `depth`."""
    short = -x.shape[2] % depth
    return torch.cat([x, x[:, :, -1:].expand(-1, -1, short, -1, -1)], 2) if short else x


def stacked(x: Tensor, depth: int) -> Tensor:
    """Clips as [B * T / depth, depth * 3, H, W]: runs of frames, side by side."""
    return channels_last(filled(x, depth).transpose(1, 2).reshape(-1, 3 * depth, *x.shape[3:]))


def along_time(layer: Callable[[Tensor], Tensor], frames: Tensor, clips: int) -> Tensor:
    """Apply a 2D layer to frames [B * T, C, H, W], seen as [B, C, T, H * W]. In channels-last order it is no copy."""
    channels, height, width = frames.shape[1:]
    y = layer(frames.permute(0, 2, 3, 1).reshape(clips, -1, height * width, channels).permute(0, 3, 1, 2))
    return y.permute(0, 2, 3, 1).reshape(-1, height, width, y.shape[1]).permute(0, 3, 1, 2)


def as_maps(maps: Tensor, x: Tensor) -> Tensor:
    """The maps of `as_frames(x)`, with the time axis that `x` had."""
    return maps.view(x.shape[0], -1, *maps.shape[1:]).transpose(1, 2) if x.ndim == 5 else maps


def over_frames(rows: Tensor, x: Tensor) -> Tensor:
    """From a row for each of `as_frames(x)` to each clip's mean."""
    return rows.reshape(x.shape[0], -1, rows.shape[1]).mean(1)


def quarters(count: int) -> list[int]:
    """The places of the layers that end each quarter of a network."""
    return sorted({max(count * quarter // 4 - 1, 0) for quarter in range(1, 5)})


def to_patches(weights: Tensor, patches: int) -> Tensor:
    """From attention [B, queries, keys] to [B, patches]: the class token's, or without one, that of all queries."""
    rows = weights[:, 0] if weights.shape[2] > patches else weights.mean(1)
    return rows[:, -patches:]
