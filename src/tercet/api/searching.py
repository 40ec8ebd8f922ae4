"""`search`: the stretches of footage that are most like some examples, or some words."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import compute

from tercet.api.arguments import PathLike, listed, new_file
from tercet.api.timed_output import TableFile
from tercet.catalog.folders import is_media
from tercet.catalog.items import Item
from tercet.catalog.opening import existing
from tercet.errors import TercetError
from tercet.index.file import first_version_of, version_of
from tercet.index.hits import Hit, hits
from tercet.index.opened import Index, Query, content_of
from tercet.index.rows import Rows
from tercet.inference.stretches import tracks
from tercet.runs.opening import ModelLike
from tercet.runtime.outputs import Output, place_of
from tercet.runtime.plugins import Plugins, allow
from tercet.runtime.pool import one_pool


@one_pool()
def search(
    index: PathLike,
    query: PathLike | Sequence[PathLike],
    *,
    not_: PathLike | Sequence[PathLike] = (),
    top: int = 10,
    modality: str | None = None,
    by: str | None = None,
    start: float = 0.0,
    end: float | None = None,
    elsewhere: bool = False,
    facet: str | None = None,
    out: PathLike | None = None,
    format: str | None = None,
    page: PathLike | None = None,
    run: ModelLike | None = None,
    data: PathLike | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """`query` is a media file or text, or a list of them, and `not_` likewise what to avoid. `by` is what to take from
    the files, and `modality` what to look among. `start` and `end` are for the first file. With one query, scores are
    cosines.

    `run` and `data` are needed only if they have moved apart from the index.
    """
    allow(plugins)
    opened = Index(index, run, data, device)
    if top < 1:
        raise TercetError("--top must be at least 1.")
    if not listed(query):
        raise TercetError("Give a file to search by, or some words.")
    table = TableFile(opened, out, format, "search", *map(str, listed(query)))
    wanted, unwanted = ([_term(opened, each) for each in listed(terms)] for terms in (query, not_))
    wanted = _with_stretch(wanted, start, end)
    examples = [term for term in wanted if isinstance(term, Item)]
    target, other = _target(opened, modality, by, examples)

    def embedded(term: Item | str) -> Query:
        if isinstance(term, str):
            return opened.by_words(term, target, facet)
        source = _source(opened, term, by, examples) if examples else opened.encoder.pick(by or target)
        return opened.by_example(term, source, target)

    queries = list(map(embedded, wanted))
    scores = opened.likeness(target, queries, list(map(embedded, unwanted)))
    rows = opened.rows(target, queries[0].space)
    if elsewhere:
        scores[_of_these_files(rows, examples)] = -np.inf
    found = list(itertools.islice(hits(rows, scores, touching=False), top))
    results = [rows.facts(hit.first, hit.last) | {"score": float(scores[hit.peak])} for hit in found]

    title = ", ".join(Path(term.path).name if isinstance(term, Item) else term for term in wanted)
    root = opened.root(rows)
    return {
        "query": ", ".join(os.fspath(each) for each in listed(query)),
        "space": queries[0].space,
        "modality": target,
        "root": root and str(root),
        "results": results,
        "not_searched": other,
        "out": table.write([result | {"label": title} for result in results], rows),
        "page": page and _write_page(opened, page, title, examples, rows, found, results),
    }


def _term(index: Index, query: PathLike) -> Item | str:
    """An example, or words."""
    text = os.fspath(query)
    if not text.strip():
        raise TercetError("Give a file to search by, or some words.")
    if is_media(text) or os.path.isfile(text):  # noqa: PTH113 (which never raises)
        return index.example(existing(text))
    if isinstance(query, os.PathLike) or (os.path.isdir(text) and os.sep in text):  # noqa: PTH112
        raise TercetError(f"{text} is not a media file. Search by files, or by text.")
    return text


def _with_stretch(terms: list[Item | str], start: float, end: float | None) -> list[Item | str]:
    item = next((term for term in terms if isinstance(term, Item)), None)
    if not (start or end is not None):
        return terms
    if item is None:
        raise TercetError("--start and --end cut a stretch out of an example file, and the query has none.")
    stretch = item._replace(start=start, end=math.inf if end is None else end)
    if not 0 <= start < min(stretch.end, item.info.duration):
        length, name = item.info.duration, Path(item.path).name
        raise TercetError(f"--start must come before --end, and within the {length:.1f} s of {name}.")
    return [stretch if term is item else term for term in terms]


def _source(index: Index, item: Item, by: str | None, examples: Sequence[Item]) -> str:
    """What to take from a file. By default it is the same for all: the first example's picture, or else its sound."""
    own = tracks(item, index.encoder.modalities)
    shared = tracks(examples[0], own)
    return index.encoder.pick(by or next(iter(shared + own), None))


def _target(index: Index, modality: str | None, by: str | None, examples: Sequence[Item]) -> tuple[str, str | None]:
    """The modality to look among, and another that words could have searched."""
    encoder, present = index.encoder, index.about["modalities"]
    if examples:
        source = _source(index, examples[0], by, examples)
        return encoder.pick(modality or (source if source in present else present[0])), None
    # Two models' cosines cannot be ranked together, so one side is searched, and the result names the other.
    worded = [each for each in encoder.worded if each in index.modalities]
    return encoder.pick(modality or (worded or present)[0]), worded[1] if len(worded) > 1 and not modality else None


def _of_these_files(rows: Rows, examples: Sequence[Item]) -> Any:
    """A mask of the rows of these files, and of their copies."""
    contents = [content_of(version(item)) for item in examples for version in (version_of, first_version_of)]
    is_own = compute.match_substring_regex(rows.versions, rf"^({'|'.join(contents) or 'none'})(\+|$)")
    return is_own.to_numpy(zero_copy_only=False)[rows.file]


def _write_page(
    index: Index,
    page: PathLike,
    title: str,
    examples: Sequence[Item],
    rows: Rows,
    found: Sequence[Hit],
    results: list[dict[str, Any]],
) -> str:
    from tercet.reporting.search_page import write_search_page  # Jinja2 takes a while to import

    root, path = index.needed_root(rows), new_file(page, [".html"])
    output = Output(path, "search", place_of(index.path, path)).checked()
    peaks = [hit.peak for hit in found]
    items = [
        item and item._replace(start=float(rows.start[peak]), end=float(rows.end[peak]))
        for item, peak in zip(index.items(rows, peaks), peaks, strict=True)
    ]
    write_search_page(output, title, examples, root, results, items)
    return str(path)
