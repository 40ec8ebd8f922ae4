"""Fitting a recipe to what the files hold."""

from collections.abc import Sequence
from pathlib import Path

from tercet.console import say
from tercet.data.items import Item, obstacle, usable
from tercet.errors import TercetError
from tercet.media.still import is_still
from tercet.recipes.loading import without
from tercet.recipes.settings import Recipe


def mostly_stills(items: Sequence[Item]) -> bool:
    """Up to half of a folder of videos may be their thumbnails, so it takes more than that."""
    return sum(is_still(Path(item.path)) for item in items) > 0.75 * len(items)


def default_recipe(items: Sequence[Item]) -> str:
    return "mvma" if mostly_stills(items) else "crisscross"


def fit_inputs(recipe: Recipe, items: Sequence[Item]) -> Recipe:
    """If no file has both picture and sound, train on whichever is commoner."""
    if len(recipe.modalities) < 2 or not all(obstacle(item, recipe.modalities, False) for item in items):
        return recipe
    pictures, sounds = (len(usable(items, [modality], recipe.takes_stills)[0]) for modality in recipe.modalities)
    if not pictures + sounds:
        return recipe
    kept, dropped = ("picture", "sound") if pictures >= sounds else ("sound", "picture")
    say(f"No file has both picture and sound, so {recipe.name} trains only its {kept} encoder.")
    return without(recipe, dropped)


def with_classes(recipe: Recipe, items: Sequence[Item]) -> Recipe:
    """The recipe, told the classes of its training items."""
    labels = tuple(sorted({label for item in items for label in item.labels}))
    if len(labels) < 2:
        raise TercetError(f"A classifier needs two classes or more, and the training files have {len(labels)}.")
    facts = {"labels": labels, "multi_label": any(len(item.labels) > 1 for item in items)}
    known = {key: value for key, value in facts.items() if key in type(recipe.method).model_fields}
    return recipe.model_copy(update={"method": recipe.method.model_copy(update=known)})
