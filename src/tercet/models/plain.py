"""A user's plain `nn.Module` as a backbone."""

import torch
from torch import Tensor, nn

from tercet.errors import TercetError, first_line
from tercet.models.backbone import Backbone
from tercet.recipes import plugged
from tercet.recipes.settings import Picture, Sound


class PlainBackbone(Backbone):
    """It has no map, so its output stands for one of a single cell."""

    def __init__(self, settings: Picture | Sound) -> None:
        super().__init__()
        self._name = settings.backbone
        self.module = plugged.built(self._name, settings.options)
        if not isinstance(self.module, nn.Module):
            raise TercetError(f"{self._name} must give an nn.Module.")
        x = torch.zeros(2, *settings.shape)
        try:
            with torch.no_grad():
                output = self.module.eval()(x)
        except (RuntimeError, ValueError) as error:
            raise TercetError(f"{self._name} cannot take an input of {list(x.shape)}: {first_line(error)}") from error
        if not (isinstance(output, Tensor) and output.ndim == 2 and len(output) == 2):
            raise TercetError(f"{self._name} must turn an input of {list(x.shape)} into a tensor of [2, D].")
        self.dim = self.channels = output.shape[1]
        self.train()

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        vector: Tensor = self.module(x)
        return vector.view(*vector.shape, *[1] * (x.ndim - 2)), vector

    def feature_map(self, x: Tensor) -> Tensor:
        raise TercetError(f"This needs a backbone's last map, and {self._name} gives only vectors.")
