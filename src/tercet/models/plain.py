"""A user's plain `nn.Module` as a backbone."""

import torch
from torch import Tensor, nn

from tercet.errors import TercetError, first_line
from tercet.models.backbone import Backbone
from tercet.recipes import plugged
from tercet.recipes.settings import Picture, Sound


@torch.no_grad()
def width_of(module: nn.Module, name: str, x: Tensor) -> int:
    """That of its output, from a trial on the batch `x`. It is left in eval mode."""
    try:
        output = module.eval()(x)
    except (RuntimeError, ValueError) as error:
        raise TercetError(f"{name} cannot take an input of {list(x.shape)}: {first_line(error)}") from error
    if not (isinstance(output, Tensor) and output.ndim == 2 and len(output) == len(x)):
        raise TercetError(f"{name} must turn an input of {list(x.shape)} into a tensor of [{len(x)}, D].")
    return output.shape[1]


class PlainBackbone(Backbone):
    """It has no map, so its output stands for one of a single cell."""

    def __init__(self, settings: Picture | Sound) -> None:
        super().__init__()
        self._name = settings.backbone
        self.module = plugged.built(self._name, settings.options)
        if not isinstance(self.module, nn.Module):
            raise TercetError(f"{self._name} must give an nn.Module.")
        self.dim = self.channels = width_of(self.module, self._name, torch.zeros(2, *settings.shape))
        self.train()

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        vector: Tensor = self.module(x)
        return vector.view(*vector.shape, *[1] * (x.ndim - 2)), vector

    def feature_map(self, x: Tensor) -> Tensor:
        raise TercetError(f"This needs a backbone's last map, and {self._name} gives only vectors.")
