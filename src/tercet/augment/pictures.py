"""Picture pipelines: drawing a recipe's steps, and turning bytes into a model's input."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from tercet.augment import colour, policies, spatial, tone
from tercet.augment.stages import Operation, Stage, chunks, run
from tercet.recipes import steps
from tercet.recipes.settings import Picture


class PicturePipeline:
    """With no steps, it only normalises."""

    def __init__(self, picture: Picture, pipeline: steps.Pipeline, device: torch.device) -> None:
        self._steps, self._per_frame = list(pipeline.values()), picture.per_frame
        if steps.Normalise() not in self._steps:
            self._steps.append(steps.Normalise())
        mean, std = (torch.tensor(values, device=device).view(3, 1, 1, 1) for values in (picture.mean, picture.std))
        self._normalise = partial(colour.normalise, mean=mean, std=std)

    def __call__(self, clips: Tensor, rng: Generator, total: int | None = None, first: int = 0) -> Tensor:
        """uint8 [B, 3, T, H, W] to float. The clips are those from `first` on, in a batch of `total`."""
        out = torch.empty(clips.shape, device=clips.device)
        for part, x in self.in_parts(clips, rng, total, first):
            out[part] = x
        return out

    def in_parts(
        self, clips: Tensor, rng: Generator, total: int | None, first: int, flippable: NDArray[np.bool_] | None = None
    ) -> Iterator[tuple[slice, Tensor]]:
        """The same, a few clips at a time, for a caller that has a place for them."""
        draws = clips.shape[2] if self._per_frame else 1

        def separate(x: Tensor) -> Tensor:
            x = x if draws == 1 else x.transpose(1, 2).flatten(0, 1)[:, :, None]
            return x.to(torch.float32, memory_format=torch.contiguous_format).mul_(1 / 255)

        def partners(places: Tensor) -> Tensor:
            """Neighbours pair up, so that they stay together however the batch is divided."""
            clip, frame = places.flatten().long() // draws, places.flatten().long() % draws
            others = clips[((clip ^ 1) - first).clamp(0, len(clips) - 1)]
            return (others if draws == 1 else others[torch.arange(len(others)), :, frame, None]) / 255

        count = (total or len(clips)) * draws
        stages = [stage for step in self._steps for stage in self._draw(step, rng, count, partners)]
        for stage in stages:
            if stage.operation is spatial.flip and flippable is not None:
                stage.chosen[first * draws : (first + len(clips)) * draws] &= flippable.repeat(draws)
        for part in chunks(clips):
            x = run(stages, separate(clips[part]), (first + part.start) * draws)
            yield part, x if draws == 1 else x[:, :, 0].unflatten(0, (-1, draws)).transpose(1, 2)

    def _draw(self, step: steps.Step, rng: Generator, count: int, partners: Operation) -> Sequence[Stage]:
        if isinstance(step, steps.Normalise):
            return [Stage(self._normalise, np.ones(count, bool))]
        chosen = rng.random(count) < step.p
        match step:
            case steps.Flip():
                return [Stage(spatial.flip, chosen)]
            case steps.Rotate():
                return [Stage(spatial.rotate_mirrored, chosen, [rng.uniform(-step.degrees, step.degrees, count)])]
            case steps.Grey():
                return [Stage(colour.grey, chosen)]
            case steps.Blur():
                stages: Iterable[Stage] = _blur(step, rng, count)
            case steps.Solarise():
                return [Stage(tone.solarise, chosen, [np.full(count, step.threshold)])]
            case steps.Cutout():
                sides = rng.integers(step.size, size=count) + 1
                return [Stage(spatial.cutout, chosen, [*rng.random((2, count)), sides])]
            case steps.StillOrMotion():
                still = rng.random(count) < 0.5
                stages = [Stage(spatial.only_still, still), Stage(spatial.only_motion, ~still)]
            case steps.Jitter():
                stages = _jitter(step, rng, count)
            case steps.RandAugment():
                stages = policies.rand_augment(step, rng, count)
            case steps.AutoAugment():
                stages = policies.follow(policies.imagenet_policy(), policies.AUTO, rng, count)
            case steps.FastAutoAugment():
                stages = policies.follow(step.policy, policies.fast_set(partners), rng, count)
        return [stage._replace(chosen=stage.chosen & chosen) for stage in stages]


def _blur(step: steps.Blur, rng: Generator, count: int) -> Iterator[Stage]:
    """Each sample gets only as much of the kernel as its sigma needs. The taps left out weigh about 1e-4 in all."""
    sigma = rng.uniform(*step.sigma, count)
    kernels = np.minimum(2 * np.ceil(3.6 * sigma).astype(int) + 1, step.kernel)
    for kernel in np.unique(kernels).tolist():
        yield Stage(partial(spatial.blur, kernel=kernel), kernels == kernel, [sigma])


def _jitter(step: steps.Jitter, rng: Generator, count: int) -> Iterator[Stage]:
    factors: dict[Operation, float] = {
        colour.brightness: step.brightness,
        colour.contrast: step.contrast,
        colour.saturation: step.saturation,
    }
    draws = [(f, rng.uniform(max(0, 1 - amount), 1 + amount, count)) for f, amount in factors.items() if amount]
    if step.hue:
        draws.append((colour.hue, rng.uniform(-step.hue, step.hue, count)))
    for turn in rng.random((len(draws), count)).argsort(0):
        for number, (operation, values) in enumerate(draws):
            yield Stage(operation, turn == number, [values])
