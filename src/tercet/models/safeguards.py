"""Keeping clear of the shapes for which oneDNN's bf16 convolution gives wrong weight gradients, and no error.

There are two, on a CPU with AVX-512 bf16 and PyTorch 2.14: a clip of two frames that is padded in time, and a padded
map that is narrower than the stride. Both are right when the zeros are part of the input.
"""

from torch import Tensor, nn
from torch.nn import functional
from torch.utils.hooks import RemovableHandle


class StemConv3d(nn.Conv3d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if input.shape[2] != 2:
            return functional.conv3d(input, weight, bias, self.stride, self.padding)
        time, *space = map(int, self.padding)
        longer = functional.pad(input, (0, 0, 0, 0, time, time))
        return functional.conv3d(longer, weight, bias, self.stride, (0, *space))


def _widened(layer: nn.Conv2d | nn.Conv3d, inputs: tuple[Tensor]) -> Tensor | None:
    """The output has one column either way."""
    short = layer.stride[-1] - inputs[0].shape[-1]
    return functional.pad(inputs[0], (0, short)) if short > 0 else None


def widen_narrow_maps(network: nn.Module) -> list[RemovableHandle]:
    layers = [each for each in network.modules() if isinstance(each, nn.Conv2d | nn.Conv3d) and each.stride[-1] > 1]
    padded = [layer for layer in layers if 0 < 2 * int(layer.padding[-1]) < layer.kernel_size[-1]]
    return [layer.register_forward_pre_hook(_widened) for layer in padded]
