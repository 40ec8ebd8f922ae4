"""Fitting a recipe to what the files hold."""

from collections import Counter
from collections.abc import Sequence

from tercet.catalog.items import Item, Items, offered
from tercet.errors import TercetError
from tercet.media.suffixes import is_sound, is_still
from tercet.recipes.loading import without
from tercet.recipes.settings import Recipe
from tercet.runtime.console import say

_ENOUGH = 50_000  # items to judge a collection by
_RARE = 0.05  # an input that fewer files have would be learned by heart, at the cost of half of every step


def mostly_stills(items: Sequence[Item]) -> bool:
    """Up to half of a folder of videos may be their thumbnails, so it takes more than that."""
    some = items[:: len(items) // _ENOUGH + 1]
    return sum(is_still(item.path) for item in some) > 0.75 * len(some)


def cases_of(items: Sequence[Item]) -> list[str]:
    """Which of a recipe's `cases` the files' names suggest."""
    if mostly_stills(items):
        return ["pictures"]
    return ["sounds"] if all(is_sound(item.path) or is_still(item.path) for item in items) else []


def fit_inputs(recipe: Recipe, items: Sequence[Item]) -> Recipe:
    """Drop the picture or the sound, if the files cannot train it."""
    if len(recipe.modalities) < 2:
        return recipe
    modalities, stills, stride = recipe.modalities, recipe.takes_stills, len(items) // _ENOUGH + 1
    counts = Counter(offered(item, modalities, stills) for item in items[::stride])
    both = counts[recipe.modalities]
    pictures, sounds = (both + counts[modality,] for modality in recipe.modalities)
    kept, dropped = ("picture", "sound") if pictures >= sounds else ("sound", "picture")
    if recipe.method.takes_either and min(pictures, sounds) >= max(_RARE * max(pictures, sounds), 1):
        say(
            f"{recipe.name} trains picture and sound: {'in a sample, ' * (stride > 1)}{both} files have both, "
            f"{pictures - both} only a picture, and {sounds - both} only sound."
        )
        return recipe
    if not pictures + sounds or (both and not recipe.method.takes_either):
        return recipe
    why = (
        f"Only {min(pictures, sounds)} files have a usable {dropped}"
        if recipe.method.takes_either and both
        else "No file has both picture and sound"
    )
    say(f"{why}, so {recipe.name} trains only its {kept} encoder.")
    return without(recipe, dropped)


def with_classes(recipe: Recipe, items: Sequence[Item]) -> Recipe:
    """The recipe, told the classes of its training items."""
    label_sets = Items.of(items).columns["labels"].distinct()
    labels = tuple(sorted({label for each in label_sets for label in each}))
    if len(labels) < 2:
        raise TercetError(f"A classifier needs two classes or more, and the training files have {len(labels)}.")
    facts = {"labels": labels, "multi_label": any(len(each) > 1 for each in label_sets)}
    known = {key: value for key, value in facts.items() if key in type(recipe.method).model_fields}
    return recipe.model_copy(update={"method": recipe.method.model_copy(update=known)})
