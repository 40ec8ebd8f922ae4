"""LGD-3D (Qiu et al., 2019): a ResNet with temporal convolutions, and a global vector that diffuses into its map.

Maps are kept as frames, [B * T, C, H, W] in channels-last order. That memory is also [B, C, T, H * W], so the
temporal convolutions are 2D ones too, and nothing is ever copied between the two.
"""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.errors import TercetError, suggest
from tercet.models.backbone import Backbone, along_time, as_frames, as_maps, channels_last, mean_over_space, stacked
from tercet.models.convolutions import TemporalConv
from tercet.models.timm_backbone import TimmBackbone
from tercet.recipes.settings import Picture

RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")


def _temporal(inputs: int, outputs: int, identity: bool) -> nn.Conv2d:
    """Tm, a 3x1x1 convolution that starts with no effect on the 2D network."""
    layer = TemporalConv(inputs, outputs)
    layer.weight.data = channels_last((nn.init.dirac_ if identity else nn.init.zeros_)(layer.weight.data))
    return layer


def _low_rank(inputs: int, outputs: int) -> nn.Sequential:
    rank = max(outputs // 16, 1)
    return nn.Sequential(nn.Linear(inputs, rank), nn.Linear(rank, outputs))


def _halve_time(x: Tensor, clips: int) -> Tensor:
    return along_time(lambda y: functional.max_pool2d(y, (2, 1), ceil_mode=True), x, clips)


class Extension(nn.Module):
    """What LGD adds to one residual block: a temporal convolution in the P3D form `kind`, and the diffusion."""

    def __init__(self, block: Any, kind: str) -> None:
        super().__init__()
        self._kind, self._bottleneck = kind, hasattr(block, "conv3")
        spatial, last = (block.conv2, block.conv3) if self._bottleneck else (block.conv1, block.conv2)
        inputs, outputs = block.conv1.in_channels, last.out_channels
        width = spatial.out_channels
        self.temporal = _temporal(spatial.in_channels if kind == "B" else width, width, identity=kind == "A")
        self.from_local, self.from_global = _low_rank(inputs, outputs), _low_rank(inputs, outputs)  # W_a and W_b
        self.to_local = _low_rank(outputs, outputs)  # W_c
        for tensor in self.to_local[1].parameters():
            nn.init.zeros_(tensor)

    def _middle(self, u: Tensor, spatial: Any, norm: Any, clips: int) -> Tensor:
        if self._kind == "A":
            y = norm(along_time(self.temporal, spatial(u), clips))
        elif self._kind == "B":
            stride = spatial.stride[0]
            y = norm(spatial(u) + along_time(self.temporal, channels_last(u[..., ::stride, ::stride]), clips))
        else:
            y = norm(spatial(u)).relu_()
            y = y + along_time(self.temporal, y, clips)
        return y.relu_()  # type: ignore[no-any-return]

    def forward(self, block: Any, x: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        """g' = ReLU(W_a avg(x) + W_b g), and x' = ReLU(R(x) + shortcut(x) + W_c g')."""
        clips = g.shape[0]
        g = (self.from_local(_average(x, clips)) + self.from_global(g)).relu_()
        if self._bottleneck:
            y = block.bn3(block.conv3(self._middle(block.bn1(block.conv1(x)).relu_(), block.conv2, block.bn2, clips)))
        else:
            y = block.bn2(block.conv2(self._middle(x, block.conv1, block.bn1, clips)))
        y += x if block.downsample is None else block.downsample(x)
        y += self.to_local(g).repeat_interleave(x.shape[0] // g.shape[0], 0)[..., None, None]
        return y.relu_(), g


def _average(x: Tensor, clips: int) -> Tensor:
    return mean_over_space(x).view(clips, -1, x.shape[1]).mean(1)


class Lgd(Backbone):
    """`flat` is the 2D ResNet. With its ImageNet weights loaded, a still clip gives that network's output."""

    def __init__(self, settings: Picture) -> None:
        super().__init__()
        if (name := settings.backbone.removeprefix("lgd/")) not in RESNETS:
            raise TercetError(f"LGD cannot be built on '{name}'. {suggest(name, RESNETS)}")
        self.flat = TimmBackbone(settings.model_copy(update={"backbone": f"timm/{name}"}))
        self.dim = self.channels = self.flat.dim
        self._cheap, stem = settings.layout == "cheap", self.flat.model.conv1
        kinds = itertools.cycle("ABC" if self._cheap else "A")
        self.extensions = nn.ModuleList(Extension(block, next(kinds)) for stage in self._stages() for block in stage)
        # The cheap stem is 4x7x7 with a stride of 4, but always leaves two steps in time if there are two frames.
        self._depth = min(4, max(settings.frames // 2, 1))
        if not self._cheap:
            self.stem_temporal = _temporal(stem.out_channels, stem.out_channels, identity=True)
        elif self._depth > 1:
            self.stem_others = nn.Parameter(torch.zeros(stem.out_channels, 3 * (self._depth - 1), 7, 7))

    def _stages(self) -> list[Any]:
        return [getattr(self.flat.model, f"layer{number}") for number in range(1, 5)]

    def _stem(self, x: Tensor) -> Tensor:
        model = self.flat.model
        if not self._cheap:
            y = along_time(self.stem_temporal, model.conv1(as_frames(x)), x.shape[0])
            return _halve_time(model.bn1(y), x.shape[0]).relu_()
        weight, before = model.conv1.weight, 3 * (self._depth // 2)
        if self._depth > 1:
            weight = torch.cat([self.stem_others[:, :before], weight, self.stem_others[:, before:]], 1)
        y = functional.conv2d(stacked(x, self._depth), weight, None, 2, 3)
        return model.maxpool(model.bn1(y)).relu_()  # type: ignore[no-any-return]

    def feature_map(self, x: Tensor) -> Tensor:
        y, extensions = self._stem(x), iter(self.extensions)
        g = _average(y, x.shape[0])
        for number, stage in enumerate(self._stages()):
            for block in stage:
                y, g = next(extensions)(block, y, g)
            if number == 0 and not self._cheap:
                y = _halve_time(y, x.shape[0])
        return as_maps(y, x)
