"""Training batches for a detector."""

import functools
import itertools
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import torch

from tercet.catalog.items import Skipped
from tercet.errors import TercetError
from tercet.loading.coco import Coco
from tercet.loading.detection_samples import Annotated, Sample, read_augmented
from tercet.loading.loader import my_parts
from tercet.loading.sampling import item_at
from tercet.recipes.settings import Recipe
from tercet.runtime.console import say
from tercet.runtime.hardware import upload
from tercet.runtime.pool import run_all


class DetectionLoader:
    """Pictures differ in size, so a batch is lists: "pictures" and "targets"."""

    def __init__(self, recipe: Recipe, coco: Coco, device: torch.device, workers: int) -> None:
        self._recipe, self._coco, self._device, self._workers = recipe, coco, device, workers
        self.waited = 0.0

    def _job(self, step: int, place: int) -> tuple[Annotated, list[int]]:
        index = item_at(self._recipe, [range(len(self._coco.items))], step, place)
        return self._coco.annotated(index), [self._recipe.seed, step, place]

    def batches(self, first_step: int = 0) -> Generator[Any]:
        settings, parts, device = self._recipe.method, my_parts(self._recipe.train), self._device
        assert settings.kind == "detect"
        jobs = (self._job(step, place) for step in itertools.count(first_step) for part in parts for place in part)
        reads = run_all(functools.partial(read_augmented, settings), jobs, self._workers)
        while True:
            began = time.perf_counter()
            samples = list(_readable(itertools.islice(reads, len(parts[0]))))
            self.waited += time.perf_counter() - began
            if not samples:
                raise TercetError(f"A whole batch could not be read. Check that {self._coco.root} is still in place.")
            yield {
                "pictures": [upload([picture], device) for picture, _ in samples],
                "targets": [{name: upload([x], device) for name, x in target.items()} for _, target in samples],
            }


def _readable(reads: Iterable[Sample | Skipped]) -> Iterator[Sample]:
    for read in reads:
        if isinstance(read, Skipped):
            say(f"Cannot read {read.path} any more: {read.cause}.")
        else:
            yield read
