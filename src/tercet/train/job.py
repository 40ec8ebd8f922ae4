"""The one way that anything is trained: plan or resume a run, fit it, and write down its result."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from tercet.recipes.settings import Recipe
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.identity import provenance
from tercet.train.loop import Callback, Watchers, fit
from tercet.train.prefetch import Feed
from tercet.train.resuming import carry_on
from tercet.train.sizing import steps_per_epoch


class Job:
    """What one kind of training adds. `run_job` calls either `plan` or `check`, and then the others in order."""

    requested: Recipe
    roots: dict[str, Path]  # where its datasets are now
    device: torch.device
    workers: int | None
    callback: Callback | None = None

    def plan(self) -> Plan:
        """That of a new run."""
        raise NotImplementedError

    def check(self, plan: Plan) -> None:
        """Refuses a stored plan that was made for other files."""
        raise NotImplementedError

    def prepare(self, plan: Plan) -> tuple[Model, Feed]:
        """The model before its first step, and its batches."""
        raise NotImplementedError

    def scores(self, plan: Plan, model: Model) -> dict[str, float]:
        """On held-out files, in the middle of training."""
        return {}

    def finish(self, plan: Plan, model: Model, last: dict[str, float]) -> dict[str, Any]:
        """What to add to the result. `last` is the last logged row."""
        return {}


def run_job(job: Job, run: RunFolder, stored: Plan | None) -> tuple[dict[str, Any], bool]:
    """In a claimed folder, whose plan is `stored`. Gives the result, and whether there was anything left to do."""
    if stored is None:
        plan = job.plan()
    else:
        job.check(stored)
        plan = carry_on(run, stored, job.requested, job.roots, job.workers)
        if result := run.read_result(plan):
            return result, False
    if plan != stored:
        run.write_plan(plan)

    model, feed = job.prepare(plan)
    recipe, train = plan.recipe, plan.recipe.train
    where = job.device if ranks.count() == 1 else f"{ranks.count()} ranks of {job.device.type}"
    say(f"{recipe.name}, {recipe.size}: {train.steps} steps of {train.batch_size} on {where} in {train.precision}.")
    watchers = Watchers(partial(job.scores, plan, model), job.callback)
    last = fit(model, feed, steps_per_epoch(recipe, len(plan.items)), run, job.device, watchers)

    result = {"steps": train.steps, "seconds": last["seconds"], "loss": last["loss"]} | job.finish(plan, model, last)
    result |= provenance(plan.requested)
    run.write_result(result)
    return result, True
