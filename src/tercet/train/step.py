"""One optimiser step."""

import itertools
import time
from collections.abc import Iterator
from contextlib import closing

import torch
from torch import Tensor

from tercet.data.loader import Batch
from tercet.hardware import autocast
from tercet.methods import build_method
from tercet.methods.base import Clock, Method, Output
from tercet.recipes.settings import Recipe
from tercet.train.optimiser import Optimiser
from tercet.train.prefetch import Feed, overlapped


class Stepper:
    """Nothing in a step waits for the device, so the host can run ahead of it."""

    def __init__(self, method: Method, recipe: Recipe, device: torch.device) -> None:
        self.method, self._recipe, self._device = method.to(device).train(), recipe, device
        self.optimiser = Optimiser(method, recipe.optimiser, recipe.train.batch_size or 1)
        self.rate = 0.0

    def __call__(self, batches: Iterator[Batch], clock: Clock) -> Output:
        """The loss and its terms, averaged over the batch's parts, and the last part's embeddings."""
        train = self._recipe.train
        # Dropout then depends on the step alone, and a checkpoint needs no generator's state.
        cuda = self._device.type == "cuda"
        generator = torch.cuda.default_generators[self._device.index or 0] if cuda else torch.default_generator
        generator.manual_seed(hash((self._recipe.seed, clock.step)) % 2**32)
        self.method.before_step(clock)
        sums: dict[str, Tensor] = {}
        for batch in itertools.islice(batches, train.accumulate):
            with autocast(self._device, train.precision):
                output: Output = self.method(batch)
            (output.loss / train.accumulate).backward()
            for name, value in {"loss": output.loss, **output.terms}.items():
                sums[name] = sums.get(name, 0) + value.detach() / train.accumulate
        self.method.before_update(clock)
        self.rate = self.optimiser.step(clock)
        self.method.after_update(clock)
        return Output(sums.pop("loss"), sums, {name: z.detach() for name, z in output.embeddings.items()})


def seconds_per_step(recipe: Recipe, feed: Feed, device: torch.device, patience: float) -> float:
    """Timed on a network of its own, for about `patience` seconds after warming up."""
    stepper, clock = Stepper(build_method(recipe), recipe, device), Clock(0, 1, 1)
    with closing(overlapped(feed, device).batches()) as batches:
        for seconds in (patience / 4, patience):
            began, count = time.perf_counter(), 0
            while not count or time.perf_counter() - began < seconds:
                stepper(batches, clock).loss.item()
                count += 1
        return (time.perf_counter() - began) / count


def bytes_kept(recipe: Recipe, batch: Batch, device: torch.device) -> int:
    """The memory that a forward pass holds on to for the backward pass."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with (
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
        autocast(device, recipe.train.precision),
    ):
        build_method(recipe).to(device)(batch)
    return sum(kept.values())
