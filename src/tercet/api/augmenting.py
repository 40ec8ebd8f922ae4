"""The commands about augmentation: `preview` and `find-policy`."""

import json
from typing import Any

import torch

from tercet.api.arguments import PathLike, check_workers, new_file, requested_recipe
from tercet.api.footage import scanned, training_footage
from tercet.catalog.inputs import fit_inputs
from tercet.catalog.items import Item, usable
from tercet.catalog.opening import existing, open_catalog
from tercet.catalog.scanning import scan
from tercet.errors import TercetError
from tercet.evaluation.policy_search import search
from tercet.loading.corpus import Corpus
from tercet.loading.loader import Loader
from tercet.recipes.loading import Overrides
from tercet.reporting import sheets
from tercet.runtime.hardware import pick_device
from tercet.runtime.outputs import Output
from tercet.runtime.plugins import Plugins, allow
from tercet.runtime.pool import one_pool
from tercet.train.sizing import auto_size


def preview(
    file: PathLike,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    size: str = "paper",
    rows: int = 4,
    seed: int | None = None,
    set: Overrides = (),
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Draw the views that a recipe makes of one file, a row per draw."""
    allow(plugins)
    source, sheet = existing(file), Output(new_file(out, sheets.SUFFIXES), "preview").checked()
    if not 1 <= rows <= 64:
        raise TercetError("--rows must be from 1 to 64.")
    found = scan(source.parent, [Item(source.name)], remember=False)
    options = {"train.batch_size": max(rows, 2), "train.accumulate": 1, "seed": seed}
    settings = fit_inputs(requested_recipe(recipe, size, set, "paper", found, options), found)
    items, skipped = usable(found, settings.modalities, stills=True)
    if skipped:
        raise TercetError(f"Cannot preview {file}: {skipped[0].cause}.")
    batch = next(Loader(settings, Corpus(source.parent, items), torch.device("cpu"), 0).batches())
    views = sheets.views_of(settings, batch)
    sheets.save(sheets.contact_sheet([view[:rows] for view in views]), sheet)
    return {"out": str(sheet.path), "recipe": settings.name, "views": len(views), "rows": rows}


@one_pool()
def find_policy(
    data: PathLike,
    out: PathLike,
    *,
    size: str = "auto",
    folds: int = 5,
    trials: int = 200,
    keep: int = 10,
    seed: int | None = None,
    labels: PathLike | None = None,
    set: Overrides = (),
    workers: int | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Search DATA's labelled training pictures for a Fast AutoAugment policy, and write it as JSON."""
    allow(plugins)
    check_workers(workers)
    if min(folds, trials, keep) < 1:
        raise TercetError("--folds, --trials and --keep must be at least 1.")
    catalog, where, path = open_catalog(data, labels), pick_device(device), new_file(out)
    recipe = requested_recipe(
        "supervised-pictures", size, set, auto_size(where, len(catalog.items)), catalog.items, {"seed": seed}
    )
    output = Output(path, "find-policy", catalog.root, recipe, folds, trials, keep).checked()
    footage = training_footage(scanned(catalog, workers), recipe)
    policy, losses = search(footage.recipe, catalog.root, footage.items, folds, trials, keep, where, workers)
    about = {
        "pictures": len(footage.items),
        "size": recipe.size,
        "folds": folds,
        "trials": trials,
    }
    lines = ",\n".join(f"  {json.dumps(sub_policy)}" for sub_policy in policy)
    output.write_text(
        f'{{\n "format_version": 1,\n "search": {json.dumps(about)},\n "sub_policies": [\n{lines}\n ]\n}}\n'
    )
    return {"out": str(path), "sub_policies": len(policy), "losses": losses}
