"""Training a new head, and perhaps its backbones, from a model that exists. It resumes like any run."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch

from tercet.console import say
from tercet.data.corpus import Corpus
from tercet.data.items import Item
from tercet.data.loader import Loader
from tercet.data.packing import pack_if_it_pays
from tercet.errors import TercetError
from tercet.hardware import loader_workers
from tercet.methods import build_method
from tercet.recipes.settings import Recipe
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model, load_model
from tercet.storage import cache_folder, digest
from tercet.train.loop import fit
from tercet.train.resuming import carry_on
from tercet.train.sizing import FeedMaker, make_choices, planned_samples, steps_per_epoch


def train_from(
    start: Model | None,
    requested: Recipe,
    root: Path,
    items: list[Item],
    prepare: Callable[[], FeedMaker],
    out: Path | None,
    device: torch.device,
) -> Model:
    """`prepare` is called only if there is training left to do. With no `out`, the run lives in the cache."""

    def facts(items: list[Item]) -> list[object]:
        return [(item.path, item.labels, item.fingerprint, item.start, item.end) for item in items]

    run = RunFolder(out or cache_folder("heads") / digest(requested, facts(items)))
    with run.claimed():
        if plan := run.read_plan():
            if facts(plan.items) != facts(items):
                raise TercetError(f"{run.path} holds a run on other files or labels. Give --out a new folder.")
            plan = carry_on(run, plan, requested, root, None)
            if run.read_result(plan):
                return load_model(run.model)
        feed = prepare()
        plan = plan or Plan(requested, make_choices(requested, len(items), feed, device), root, items, [], [], True)
        run.write_plan(plan)
        recipe, seen = plan.recipe, frozenset(item.fingerprint for item in items)
        say(f"Training {recipe.name}: {recipe.train.steps} steps of {recipe.train.batch_size} on {device}.")
        model = Model(recipe, build_method(recipe), seen | start.trained_on if start else seen)
        for modality in recipe.modalities if start else ():
            assert start is not None
            model.method.backbone(modality).load_state_dict(start.method.backbone(modality).state_dict())
        last = fit(model, feed(recipe), steps_per_epoch(recipe, len(items)), run, device)
        run.write_result({"steps": recipe.train.steps, "seconds": last["seconds"], "loss": last["loss"]})
        return model


def train_classifier(
    start: Model | None,
    requested: Recipe,
    root: Path,
    items: list[Item],
    out: Path | None,
    device: torch.device,
    workers: int | None,
) -> Model:
    def prepare() -> FeedMaker:
        corpus = Corpus(
            root, items, pack_if_it_pays(root, items, requested, workers, planned_samples(requested, len(items)))
        )
        return functools.partial(Loader, corpus=corpus, device=device, workers=loader_workers(device, workers))

    return train_from(start, requested, root, items, prepare, out, device)
