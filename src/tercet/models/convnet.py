"""A small plain ConvNet, for learning from pictures or spectrograms in minutes on a CPU."""

from torch import Tensor, nn

from tercet.models.backbone import Backbone, as_frames, as_maps, init_convolutions


class ConvNet(Backbone):
    def __init__(self, channels: int, width: int, blocks: int) -> None:
        """Four stages, each of which halves the picture. The last two have `blocks` convolutions."""
        super().__init__()
        self.layers, self.dim = nn.Sequential(), channels
        for stage in range(4):
            for block in range(blocks if stage > 1 else 1):
                convolution = nn.Conv2d(self.dim, width << stage, 3, 1 if block else 2, 1, bias=False)
                self.dim = width << stage
                self.layers.extend([convolution, nn.BatchNorm2d(self.dim), nn.ReLU(inplace=True)])
        init_convolutions(self)

    def feature_map(self, x: Tensor) -> Tensor:
        return as_maps(self.layers(as_frames(x)), x)
