"""Training batches. Each sample is a function of the seed, the step and its place in the batch, and of nothing else."""

import functools
import itertools
import time
from collections.abc import Generator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tercet.augment.pictures import PicturePipeline
from tercet.augment.sounds import SoundPipeline, stretches
from tercet.errors import TercetError
from tercet.loading.corpus import Corpus
from tercet.loading.delivery import Delivery, deliver
from tercet.loading.metadata import BatchMetadata, Lessons
from tercet.loading.sampling import AUGMENTING, TRIES, read_chunk
from tercet.recipes.settings import Recipe, Train
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.hardware import large_empty
from tercet.runtime.pool import run_all

# "video" is [views, B, 3, T, H, W], and "audio" [views, B, 1, mels, frames]. "local" and "local_audio" have the small
# crops, if any. `BatchMetadata` describes the rest.
Batch = dict[str, Tensor]

_CHUNK = 32


def my_parts(train: Train) -> list[range]:
    """This rank's places in a step's batch, for each of the passes that it is split into."""
    assert train.batch_size is not None
    part = train.batch_size // train.accumulate
    size = part // ranks.count()
    return [range(first, first + size) for first in range(ranks.rank() * size, train.batch_size, part)]


class Augmenter:
    """Turns what workers read into a model's input, on the training device."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self._recipe, picture, sound = recipe, recipe.picture, recipe.sound
        self._pictures = (
            [PicturePipeline(picture, recipe.pipelines[n], device) for n in picture.augment] if picture else []
        )
        self._sounds = (
            [SoundPipeline(sound, each, device) for each in (sound.augment, *sound.more_augment)] if sound else []
        )

    def __call__(
        self, views: dict[str, Tensor], step: int, first: int = 0, flippable: NDArray[np.bool_] | None = None
    ) -> Batch:
        """`views` are each [B, views, ...], for the places from `first` on."""
        rng, batch = np.random.default_rng([self._recipe.seed, AUGMENTING, step]), Batch()
        for name in ("video", "local"):
            if name in views:
                batch[name] = self._augment_pictures(views[name], rng, first, flippable)
        if sound := self._recipe.sound:
            total = self._recipe.train.batch_size or 0
            pairs = itertools.product(views["audio"].unbind(1), self._sounds)
            batch["audio"] = x = torch.stack([pipeline(waves, rng, total, first) for waves, pipeline in pairs])
            if sound.local and sound.local.count:
                places = rng.random((sound.local.count, total))[:, first : first + x.shape[1]]
                cuts = [stretches(x[number % len(x)], sound.local.share, row) for number, row in enumerate(places)]
                batch["local_audio"] = torch.stack(cuts)
        return batch

    def _augment_pictures(
        self, raw: Tensor, rng: np.random.Generator, first: int, flippable: NDArray[np.bool_] | None
    ) -> Tensor:
        total, pairs = self._recipe.train.batch_size or 0, list(itertools.product(raw.unbind(1), self._pictures))
        out = large_empty((len(pairs), len(raw), *raw.shape[2:]), raw.device)
        slots = np.arange(len(pairs))[:, None].repeat(total, 1)
        # With a pass for each view, each sample shuffles its views, so that batch norm sees the pipelines mixed.
        if len(self._pictures) > 1 and self._recipe.method.kind != "tercet":
            slots = rng.permuted(slots, axis=0)
        rows = torch.from_numpy(slots[:, first : first + len(raw)] * len(raw) + np.arange(len(raw)))
        drawn = [pipeline.draw(clips, rng, total, first, flippable) for clips, pipeline in pairs]
        views, rows = raw.transpose(0, 1).flatten(0, 1), rows.to(raw.device, non_blocking=True)
        for number, pipeline in enumerate(self._pictures):
            own = slice(number, None, len(self._pictures))
            places = rows[own].flatten()
            for part, x in pipeline.in_parts(views, drawn[own]):
                out.flatten(0, 1).index_copy_(0, places[part], x)
        return out


class Loader:
    def __init__(
        self, recipe: Recipe, corpus: Corpus, device: torch.device, workers: int, lessons: Lessons | None = None
    ) -> None:
        self._recipe, self._corpus, self._device, self._workers = recipe, corpus, device, workers
        self._augment, self._facts = Augmenter(recipe, device), BatchMetadata(recipe, corpus, lessons)
        self.waited = 0.0  # seconds spent waiting for reads
        self.lost: dict[str, str] = {}  # files that could not be read, and why
        self.last_items: list[int] = []  # the last batch's, which it then takes no wait for the device to know

    def batches(self, first_step: int = 0) -> Generator[Batch]:
        """Endless. With `train.accumulate`, a step's batch comes in that many parts."""
        parts = my_parts(self._recipe.train)
        size = _CHUNK if self._workers else len(parts[0])
        pieces = [[part[low : low + size] for low in range(0, len(part), size)] for part in parts]
        jobs = ((step, places) for step in itertools.count(first_step) for part in pieces for places in part)
        reads = run_all(functools.partial(read_chunk, self._recipe, self._corpus), jobs, self._workers)
        for step in itertools.count(first_step):
            for part, its_pieces in zip(parts, pieces, strict=True):
                began = time.perf_counter()
                chunk = deliver(list(itertools.islice(reads, len(its_pieces))), self._device)
                self.waited += time.perf_counter() - began
                self._account(chunk, len(part))
                self.last_items = chunk.items
                facts = {name: x.to(self._device, non_blocking=True) for name, x in self._facts(chunk.draws).items()}
                yield self._augment(chunk.views, step, part.start, self._facts.flippable(chunk.draws)) | facts

    def _account(self, chunk: Delivery, size: int) -> None:
        if len(chunk.draws) < size:
            path, cause = chunk.failures[-1]
            raise TercetError(
                f"{TRIES} files in a row could not be read, such as {path}: {cause}. "
                "Check that the data is still in place, then run the same command again."
            )
        for path, cause in chunk.failures:
            if path not in self.lost:
                self.lost[path] = cause
                say(f"Cannot read {path} any more: {cause}. Other files take its place.", every_rank=True)
