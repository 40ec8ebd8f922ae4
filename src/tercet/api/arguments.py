"""Checking the arguments that several commands share."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tercet.catalog.inputs import cases_of
from tercet.catalog.items import Item
from tercet.errors import TercetError
from tercet.recipes.loading import Overrides, load_recipe, merge, parse_overrides
from tercet.recipes.settings import Recipe, Size

if TYPE_CHECKING:  # it needs PyTorch, as `check` does not
    from tercet.encoders.encoder import Encoder

PathLike = str | os.PathLike[str]
Named = Mapping[str, PathLike] | Sequence[str]
Classes = PathLike | Sequence[str]


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 0:
        raise TercetError("--workers cannot be negative.")


def listed(given: PathLike | Sequence[PathLike]) -> list[PathLike]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def check_sources(data: PathLike | None, facets: Mapping[str, str], out: PathLike | None) -> PathLike:
    """Gives `out`, which is optional only so that it can follow `data`."""
    if out is None or (data is None and not facets):
        raise TercetError("Give the data to train on, as DATA or as --facet NAME=DATA, and a folder for --out.")
    return out


def length_of(steps: int | None, epochs: float | None, minutes: float | None) -> dict[str, float]:
    """The one that is given, if any, as a setting."""
    lengths = {"train.steps": steps, "train.epochs": epochs, "train.minutes": minutes}
    if len(given := {key: amount for key, amount in lengths.items() if amount is not None}) > 1:
        raise TercetError("Give only one of --steps, --epochs and --minutes.")
    return given


def name_of_model(model: PathLike | Encoder) -> str:
    """As a recipe can hold it."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if not model.sources:
        raise TercetError("A run must be able to open this model again, so give it as a path or a name.")
    return "+".join(map(str, model.sources))


def new_file(out: PathLike, suffixes: Sequence[str] = ()) -> Path:
    """A place for a command's output, with its folder made."""
    path = Path(out).expanduser().absolute()
    if suffixes and path.suffix.lower() not in suffixes:
        raise TercetError(f"--out must end in {' or '.join(suffixes)}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def requested_recipe(
    recipe: PathLike | None,
    size: str,
    overrides: Overrides,
    auto: Size,
    items: Sequence[Item],
    options: Mapping[str, object] | None = None,
    earlier: Recipe | None = None,
) -> Recipe:
    """The recipe as it applies to these files. `earlier` is what a run that is being resumed asked for.

    `options` are settings that have an argument of their own; None means that it was not given.
    """
    given = parse_overrides({key: value for key, value in (options or {}).items() if value is not None})
    changes, cases = merge(parse_overrides(overrides), given), cases_of(items)
    if changes.get("init") == "none":
        changes["init"] = None
    loaded = load_recipe(recipe or "tercet", size, changes, auto, cases)
    if loaded.init is None:
        return loaded
    from tercet.runs.starting import fitted_to_init  # which needs PyTorch, as `check` does not

    changes = merge(fitted_to_init(loaded, earlier if earlier and earlier.init == loaded.init else None), changes)
    loaded = load_recipe(recipe or "tercet", size, changes, auto, cases)
    large = any(part and "/" in part.backbone for part in (loaded.picture, loaded.sound))  # timm's, or LGD
    return load_recipe(recipe or "tercet", size, changes, auto, [*cases, "pretrained"]) if large else loaded
