"""Checking the arguments that several commands share."""

import os
from collections.abc import Mapping, Sequence

from tercet.errors import TercetError
from tercet.recipes.loading import Overrides, load_recipe, merge, parse_overrides
from tercet.recipes.settings import Recipe, Size

PathLike = str | os.PathLike[str]
Classes = PathLike | Sequence[str]


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 0:
        raise TercetError("--workers cannot be negative.")


def requested_recipe(
    recipe: PathLike,
    size: str,
    overrides: Overrides,
    auto: Size,
    options: Mapping[str, object] | None = None,
) -> Recipe:
    """`options` are settings that have an argument of their own; None means that it was not given."""
    given = parse_overrides({key: value for key, value in (options or {}).items() if value is not None})
    changes = merge(parse_overrides(overrides), given)
    return load_recipe(recipe, size, changes, auto)
