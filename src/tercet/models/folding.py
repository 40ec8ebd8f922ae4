"""A faster copy of a ConvNet for inference, with each batch norm folded into the convolution before it."""

import copy
import itertools

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from tercet.models.backbone import channels_last


@torch.no_grad()
def folded(network: nn.Module, example: Tensor) -> nn.Module:
    """Neighbours in a module need not feed one another, so the copy is used only if it gives the same output."""
    if not any(isinstance(module, nn.BatchNorm2d) for module in network.modules()):
        return network
    faster = copy.deepcopy(network)
    for module in list(faster.modules()):
        for (first, convolution), (second, norm) in itertools.pairwise(list(module.named_children())):
            is_pair = isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            if is_pair and convolution.out_channels == norm.num_features:
                fused = fuse_conv_bn_eval(convolution, norm)  # type: ignore[type-var,arg-type]
                fused.weight.data = channels_last(fused.weight.data)  # type: ignore[arg-type]
                module.set_submodule(first, fused)
                module.set_submodule(second, getattr(norm, "act", nn.Identity()))  # timm's norms hold their activation
    expected = network(example)
    return faster if (faster(example) - expected).norm() < 1e-3 * expected.norm() else network
