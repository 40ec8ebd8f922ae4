"""A small plain ConvNet, for learning from pictures or spectrograms in minutes on a CPU."""

import torch
from torch import Tensor, nn

from tercet import ranks
from tercet.models.backbone import Backbone, as_frames, as_maps, init_convolutions, stacked

_RIDGE = 0.2  # keeps the weakest directions, which are mostly noise, from being blown up
_MOTION_GAIN = 3.0  # brings the differences between frames to about the size of a frame's own values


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
            with torch.no_grad():
                exact = x.double()  # which autocast leaves alone
                self.correlation.lerp_(ranks.mean((exact.T @ exact).float() / len(x)), self.momentum or 0.0)
                identity = torch.eye(len(self.matrix), device=x.device)
                upper = torch.linalg.cholesky_ex(self.correlation + _RIDGE * identity, upper=True).L
                self.matrix = torch.linalg.solve_triangular(upper, identity, upper=True)
        return x @ self.matrix


class ConvNet(Backbone):
    """Four stages, each of which halves the picture. The output is every stage's mean, whitened.

    So shallow a network has a few loud directions, such as overall colour, which would otherwise decide every distance.
    """

    def __init__(self, channels: int, width: int, blocks: int, depth: int = 1) -> None:
        """With a `depth`, it takes runs of that many frames at once: the first, and how the others differ."""
        super().__init__()
        self._depth, channels = depth, channels * depth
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

    def _maps(self, x: Tensor) -> list[Tensor]:
        maps = [as_frames(x) if self._depth == 1 else stacked(x, self._depth)]
        if self._depth > 1:
            first, later, earlier = maps[0][:, :3], maps[0][:, 3:], maps[0][:, :-3]
            maps = [torch.cat([first, _MOTION_GAIN * (later - earlier)], 1)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def feature_map(self, x: Tensor) -> Tensor:
        return as_maps(self._maps(x)[-1], x)

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        maps = self._maps(x)
        last = as_maps(maps[-1], x)
        means = torch.cat([each.mean((2, 3)) for each in [*maps[:-1], as_frames(last)]], 1)
        return last, self.whitening(means.view(x.shape[0], -1, self.dim).mean(1))
