"""Pretraining as a job: with its teachers before it, and its verdict after it."""

import dataclasses
import time
from typing import Any

from tercet.api.facets import all_teachers, check_teachers
from tercet.api.planning import Request, make_plan, open_stores
from tercet.catalog.items import Items, fingerprints_of, skips
from tercet.catalog.ranges import ranges_of
from tercet.catalog.splits import among
from tercet.errors import TercetError
from tercet.evaluation.verdict import Examination
from tercet.loading.corpus import Corpus, Store
from tercet.loading.loader import Loader
from tercet.recipes.methods import Faceted
from tercet.recipes.settings import Recipe
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model
from tercet.runs.starting import starting_model
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.hardware import loader_workers
from tercet.train.health import near_collapse
from tercet.train.job import Job
from tercet.train.journal import note_verdict
from tercet.train.loop import Callback
from tercet.train.teachers import TeacherOutputs


def check_selection(run: RunFolder, plan: Plan, selection: dict[str, str], request: Request) -> None:
    """`selection` has the options that chose the files, which a resumed run must be given again."""
    for option, now in selection.items():
        if (before := plan.selection.get(option, "")) != now:
            raise TercetError(
                f"{run.path} holds a run on other files: {option} is '{before[:80]}' there, not '{now[:80]}'. "
                "Repeat its command to resume it, or give --out a new folder."
            )
    items = Items.of(plan.items)
    if leaked := items[among(items, request.reserved)]:
        raise TercetError(
            f"{run.path} trains on {leaked[0].path}, which is now a validation or test file. Give --out a new folder."
        )


class Pretraining(Job):
    def __init__(
        self,
        request: Request,
        selection: dict[str, str],
        run: RunFolder,
        began: float,
        notice: str,
        callback: Callback | None,
    ) -> None:
        """`notice` opens the verdict."""
        self._notice, self.callback = notice, callback
        self.requested, self.device, self.workers = request.recipe, request.device, request.workers
        self.roots = {name: catalog.root for name, catalog in request.catalogs.items()}
        self._request, self._selection, self._run = request, selection, run
        self._stores: dict[str, Store] = {}
        self._lost: dict[str, str] = {}  # files that could not be read, and why
        self._began, self._seconds = began, dict[str, float]()

    def _clock(self, stage: str) -> None:
        """Note the time since the stage before."""
        now = time.perf_counter()
        self._seconds[stage], self._began = now - self._began, now

    def plan(self) -> Plan:
        plan, self._stores = make_plan(self._request)
        return dataclasses.replace(plan, selection=self._selection)

    def check(self, plan: Plan) -> None:
        check_selection(self._run, plan, self._selection, self._request)
        check_teachers(plan.recipe, self._request.teachers)

    def _start(self, recipe: Recipe) -> Model:
        if recipe.init is None and not getattr(recipe.method, "has_words", False):
            return starting_model(recipe)  # which depends on the recipe alone
        return dataclasses.replace(self._run.starting_point(lambda: starting_model(recipe)), recipe=recipe)

    def prepare(self, plan: Plan) -> tuple[Model, Loader]:
        recipe, loaders = plan.recipe, loader_workers(self.device, self.workers)
        if not self._stores:
            wanted = plan if self._request.pack else dataclasses.replace(plan, packed=[])
            self._stores = open_stores(wanted, recipe, self.workers)
        self._clock("checking and packing")

        model, outputs = self._start(recipe), None
        teachers = all_teachers(plan, model, self._request.teachers, self.device, self.workers)
        seen = [model.trained_on, *(teacher.trained_on for teacher in teachers.values())]
        model.trained_on = fingerprints_of(plan.items).union(*seen)
        model.ranges = ranges_of(plan.items)
        if recipe.train.score_every and not plan.held_out:
            say("No files are held out, so train.score_every has nothing to score.")
        if teachers and isinstance(recipe.method, Faceted):
            outputs = TeacherOutputs(recipe.method, teachers, self._stores, plan.items, self.device, loaders)
            self._clock("teachers")

        loader = Loader(recipe, Corpus(self._stores, plan.items), self.device, loaders, outputs)
        self._lost = loader.lost
        return model, loader

    def scores(self, plan: Plan, model: Model) -> dict[str, float]:
        try:
            examination = Examination(model, None, self._stores, self.device, self.workers)
            return examination.scores_so_far(plan.items, plan.held_out)
        finally:
            model.method.train()

    def finish(self, plan: Plan, model: Model, last: dict[str, float]) -> dict[str, Any]:
        recipe = plan.recipe
        self._clock("training")
        start = self._start(recipe) if plan.held_out else None
        examination = Examination(model, start, self._stores, self.device, self.workers)
        verdict = examination.verdict(plan.items, plan.held_out)
        if not verdict["learned"] and (collapse := near_collapse(last, recipe)):
            verdict |= {"learned": False, "collapsed": True, "summary": collapse}
        if start and recipe.init and recipe.name == "tercet" and verdict.get("worse"):
            model.method.load_state_dict(self._start(recipe).method.state_dict())
            verdict["summary"] += " The start is handed over in its place."
        verdict["summary"] = self._notice + verdict["summary"]
        model.temperatures = examination.temperatures(plan.held_out)
        self._run.save_model(model)
        ranks.first(lambda: note_verdict(self._run.path, int(last["step"]), verdict))
        self._clock("the verdict")

        lost = {path: cause for part in ranks.each(self._lost) for path, cause in part.items()}
        return {
            "run": str(self._run.path),
            "recipe": recipe.name,
            "size": recipe.size,
            "modalities": list(recipe.modalities),
            "batch_size": recipe.train.batch_size,
            "time": self._seconds | {"training": last["seconds"]},  # which counts the steps before a resume too
            "items": len(plan.items),
            "held_out": len(plan.held_out),
            **skips([*plan.skipped, *lost.items()]),
            "duplicates": plan.duplicates,
            "verdict": verdict,
        }
