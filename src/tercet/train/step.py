"""One optimiser step."""

import copy
import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tercet.errors import TercetError
from tercet.loading.loader import Batch
from tercet.methods import build_method
from tercet.methods.base import Clock, Method, Output
from tercet.models.safeguards import widen_narrow_maps
from tercet.models.sharing import SharedNorms
from tercet.recipes.settings import Recipe
from tercet.runtime import ranks
from tercet.runtime.hardware import autocast, choosing_kernels, reusing_memory, seed_device
from tercet.train.optimiser import Optimiser
from tercet.train.prefetch import Feed, overlapped

# Weights. So light a model costs about as much as its batches, and leaves half the threads to the loader. Otherwise
# each of its many short operations would wait for a core that the loader holds.
_LIGHT = 3_000_000


class Stepper:
    """Nothing in a step waits for the device, so the host can run ahead of it."""

    def __init__(self, method: Method, recipe: Recipe, device: torch.device) -> None:
        self.method, self._recipe, self._device = method.to(device).train(), recipe, device
        self.optimiser = Optimiser(method, recipe.optimiser, recipe.train.batch_size or 1)
        self.rate = 0.0
        self.skipped = self.skipped_in_a_row = torch.zeros((), device=device)  # steps with a NaN
        self._forward: nn.Module = method
        self._trial = copy.deepcopy(method) if ranks.count() > 1 else None

    def _share(self, trial: Method, batch: Batch) -> None:
        """Looking for unused weights at every step waits for the device, so a copy shows once if there are any."""
        with autocast(self._device, self._recipe.train.precision), SharedNorms():
            loss = trial(batch).loss
        loss.backward()
        skips = trial.skips_weights or any(w.requires_grad and w.grad is None for w in trial.parameters())
        # Buffers stay equal by themselves, since batch norm is synchronised.
        options: dict[str, Any] = {"forward_sync_buffers": False, "find_unused_parameters": ranks.either(skips)[0]}
        self._forward = DistributedDataParallel(self.method, process_group=ranks.group(), **options)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a series of steps. Compiling ends with it, since any other use has shapes of its own."""
        with ExitStack() as stack:
            stack.enter_context(reusing_memory(self._device))
            if self._recipe.method.kind != "detect":  # whose pictures differ in size
                stack.enter_context(choosing_kernels())
            is_light = sum(weight.numel() for weight in self.method.parameters()) < _LIGHT
            if self._device.type == "cpu" and is_light and self.method.has_a_loader:
                stack.callback(torch.set_num_threads, threads := torch.get_num_threads())
                torch.set_num_threads(max(threads // 2, 1))
            if self._device.type == "cpu" and self._recipe.train.precision == "bf16":
                for hook in widen_narrow_maps(self.method):
                    stack.enter_context(hook)
            for network in self.method.networks() if self._recipe.train.compile else ():
                network.forward = torch.compile(network.forward, dynamic=False)
                stack.callback(delattr, network, "forward")
            yield

    def _statistics(self) -> list[Tensor]:
        """What a forward pass may change, and a skipped step has to put back."""
        buffers = (pair for pair in self.method.named_buffers() if not pair[0].startswith("label_space."))
        return [buffer for _, buffer in buffers if buffer.is_floating_point()]

    def _pass(self, batch: Batch, last: bool) -> Output:
        """Forward and backward. Only the batch's last part exchanges gradients."""
        train, shared = self._recipe.train, self._forward is not self.method
        with self._forward.no_sync() if shared and not last else nullcontext():  # type: ignore[operator]
            with autocast(self._device, train.precision), SharedNorms() if shared else nullcontext():
                output = self._forward(batch)
            if not (isinstance(output, Output) and all(map(torch.is_tensor, (output.loss, *output.terms.values())))):
                raise TercetError("A method's forward must give Output(loss, terms, embeddings), all of tensors.")
            (output.loss / train.accumulate).backward()
        return output

    def __call__(self, batches: Iterator[Batch], clock: Clock) -> Output:
        """The loss and its terms, averaged over the batch's parts, and the last part's embeddings."""
        train = self._recipe.train
        if self._trial is not None:
            batches = itertools.chain([first := next(batches)], batches)
            self._share(self._trial, first)
            self._trial = None
        # Dropout then depends on the step alone, and a checkpoint needs no generator's state.
        seed_device(self._device, hash((self._recipe.seed, clock.step, ranks.rank())) % 2**32)
        self.method.before_step(clock)
        sums: dict[str, Tensor] = {}
        before = self._statistics()
        kept = torch.cat([x.flatten() for x in before]) if before else None
        for part, batch in enumerate(itertools.islice(batches, train.accumulate), 1):
            output = self._pass(batch, part == train.accumulate)
            for name, value in {"loss": output.loss, **output.terms}.items():
                sums[name] = sums.get(name, 0) + value.detach() / train.accumulate
        # Gradients are the same on every rank by now, so a NaN on one makes them all skip the step.
        gradients = [weight.grad for weight in self.method.parameters() if weight.grad is not None]
        skip = ~torch.stack(torch.foreach.norm(gradients)).sum().isfinite()
        self.method.before_update(clock)
        self.rate = self.optimiser.step(clock, skip)
        self.method.after_update(clock)
        if kept is not None:
            after = self._statistics()
            chosen = kept.where(skip, torch.cat([x.flatten() for x in after])).split([x.numel() for x in after])
            torch.foreach.copy_(after, [values.view(x.shape) for values, x in zip(chosen, after, strict=True)])
        self.skipped, self.skipped_in_a_row = self.skipped + skip, (self.skipped_in_a_row + 1) * skip
        return Output(sums.pop("loss"), sums, {name: z.detach() for name, z in output.embeddings.items()})


def seconds_per_step(recipe: Recipe, feed: Feed, device: torch.device, patience: float) -> float:
    """Timed on a network of its own, for about `patience` seconds after warming up."""
    stepper, clock = Stepper(build_method(recipe), recipe, device), Clock(0, 1, 1)
    with closing(overlapped(feed, device).batches()) as batches, stepper.running():
        for seconds in (patience / 4, patience):
            began, count = time.perf_counter(), 0
            while not count or ranks.either(time.perf_counter() - began < seconds)[0]:
                stepper(batches, clock).loss.item()
                count += 1
        return max(ranks.each((time.perf_counter() - began) / count))


def bytes_kept(method: Method, recipe: Recipe, batch: Batch, device: torch.device) -> int:
    """The memory that a forward pass holds on to for the backward pass."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with (
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
        autocast(device, recipe.train.precision),
    ):
        method(batch)
    return sum(kept.values())
