"""`check`: which files are usable, and why the others are not."""

from collections import Counter, defaultdict
from typing import Any

from tercet.api.arguments import PathLike, check_workers, requested_recipe
from tercet.catalog.duplicates import Originals
from tercet.catalog.inputs import fit_inputs
from tercet.catalog.items import Item, made_usable
from tercet.catalog.opening import all_media, open_catalog
from tercet.catalog.scanning import scan
from tercet.errors import TercetError
from tercet.runtime.console import say
from tercet.runtime.plugins import Plugins, allow
from tercet.runtime.pool import one_pool


def _labels(data: PathLike) -> dict[str, dict[str, None]]:
    """By path, in order. A mistake in a table is said, and does not keep the files from being checked."""
    labels = defaultdict[str, dict[str, None]](dict)
    try:
        for item in open_catalog(data).items:
            labels[item.path] |= dict.fromkeys(item.labels)
    except TercetError as error:
        say(f"The labels cannot be read: {error}")
    return labels


@one_pool()
def check(
    data: PathLike,
    *,
    recipe: PathLike | None = None,
    duplicates: PathLike | None = None,
    workers: int | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Describe every media file in DATA, and say whether `recipe` can train on it.

    With `duplicates`, also list the files that show the same footage as one in that folder, which may be DATA itself.
    """
    allow(plugins)
    check_workers(workers)
    catalog, other = all_media(data), all_media(duplicates) if duplicates else None
    settings = requested_recipe(recipe, "auto", {"init": None}, "tiny", catalog.items)
    items = scan(catalog.root, catalog.items, workers)
    settings = fit_inputs(settings, items)

    labels = _labels(data)

    def describe(item: Item) -> dict[str, Any]:
        _, obstacle = made_usable(item, settings.modalities, settings.takes_stills, settings.method.takes_either)
        return {
            "path": item.path,
            "status": item.info.status,
            "cause": item.info.cause or obstacle,
            "note": item.info.note,
            "labels": list(labels.get(item.path, ())),
            "usable": not obstacle,
            "duration": item.info.duration,
            "width": item.info.width or None,
            "height": item.info.height or None,
        }

    files = [describe(item) for item in items]
    result = {
        "root": str(catalog.root),
        "recipe": settings.name,
        "files": files,
        "counts": dict(Counter(file["status"] for file in files).most_common()),
        "usable": sum(file["usable"] for file in files),
    }
    if other is None:
        return result
    pairs: dict[frozenset[object], dict[str, str]] = {}
    originals = Originals([(other.root, scan(other.root, other.items, workers))], workers)
    for copy in originals.copies_among(catalog.root, items):
        key = frozenset({catalog.root / copy.item.path, other.root / copy.other.path})
        pairs.setdefault(key, {"path": copy.item.path, "other": copy.other.path, "cause": copy.cause})
    return result | {"duplicates": list(pairs.values())}
