"""A plugin's augmentation as a stage."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from tercet.augment.stages import Stage
from tercet.errors import TercetError
from tercet.recipes import plugged
from tercet.recipes.steps import PluggedStep

_DRAWS = 4


class PluggedOperation:
    """It gets each sample's random numbers from Tercet, so a run is the same on any ranks, and after a resume."""

    def __init__(self, step: PluggedStep, device: torch.device) -> None:
        self._step, self._own = step, plugged.built(step.op, step.model_extra or {})
        if isinstance(self._own, nn.Module):
            self._own.to(device)

    def stage(self, rng: Generator, count: int) -> Stage:
        chosen = rng.random(count) < self._step.p
        return Stage(self._apply, chosen, list(rng.random((getattr(self._own, "draws", _DRAWS), count), np.float32)))

    @torch.no_grad()
    def _apply(self, x: Tensor, *draws: Tensor) -> Tensor:
        result = self._own(x, torch.stack(draws, 1).flatten(1) if draws else x.new_zeros(len(x), 0))
        if not (isinstance(result, Tensor) and result.shape == x.shape):
            raise TercetError(f"{self._step.op} must give a tensor of the shape that it gets, {list(x.shape)}.")
        return result.to(x.dtype).contiguous()
