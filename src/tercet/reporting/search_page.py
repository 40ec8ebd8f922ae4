"""Search results as a page on which they play."""

from pathlib import Path
from typing import Any

from tercet.data.items import Item
from tercet.data.scanning import scan
from tercet.reporting.excerpts import Wanted, excerpts
from tercet.reporting.pages import check_replaceable, write_page

_HEIGHT, _SECONDS, _PLAYING = 180, 6, 100


def write_search_page(path: Path, query: str, example: Item | None, root: Path, results: list[dict[str, Any]]) -> None:
    check_replaceable(path)
    items = scan(root, [Item(row["path"], start=row["start"], end=row["end"]) for row in results], remember=False)
    wanted = [Wanted(root, item, _HEIGHT, _SECONDS * (place < _PLAYING)) for place, item in enumerate(items)]
    shown = excerpts(wanted + ([Wanted(Path(), example, _HEIGHT, _SECONDS)] if example else []), None)
    write_page(
        path,
        "search.html",
        query=Path(query).name if example else query,
        example=example and shown.pop(),
        results=list(zip(results, shown, strict=True)),
    )
