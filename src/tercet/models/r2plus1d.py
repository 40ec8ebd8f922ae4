"""CrissCross's video backbone (Table S5), a lighter R(2+1)D-18 than torchvision's."""

from torch import Tensor, nn

from tercet.models.backbone import Backbone, as_frames, as_maps, channels_last, init_convolutions
from tercet.models.convolutions import FlatConv3d
from tercet.models.safeguards import StemConv3d


class _PoolAndRelu(nn.MaxPool2d):
    """In this order, which gives the same for less work. A CPU's autocast would take a 3D pooling into fp32."""

    def forward(self, input: Tensor) -> Tensor:
        return as_maps(super().forward(as_frames(input)).relu_(), input)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.spatial1 = FlatConv3d(inputs, width, (1, 3, 3), (1, stride, stride), (0, 1, 1), bias=False)
        self.temporal1 = FlatConv3d(width, width, (3, 1, 1), (stride, 1, 1), (1, 0, 0), bias=False)
        self.spatial2 = FlatConv3d(width, width, (1, 3, 3), 1, (0, 1, 1), bias=False)
        self.temporal2 = FlatConv3d(width, width, (3, 1, 1), 1, (1, 0, 0), bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm3d(width) for _ in range(4))
        self.shortcut = FlatConv3d(inputs, width, 1, stride, bias=False) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.norms[0](self.spatial1(x)).relu_()
        y = self.norms[1](self.temporal1(y)).relu_()
        y = self.norms[2](self.spatial2(y)).relu_()
        return self.norms[3](self.temporal2(y) + self.shortcut(x)).relu_()  # type: ignore[no-any-return]


class R2Plus1D(Backbone):
    def __init__(self, width: int = 64, blocks: int = 2) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            StemConv3d(3, width, (3, 7, 7), (1, 2, 2), (1, 3, 3), bias=False),
            nn.BatchNorm3d(width),
            _PoolAndRelu(3, 2, 1),
        )
        self.stages, self.dim = nn.Sequential(), width
        for stage in range(4):
            first = Block(self.dim, width << stage, 2 if stage else 1)
            self.dim = width << stage
            self.stages.append(nn.Sequential(first, *(Block(self.dim, self.dim, 1) for _ in range(blocks - 1))))
        self.channels = self.dim
        init_convolutions(self)

    def feature_map(self, x: Tensor) -> Tensor:
        return self.stages(self.stem(channels_last(x)))  # type: ignore[no-any-return]
