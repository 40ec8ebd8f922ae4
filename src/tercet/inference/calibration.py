"""Setting batch-norm statistics from data, which turns an untrained network into a fair control."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from tercet.data.corpus import Corpus
from tercet.data.items import Item
from tercet.data.views import Windows
from tercet.data.windows import window_batches
from tercet.methods.base import BACKBONE, Method
from tercet.recipes.settings import Recipe

_RECORDINGS, _PICTURES, _BATCH = 256, 2048, 32


def some(items: Sequence[Item], count: int) -> list[Item]:
    """A fixed random sample, shuffled so that no batch holds one class alone."""
    return [items[place] for place in np.random.default_rng(0).permutation(len(items))[:count].tolist()]


def calibration_sample(recipe: Recipe, modalities: Sequence[str], items: Sequence[Item]) -> tuple[list[Item], Windows]:
    """Pictures are cheap to read, so more are taken. A whitening, with a matrix to estimate, needs more too."""
    if all(item.info.still for item in items):
        return some(items, _PICTURES), Windows.of(recipe, modalities)
    plan = Windows.of(recipe, modalities)
    if any(part and part.backbone.endswith("convnet") for part in (plan.picture, plan.sound)):
        return some(items, 4 * _RECORDINGS), Windows.of(recipe, modalities, 4)
    return some(items, _RECORDINGS), plan


@torch.no_grad()
def calibrate(
    methods: Sequence[Method], corpus: Corpus, plan: Windows, device: torch.device, workers: int | None
) -> None:
    """Give each network the mean statistics of the corpus's windows, and leave it in eval mode."""
    norms = {
        m: m.momentum for method in methods for m in method.to(device).eval().modules() if isinstance(m, _BatchNorm)
    }
    waiting: list[dict[str, Tensor]] = []
    seen = 0

    def absorb() -> None:
        nonlocal seen
        inputs = {name: torch.cat([views[name].flatten(0, 1) for views in waiting]) for name in waiting[0]}
        waiting.clear()
        if (size := min(map(len, inputs.values()))) < 2:
            return
        seen += size
        for norm in norms:
            norm.train().momentum = size / seen
        for method in methods:
            for modality, x in inputs.items():
                method.encode(modality, x, (BACKBONE, *method.spaces()))

    for chunk in window_batches(corpus, plan, device, workers) if norms else ():
        waiting += [chunk.views] if chunk.items else []
        if sum(len(x) * x.shape[1] for views in waiting for x in views.values()) >= _BATCH:
            absorb()
    if waiting:
        absorb()
    for norm, momentum in norms.items():
        norm.eval().momentum = momentum
