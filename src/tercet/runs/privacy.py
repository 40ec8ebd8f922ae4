"""Keeping local paths out of a model file, which is made for sharing, and finding its language model all the same."""

import contextlib
import json
import re
from pathlib import Path

from tercet.recipes.methods import Faceted
from tercet.recipes.settings import Recipe
from tercet.runtime import places

LOCAL = "a local model"
LANGUAGE_FOLDER = "language"  # beside a model file


def _is_local(name: str) -> bool:
    """As against a name on a hub."""
    on_a_hub = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
    return not name.startswith(LOCAL) and (not on_a_hub or Path(name).exists())


def _is_public(model: str) -> bool:
    return bool(re.fullmatch(r"imagenet|auto|timm/[\w.-]+|hf/[\w.-]+/[\w.@-]+", model)) and not Path(model).exists()


def _with_language(recipe: Recipe, name: str) -> Recipe:
    assert isinstance(recipe.method, Faceted)
    language = recipe.method.language.model_copy(update={"model": name})
    return recipe.model_copy(update={"method": recipe.method.model_copy(update={"language": language})})


def public_name(source: str | Path) -> str:
    """For a model file: a hub's name as it is, and for a folder a token that only this user's cache knows."""
    return source if isinstance(source, str) else f"{LOCAL} {places.remember(source)}"


def source_of(name: str) -> str | Path | None:
    """The reverse; None for a folder that is not known here."""
    return places.recall(name.removeprefix(f"{LOCAL} ")) if name.startswith(LOCAL) else name


def without_paths(recipe: Recipe) -> Recipe:
    if recipe.init and not all(map(_is_public, recipe.init.split("+"))):
        recipe = recipe.model_copy(update={"init": LOCAL})
    if isinstance(recipe.method, Faceted) and _is_local(name := recipe.method.language.model):
        token = places.remember(Path(name).expanduser().absolute())
        recipe = _with_language(recipe, f"{LOCAL} {token}")
    return recipe


def with_language_found(recipe: Recipe, folder: Path) -> Recipe:
    """For a model file in `folder`: the language model beside it, or where the cache or its run's plan has it."""
    if not (isinstance(recipe.method, Faceted) and recipe.method.language.model.startswith(LOCAL)):
        return recipe
    for place in (folder / LANGUAGE_FOLDER, places.recall(recipe.method.language.model.removeprefix(f"{LOCAL} "))):
        if place and place.is_dir():
            return _with_language(recipe, str(place.absolute()))
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        plan = json.loads((folder / "plan.json").read_bytes())
        return _with_language(recipe, plan["recipe"]["method"]["language"]["model"])
    return recipe
