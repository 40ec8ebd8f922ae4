"""The commands that make a run: `pretrain` and `import`."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tercet.api.adapting import (
    DISTIL,
    Adapting,
    adapted_in,
    as_adapted,
    can_be_trained_on,
    describes_a_network,
    length_in,
)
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
from tercet.api.facets import chosen_facets, named, with_motion
from tercet.api.launching import on_every_device
from tercet.api.planning import Request
from tercet.api.pretraining import Pretraining
from tercet.catalog.items import Catalog, Items
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import HELD_OUT
from tercet.errors import TercetError, UnavailableError
from tercet.methods import build_method
from tercet.recipes.loading import Overrides, load_recipe, to_yaml
from tercet.recipes.methods import Backbones
from tercet.recipes.settings import SECTIONS
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model, save_model
from tercet.runs.opening import ModelLike
from tercet.runs.released import load_released
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.hardware import pick_device
from tercet.runtime.plugins import Plugins, allow
from tercet.runtime.storage import write_text
from tercet.train.job import run_job
from tercet.train.loop import Callback
from tercet.train.sizing import auto_size

_FROM_SCRATCH = "No model could be downloaded, so this run is from scratch."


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
    callback: Callback | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Make the best encoder for DATA, and say how it compares with its start. The same call again resumes `out`.

    By default it adapts a download. `init="none"`, `size`, `batch_size`, `facet` or `set` trains a network of our own.
    `callback` is then given each logged row, as a dict.
    """
    allow(plugins)
    began = time.perf_counter()
    check_workers(workers)
    facets, teachers = named(facet, "--facet", "DATA"), named(teacher, "--teacher", "MODEL", "teacher")
    out, length = check_sources(data, facets, out), length_of(steps, epochs, minutes)
    if data is None and (labels or classes or split not in (None, HELD_OUT)):
        raise TercetError("--labels, --split and --classes are about DATA. A facet may be a table: --facet NAME=TABLE.")
    start, is_own = name_of_model(init) if init else None, describes_a_network(size, batch_size, set)
    if earlier := adapted_in(recipe):
        recipe, start, seed = earlier.name, start or earlier.init, earlier.seed if seed is None else seed
        length, teachers = length or length_in(earlier), teachers or getattr(earlier.method, "facet_teachers", {})
        set = set or {"train": earlier.train.model_dump(include={"hold_out", "deduplicate"})}
    if recipe == DISTIL and (len(teachers) != 1 or facets or is_own or start == "none"):
        raise TercetError("distil takes DATA and one --teacher MODEL; and as its student, perhaps --init MODEL.")
    catalogs = {} if data is None else {"": open_catalog(data, labels, classes)}
    catalogs |= {name: open_catalog(path) for name, path in facets.items()}
    files = Items.joined(catalog.items for catalog in with_motion(catalogs).values())
    excluded = [exclude] if isinstance(exclude, str | os.PathLike) else exclude
    run, where = RunFolder(out), pick_device(device)

    def selection_of(chosen: dict[str, Catalog], adapts: bool = False) -> dict[str, str]:
        kept = sorted({label for item in chosen[""].items for label in item.labels}) if classes else []
        return {
            "--split": next(iter(chosen.values())).splits[0] if split is None else str(split),
            "--classes": ",".join(kept),
            "--labels": Path(labels).name if labels else "",
            "--teacher": ",".join(teachers.values() if adapts else teachers),
            "--exclude": ",".join(sorted(Path(path).name for path in excluded)),
        }

    def from_a_download(plan: Plan | None) -> tuple[dict[str, Any], bool]:
        usable = requested_recipe("tercet", "tiny", set, "tiny", files, {"seed": seed})
        requested = as_adapted(usable, DISTIL if recipe == DISTIL else "tercet", start, length, teachers)
        request = Request(requested, catalogs, teachers, excluded, split, False, workers, where)
        return Adapting(request, run, began).run(plan, selection_of(catalogs, adapts=True))

    def of_our_own(plan: Plan | None, notice: str = "") -> tuple[dict[str, Any], bool]:
        options = {**length, "train.batch_size": batch_size, "seed": seed, "init": start}
        auto = plan.recipe.size if plan else auto_size(where, len(files))
        requested = requested_recipe(recipe, size, set, auto, files, options, plan.requested if plan else None)
        chosen = chosen_facets(requested, catalogs, teachers)
        request = Request(requested, chosen, teachers, excluded, split, pack, workers, where)
        return run_job(Pretraining(request, selection_of(chosen), run, began, notice, callback), run, plan)

    with run.claimed():
        plan = run.read_plan()
        is_default = recipe in (None, "tercet") and not (facets or is_own or start == "none")
        if plan is not None:  # a run goes on as it began
            adapts = recipe == DISTIL or (is_default and plan.recipe.method.kind == "adapted")
        else:
            adapts = recipe == DISTIL or (is_default and not can_be_trained_on(start, where))
        try:
            result, has_trained = from_a_download(plan) if adapts else of_our_own(plan)
        except UnavailableError as error:
            if not (adapts and plan is None and start is None and not teachers):
                raise
            say(f"{error} {_FROM_SCRATCH}")
            result, has_trained = of_our_own(None, f"{_FROM_SCRATCH} ")
        if not has_trained:
            further = "" if adapts else " To train it further, give a greater --steps, --epochs or --minutes."
            say(f"This run is finished.{further}")
        needs_report = has_trained or not ranks.first((run.path / "report.html").exists)
        return _reported(run, result, where, workers, report and needs_report)


def _reported(
    run: RunFolder, result: dict[str, Any], device: torch.device, workers: int | None, wanted: bool
) -> dict[str, Any]:
    page = run.path / "report.html"
    if wanted:
        from tercet.reporting.report import report_page, write_report  # matplotlib takes a while to import

        if objection := ranks.first(lambda: report_page(page, [run], media=True).objection):
            say(f"{page} {objection}, so it stays. Move it away and run `tercet report` for a new one.")
        else:
            ranks.first(lambda: write_report([run], page, True, device, workers))
    return result | {"run": str(run.path), "report": str(page) if page.exists() else None}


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
