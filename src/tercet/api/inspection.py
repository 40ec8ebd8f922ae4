"""`check`: which files are usable, and why the others are not."""

from collections import Counter
from typing import Any

from tercet.api.arguments import PathLike, check_workers
from tercet.data.catalog import all_media
from tercet.data.inputs import default_recipe, fit_inputs
from tercet.data.items import Item, obstacle
from tercet.data.scanning import scan
from tercet.recipes.loading import load_recipe


def check(data: PathLike, *, recipe: PathLike | None = None, workers: int | None = None) -> dict[str, Any]:
    """Describe every media file in DATA, and say whether `recipe` can train on it."""
    check_workers(workers)
    catalog = all_media(data)
    settings = load_recipe(recipe or default_recipe(catalog.items))
    items = scan(catalog.root, catalog.items, workers)
    settings = fit_inputs(settings, items)

    def describe(item: Item) -> dict[str, Any]:
        why_not = obstacle(item, settings.modalities, settings.takes_stills)
        return {
            "path": item.path,
            "status": item.info.status,
            "cause": item.info.cause or why_not,
            "usable": not why_not,
            "duration": item.info.duration,
            "width": item.info.width or None,
            "height": item.info.height or None,
        }

    files = [describe(item) for item in items]
    return {
        "root": str(catalog.root),
        "recipe": settings.name,
        "files": files,
        "counts": dict(Counter(file["status"] for file in files).most_common()),
        "usable": sum(file["usable"] for file in files),
    }
