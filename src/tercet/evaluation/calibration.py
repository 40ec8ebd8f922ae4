"""Setting batch-norm statistics from data, which turns an untrained network into a fair control."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from tercet.catalog.items import Item
from tercet.encoders.encoder import Encoder
from tercet.inference.engine import Engine
from tercet.inference.files import whole_items
from tercet.inference.reading import Stores
from tercet.inference.stretches import Windows
from tercet.recipes.settings import Inputs

_RECORDINGS, _PICTURES = 256, 2048
# A small batch understates the variance, so one has as many windows as fit in so many values, within these limits.
_VALUES, _FEWEST, _MOST = 8_000_000, 32, 256


def some(items: Sequence[Item], count: int) -> list[Item]:
    """A fixed random sample, shuffled so that no batch holds one class alone."""
    return [items[place] for place in np.random.default_rng(0).permutation(len(items))[:count].tolist()]


def calibration_sample(inputs: Inputs, modality: str, items: Sequence[Item]) -> tuple[list[Item], Windows]:
    """Pictures are cheap to read, so more are taken. A whitening, with a matrix to estimate, needs more too."""
    if all(item.info.still for item in items):
        return some(items, _PICTURES), Windows.of(inputs, [modality], 1)
    if inputs.by_modality[modality].backbone.endswith("convnet"):
        return some(items, 4 * _RECORDINGS), Windows.of(inputs, [modality], 4)
    return some(items, _RECORDINGS), Windows.of(inputs, [modality], 1)


def _batches(engine: Engine, items: Sequence[Item]) -> Iterator[Tensor]:
    waiting: list[Tensor] = []
    for job in engine.decoded(whole_items(engine.plan, items)):
        waiting += [x for _, _, x in engine.prepared(job)]
        count, values = sum(map(len, waiting)), sum(x.numel() for x in waiting)
        if count >= _MOST or (count >= _FEWEST and values >= _VALUES):
            yield torch.cat(waiting)
            waiting = []
    if sum(map(len, waiting)) > 1:
        yield torch.cat(waiting)


@torch.no_grad()
def calibrate(
    encoders: Sequence[Encoder], stores: Stores, items: Sequence[Item], plan: Windows, workers: int | None
) -> None:
    """Give each encoder's side for the plan's one modality the mean statistics of these items' windows."""
    [modality] = plan.parts
    modules = [module for encoder in encoders for module in encoder.tower(modality).modules()]
    momenta = {module: module.momentum for module in modules if isinstance(module, _BatchNorm)}
    seen = 0
    for x in _batches(Engine(plan, stores, encoders[0].device, workers), items) if momenta else ():
        seen += len(x)
        for norm in momenta:
            norm.train().momentum = len(x) / seen
        for encoder in encoders:
            encoder.encode(modality, x, encoder.spaces)
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum
