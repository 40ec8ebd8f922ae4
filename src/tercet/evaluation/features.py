"""An encoder's features of a task's items, and its untrained control's, cached on disk."""

import dataclasses
import itertools
import math
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tercet.catalog.items import Item
from tercet.encoders.encoder import Encoder
from tercet.encoders.precision import allows_bf16
from tercet.errors import TercetError
from tercet.evaluation.control import TRAINED, with_control
from tercet.evaluation.task import Task
from tercet.inference.engine import Engine, Network
from tercet.inference.files import extract
from tercet.inference.stretches import Windows
from tercet.models.backbone import BACKBONE
from tercet.models.pooling import pooled
from tercet.recipes.evaluation import Evaluation
from tercet.runtime import cache, ranks
from tercet.runtime.console import size_text
from tercet.runtime.storage import commit, unfinished, write_text

type Side = tuple[str, str]  # the name of a network, and a modality


class FeatureStore:
    def __init__(
        self,
        encoder: Encoder,
        task: Task,
        modalities: Sequence[str],
        settings: Evaluation,
        workers: int | None,
        control: bool,
    ) -> None:
        self.task, self.modalities, self.settings, self.workers = task, list(modalities), settings, workers
        self.inputs, self.device = settings.applied_to(encoder.inputs), encoder.device
        items = task.pick(task.splits[0].train) or task.items
        self.encoders = with_control(encoder, control, self.inputs, task.root, items, workers)
        self.seconds_per_file: float | None = None  # to decode and embed it, when that was done without a control
        self._with_gaps: dict[Path, Tensor] = {}

    def plan(self, augmented: bool = False) -> Windows:
        settings, picture = self.settings, self.inputs.picture
        plan = Windows.of(self.inputs, self.modalities, settings.windows)
        if augmented:
            pipeline = self.inputs.pipelines[picture.augment[0]] if picture else None
            return dataclasses.replace(
                plan, count=settings.train_windows, random=True, pipeline=pipeline, seed=settings.seed
            )
        stills = all(item.info.still for item in self.task.items)
        return dataclasses.replace(plan, count=1 if stills else plan.count, crops=settings.crops)

    def engine(self, plan: Windows) -> Engine:
        return Engine(plan, self.task.root, self.device, self.workers)

    def features(self, network: str, augmented: bool = False, space: str = BACKBONE) -> dict[str, Tensor]:
        """By modality, [items, windows, D]: of all items; or, if `augmented`, of those that can be trained on.

        The first call decodes each file once for both networks. A file that fails is dropped from `task`.
        """
        items, plan = self.task.items[: self.task.trainable if augmented else None], self.plan(augmented)
        key = plan.key(items), self.settings.pool, space, allows_bf16(self.device)
        paths = {
            (name, modality): cache.entry("features", encoder.cache_key, modality, key, suffix=".npy")
            for name, encoder in self.encoders.items()
            for modality in self.modalities
        }
        timing = cache.entry("features", self.encoders[TRAINED].cache_key, key, suffix=".seconds")
        lacking = ranks.either(*(not (path.exists() or path in self._with_gaps) for path in paths.values()))
        if wanted := dict(itertools.compress(paths.items(), lacking)):
            seconds = self._extract(wanted, items, plan, space)
            if set(wanted) == {(TRAINED, modality) for modality in self.modalities}:
                write_text(timing, str(seconds / len(items)))
        if timing.exists() and not augmented:
            self.seconds_per_file = float(timing.read_text())
        return {modality: self._load(paths[network, modality]) for modality in self.modalities}

    def _load(self, path: Path) -> Tensor:
        return self._with_gaps[path] if path in self._with_gaps else torch.from_numpy(np.load(path, mmap_mode="c"))

    def _network(self, name: str, modality: str, space: str) -> Network:
        encoder = self.encoders[name]
        if pool := {str(each): pool for each, pool in self.settings.pool.items()}.get(modality):
            return encoder.at_best_precision(modality, partial(pooled, encoder.with_maps(modality), pool))
        return encoder.network(modality, space)

    def _extract(self, paths: dict[Side, Path], items: list[Item], plan: Windows, space: str) -> float:
        """Features go straight into their files, so they need not fit in memory twice. Gives the seconds it took."""
        networks = {(name, modality): (modality, self._network(name, modality, space)) for name, modality in paths}
        scratch = {side: unfinished(path) for side, path in paths.items()}

        def allocate(side: Side, shape: tuple[int, ...]) -> Tensor:
            size = 4 * math.prod(shape) * len(paths) * ranks.local_count()
            if size > shutil.disk_usage(paths[side].parent).free / 2:
                raise TercetError(
                    f"The features would take {size_text(size)}, over half of the free disk. "
                    "Use --protocol linear, which stores none, or point TERCET_CACHE at a larger disk."
                )
            return torch.from_numpy(np.lib.format.open_memmap(scratch[side], "w+", np.float32, shape))

        with ExitStack() as cleanup:
            for path in scratch.values():
                cleanup.callback(path.unlink, missing_ok=True)
            began = time.perf_counter()
            failures = extract(self.engine(plan), networks, items, allocate).failures
            seconds = time.perf_counter() - began
            self.task = self.task.without(failures)
            for side, path in paths.items():
                if failures:  # these serve only this command: what made a file fail may pass
                    self._with_gaps[path] = torch.from_numpy(np.load(scratch[side]))
                else:
                    commit(scratch[side], path)
        return seconds
