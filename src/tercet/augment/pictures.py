"""Picture pipelines: drawing a recipe's steps, and turning bytes into a model's input."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from tercet.augment import colour, policies, spatial, tone
from tercet.augment.plugged import PluggedOperation
from tercet.augment.stages import Operation, Stage, chunks, joined, run
from tercet.recipes import steps
from tercet.recipes.settings import Picture


class PicturePipeline:
    """With no steps, it only normalises."""

    def __init__(self, picture: Picture, pipeline: steps.Pipeline, device: torch.device) -> None:
        self._steps, self._per_frame = list(pipeline.values()), picture.per_frame
        if steps.Normalise() not in self._steps:
            self._steps.append(steps.Normalise())
        mean, std = (torch.tensor(values, device=device).view(3, 1, 1, 1) for values in (picture.mean, picture.std))
        self._normalise, self._device = partial(colour.normalise, mean=mean, std=std), device
        self._plugged = {
            id(step): PluggedOperation(step, device) for step in self._steps if isinstance(step, steps.PluggedStep)
        }

    def __call__(self, clips: Tensor, rng: Generator, total: int | None = None, first: int = 0) -> Tensor:
        """From [B, 3, T, H, W], as bytes or in 0..1, to new floats. They are those from `first` on, of `total`."""
        out = torch.empty(clips.shape, device=clips.device)
        for part, x in self.in_parts(clips, [self.draw(clips, rng, total, first)]):
            out[part] = x
        return out

    def draw(
        self, clips: Tensor, rng: Generator, total: int | None, first: int, flippable: NDArray[np.bool_] | None = None
    ) -> list[Stage]:
        """What happens to each of these clips. It is drawn for the whole batch, however that is divided."""
        draws = clips.shape[2] if self._per_frame else 1

        def partners(places: Tensor) -> Tensor:
            """Neighbours pair up, so that they stay together however the batch is divided."""
            clip, frame = places.flatten().long() // draws, places.flatten().long() % draws
            others = clips[((clip ^ 1) - first).clamp(0, len(clips) - 1)]
            if draws > 1:
                others = others[torch.arange(len(others), device=others.device), :, frame, None]
            return _in_unit_range(others)

        count, mine = (total or len(clips)) * draws, slice(first * draws, (first + len(clips)) * draws)
        stages = [
            stage._replace(key=(number, *stage.key)).of(mine)
            for number, step in enumerate(self._steps)
            for stage in self._draw(step, rng, count, partners)
        ]
        for stage in stages:
            if stage.operation is spatial.flip and flippable is not None:
                stage.chosen[:] &= flippable.repeat(draws)
        return stages

    def in_parts(self, clips: Tensor, drawn: Sequence[list[Stage]]) -> Iterator[tuple[slice, Tensor]]:
        """A few clips at a time. They may be several batches in turn, each with its draw, which saves launches."""
        draws = clips.shape[2] if self._per_frame else 1
        stages = joined(drawn, len(clips) // len(drawn) * draws)
        for part in chunks(clips):
            x = clips[part] if draws == 1 else clips[part].transpose(1, 2).flatten(0, 1)[:, :, None]
            x = run(stages, _in_unit_range(x), part.start * draws)
            yield part, x if draws == 1 else x[:, :, 0].unflatten(0, (-1, draws)).transpose(1, 2)

    def _draw(self, step: steps.Step, rng: Generator, count: int, partners: Operation) -> Sequence[Stage]:
        if isinstance(step, steps.Normalise):
            return [Stage(self._normalise, np.ones(count, bool))]
        if isinstance(step, steps.PluggedStep):
            return [self._plugged[id(step)].stage(rng, count)]
        chosen = rng.random(count) < step.p
        match step:
            case steps.Flip():
                return [Stage(spatial.flip, chosen)]
            case steps.Rotate():
                return [Stage(spatial.rotate_mirrored, chosen, [rng.uniform(-step.degrees, step.degrees, count)])]
            case steps.Grey():
                return [Stage(colour.grey, chosen)]
            case steps.Blur():
                stages: Iterable[Stage] = _blur(step, rng, count, self._device)
            case steps.Solarise():
                return [Stage(tone.solarise, chosen, [np.full(count, step.threshold)])]
            case steps.Cutout():
                sides = rng.integers(step.size, size=count) + 1
                return [Stage(spatial.cutout, chosen, [*rng.random((2, count)), sides])]
            case steps.StillOrMotion():
                still = rng.random(count) < 0.5
                stages = [Stage(spatial.only_still, still, key=(0,)), Stage(spatial.only_motion, ~still, key=(1,))]
            case steps.Jitter():
                stages = _jitter(step, rng, count)
            case steps.RandAugment():
                stages = policies.rand_augment(step, rng, count)
            case steps.AutoAugment():
                stages = policies.follow(policies.imagenet_policy(), policies.AUTO, rng, count)
            case steps.FastAutoAugment():
                stages = policies.follow(step.policy, policies.fast_set(partners), rng, count)
        return [stage._replace(chosen=stage.chosen & chosen) for stage in stages]


def _in_unit_range(clips: Tensor) -> Tensor:
    """A copy, which operations may overwrite."""
    x = clips.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    return x if clips.is_floating_point() else x.mul_(1 / 255)


def _blur(step: steps.Blur, rng: Generator, count: int, device: torch.device) -> Iterator[Stage]:
    """On a CPU, each sample gets only as much of the kernel as its sigma needs. The rest weighs about 1e-4."""
    sigma = rng.uniform(*step.sigma, count)
    kernels = np.minimum(2 * np.ceil(3.6 * sigma).astype(int) + 1, step.kernel)
    kernels = kernels if device.type == "cpu" else np.full(count, step.kernel)
    for kernel in np.unique(kernels).tolist():
        yield Stage(partial(spatial.blur, kernel=kernel), kernels == kernel, [sigma], (kernel,))


def _jitter(step: steps.Jitter, rng: Generator, count: int) -> Iterator[Stage]:
    factors: dict[Operation, float] = {
        colour.brightness: step.brightness,
        colour.contrast: step.contrast,
        colour.saturation: step.saturation,
    }
    draws = [(f, rng.uniform(max(0, 1 - amount), 1 + amount, count)) for f, amount in factors.items() if amount]
    if step.hue:
        draws.append((colour.hue, rng.uniform(-step.hue, step.hue, count)))
    for turn, choices in enumerate(rng.random((len(draws), count)).argsort(0)):
        for number, (operation, values) in enumerate(draws):
            yield Stage(operation, choices == number, [values], (turn, number))
