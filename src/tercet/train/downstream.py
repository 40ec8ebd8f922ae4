"""Training a new head, and perhaps its backbones, from a model that exists. It resumes like any run."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

import torch

from tercet.catalog.items import Item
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
from tercet.runtime.console import say
from tercet.runtime.hardware import loader_workers
from tercet.train.loop import fit
from tercet.train.resuming import carry_on
from tercet.train.sizing import FeedMaker, make_choices, planned_samples, steps_per_epoch


def _is_same(stored: Item, now: Item) -> bool:
    same_stretch = (stored.path, stored.start, stored.end) == (now.path, now.start, now.end)
    return same_stretch and stored.labels == now.labels and stored.fingerprint in now.fingerprints


def train_from(
    start: Callable[[], Encoder] | None,
    requested: Recipe,
    root: Path,
    items: list[Item],
    prepare: Callable[[bool | None], tuple[FeedMaker, bool]],
    out: Path | None,
    device: torch.device,
) -> Model:
    """With no `out`, the run lives in the cache. `start` and `prepare` are called only if there is training left to do.

    `prepare` is told whether the run reads from a pack, or None for a new run, and says whether it does.
    """
    facts = [(item.path, item.labels, item.fingerprint, item.reading, item.start, item.end) for item in items]
    run, roots = RunFolder(out or cache.entry("heads", requested, facts)), {items[0].facet: root}
    with run.claimed(wait=out is None):
        if plan := run.read_plan():
            if len(plan.items) != len(items) or not all(map(_is_same, plan.items, items, strict=True)):
                raise TercetError(f"{run.path} holds a run on other files or labels. Give --out a new folder.")
            plan = carry_on(run, plan, requested, roots, None)
            if run.read_result(plan):
                return run.load_model()
        feed, packed = prepare(bool(plan.packed) if plan else None)
        if plan is None:
            plan = Plan(
                requested, make_choices(requested, len(items), feed, device), roots, items, packed=[*roots] * packed
            )
        run.write_plan(plan)
        recipe = plan.recipe
        say(f"Training {recipe.name}: {recipe.train.steps} steps of {recipe.train.batch_size} on {device}.")
        model = Model(recipe, build_method(recipe), frozenset(item.fingerprint for item in items), ranges_of(items))
        if earlier := start and start():
            model.trained_on |= earlier.trained_on
            for modality in recipe.modalities:
                model.method.backbone(modality).load_state_dict(earlier.backbone(modality).state_dict())
        last = fit(model, feed(recipe), steps_per_epoch(recipe, len(items)), run, device)
        run.write_result({"steps": recipe.train.steps, "seconds": last["seconds"], "loss": last["loss"]})
        return model


def train_classifier(
    start: Callable[[], Encoder] | None,
    requested: Recipe,
    root: Path,
    items: list[Item],
    out: Path | None,
    device: torch.device,
    workers: int | None,
) -> Model:
    def prepare(packed: bool | None) -> tuple[FeedMaker, bool]:
        samples = math.inf if packed else planned_samples(requested, len(items))
        shards = None if packed is False else pack_if_it_pays(root, items, requested, workers, samples)
        corpus, loaders = Corpus(root, items, shards), loader_workers(device, workers)
        return functools.partial(Loader, corpus=corpus, device=device, workers=loaders), shards is not None

    return train_from(start, requested, root, items, prepare, out, device)
