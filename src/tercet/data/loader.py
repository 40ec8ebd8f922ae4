"""Training batches. Each sample is a function of the seed, the step and its place in the batch, and of nothing else."""

import functools
import itertools
import time
from collections.abc import Generator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tercet.augment.pictures import PicturePipeline
from tercet.augment.sounds import SoundPipeline
from tercet.console import say
from tercet.data.corpus import Corpus
from tercet.data.items import Item, Skipped
from tercet.data.views import TrainingViews
from tercet.data.workers import Chunk, read_all, stack
from tercet.errors import MediaError, TercetError
from tercet.hardware import large_empty
from tercet.recipes.settings import Recipe

# "video" is [views, B, 3, T, H, W], "audio" [views, B, 1, mels, frames], and "item" [B] indexes the corpus.
# "local" has the small crops, if any. For a method with labels, "targets" is bool [B, classes].
Batch = dict[str, Tensor]

_ORDER, _READING, _AUGMENTING = range(3)  # independent streams of random numbers
_CHUNK = 32
_TRIES = 50


@functools.lru_cache(maxsize=4)
def _order(seed: int, count: int, sweep: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER, sweep]).permutation(count)


def item_at(recipe: Recipe, count: int, step: int, place: int) -> int:
    """Every item comes once, in a random order, before any comes again."""
    assert recipe.train.batch_size is not None
    sweep, position = divmod(step * recipe.train.batch_size + place, count)
    return int(_order(recipe.seed, count, sweep)[position])


def read_chunk(recipe: Recipe, corpus: Corpus, job: tuple[int, range]) -> Chunk:
    """The workers' whole share of some places in a step's batch."""
    (step, places), plan = job, TrainingViews(recipe)
    samples, indices, failures = [], [], []
    for place in places:
        index = item_at(recipe, len(corpus), step, place)
        rng = np.random.default_rng([recipe.seed, _READING, step, place])
        for _ in range(_TRIES):
            item = corpus[index]
            try:
                with corpus.open(item) as source:
                    samples.append(plan.read(source, item, rng))
                indices.append(index)
                break
            except MediaError as error:
                failures.append(Skipped(item.path, str(error)))
                index = int(rng.integers(len(corpus)))
    return Chunk(stack(samples), indices, failures)


def targets_of(items: Sequence[Item], classes: Sequence[str]) -> Tensor:
    """bool [items, classes]"""
    numbers = {label: number for number, label in enumerate(classes)}
    targets = np.zeros((len(items), len(classes)), bool)
    for row, item in zip(targets, items, strict=True):
        row[[numbers[label] for label in item.labels if label in numbers]] = True
    return torch.from_numpy(targets)


class Augmenter:
    """Turns what workers read into a model's input, on the training device."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self._recipe, picture, sound = recipe, recipe.picture, recipe.sound
        self._pictures = (
            [PicturePipeline(picture, recipe.pipelines[n], device) for n in picture.augment] if picture else []
        )
        self._sound = SoundPipeline(sound, sound.augment, device) if sound else None

    def __call__(self, views: dict[str, Tensor], step: int, first: int = 0) -> Batch:
        """`views` are each [B, views, ...], for the places from `first` on."""
        rng = np.random.default_rng([self._recipe.seed, _AUGMENTING, step])
        total, batch = self._recipe.train.batch_size, {}
        for name, raw in views.items():
            if name == "audio":
                assert self._sound is not None
                batch[name] = torch.stack([self._sound(waves, rng, total, first) for waves in raw.unbind(1)])
                continue
            pairs = list(itertools.product(raw.unbind(1), self._pictures))
            batch[name] = large_empty((len(pairs), len(raw), *raw.shape[2:]), raw.device)
            # With several pipelines, each sample shuffles its views, so that batch norm sees the pipelines mixed.
            slots = np.arange(len(pairs))[:, None].repeat(total or 0, 1)
            slots = rng.permuted(slots, axis=0) if len(self._pictures) > 1 else slots
            rows = torch.from_numpy(slots[:, first : first + len(raw)] * len(raw) + np.arange(len(raw)))
            for places, (clips, pipeline) in zip(rows.to(raw.device, non_blocking=True), pairs, strict=True):
                for part, x in pipeline.in_parts(clips, rng, total, first):
                    batch[name].flatten(0, 1).index_copy_(0, places[part], x)
        return batch


class Loader:
    def __init__(self, recipe: Recipe, corpus: Corpus, device: torch.device, workers: int) -> None:
        self._recipe, self._corpus, self._device, self._workers = recipe, corpus, device, workers
        self._augment = Augmenter(recipe, device)
        self.waited = 0.0  # seconds spent waiting for reads
        self.lost: dict[str, str] = {}  # files that could not be read, and why

    def batches(self, first_step: int = 0) -> Generator[Batch, None, None]:
        """Endless. With `train.accumulate`, a step's batch comes in that many parts."""
        train = self._recipe.train
        assert train.batch_size is not None
        size = train.batch_size // train.accumulate
        chunk = _CHUNK if self._workers else size
        parts = {
            first: [range(low, min(low + chunk, first + size)) for low in range(first, first + size, chunk)]
            for first in range(0, train.batch_size, size)
        }
        jobs = ((step, places) for step in itertools.count(first_step) for part in parts.values() for places in part)
        reads = read_all(functools.partial(read_chunk, self._recipe, self._corpus), jobs, self._workers, self._device)
        for step in itertools.count(first_step):
            for first, part in parts.items():
                began = time.perf_counter()
                chunks = list(itertools.islice(reads, len(part)))
                self.waited += time.perf_counter() - began
                items = self._account(chunks, size)
                views = {name: _join([chunk.views[name] for chunk in chunks]) for name in chunks[0].views}
                yield self._augment(views, step, first) | self._identify(items)

    def _account(self, chunks: list[Chunk], size: int) -> list[int]:
        failures = [failure for chunk in chunks for failure in chunk.failures]
        items = [index for chunk in chunks for index in chunk.items]
        if len(items) < size:
            raise TercetError(
                f"{_TRIES} files in a row could not be read, such as {failures[-1].path}: {failures[-1].cause}. "
                "Check that the data is still in place, then run the same command again."
            )
        for path, cause in failures:
            if path not in self.lost:
                self.lost[path] = cause
                say(f"Cannot read {path} any more: {cause}. Other files take its place.")
        return items

    def _identify(self, items: list[int]) -> Batch:
        batch = {"item": torch.tensor(items)}
        if labels := getattr(self._recipe.method, "labels", ()):
            batch["targets"] = targets_of([self._corpus[index] for index in items], labels)
        return {name: values.to(self._device, non_blocking=True) for name, values in batch.items()}


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
