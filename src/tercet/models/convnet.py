"""A small plain ConvNet, for learning from pictures or spectrograms in minutes on a CPU."""

import torch
from torch import Tensor, nn

from tercet.models.backbone import Backbone, as_frames, as_maps, init_convolutions

_RIDGE = 0.2  # keeps the weakest directions, which are mostly noise, from being blown up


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
                self.correlation.lerp_((exact.T @ exact).float() / len(x), self.momentum or 0.0)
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
        self.dim = sum(widths)
        self.whitening = Whitening(self.dim)
        init_convolutions(self)

    def _maps(self, x: Tensor) -> list[Tensor]:
        maps = [as_frames(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def feature_map(self, x: Tensor) -> Tensor:
        return as_maps(self._maps(x)[-1], x)

    def forward(self, x: Tensor) -> Tensor:
        means = torch.cat([each.mean((2, 3)) for each in self._maps(x)], 1)
        return self.whitening(means.view(len(x), -1, self.dim).mean(1))  # type: ignore[no-any-return]
