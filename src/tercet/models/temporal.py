"""A small network for what moves: a ConvNet on each frame, and convolutions along time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.models.backbone import Backbone, as_frames, as_maps, mean_over_space

WIDTH = 128  # of its output


def _block(inputs: int, outputs: int, kernel: int = 3) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, 2, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]


def _along_time(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    return [nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2), nn.BatchNorm1d(outputs), nn.ReLU(True)]


class TemporalConvNet(Backbone):
    dim, channels = WIDTH, 96

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.BatchNorm3d(2, affine=False)  # with weights, it would need the costliest gradient of all
        self.frames = nn.Sequential(*_block(2, 16, 4), *_block(16, 32), *_block(32, 64), *_block(64, self.channels))
        self.time = nn.Sequential(
            *_along_time(self.channels, 256, 3), *_along_time(256, 256, 5), nn.Conv1d(256, WIDTH, 1)
        )

    def feature_map(self, x: Tensor) -> Tensor:
        """It sees each frame in grey, and how that differs from the clip's mean, which leaves only what moves."""
        grey = x.mean(1, keepdim=True)
        both = self.scale(torch.cat([grey, grey - grey.mean(2, keepdim=True)], 1))
        return as_maps(self.frames(as_frames(both)), x)

    def steps(self, maps: Tensor) -> Tensor:
        """From its last map to [B, T, dim]."""
        rows = mean_over_space(as_frames(maps)).view(maps.shape[0], -1, self.channels)
        return self.time(rows.mT).mT  # type: ignore[no-any-return]

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Steps count by a Hann window, since those at the ends have seen only half of their context."""
        maps, count = self.feature_map(x), x.shape[2]
        weights = (torch.arange(1, count + 1, device=x.device) * torch.pi / (count + 1)).sin().square()
        return maps, (functional.normalize(self.steps(maps), dim=2) * weights[:, None]).sum(1) / weights.sum()
