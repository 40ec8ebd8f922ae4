"""Search results as a page on which they play."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tercet.catalog.items import Item
from tercet.reporting.excerpts import Wanted, excerpts
from tercet.reporting.pages import write_page
from tercet.runtime.outputs import Output

_HEIGHT, _SECONDS, _PLAYING = 180, 6, 100


def write_search_page(
    page: Output,
    query: str,
    examples: Sequence[Item],
    root: Path,
    results: list[dict[str, Any]],
    items: list[Item | None],
) -> None:
    """A result whose item is None is listed, but not shown."""
    wanted = [Wanted(root, item, _HEIGHT, _SECONDS * (place < _PLAYING)) for place, item in enumerate(items) if item]
    shown = iter(excerpts(wanted + [Wanted(Path(), example, _HEIGHT, _SECONDS) for example in examples], None))
    listed = [(row, item and next(shown)) for row, item in zip(results, items, strict=True)]
    write_page(page, "search.html", query=query, examples=list(shown), results=listed)
