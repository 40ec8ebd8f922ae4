"""The (2+1)D convolutions, run as 2D ones. A CPU's 3D kernels reach a third of their speed."""

from torch import Tensor, nn
from torch.nn import functional

from tercet.models.backbone import as_frames, as_maps


def over_time(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """[B, I, T, H * W] through a padded kernel [O, I, 3, 1]."""
    if x.shape[2] == 1:  # the outer taps would see only padding
        return functional.conv2d(x, weight[:, :, 1:2], bias, (1, 1), (0, 0))
    return functional.conv2d(x, weight, bias, (stride, 1), (1, 0))


class TemporalConv(nn.Conv2d):
    """3x1x1, on clips seen as [B, C, T, H * W]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, (3, 1), padding=(1, 0), bias=False)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return over_time(input, weight, bias, 1)


class FlatConv3d(nn.Conv3d):
    """A Conv3d whose kernel is 1 x k x k or 3x1x1. In channels-last order, seeing it as a 2D one copies nothing."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # The gradient of an index or a slice is a copy into zeros, even if nothing is left out. `squeeze`'s is a view.
        if self.kernel_size[0] == 1:
            frames = as_frames(input if self.stride[0] == 1 else input[:, :, :: self.stride[0]])
            maps = functional.conv2d(frames, weight.squeeze(2), bias, self.stride[1:], self.padding[1:])
            return as_maps(maps, input)
        return over_time(input.flatten(3), weight.squeeze(4), bias, self.stride[0]).unflatten(3, input.shape[3:])  # type: ignore[no-any-return]
