"""From a user's folder to training data: `pack` and `batches`, and what `pretrain` shares with them."""

import dataclasses
import shutil
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tercet.api.arguments import PathLike, check_workers, requested_recipe
from tercet.api.launching import on_every_device
from tercet.catalog.columns import Column, Mask
from tercet.catalog.inputs import fit_inputs, with_classes
from tercet.catalog.items import TEST, TRAIN, VAL, Catalog, Item, Items, Skipped, causes, skips, tell_skipped, usable
from tercet.catalog.opening import absolute, open_catalog
from tercet.catalog.pieces import pieces
from tercet.catalog.ranges import Ranges
from tercet.catalog.scanning import scan
from tercet.catalog.splits import among, pretraining_roles
from tercet.errors import TercetError
from tercet.loading.batches import Batches
from tercet.loading.corpus import Corpus
from tercet.loading.loader import Loader
from tercet.packing.building import build_pack, describe_pack, list_packs, pack_if_it_pays
from tercet.packing.codec import Format
from tercet.recipes.loading import Overrides
from tercet.recipes.settings import Recipe
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.hardware import loader_workers, pick_device
from tercet.runtime.plugins import Plugins, allow
from tercet.runtime.pool import one_pool
from tercet.train.sizing import auto_size


class Footage(NamedTuple):
    recipe: Recipe  # less any input that the files lack
    items: Items
    skipped: list[Skipped]


def scanned(catalog: Catalog, workers: int | None, ranges: Ranges | None = None) -> Catalog:
    """Whole, since copies and the range of deep pictures span its parts."""
    return dataclasses.replace(catalog, items=scan(catalog.root, catalog.items, workers, ranges=ranges))


def _with_role(catalog: Catalog, roles: Column, *wanted: str) -> Items:
    return Items.of(catalog.items)[roles.where(wanted.__contains__)]


def evaluation_files(catalog: Catalog, split: str | int | None) -> Items:
    return _with_role(catalog, pretraining_roles(catalog, split), VAL, TEST)


def _training_files(catalog: Catalog, split: str | int | None) -> Items:
    roles = pretraining_roles(catalog, split)
    counts = Counter(roles.tolist())
    others = ", ".join(f"{count} {role}" for role, count in counts.items() if role != TRAIN)
    if TRAIN not in counts:
        raise TercetError(f"{catalog.root} has no training files, only {others}, which are never trained on.")
    if others:
        say(f"Split found: {counts[TRAIN]} train, {others}. Only train is used.")
    else:
        say(f"No split found: all {counts[TRAIN]} files are for training.")
    return _with_role(catalog, roles, TRAIN)


def _skipping(items: Items, is_skipped: Mask, cause: str, skipped: list[Skipped]) -> Items:
    skipped += [Skipped(item.path, cause) for item in items[is_skipped]]
    return items[~is_skipped]


def training_footage(
    catalog: Catalog,
    recipe: Recipe,
    split: str | int | None = None,
    alone: bool = True,
    reserved: Sequence[Item] | None = None,
) -> Footage:
    """A scanned catalog's usable training files. Unless it is `alone`, it has no say in the recipe's inputs."""
    items = _training_files(catalog, split)
    reserved = evaluation_files(catalog, split) if reserved is None else reserved
    recipe = fit_inputs(recipe, items) if alone else recipe
    items, skipped = usable(items, recipe.modalities, recipe.takes_stills, recipe.method.takes_either)
    items = _skipping(items, among(items, reserved), "it is also a validation or test file, or a copy of one", skipped)
    if recipe.method.kind == "supervised":
        items = _skipping(items, ~items.columns["labels"].where(), "it has no label", skipped)
    if not items:
        raise TercetError(f"Nothing in {catalog.root} can train the recipe {recipe.name}: {causes(skipped)}.")
    probed = getattr(recipe.method, "probe_lr", 0) and len(items.columns["labels"].distinct() - {()}) > 1
    if probed or recipe.method.kind == "supervised":
        recipe = with_classes(recipe, items)
    tell_skipped(skipped)
    if len(recipe.modalities) == 2 and not recipe.method.takes_either and len(skipped) > len(items):
        say("The recipe tercet also trains on files that have only one of the two.")
    return Footage(recipe, items, skipped)


@on_every_device(by_default=False)
def pack(
    data: PathLike | None = None,
    *,
    recipe: PathLike | None = None,
    size: str = "auto",
    set: Overrides = (),
    workers: int | None = None,
    device: str | None = None,
    list: bool = False,
    clear: bool = False,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Build the fast cache of DATA for a recipe; or list or clear the packs of DATA, or of all data."""
    allow(plugins)
    check_workers(workers)
    if list or clear:
        packs = list_packs(None if data is None else absolute(data))
        for entry in packs if clear and ranks.local_rank() == 0 else ():
            shutil.rmtree(entry["folder"])
        return {"packs": packs, "cleared": clear}
    if data is None:
        raise TercetError("Give the folder to pack, or --list or --clear.")
    catalog = open_catalog(data)
    auto = auto_size(pick_device(device), len(catalog.items))
    requested = requested_recipe(recipe, size, set, auto, catalog.items)
    footage = training_footage(scanned(catalog, workers), requested)
    if (shards := build_pack(catalog.root, footage.items, Format.of(footage.recipe), workers)) is None:
        say("Pictures are quick to read as they are, so there is nothing to pack.")
    packs = [describe_pack(shards.folder)] if shards else []
    return {"packs": packs, "cleared": False, **skips(footage.skipped)}


@one_pool()
def batches(
    data: PathLike,
    recipe: PathLike = "crisscross",
    size: str = "paper",
    batch_size: int = 32,
    workers: int | None = None,
    pack: bool = True,
    *,
    labels: PathLike | None = None,
    split: str | int | None = None,
    position: int = 0,
    seed: int | None = None,
    set: Overrides = (),
    device: str | None = None,
    plugins: Plugins = (),
) -> Batches:
    """Endless batches of DATA's training part, decoded and fully augmented, on `device`, from batch `position` on.

    "video" is [views, B, 3, T, H, W], and "audio" [views, B, 1, mels, frames]. "item" [B] has places in the result's
    `paths`; and "targets", bool [B, classes], goes by its `classes`. Its `len` is the batches in one pass.
    """
    allow(plugins)
    check_workers(workers)
    if position < 0:
        raise TercetError("The position cannot be negative.")
    catalog, where = open_catalog(data, labels), pick_device(device)
    settings = {"train.batch_size": batch_size, "train.accumulate": 1, "seed": seed}
    auto = auto_size(where, len(catalog.items))
    requested = requested_recipe(recipe, size, set, auto, catalog.items, settings)
    footage = training_footage(scanned(catalog, workers), requested, split)
    shards = pack_if_it_pays(catalog.root, footage.items, footage.recipe, workers) if pack else None
    items = pieces(footage.items, footage.recipe)
    loader = Loader(footage.recipe, Corpus(catalog.root, items, shards), where, loader_workers(where, workers))
    return Batches(loader, catalog.root, items, batch_size, position)
