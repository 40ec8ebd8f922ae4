"""`pretrain` from a download: the default recipe, and `distil`."""

import dataclasses
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.adapting.distilling import distil
from tercet.adapting.outputs import Setting, having
from tercet.adapting.recipe import adapt
from tercet.adapting.starts import judge_of, start_for
from tercet.api.arguments import PathLike
from tercet.api.planning import Request, choose_items
from tercet.api.pretraining import check_selection
from tercet.catalog.items import TRAIN, Catalog, Item, Items, Skipped, fingerprints_of, skips
from tercet.catalog.ranges import ranges_of
from tercet.catalog.splits import HELD_OUT, pretraining_roles
from tercet.encoders import auto
from tercet.encoders.encoder import Encoder
from tercet.errors import TercetError
from tercet.inference.stretches import held_by
from tercet.recipes.loading import Overrides, flat, load_recipe, parse_overrides
from tercet.recipes.methods import Adapted
from tercet.recipes.settings import SECTIONS, Recipe
from tercet.runs.encoder import TrainedEncoder
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model, save_model
from tercet.runs.opening import is_auto, open_encoder
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.identity import provenance
from tercet.train.resuming import carry_on
from tercet.train.teachers import Teacher, teacher_of

DISTIL = "distil"
MINUTES = 5.0  # unless more or fewer are given

_ITS_SETTINGS = {"train.hold_out", "train.deduplicate", "train.minutes", "seed"}
_FILES_PER_MINUTE = 1200  # that are checked; more could not be fitted on in the time anyway
_FEWEST_FILES, _MOST_FILES = 200, 12_000  # the fits hold every file's outputs in memory
_SPARE = 22  # seconds a modality, for saving and the report; at most a third of the time


def describes_a_network(size: str, batch_size: int | None, overrides: Overrides) -> bool:
    """Whether these options are about a network of our own, and not about a download."""
    keys = {key for key, _ in flat(parse_overrides(overrides))}
    return size != "auto" or batch_size is not None or bool(keys - _ITS_SETTINGS)


def can_be_trained_on(init: str | None, device: torch.device) -> bool:
    """Whether --init names a run of our own networks, which goes on learning as it did."""
    if init is None or is_auto(init) or not RunFolder(init).path.exists():
        return init == "imagenet"
    encoder = open_encoder(init, device)
    return isinstance(encoder, TrainedEncoder) and encoder.model.recipe.method.kind != "adapted"


def adapted_in(recipe: PathLike | None) -> Recipe | None:
    """What the file says, if it is the recipe.yaml of a run from a download."""
    loaded = load_recipe(recipe) if recipe and Path(recipe).expanduser().is_file() else None
    return loaded if loaded and loaded.method.kind == "adapted" else None


def length_in(recipe: Recipe) -> dict[str, float]:
    given = recipe.train.model_dump(include={"minutes", "steps", "epochs"}, exclude_none=True)
    return {f"train.{key}": amount for key, amount in given.items()}


def as_adapted(
    recipe: Recipe, name: str, init: str | None, length: Mapping[str, float], teachers: Mapping[str, str]
) -> Recipe:
    """`recipe` says which files are usable. `--steps` and `--epochs` are for the one network that may be trained."""
    given = {key.removeprefix("train."): amount for key, amount in length.items()}
    train = {"minutes": recipe.train.minutes or MINUTES, "steps": None, "epochs": None, "step_range": None} | given
    method = Adapted(facet_teachers={} if name == DISTIL else dict(teachers))
    return recipe.with_training(**train).model_copy(update={"name": name, "method": method, "init": init or "auto"})


def _sampled(catalog: Catalog, request: Request) -> Catalog:
    """No more training files than the time allows; labelled ones first. Every test file stays, to be kept out."""
    if str(request.split).lower().endswith(HELD_OUT):  # which files that tests on depends on all of them
        return catalog
    most = min(max(round(_FILES_PER_MINUTE * (request.recipe.train.minutes or MINUTES)), _FEWEST_FILES), _MOST_FILES)
    is_kept = ~pretraining_roles(catalog, request.split).where(TRAIN.__eq__)
    train = np.random.default_rng(request.recipe.seed).permutation(np.flatnonzero(~is_kept))
    if len(train) <= most:
        return catalog
    say(f"Using a random {most} of the {len(train)} training items.")
    is_unlabelled = ~catalog.column("labels").where()[train]
    is_kept[train[is_unlabelled.argsort(kind="stable")[:most]]] = True
    return dataclasses.replace(catalog, items=Items.of(catalog.items)[is_kept])


class Adapting:
    def __init__(self, request: Request, run: RunFolder, began: float) -> None:
        self._request = dataclasses.replace(request, catalogs={"": _sampled(request.catalogs[""], request)})
        self._run, self._began = run, began
        self._teacher = next(iter(request.teacher_names.values())) if request.recipe.name == DISTIL else None

    def _modalities(self) -> list[str]:
        held = held_by(self._request.scanned[""].items)
        return [modality for modality in self._request.recipe.modalities if modality in held] or ["video"]

    @cached_property
    def _named(self) -> Encoder | None:
        """The teacher, or else the start, if the user gave one."""
        name = self._teacher or self._request.recipe.init or "auto"
        if is_auto(name) and not self._teacher:
            return None
        return open_encoder(name, self._request.device, lambda: self._modalities()[:1])

    @cached_property
    def _facets_teachers(self) -> dict[str, Teacher]:
        method, device = self._request.recipe.method, self._request.device
        assert isinstance(method, Adapted)
        names = method.facet_teachers
        return {
            facet: teacher_of(open_encoder(name, device, lambda: ["video"]), facet) for facet, name in names.items()
        }

    def _plan(self, stored: Plan | None, selection: dict[str, str]) -> Plan:
        request = self._request
        if stored is None:
            if not self._named:  # a model that cannot be had should not wait for the search for duplicates
                for modality in self._modalities():
                    judge_of(modality, request.device)
            plan = choose_items(request)
            if self._facets_teachers and not ("video" in plan.recipe.modalities and having(plan.items, "video")):
                raise TercetError("A teacher looks at the picture, and these files have none. Leave out --teacher.")
            return dataclasses.replace(plan, selection=selection)
        check_selection(self._run, stored, selection, request)
        if length_in(stored.requested) != length_in(request.recipe):
            raise TercetError(f"{self._run.path} holds a run of another length. Give --out a new folder.")
        return carry_on(self._run, stored, request.recipe, {"": request.catalogs[""].root}, request.workers)

    def run(self, stored: Plan | None, selection: dict[str, str]) -> tuple[dict[str, Any], bool]:
        """The result, and whether anything was left to do. Frozen outputs are cached, so a stopped run goes on."""
        plan, run = self._plan(stored, selection), self._run
        if stored and (result := run.read_result()):
            return result, False
        if plan != stored:
            run.write_plan(plan)
        recipe, planned = plan.recipe, time.perf_counter()
        seconds = 60 * (recipe.train.minutes or MINUTES)
        deadline = self._began + seconds - min(_SPARE * len(recipe.modalities), seconds / 3)
        rng, failures = np.random.default_rng(recipe.seed), list[Skipped]()
        items, held = ([each[p] for p in rng.permutation(len(each)).tolist()] for each in (plan.items, plan.held_out))
        request = self._request
        setting = Setting(
            plan.roots[""], items[:_MOST_FILES], held, recipe.seed, deadline, request.device, request.workers, failures
        )

        model, verdict = self._distil(recipe, setting) if self._teacher else self._adapt(recipe, setting)
        model.trained_on |= fingerprints_of(plan.items)
        model.ranges = ranges_of(plan.items)
        run.save_model(model)
        student, now = RunFolder(run.path / "student").read_result() or {}, time.perf_counter()
        if (recipe.train.steps or recipe.train.epochs) and not student:
            say("No network was trained, so --steps and --epochs did nothing. --init none trains one from scratch.")
        for modality in set(recipe.modalities) - set(model.recipe.modalities):
            say(f"The result has no {SECTIONS[modality]} encoder.")
        result = {
            "run": str(run.path),
            "recipe": recipe.name,
            "size": "auto",
            "modalities": list(model.recipe.modalities),
            "steps": student.get("steps", 0),
            "batch_size": None,
            "seconds": now - planned,
            "loss": student.get("loss"),
            "time": {"checking": planned - self._began, "fitting and judging": now - planned},
            "items": len(plan.items),
            "held_out": len(plan.held_out),
            **skips(list(dict.fromkeys([*plan.skipped, *failures]))),
            "duplicates": plan.duplicates,
            "verdict": verdict,
            **provenance(plan.requested),
        }
        run.write_result(result)
        return result, True

    def _usable(self, source: Encoder, recipe: Recipe, items: list[Item]) -> list[str]:
        shared = [each for each in recipe.modalities if each in source.modalities and having(items, each)]
        if not shared:
            wanted = " or ".join(SECTIONS[each] for each in recipe.modalities)
            raise TercetError(f"{source.name} has no {wanted} encoder, which these files need. Give another model.")
        return [each for each in shared if each not in source.makeshift] or shared

    def _adapt(self, recipe: Recipe, setting: Setting) -> tuple[Model, dict[str, Any]]:
        source = self._named or start_for([m for m in recipe.modalities if having(setting.items, m)], setting)
        modalities, teachers = self._usable(source, recipe, setting.items), self._facets_teachers
        if teachers and "video" not in modalities:
            raise TercetError(f"A teacher looks at the picture, and {source.name} has no picture encoder to teach.")
        model, start, verdict = adapt(source, modalities, teachers, recipe, setting, self._run.path)
        ranks.first(lambda: save_model(self._run.start, start))
        return model, verdict

    def _distil(self, recipe: Recipe, setting: Setting) -> tuple[Model, dict[str, Any]]:
        assert self._named is not None
        modality = self._usable(self._named, recipe, setting.items)[0]
        name = auto.STUDENTS[modality] if recipe.init in (None, "auto") else recipe.init
        student = open_encoder(name or "", setting.device)
        return distil(self._named, student, student.pick(modality), recipe, setting)
