"""The commands that make a run: `pretrain` and `import`."""

import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tercet.api.arguments import (
    Classes,
    Named,
    PathLike,
    check_sources,
    check_workers,
    length_of,
    name_of_model,
    requested_recipe,
)
from tercet.api.facets import all_teachers, check_teachers, chosen_facets, named, with_motion
from tercet.api.launching import on_every_device
from tercet.api.planning import Request, make_plan, open_stores
from tercet.catalog.items import skips
from tercet.catalog.opening import open_catalog
from tercet.catalog.ranges import ranges_of
from tercet.catalog.splits import HELD_OUT
from tercet.errors import TercetError
from tercet.evaluation.verdict import Examination
from tercet.loading.corpus import Corpus, Store
from tercet.loading.loader import Loader
from tercet.methods import build_method
from tercet.recipes.loading import Overrides, load_recipe, to_yaml
from tercet.recipes.methods import Backbones, Faceted
from tercet.recipes.settings import SECTIONS
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model, save_model
from tercet.runs.opening import ModelLike
from tercet.runs.released import load_released
from tercet.runs.starting import starting_model
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.hardware import loader_workers, pick_device
from tercet.runtime.storage import write_text
from tercet.train.health import near_collapse
from tercet.train.loop import fit
from tercet.train.resuming import carry_on
from tercet.train.sizing import auto_size, steps_per_epoch
from tercet.train.teachers import TeacherOutputs


@on_every_device(by_default=True)
def pretrain(
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    recipe: PathLike | None = None,
    size: str = "auto",
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    seed: int | None = None,
    init: ModelLike | None = None,
    facet: Named = (),
    teacher: Named = (),
    exclude: Sequence[PathLike] = (),
    pack: bool = True,
    report: bool = True,
    labels: PathLike | None = None,
    split: str | int | None = None,
    classes: Classes | None = None,
    set: Overrides = (),
    device: str | None = None,
) -> dict[str, Any]:
    """Train encoders on DATA, and say whether they learned. The same call again resumes the run in `out`."""
    began = time.perf_counter()
    check_workers(workers)
    facets, teachers = named(facet, "--facet", "DATA"), named(teacher, "--teacher", "MODEL")
    out, length = check_sources(data, facets, out), length_of(steps, epochs, minutes)
    if data is None and (labels or classes or split not in (None, HELD_OUT)):
        raise TercetError("--labels, --split and --classes are about DATA. A facet may be a table: --facet NAME=TABLE.")
    catalogs = {} if data is None else {"": open_catalog(data, labels, classes)}
    catalogs |= {name: open_catalog(path) for name, path in facets.items()}
    run, where = RunFolder(out), pick_device(device)
    with run.claimed():
        plan = run.read_plan()
        options = {**length, "train.batch_size": batch_size, "seed": seed, "init": init and name_of_model(init)}
        files = [item for catalog in with_motion(catalogs).values() for item in catalog.items]
        auto = plan.recipe.size if plan else auto_size(where, len(files))
        requested = requested_recipe(recipe, size, set, auto, files, options, plan.requested if plan else None)
        excluded = [exclude] if isinstance(exclude, str | os.PathLike) else exclude
        catalogs = chosen_facets(requested, catalogs, teachers)
        request = Request(requested, catalogs, teachers, excluded, split, pack, workers, where)
        kept = sorted({label for item in catalogs[""].items for label in item.labels}) if classes else []
        selection = {
            "--split": next(iter(catalogs.values())).splits[0] if split is None else str(split),
            "--classes": ",".join(kept),
            "--labels": Path(labels).name if labels else "",
            "--teacher": ",".join(teachers),
            "--exclude": ",".join(sorted(Path(path).name for path in excluded)),
        }
        if plan is None:
            plan, stores = make_plan(request)
            run.write_plan(plan := dataclasses.replace(plan, selection=selection))
        else:
            _check_selection(run, plan, selection, request)
            roots = {name: catalog.root for name, catalog in catalogs.items()}
            plan, stored = carry_on(run, plan, requested, roots, workers), plan
            if result := run.read_result(plan):
                say("This run is finished. To train it further, give a greater --steps, --epochs or --minutes.")
                return _reported(run, result, request, report and not ranks.first((run.path / "report.html").exists))
            check_teachers(plan.recipe, request.teachers)
            stores = open_stores(plan if pack else dataclasses.replace(plan, packed=[]), plan.recipe, workers)
            if plan != stored:
                run.write_plan(plan)
        return _reported(run, _train(run, plan, stores, request, began), request, report)


def _reported(run: RunFolder, result: dict[str, Any], request: Request, wanted: bool) -> dict[str, Any]:
    page = run.path / "report.html"
    if wanted:
        from tercet.reporting.report import report_page, write_report  # matplotlib takes a while to import

        if objection := ranks.first(lambda: report_page(page, [run], media=True).objection):
            say(f"{page} {objection}, so it stays. Move it away and run `tercet report` for a new one.")
        else:
            ranks.first(lambda: write_report([run], page, True, request.device, request.workers))
    return result | {"run": str(run.path), "report": str(page) if page.exists() else None}


def _check_selection(run: RunFolder, plan: Plan, selection: dict[str, str], request: Request) -> None:
    for option, now in selection.items():
        if (before := plan.selection.get(option, "")) != now:
            raise TercetError(
                f"{run.path} holds a run on other files: {option} is '{before[:80]}' there, not '{now[:80]}'. "
                "Repeat its command to resume it, or give --out a new folder."
            )
    for item in filter(request.is_reserved, plan.items):
        raise TercetError(
            f"{run.path} trains on {item.path}, which is now a validation or test file. Give --out a new folder."
        )


def _train(run: RunFolder, plan: Plan, stores: dict[str, Store], request: Request, began: float) -> dict[str, Any]:
    recipe, train, device = plan.recipe, plan.recipe.train, request.device
    workers, clock = loader_workers(device, request.workers), {"checking and packing": time.perf_counter() - began}

    def start() -> Model:
        if recipe.init is None and not getattr(recipe.method, "has_words", False):
            return starting_model(recipe)  # which depends on the recipe alone
        return dataclasses.replace(run.starting_point(lambda: starting_model(recipe)), recipe=recipe)

    model, lessons = start(), None
    teachers = all_teachers(plan, model, request.teachers, device, request.workers)
    model.trained_on = model.trained_on.union(
        (item.fingerprint for item in plan.items), *(teacher.trained_on for teacher in teachers.values())
    )
    model.ranges = ranges_of(plan.items)
    if teachers and isinstance(recipe.method, Faceted):
        lessons = TeacherOutputs(recipe.method, teachers, stores, plan.items, device, workers)
        clock["teachers"] = time.perf_counter() - began - sum(clock.values())
    where = device if ranks.count() == 1 else f"{ranks.count()} ranks of {device.type}"
    say(f"{recipe.name}, {recipe.size}: {train.steps} steps of {train.batch_size} on {where} in {train.precision}.")
    loader = Loader(recipe, Corpus(stores, plan.items), device, workers, lessons)
    last = fit(model, loader, steps_per_epoch(recipe, len(plan.items)), run, device)
    trained = time.perf_counter()
    examination = Examination(model, start() if plan.held_out else None, stores, device, request.workers)
    verdict = examination.verdict(plan.items, plan.held_out)
    if not verdict["learned"] and (collapse := near_collapse(last, recipe)):
        verdict |= {"learned": False, "collapsed": True, "summary": collapse}
    model.temperatures = examination.temperatures(plan.held_out)
    run.save_model(model)
    lost = {path: cause for part in ranks.each(loader.lost) for path, cause in part.items()}
    result = {
        "run": str(run.path),
        "recipe": recipe.name,
        "size": recipe.size,
        "modalities": list(recipe.modalities),
        "steps": train.steps,
        "batch_size": train.batch_size,
        "seconds": last["seconds"],
        "time": clock | {"training": last["seconds"], "the verdict": time.perf_counter() - trained},
        "loss": last["loss"],
        "items": len(plan.items),
        "held_out": len(plan.held_out),
        **skips([*plan.skipped, *lost.items()]),
        "duplicates": plan.duplicates,
        "verdict": verdict,
    }
    run.write_result(result)
    return result


def import_weights(*, out: PathLike, video: PathLike | None = None, audio: PathLike | None = None) -> dict[str, Any]:
    """Make a run from the backbone files that CrissCross's authors released. No code in them is run."""
    files = {name: Path(path).expanduser() for name, path in {"video": video, "audio": audio}.items() if path}
    if not files:
        raise TercetError("Give --video, --audio or both.")
    absent = {part: None for name, part in SECTIONS.items() if name not in files}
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
