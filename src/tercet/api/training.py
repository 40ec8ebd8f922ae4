"""The commands that make a run: `pretrain` and `import`."""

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
from tercet.api.facets import chosen_facets, named, with_motion
from tercet.api.launching import on_every_device
from tercet.api.planning import Request
from tercet.api.pretraining import Pretraining
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import HELD_OUT
from tercet.errors import TercetError
from tercet.methods import build_method
from tercet.recipes.loading import Overrides, load_recipe, to_yaml
from tercet.recipes.methods import Backbones
from tercet.recipes.settings import SECTIONS
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model, save_model
from tercet.runs.opening import ModelLike
from tercet.runs.released import load_released
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.hardware import pick_device
from tercet.runtime.storage import write_text
from tercet.train.job import run_job
from tercet.train.sizing import auto_size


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
        result, has_trained = run_job(Pretraining(request, selection, run, began), run, plan)
        if not has_trained:
            say("This run is finished. To train it further, give a greater --steps, --epochs or --minutes.")
        needs_report = has_trained or not ranks.first((run.path / "report.html").exists)
        return _reported(run, result, request, report and needs_report)


def _reported(run: RunFolder, result: dict[str, Any], request: Request, wanted: bool) -> dict[str, Any]:
    page = run.path / "report.html"
    if wanted:
        from tercet.reporting.report import report_page, write_report  # matplotlib takes a while to import

        if objection := ranks.first(lambda: report_page(page, [run], media=True).objection):
            say(f"{page} {objection}, so it stays. Move it away and run `tercet report` for a new one.")
        else:
            ranks.first(lambda: write_report([run], page, True, request.device, request.workers))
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
