"""The commands about augmentation: `preview` and `find-policy`."""

import json
from pathlib import Path
from typing import Any

import torch
from PIL import ExifTags, Image
from torch import Tensor

from tercet.api.arguments import PathLike, check_workers, requested_recipe
from tercet.api.footage import training_footage
from tercet.data.catalog import existing, open_catalog
from tercet.data.corpus import Corpus
from tercet.data.inputs import default_recipe, fit_inputs
from tercet.data.items import Item, usable
from tercet.data.loader import Loader
from tercet.data.scanning import scan
from tercet.errors import TercetError
from tercet.evaluation.policy_search import search
from tercet.hardware import pick_device
from tercet.recipes.loading import Overrides
from tercet.storage import atomic, write_text
from tercet.train.sizing import auto_size

_GAP, _FRAMES_SHOWN, _LEAST_HEIGHT = 6, 4, 96
_MARK = "Tercet preview"


def _new_file(out: PathLike) -> Path:
    path = Path(out).expanduser().absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def preview(
    file: PathLike,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    size: str = "paper",
    rows: int = 4,
    seed: int | None = None,
    set: Overrides = (),
) -> dict[str, Any]:
    """Draw the views that a recipe makes of one file, a row per draw."""
    source, sheet = existing(file), _new_file(out)
    if not 1 <= rows <= 64:
        raise TercetError("--rows must be from 1 to 64.")
    if sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise TercetError("--out must end in .png or .jpg.")
    if sheet.exists() and not _is_preview(sheet):  # it may well be one of the user's own pictures
        raise TercetError(f"{sheet} exists, and is not an earlier preview. Give --out another name.")
    scanned = scan(source.parent, [Item(source.name)], remember=False)
    name = recipe or default_recipe(scanned)
    options = {"train.batch_size": max(rows, 2), "train.accumulate": 1, "seed": seed}
    settings = fit_inputs(requested_recipe(name, size, set, "paper", options), scanned)
    items, skipped = usable(scanned, settings.modalities, stills=True)
    if skipped:
        raise TercetError(f"Cannot preview {file}: {skipped[0].cause}.")
    batch = next(Loader(settings, Corpus(source.parent, items), torch.device("cpu"), 0).batches())
    views = []
    if picture := settings.picture:
        mean, std = (torch.tensor(values).view(3, 1, 1, 1) for values in (picture.mean, picture.std))
        step = -(-picture.frames // _FRAMES_SHOWN)
        for clips in [*batch["video"], *batch.get("local", ())]:
            views.append(torch.cat((clips * std + mean)[:, :, ::step].unbind(2), 3))
    if settings.sound:
        low, high = batch["audio"].aminmax()
        views += [((x - low) / (high - low + 1e-9)).flip(2).expand(-1, 3, -1, -1) for x in batch["audio"]]
    with atomic(sheet) as scratch:
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = _MARK
        _contact_sheet([view[:rows] for view in views]).save(
            scratch, Image.registered_extensions()[sheet.suffix.lower()], exif=exif
        )
    return {"out": str(sheet), "recipe": settings.name, "views": len(views), "rows": rows}


def _is_preview(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as image:
            return bool(image.getexif().get(ExifTags.Base.Software) == _MARK)
    except (OSError, Image.DecompressionBombError):
        return False


def _contact_sheet(views: list[Tensor]) -> Image.Image:
    """Each view is [rows, 3, H, W] in 0..1. Small ones are enlarged by a whole factor."""
    tallest = max(view.shape[2] for view in views)
    zoom = -(-_LEAST_HEIGHT // tallest)
    width, pitch = sum(view.shape[3] * zoom + _GAP for view in views) + _GAP, tallest * zoom + _GAP
    sheet, left = Image.new("RGB", (width, pitch * len(views[0]) + _GAP), "white"), _GAP
    for view in views:
        for row, pixels in enumerate((view.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).numpy()):
            sheet.paste(Image.fromarray(pixels.repeat(zoom, 0).repeat(zoom, 1)), (left, _GAP + row * pitch))
        left += view.shape[3] * zoom + _GAP
    return sheet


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
) -> dict[str, Any]:
    """Search DATA's labelled training pictures for a Fast AutoAugment policy, and write it as JSON."""
    check_workers(workers)
    if min(folds, trials, keep) < 1:
        raise TercetError("--folds, --trials and --keep must be at least 1.")
    catalog, where, path = open_catalog(data, labels), pick_device(device), _new_file(out)
    if path.exists():
        raise TercetError(f"{path} exists. Give --out another name.")
    recipe = requested_recipe("supervised-pictures", size, set, auto_size(where, len(catalog.items)), {"seed": seed})
    footage = training_footage(catalog, recipe, workers)
    policy, losses = search(footage.recipe, catalog.root, footage.items, folds, trials, keep, where, workers)
    about = {
        "data": catalog.root.name,
        "pictures": len(footage.items),
        "size": recipe.size,
        "folds": folds,
        "trials": trials,
    }
    lines = ",\n".join(f"  {json.dumps(sub_policy)}" for sub_policy in policy)
    write_text(
        path, f'{{\n "format_version": 1,\n "search": {json.dumps(about)},\n "sub_policies": [\n{lines}\n ]\n}}\n'
    )
    return {"out": str(path), "sub_policies": len(policy), "losses": losses}
