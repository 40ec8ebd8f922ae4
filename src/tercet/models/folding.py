"""A faster copy of a network for inference, with each batch norm folded into the convolution before it."""

import copy
import itertools
from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from tercet.models.backbone import channels_last
from tercet.models.convolutions import FlatConv3d
from tercet.models.safeguards import StemConv3d

_CONVOLUTIONS = (nn.Conv2d, FlatConv3d, StemConv3d)


def _pairs(module: nn.Module) -> list[tuple[str, str]]:
    """The children that are known to feed one another, and nothing else."""
    names = [name for name, _ in module.named_children()]
    if isinstance(module, nn.Sequential):
        return list(itertools.pairwise(names))
    if type(module).__name__ in ("BasicBlock", "Bottleneck", "ResNet") and type(module).__module__.endswith(".resnet"):
        return [(f"conv{number}", f"bn{number}") for number in (1, 2, 3) if f"bn{number}" in names]
    return list(getattr(module, "foldable", ()))


@torch.no_grad()
def folded[Network: nn.Module](network: Network) -> Network:
    network = copy.deepcopy(network).eval()
    # LGD puts a temporal convolution between its ResNet's convolutions and their norms.
    spared = {inner for module in network.modules() if hasattr(module, "extensions") for inner in module.modules()}
    for module in [module for module in network.modules() if module not in spared]:
        for first, second in _pairs(module):
            convolution, norm = module.get_submodule(first), module.get_submodule(second)
            if type(convolution) in _CONVOLUTIONS and type(norm) in (nn.BatchNorm2d, nn.BatchNorm3d):
                fused: Any = fuse_conv_bn_eval(convolution, norm)  # type: ignore[type-var,arg-type]
                fused.weight.data = channels_last(fused.weight.data)
                module.set_submodule(first, fused)
                module.set_submodule(second, nn.Identity())
    return network
