"""A feature pyramid on a timm backbone, for a detector."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from tercet.errors import TercetError
from tercet.models.backbone import Backbone, channels_last
from tercet.models.timm_backbone import TimmBackbone


def _rescaler(width: int, stride: int, wanted: int) -> nn.Module:
    """From a ViT's one stride to a level's."""
    if stride < wanted:
        return nn.MaxPool2d(wanted // stride, ceil_mode=True)
    layers: list[nn.Module] = []
    while stride > wanted:
        layers += [nn.GroupNorm(1, width), nn.GELU(), nn.ConvTranspose2d(width, width, 2, 2)]
        stride //= 2
    return nn.Sequential(*layers[2:])


class Pyramid(nn.Module):
    """Maps at strides 4 to 64, from a ConvNet's four stages, or from four equal groups of a ViT's blocks."""

    def __init__(self, backbone: Backbone, width: int) -> None:
        super().__init__()
        if not isinstance(backbone, TimmBackbone) or not hasattr(backbone.model, "forward_intermediates"):
            raise TercetError(
                "Detection needs one of timm's backbones, such as a ResNet or a ViT. The tiny size has none."
            )
        if backbone.fixed_size:
            raise TercetError("Detection needs a backbone that takes pictures of any size, and this one does not.")
        self._model = [backbone.model]  # in a list, so that the method alone owns and stores its weights
        levels = backbone.model.feature_info
        if len({level["reduction"] for level in levels}) == 1:
            self._indices = sorted({max(len(levels) * group // 4 - 1, group - 1) for group in range(1, 5)})
        else:
            self._indices = list(range(len(levels)))[-4:]
        chosen = [levels[index] for index in self._indices]
        self.rescalers = nn.ModuleList(
            _rescaler(level["num_chs"], level["reduction"], 4 << number) for number, level in enumerate(chosen)
        )
        self.fpn = FeaturePyramidNetwork([level["num_chs"] for level in chosen], width, LastLevelMaxPool())
        self.out_channels, self.low_precision = width, False

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.low_precision):
            maps = self._model[0].forward_intermediates(
                channels_last(x), indices=self._indices, intermediates_only=True
            )
            levels = zip(self.rescalers, maps, strict=True)
            fused = self.fpn(OrderedDict((str(n), rescale(each)) for n, (rescale, each) in enumerate(levels)))
        return OrderedDict((name, each.float()) for name, each in fused.items())
