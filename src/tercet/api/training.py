"""The commands that make a run: `pretrain` and `import`."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from tercet.api.arguments import Classes, PathLike, check_workers, requested_recipe
from tercet.api.footage import divide, training_footage
from tercet.console import say
from tercet.data.catalog import open_catalog
from tercet.data.corpus import Corpus
from tercet.data.inputs import default_recipe
from tercet.data.items import Catalog, Item
from tercet.data.loader import Loader
from tercet.data.packing import pack_if_it_pays
from tercet.data.shards import Shards
from tercet.errors import TercetError
from tercet.evaluation.verdict import Examination, set_aside
from tercet.hardware import loader_workers, pick_device
from tercet.methods import build_method
from tercet.recipes.loading import Overrides, load_recipe, to_yaml
from tercet.recipes.methods import Backbones
from tercet.recipes.settings import Recipe
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model, save_model
from tercet.runs.released import load_released
from tercet.storage import write_text
from tercet.train.loop import fit
from tercet.train.resuming import carry_on
from tercet.train.sizing import auto_size, make_choices, planned_samples, steps_per_epoch


def pretrain(
    data: PathLike,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    size: str = "auto",
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    seed: int | None = None,
    pack: bool = True,
    labels: PathLike | None = None,
    split: str | int | None = None,
    classes: Classes | None = None,
    set: Overrides = (),
    device: str | None = None,
) -> dict[str, Any]:
    """Train encoders on DATA, and say whether they learned. The same call again resumes the run in `out`."""
    check_workers(workers)
    lengths = {"train.steps": steps, "train.epochs": epochs, "train.minutes": minutes}
    if sum(length is not None for length in lengths.values()) > 1:
        raise TercetError("Give only one of --steps, --epochs and --minutes.")
    catalog, run, where = open_catalog(data, labels, classes), RunFolder(out), pick_device(device)
    with run.claimed():
        plan = run.read_plan()
        options = {**lengths, "train.batch_size": batch_size, "seed": seed}
        auto = plan.recipe.size if plan else auto_size(where, len(catalog.items))
        requested = requested_recipe(recipe or default_recipe(catalog.items), size, set, auto, options)
        kept = sorted({label for item in catalog.items for label in item.labels}) if classes else []
        selection = {
            "--split": catalog.splits[0] if split is None else str(split),
            "--classes": ",".join(kept),
            "--labels": Path(labels).name if labels else "",
        }
        if plan is None:
            plan, shards = _begin(catalog, split, requested, where, workers, pack)
            plan = dataclasses.replace(plan, selection=selection)
        else:
            _check_selection(run, plan, selection, divide(catalog, split, workers)[1])
            plan = carry_on(run, plan, requested, catalog.root, workers)
            if result := run.read_result(plan):
                say("This run is finished. To train it further, give a greater --steps, --epochs or --minutes.")
                return result | {"run": str(run.path)}
            everything = plan.items + plan.held_out
            shards = pack_if_it_pays(plan.root, everything, plan.recipe, workers) if pack and plan.packed else None
        run.write_plan(plan)
        return _train(run, plan, shards, where, loader_workers(where, workers))


def _check_selection(
    run: RunFolder, plan: Plan, selection: dict[str, str], is_reserved: Callable[[Item], bool]
) -> None:
    for option, now in selection.items():
        if (before := plan.selection.get(option, "")) != now:
            raise TercetError(
                f"{run.path} holds a run on other files: {option} is '{before[:80]}' there, not '{now[:80]}'. "
                "Repeat its command to resume it, or give --out a new folder."
            )
    for item in filter(is_reserved, plan.items):
        raise TercetError(
            f"{run.path} trains on {item.path}, which is now a validation or test file. Give --out a new folder."
        )


def _begin(
    catalog: Catalog, split: str | int | None, requested: Recipe, device: torch.device, workers: int | None, pack: bool
) -> tuple[Plan, Shards | None]:
    if requested.method.kind == "backbones":
        raise TercetError(f"The recipe {requested.name} has no loss to train with.")
    build_method(requested)  # a mistyped backbone should not wait for the scan and the pack
    recipe, items, skipped = training_footage(catalog, requested, workers, split)
    train, held = set_aside(items, recipe)
    if held:
        say(f"Training on {len(train)} items; {len(held)} more are held out to tell whether it learned.")
    shards = (
        pack_if_it_pays(catalog.root, items, recipe, workers, planned_samples(recipe, len(train))) if pack else None
    )
    corpus, loaders = Corpus(catalog.root, train, shards), loader_workers(device, workers)
    recipe = make_choices(recipe, len(train), lambda trial: Loader(trial, corpus, device, loaders), device)
    return Plan(requested, recipe, catalog.root, train, held, skipped, shards is not None), shards


def _train(run: RunFolder, plan: Plan, shards: Shards | None, device: torch.device, workers: int) -> dict[str, Any]:
    def corpus(items: Sequence[Item]) -> Corpus:
        return Corpus(plan.root, items, shards)

    recipe, train = plan.recipe, plan.recipe.train
    say(f"{recipe.name}, {recipe.size}: {train.steps} steps of {train.batch_size} on {device} in {train.precision}.")
    model = Model(recipe, build_method(recipe), frozenset(item.fingerprint for item in plan.items))
    loader = Loader(recipe, corpus(plan.items), device, workers)
    last = fit(model, loader, steps_per_epoch(recipe, len(plan.items)), run, device)
    verdict = Examination(model, corpus, device, workers).verdict(plan.items, plan.held_out)
    save_model(run.model, model)
    skipped = [*plan.skipped, *loader.lost.items()]
    result = {
        "run": str(run.path),
        "recipe": recipe.name,
        "size": recipe.size,
        "modalities": list(recipe.modalities),
        "steps": train.steps,
        "batch_size": train.batch_size,
        "seconds": last["seconds"],
        "loss": last["loss"],
        "items": len(plan.items),
        "held_out": len(plan.held_out),
        "skipped": len(skipped),
        "skipped_files": [{"path": path, "cause": cause} for path, cause in skipped],
        "verdict": verdict,
    }
    run.write_result(result)
    return result


def import_weights(*, out: PathLike, video: PathLike | None = None, audio: PathLike | None = None) -> dict[str, Any]:
    """Make a run from the backbone files that CrissCross's authors released. No code in them is run."""
    files = {name: Path(path).expanduser() for name, path in {"video": video, "audio": audio}.items() if path}
    if not files:
        raise TercetError("Give --video, --audio or both.")
    absent = {part: None for name, part in (("video", "picture"), ("audio", "sound")) if name not in files}
    recipe = load_recipe("crisscross", "paper", absent).model_copy(update={"name": "imported", "method": Backbones()})
    model, run = Model(recipe, build_method(recipe)), RunFolder(out)
    for modality, path in files.items():
        load_released(model.method.backbone(modality), path, modality)
    with run.claimed():
        if run.read_plan():
            raise TercetError(f"{run.path} already holds a run. Give --out a new folder.")
        save_model(run.model, model)
        write_text(run.path / "recipe.yaml", to_yaml(recipe))
    return {"run": str(run.path), "modalities": list(files)}
