"""A forward and backward pass as a CUDA graph. MVMA's has thousands of kernels, each quicker to run than to launch."""

from collections.abc import Callable

import torch
from torch import nn

from tercet.loading.loader import Batch
from tercet.methods.base import Output
from tercet.recipes.settings import Recipe
from tercet.runtime import ranks

# A graph repeats kernels and runs no Python. These are known to do the same at every step, and never to wait.
_METHODS, _BACKBONES = ("crisscross", "mvma"), ("r2plus1d", "resnet", "timm/resnet")


def can_be_replayed(recipe: Recipe, device: torch.device) -> bool:
    is_one_pass = ranks.count() == 1 and recipe.train.accumulate == 1 and not recipe.train.compile
    backbones = [part.backbone for part in recipe.by_modality.values()]
    is_known = recipe.method.kind in _METHODS and all(name.startswith(_BACKBONES) for name in backbones)
    has_room = not recipe.train.score_every  # a graph never lends its memory to other work
    return device.type == "cuda" and is_one_pass and is_known and has_room


class Replay:
    """Stands in for `run`, on batches of the same shapes. `run` must have run before, to choose its kernels."""

    def __init__(self, run: Callable[[Batch], Output], model: nn.Module, batch: Batch, device: torch.device) -> None:
        self._batch = {name: x.clone() for name, x in batch.items()}
        self._graph = torch.cuda.CUDAGraph()
        # Another thread goes on uploading meanwhile. Streams are reused, and at this priority none is its own.
        stream = torch.cuda.Stream(device, priority=-1)
        with torch.cuda.device(device), torch.cuda.graph(self._graph, None, stream, "thread_local"):
            self._output = run(self._batch)
        self._gradients = [(weight, weight.grad) for weight in model.parameters()]

    def __call__(self, batch: Batch) -> Output:
        """The next call overwrites its result."""
        for name, x in self._batch.items():
            x.copy_(batch[name].view_as(x))
        self._graph.replay()
        for weight, gradient in self._gradients:  # which the optimiser has let go of
            weight.grad = gradient
        return self._output
