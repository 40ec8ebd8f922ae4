"""Deciding a new run: its files, what is held out, and the choices that its recipe leaves open."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from tercet.api import facets
from tercet.api.arguments import PathLike
from tercet.api.footage import evaluation_files, scanned, training_footage
from tercet.catalog.duplicates import Originals
from tercet.catalog.inputs import fit_inputs
from tercet.catalog.items import Catalog, Item, Items, Skipped, usable
from tercet.catalog.opening import open_catalog
from tercet.catalog.pieces import random_clips
from tercet.catalog.splits import HELD_OUT, apart, held_out, of_each_class, set_aside
from tercet.errors import TercetError
from tercet.loading.corpus import Corpus, Store
from tercet.loading.loader import Loader
from tercet.methods import build_method
from tercet.models.language import pooled_width
from tercet.packing.building import pack_if_it_pays
from tercet.recipes.methods import Backbones, Faceted, Tercet
from tercet.recipes.settings import Recipe
from tercet.runs.folder import Plan
from tercet.runs.model_file import Model
from tercet.runs.starting import load_init
from tercet.runtime.console import say
from tercet.runtime.hardware import loader_workers
from tercet.runtime.places import relative_name
from tercet.train.sizing import make_choices, planned_samples
from tercet.train.teachers import Teacher

_TRIAL_ITEMS = 50_000  # enough to time steps on


@dataclass(frozen=True)
class Request:
    """What `pretrain` was asked for."""

    recipe: Recipe
    catalogs: dict[str, Catalog]  # by facet, with DATA under the empty name
    teacher_names: dict[str, str]
    exclude: Sequence[PathLike]
    split: str | int | None
    pack: bool
    workers: int | None
    device: torch.device

    @cached_property
    def teachers(self) -> dict[str, Teacher]:
        return facets.open_teachers(self.recipe, self.teacher_names, self.catalogs, self.device)

    @cached_property
    def scanned(self) -> dict[str, Catalog]:
        return {name: scanned(catalog, self.workers) for name, catalog in self.catalogs.items()}

    @cached_property
    def test_files(self) -> list[tuple[Path, Sequence[Item]]]:
        """Of all its datasets: one facet's test file may be another's training file."""
        return [(each.root, evaluation_files(each, self.split_of(name))) for name, each in self.scanned.items()]

    @cached_property
    def reserved(self) -> Items:
        return Items.joined(items for _, items in self.test_files)

    def split_of(self, facet: str) -> str | int | None:
        return self.split if not facet else HELD_OUT if str(self.split).lower().endswith(HELD_OUT) else None


def open_stores(plan: Plan, recipe: Recipe, workers: int | None, samples: float = float("inf")) -> dict[str, Store]:
    """Each dataset of the plan, packed if the plan says so."""
    stores = {}
    for name, root in plan.roots.items():
        items = Items.joined([plan.items, plan.held_out]).of_facet(name) if name in plan.packed else None
        stores[name] = Store(root, pack_if_it_pays(root, items, recipe, workers, samples) if items else None)
    return stores


def _check_models(request: Request) -> None:
    """A mistyped backbone, or weights that cannot be had, should not wait for the scan and the pack."""
    recipe, method = request.recipe, request.recipe.method
    if isinstance(method, Backbones):
        raise TercetError(f"The recipe {recipe.name} has no loss to train with.")
    bare = recipe.model_copy(update={"method": Backbones()})
    model = Model(bare, build_method(bare))
    if recipe.init not in (None, "imagenet") or (recipe.init and recipe.picture and "/" in recipe.picture.backbone):
        load_init(model, quietly=True)
    faceted = request.teachers or any(request.catalogs)
    if isinstance(method, Faceted) and faceted and (method.has_words or isinstance(method, Tercet)):
        pooled_width(method.language.model)


def _for_facet(recipe: Recipe, name: str, items: Sequence[Item]) -> tuple[list[Item], list[Skipped]]:
    """A facet's labelled items, less the probe's, and cut into clips if the recipe says so."""
    method = recipe.method
    assert isinstance(method, Faceted)
    skipped = [Skipped(item.path, "it has no label") for item in items if not item.labels]
    items = [item._replace(facet=name) for item in items if item.labels]
    if method.probe_videos and not items[0].info.still:
        probed = {items[place].source for place in of_each_class(items, method.probe_videos)}
        say(f"Keeping {sum(item.source in probed for item in items)} files of {name} for the linear probe.")
        if not (items := [item for item in items if item.source not in probed]):
            raise TercetError(f"The probe would take all of {name}. Lower method.probe_videos.")
    if clips := method.clips.get(name):
        items = random_clips(items, clips.count, clips.seconds, recipe.seed)
    return items, skipped


def _without_duplicates(request: Request, found: dict[str, Sequence[Item]]) -> list[dict[str, str]]:
    """Remove near copies of evaluation files from `found`, and list them."""
    excluded = [scanned(open_catalog(data), request.workers) for data in request.exclude]
    sets = [(catalog.root, evaluation_files(catalog, None) or catalog.items) for catalog in excluded]
    if request.recipe.train.deduplicate:
        sets += request.test_files
    if not any(items for _, items in sets):
        return []
    originals, removed = Originals(sets, request.workers), dict[tuple[str, str], tuple[str, str]]()
    excluded_files = {root / item.path for root, items in sets[: len(excluded)] for item in items}
    for name, items in found.items():
        root = request.catalogs[name].root
        gone = {copy.item.path: (copy.other.path, copy.cause) for copy in originals.copies_among(root, items)}
        # Within a dataset, a file may well be split in time between training and testing. Not so under --exclude.
        gone |= {item.path: (item.path, "the same file") for item in items if root / item.path in excluded_files}
        found[name] = [item for item in items if item.path not in gone]
        removed |= {(name, path): fact for path, fact in gone.items()}
        if not found[name]:
            raise TercetError(
                f"Every training file in {root} duplicates an evaluation file. "
                "If that is meant, add --set train.deduplicate=false, and leave out --exclude."
            )
    if removed:
        say(f"Left out {len(removed)} training files that duplicate evaluation files. duplicates.csv lists them.")
    return [
        {"path": relative_name(path), "other": relative_name(other), "cause": cause, "facet": name}
        for (name, path), (other, cause) in removed.items()
    ]


def choose_items(request: Request) -> Plan:
    """A plan with its files, in which the recipe's choices are still open."""
    recipe, found, skipped, teaching = request.recipe, dict[str, Sequence[Item]](), [], set()
    for name, catalog in request.scanned.items():
        wanted = recipe
        if facets.is_for_teaching(name, catalog, recipe):
            teaching.add(name)
            assert recipe.picture is not None
            wanted = recipe.model_copy(
                update={"picture": recipe.picture.model_copy(update={"frames": 1}), "sound": None}
            )
        alone = len(request.catalogs) == 1 and not teaching
        fitted, found[name], unusable = training_footage(
            catalog, wanted, request.split_of(name), alone, request.reserved
        )
        recipe = fitted if alone else recipe
        skipped += unusable
    removed = _without_duplicates(request, found)
    for name in filter(None, found):
        if not any(item.labels for item in found[name]):
            raise TercetError(f"The facet {name} has no labels. Sort it into a folder per class, or add labels.csv.")
        found[name], unlabelled = _for_facet(recipe, name, found[name])
        skipped += unlabelled
    pictures = [item for name in found if name in teaching for item in found[name]]
    if not (items := Items.joined(found[name] for name in found if name not in teaching)):
        raise TercetError("Folders of pictures only train teachers. Add a --facet of videos.")
    if len(found) > 1:
        recipe = fit_inputs(recipe, items)
        found = {name: _usable(each, recipe, name) for name, each in found.items() if name not in teaching}
    recipe = facets.with_facets(recipe, request.catalogs, items, pictures, request.teachers)
    train = held = Items.of([])
    for name in (name for name in found if name not in teaching):
        some, others = set_aside(found[name], recipe)
        train += apart(some, held_out(some, 1 - recipe.train.share))[0] if recipe.train.share < 1 else some
        held += others
    if held:
        say(f"Training on {len(train)} items; {len(held)} more are held out to tell whether it learned.")
    roots = {name: catalog.root for name, catalog in request.catalogs.items()}
    return Plan(request.recipe, recipe, roots, train, held, skipped, list(roots) * request.pack, pictures, removed)


def make_plan(request: Request) -> tuple[Plan, dict[str, Store]]:
    _check_models(request)
    plan = choose_items(request)
    recipe, train = plan.recipe, plan.items
    stores = open_stores(plan, recipe, request.workers, planned_samples(recipe, len(train)))
    sample = train[:: len(train) // _TRIAL_ITEMS + 1]
    corpus, loaders = Corpus(stores, sample), loader_workers(request.device, request.workers)
    recipe = make_choices(
        recipe, len(train), lambda trial: Loader(trial, corpus, request.device, loaders), request.device
    )
    if recipe.train.minutes and not request.recipe.train.steps:
        recipe = recipe.with_training(steps=facets.steps_beside_teachers(recipe, train))
    packed = [name for name, store in stores.items() if store.shards]
    return dataclasses.replace(plan, recipe=recipe, packed=packed, teacher_steps=recipe.train.steps), stores


def _usable(items: Sequence[Item], recipe: Recipe, name: str) -> Items:
    """Once the inputs are settled over all datasets together."""
    kept, _ = usable(items, recipe.modalities, recipe.takes_stills, recipe.method.takes_either)
    if not kept:
        raise TercetError(
            f"No file of {name or 'the data'} has the {' or '.join(recipe.modalities)} that the others have."
        )
    return kept
