"""CrissCross's sound backbone (Table S6): ResNet-18 on one channel, here at any width and depth."""

from torch import Tensor, nn

from tercet.models.backbone import Backbone, channels_last, init_convolutions


class SoundResNet(Backbone):
    def __init__(self, width: int = 64, blocks: int = 2) -> None:
        from torchvision.models.resnet import BasicBlock  # torchvision takes seconds to import

        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(1, width, 7, 2, 3, bias=False),
            nn.BatchNorm2d(width),
            nn.MaxPool2d(3, 2, 1),
            nn.ReLU(inplace=True),
        )
        self.stages, self.dim = nn.Sequential(), width
        for stage in range(4):
            inputs, self.dim = self.dim, width << stage
            shortcut = nn.Sequential(nn.Conv2d(inputs, self.dim, 1, 2, bias=False), nn.BatchNorm2d(self.dim))
            first = BasicBlock(inputs, self.dim, 2, shortcut) if stage else BasicBlock(inputs, self.dim)
            self.stages.append(nn.Sequential(first, *(BasicBlock(self.dim, self.dim) for _ in range(blocks - 1))))
        self.channels = self.dim
        init_convolutions(self)

    def feature_map(self, x: Tensor) -> Tensor:
        return self.stages(self.stem(channels_last(x)))  # type: ignore[no-any-return]
