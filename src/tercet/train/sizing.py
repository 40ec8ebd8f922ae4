"""Making the choices that a recipe leaves open: precision, batch size and the number of steps."""

import math
from collections.abc import Callable

import torch

from tercet.console import say, size_text
from tercet.errors import TercetError
from tercet.hardware import has_fast_bf16, memory
from tercet.recipes.settings import Recipe, Size
from tercet.train.prefetch import Feed
from tercet.train.step import bytes_kept, seconds_per_step

FeedMaker = Callable[[Recipe], Feed]

_ITEMS_FOR_PAPER_SIZE = 20_000  # Kinetics-Sound, the smallest set that the paper's model was trained on
_PEAK_PER_KEPT = 1.5  # for the backward pass's temporaries, and the batches in flight


def auto_size(device: torch.device, items: int) -> Size:
    if device.type == "cpu":
        return "tiny"
    return "paper" if items >= _ITEMS_FOR_PAPER_SIZE else "small"


def steps_per_epoch(recipe: Recipe, items: int) -> float:
    assert recipe.train.batch_size
    return items * recipe.train.windows_per_epoch / recipe.train.batch_size


def planned_samples(recipe: Recipe, items: int) -> float:
    """Roughly how many samples the run will read, before its choices are made."""
    train = recipe.train
    if train.minutes and not train.steps:
        return math.inf
    batch = train.batch_size or min(train.largest_batch, items)
    return batch * count_steps(recipe.with_training(batch_size=batch), items)


def count_steps(recipe: Recipe, items: int, seconds: float = 1.0) -> int:
    """The run's length, given the `seconds` that a step takes."""
    train = recipe.train
    if train.steps:
        return train.steps
    if train.minutes:
        return max(1, int(0.95 * 60 * train.minutes / seconds))  # a machine seldom keeps its best pace
    if not train.epochs:
        raise TercetError("The recipe has no length. Give --steps, --epochs or --minutes.")
    low, high = train.step_range or (1, math.inf)
    return int(min(max(math.ceil(train.epochs * steps_per_epoch(recipe, items)), low), high))


def make_choices(recipe: Recipe, items: int, feed: FeedMaker, device: torch.device) -> Recipe:
    recipe = recipe.with_training(precision=recipe.train.precision or ("bf16" if has_fast_bf16(device) else "fp32"))
    recipe = recipe.with_training(batch_size=_batch_size(recipe, items, feed, device))
    seconds = 1.0
    if (minutes := recipe.train.minutes) and not recipe.train.steps:
        seconds = seconds_per_step(recipe, feed(recipe), device, patience=min(3 * minutes, 20))
    return recipe.with_training(steps=count_steps(recipe, items, seconds))


def _batch_size(recipe: Recipe, items: int, feed: FeedMaker, device: torch.device) -> int:
    """The recipe's own if it fits; or the largest that suits the recipe, the data and the memory."""
    train, kept = recipe.train, []
    for size in (2, 4):
        trial = recipe.with_training(batch_size=size, accumulate=1)
        kept.append(bytes_kept(trial, next(feed(trial).batches()), device))
    per_sample = max((kept[1] - kept[0]) / 2, 1)
    if train.batch_size:
        if (needed := per_sample * train.batch_size / train.accumulate) > memory(device):
            batch = train.batch_size
            splits = [parts for parts in range(1, batch // 2 + 1) if batch % parts == 0]
            parts = next((n for n in splits if 2 * per_sample * batch / n <= memory(device)), splits[-1])
            raise TercetError(
                f"A batch of {train.batch_size} needs over {size_text(needed)}, and {device} has "
                f"{size_text(memory(device))}. Lower --batch-size, or split it with --set train.accumulate={parts}."
            )
        return train.batch_size
    room = memory(device) * (0.8 if device.type == "cuda" else 0.5) - 4 * kept[0]  # weights, gradients and moments
    fitting = 2 ** int(math.log2(max(room / (_PEAK_PER_KEPT * per_sample), 2)))
    if fitting * train.accumulate < min(train.largest_batch, items):
        say(f"Memory limits the batch to {fitting * train.accumulate}.")
    return train.accumulate * max(2, min(fitting, min(train.largest_batch, items) // train.accumulate))
