"""Training a new head, and perhaps its backbones, from a model that exists. It resumes like any run."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from tercet.catalog.items import Item, fingerprints_of
from tercet.catalog.ranges import ranges_of
from tercet.encoders.encoder import Encoder
from tercet.errors import TercetError
from tercet.loading.corpus import Corpus
from tercet.loading.loader import Loader
from tercet.methods import build_method
from tercet.packing.building import pack_if_it_pays
from tercet.recipes.settings import Recipe
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model
from tercet.runtime import cache
from tercet.runtime.hardware import loader_workers
from tercet.train.job import Job, run_job
from tercet.train.prefetch import Feed
from tercet.train.sizing import FeedMaker, make_choices, planned_samples


def _is_same(stored: Item, now: Item) -> bool:
    same_stretch = (stored.path, stored.start, stored.end) == (now.path, now.start, now.end)
    return same_stretch and stored.labels == now.labels and stored.fingerprint in now.fingerprints


@dataclass
class _Downstream(Job):
    start: Callable[[], Encoder] | None
    requested: Recipe
    roots: dict[str, Path]
    items: list[Item]
    open_feed: Callable[[bool | None], tuple[FeedMaker, bool]]
    device: torch.device
    workers: int | None = None
    _make_feed: FeedMaker | None = None

    def plan(self) -> Plan:
        self._make_feed, is_packed = self.open_feed(None)
        recipe = make_choices(self.requested, len(self.items), self._make_feed, self.device)
        return Plan(self.requested, recipe, self.roots, self.items, packed=list(self.roots) if is_packed else [])

    def check(self, plan: Plan) -> None:
        if len(plan.items) != len(self.items) or not all(map(_is_same, plan.items, self.items, strict=True)):
            raise TercetError("--out holds a run on other files or labels. Give it a new folder.")

    def prepare(self, plan: Plan) -> tuple[Model, Feed]:
        trained_on = fingerprints_of(self.items)
        model = Model(plan.recipe, build_method(plan.recipe), trained_on, ranges_of(self.items))
        if self.start:
            earlier = self.start()
            model.trained_on |= earlier.trained_on
            for modality in plan.recipe.modalities:
                model.method.backbone(modality).load_state_dict(earlier.backbone(modality).state_dict())
        make_feed = self._make_feed or self.open_feed(bool(plan.packed))[0]
        return model, make_feed(plan.recipe)


def train_from(
    start: Callable[[], Encoder] | None,
    requested: Recipe,
    root: Path,
    items: list[Item],
    open_feed: Callable[[bool | None], tuple[FeedMaker, bool]],
    out: Path | None,
    device: torch.device,
) -> Model:
    """With no `out`, the run lives in the cache. `start` and `open_feed` are called only if there is training to do.

    `open_feed` is told whether the run reads from a pack, or None for a new run, and says whether it does.
    """
    facts = [(item.path, item.labels, item.fingerprint, item.reading, item.start, item.end) for item in items]
    run = RunFolder(out or cache.entry("heads", requested, facts))
    with run.claimed(wait=out is None):
        run_job(_Downstream(start, requested, {items[0].facet: root}, items, open_feed, device), run, run.read_plan())
        return run.load_model()


def train_classifier(
    start: Callable[[], Encoder] | None,
    requested: Recipe,
    root: Path,
    items: list[Item],
    out: Path | None,
    device: torch.device,
    workers: int | None,
) -> Model:
    def open_feed(packed: bool | None) -> tuple[FeedMaker, bool]:
        samples = math.inf if packed else planned_samples(requested, len(items))
        shards = None if packed is False else pack_if_it_pays(root, items, requested, workers, samples)
        corpus, loaders = Corpus(root, items, shards), loader_workers(device, workers)
        return functools.partial(Loader, corpus=corpus, device=device, workers=loaders), shards is not None

    return train_from(start, requested, root, items, open_feed, out, device)
