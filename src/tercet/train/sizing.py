"""Making the choices that a recipe leaves open: precision, batch size and the number of steps."""

import math
from collections.abc import Callable
from contextlib import closing

import torch

from tercet.errors import TercetError
from tercet.methods import build_method
from tercet.recipes.settings import Recipe, Size, Train
from tercet.runtime import ranks
from tercet.runtime.console import say, size_text
from tercet.runtime.hardware import has_fast_bf16, memory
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
    recipe = recipe.with_training(
        precision=recipe.train.precision or ("bf16" if all(ranks.each(has_fast_bf16(device))) else "fp32")
    )
    recipe = recipe.with_training(batch_size=_batch_size(recipe, items, feed, device))
    seconds = 1.0
    if (minutes := recipe.train.minutes) and not recipe.train.steps:
        seconds = seconds_per_step(recipe, feed(recipe), device, patience=min(3 * minutes, 20))
    return recipe.with_training(steps=count_steps(recipe, items, seconds))


def check_batch(train: Train) -> None:
    assert train.batch_size
    if train.batch_size % (parts := ranks.count() * train.accumulate):
        raise TercetError(
            f"A batch of {train.batch_size} cannot be split into {parts} equal parts, for {ranks.count()} ranks. "
            "Use a number of ranks that divides it, or start a run with another --batch-size."
        )


def _bytes_needed(recipe: Recipe, feed: FeedMaker, device: torch.device) -> tuple[float, float]:
    """For the weights, and for each sample."""
    method, kept = build_method(recipe).to(device), []
    for size in (2, 4):
        trial = recipe.with_training(batch_size=size, accumulate=1)
        with closing(feed(trial).batches()) as batches:
            kept.append(bytes_kept(method, trial, next(batches), device))
    return 4 * kept[0], max((kept[1] - kept[0]) / 2, 1)  # weights, gradients and two moments


def _batch_size(recipe: Recipe, items: int, feed: FeedMaker, device: torch.device) -> int:
    """The recipe's own if it fits; or the largest that suits the recipe, the data and the memory."""
    train, available = recipe.train, min(ranks.each(memory(device)))
    fixed, per_sample = ranks.first(lambda: _bytes_needed(recipe, feed, device))
    parts = ranks.count() * train.accumulate
    if batch := train.batch_size:
        check_batch(train)
        if (needed := per_sample * batch / parts) > available:
            mine = batch // ranks.count()
            splits = [count for count in range(1, max(mine // 2, 1) + 1) if mine % count == 0]
            passes = next((count for count in splits if 2 * per_sample * mine / count <= available), splits[-1])
            raise TercetError(
                f"A batch of {batch} needs over {size_text(needed)}, and {device} has {size_text(available)}. "
                f"Lower --batch-size, or split it with --set train.accumulate={passes}."
            )
        return batch
    room = available * (0.8 if device.type == "cuda" else 0.5) - fixed
    fitting = 2 ** int(math.log2(max(room / (_PEAK_PER_KEPT * per_sample), 2)))
    if fitting * parts < min(train.largest_batch, items):
        say(f"Memory limits the batch to {fitting * parts}.")
    return parts * max(2, min(fitting, min(train.largest_batch, items) // parts))
