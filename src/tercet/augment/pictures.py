"""Picture pipelines: drawing a recipe's steps, and turning bytes into a model's input."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from tercet.augment import colour, spatial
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

    def __call__(
        self, clips: Tensor, rng: Generator, total: int | None = None, first: int = 0, out: Tensor | None = None
    ) -> Tensor:
        """uint8 [B, 3, T, H, W] to float. The clips are those from `first` on, in a batch of `total`."""
        out = torch.empty_like(clips, dtype=torch.float32) if out is None else out
        draws = clips.shape[2] if self._per_frame else 1
        stages = [stage for step in self._steps for stage in self._draw(step, rng, (total or len(clips)) * draws)]
        for part in chunks(clips):
            x = out[part].copy_(clips[part]).mul_(1 / 255)
            if draws == 1:
                out[part] = run(stages, x, first + part.start)
            else:
                frames = run(stages, x.transpose(1, 2).flatten(0, 1)[:, :, None].clone(), (first + part.start) * draws)
                out[part] = frames[:, :, 0].unflatten(0, (-1, draws)).transpose(1, 2)
        return out

    def _draw(self, step: steps.Step, rng: Generator, count: int) -> Sequence[Stage]:
        if isinstance(step, steps.Normalise):
            return [Stage(self._normalise, np.ones(count, bool))]
        chosen = rng.random(count) < step.p
        match step:
            case steps.Flip():
                return [Stage(spatial.flip, chosen)]
            case steps.Jitter():
                return [stage._replace(chosen=stage.chosen & chosen) for stage in _jitter(step, rng, count)]
            case steps.Grey():
                return [Stage(colour.grey, chosen)]
            case steps.Blur():
                return [Stage(partial(spatial.blur, kernel=step.kernel), chosen, [rng.uniform(*step.sigma, count)])]
            case steps.Cutout():
                return [
                    Stage(spatial.cutout, chosen, [*rng.random((2, count)), rng.integers(step.size, size=count) + 1])
                ]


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
