"""The trained network and its untrained control, and their features of a task's items, cached on disk."""

import dataclasses
import functools
import itertools
import math
import shutil
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tercet.data.corpus import Corpus
from tercet.data.items import Item, Skipped
from tercet.data.views import Windows
from tercet.errors import TercetError
from tercet.evaluation.control import control_of
from tercet.evaluation.task import Task
from tercet.inference.features import extract
from tercet.inference.keys import weights_digest, windows_digest
from tercet.models.pooling import pooled
from tercet.recipes.evaluation import Evaluation
from tercet.runs.model_file import Model
from tercet.runtime import ranks
from tercet.runtime.console import size_text
from tercet.runtime.storage import atomic, cache_folder, digest

TRAINED, UNTRAINED = "trained", "untrained"


class Bench:
    def __init__(
        self,
        model: Model,
        task: Task,
        modalities: Sequence[str],
        settings: Evaluation,
        device: torch.device,
        workers: int | None,
        control: bool,
    ) -> None:
        self.task, self.modalities, self.settings = task, list(modalities), settings
        self.recipe, self.device, self.workers = settings.applied_to(model.recipe), device, workers
        self._partial: dict[Path, NDArray[np.float32]] = {}
        self.models = {TRAINED: model}
        if control:
            items = task.pick(task.splits[0].train)
            untrained = control_of(model.recipe, self.recipe, modalities, task.root, items, device, self.workers)
            self.models[UNTRAINED] = untrained
        self.methods = {name: each.method.to(device).eval() for name, each in self.models.items()}

    def plan(self, augmented: bool = False) -> Windows:
        settings, picture = self.settings, self.recipe.picture
        plan = Windows.of(self.recipe, self.modalities, settings.windows)
        if augmented:
            pipeline = self.recipe.pipelines[picture.augment[0]] if picture else None
            return dataclasses.replace(
                plan, count=settings.train_windows, random=True, pipeline=pipeline, seed=settings.seed
            )
        stills = all(item.info.still for item in self.task.items)
        return dataclasses.replace(plan, count=1 if stills else plan.count, crops=settings.crops)

    def features(self, network: str, augmented: bool = False) -> dict[str, Tensor]:
        """By modality, [items, windows, D]: of all items; or, if `augmented`, of those that can be trained on.

        The first call decodes each file once for both networks. A file that fails is dropped from `task`.
        """
        items, plan = self.task.items[: self.task.trainable if augmented else None], self.plan(augmented)
        stem = digest(windows_digest(plan, items), self.settings.pool)
        folder = cache_folder("features")
        paths = {
            (name, modality): folder / f"{stem}-{self._digests[name, modality]}.npy"
            for name in self.methods
            for modality in self.modalities
        }
        lacking = ranks.either(*(not (path.exists() or path in self._partial) for path in paths.values()))
        if wanted := dict(itertools.compress(paths.items(), lacking)):
            scratch = {key: path.with_suffix(f".{uuid.uuid4().hex[:8]}.partial") for key, path in wanted.items()}
            self.task = self.task.without(failures := self._extract(scratch, items, plan))
            # Features with gaps serve only this command: what made a file fail may pass.
            for key, path in wanted.items():
                if failures:
                    self._partial[path] = np.load(scratch[key])
                    scratch[key].unlink()
                else:
                    scratch[key].replace(path)
        arrays = (self._partial.get(paths[network, modality]) for modality in self.modalities)
        return {
            modality: torch.from_numpy(np.load(paths[network, modality], mmap_mode="c") if array is None else array)
            for modality, array in zip(self.modalities, arrays, strict=True)
        }

    @functools.cached_property
    def _digests(self) -> dict[tuple[str, str], str]:
        return {
            (name, modality): weights_digest(method.backbone(modality))
            for name, method in self.methods.items()
            for modality in self.modalities
        }

    def _extract(self, paths: dict[tuple[str, str], Path], items: list[Item], plan: Windows) -> list[Skipped]:
        """Features go straight into their files, so they need not fit in memory twice."""
        pools = {str(modality): pool for modality, pool in self.settings.pool.items()}
        networks = {
            (name, m): (m, functools.partial(pooled, self.methods[name].backbone(m), pools.get(m))) for name, m in paths
        }
        with ExitStack() as files:

            def allocate(key: tuple[str, str], shape: tuple[int, ...]) -> Tensor:
                size, free = (
                    4 * math.prod(shape) * len(paths) * ranks.local_count(),
                    shutil.disk_usage(paths[key].parent).free,
                )
                if size > free / 2:
                    raise TercetError(
                        f"The features would take {size_text(size)}, over half of the free disk. "
                        "Use --protocol linear, which stores none, or point TERCET_CACHE at a larger disk."
                    )
                scratch = files.enter_context(atomic(paths[key]))
                return torch.from_numpy(np.lib.format.open_memmap(scratch, "w+", np.float32, shape))

            corpus = Corpus(self.task.root, items)
            return extract(networks, corpus, plan, self.device, self.workers, allocate).failures
