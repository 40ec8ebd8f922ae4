"""A small plain ConvNet, for learning from pictures or spectrograms in minutes on a CPU."""

import torch
from torch import Tensor, nn

from tercet.models.backbone import Backbone, as_frames, as_maps, filled, init_convolutions, mean_over_space
from tercet.runtime import ranks
from tercet.runtime.hardware import in_full_precision

_RIDGE = 0.2  # keeps the weakest directions, which are mostly noise, from being blown up
_MOTION_GAIN = 3.0  # brings the difference between two frames to about the size of a frame


class Whitening(nn.BatchNorm1d):
    """A batch norm that also removes the correlations between features, by their running estimate."""

    correlation: Tensor
    matrix: Tensor

    def __init__(self, features: int) -> None:
        super().__init__(features, affine=False, momentum=0.02)
        self.register_buffer("correlation", torch.eye(features))
        self.register_buffer("matrix", torch.eye(features))

    def forward(self, input: Tensor) -> Tensor:
        x = super().forward(input)
        if self.training:
            with torch.no_grad(), in_full_precision(x.device):
                exact = x.float()
                self.correlation.lerp_(ranks.mean(exact.T @ exact / len(x)), self.momentum or 0.0)
                identity = torch.eye(len(self.matrix), device=x.device)
                upper = torch.linalg.cholesky_ex(self.correlation + _RIDGE * identity, upper=True).L
                self.matrix = torch.linalg.solve_triangular(upper, identity, upper=True)
        return x @ self.matrix


class ConvNet(Backbone):
    """Four stages, each of which halves the picture. The output is every stage's mean, whitened.

    So shallow a network has a few loud directions, such as overall colour, which would otherwise decide every distance.
    """

    def __init__(self, channels: int, width: int, blocks: int) -> None:
        super().__init__()
        self.stages, widths = nn.ModuleList(), [width << stage for stage in range(4)]
        for inputs, outputs in zip([channels, *widths], widths, strict=False):
            layers = nn.Sequential()
            for block in range(blocks):
                convolution = nn.Conv2d(outputs if block else inputs, outputs, 3, 1 if block else 2, 1, bias=False)
                layers.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
            self.stages.append(layers)
        self.dim, self.channels = sum(widths), widths[-1]
        self.whitening = Whitening(self.dim)
        init_convolutions(self)

    def _input(self, x: Tensor) -> Tensor:
        return as_frames(x)

    def _output(self, means: Tensor) -> Tensor:
        return means

    def _maps(self, x: Tensor) -> list[Tensor]:
        maps = [self._input(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def feature_map(self, x: Tensor) -> Tensor:
        return as_maps(self._maps(x)[-1], x)

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        maps = self._maps(x)
        last = as_maps(maps[-1], x)
        means = torch.cat([mean_over_space(each) for each in [*maps[:-1], as_frames(last)]], 1)
        return last, self.whitening(self._output(means.view(x.shape[0], -1, self.dim).mean(1)))


class QuickConvNet(ConvNet):
    """The same, with a square root on the means, so that a feature's presence counts for more than its amount.

    With `pairs` it takes a clip's frames two at a time, as the first and their difference.
    """

    def __init__(self, channels: int, width: int, blocks: int, pairs: bool = False) -> None:
        super().__init__(channels * (1 + pairs), width, blocks)
        self._pairs = pairs

    def _input(self, x: Tensor) -> Tensor:
        if not self._pairs:
            return as_frames(x)
        x = filled(x, 2)
        return as_frames(torch.cat([x[:, :, ::2], _MOTION_GAIN * (x[:, :, 1::2] - x[:, :, ::2])], 1))

    def _output(self, means: Tensor) -> Tensor:
        return (means + 0.01).sqrt()
