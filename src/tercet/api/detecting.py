"""`events`: every time that something happens, from a few examples of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tercet.api.arguments import PathLike, listed
from tercet.api.timed_output import TableFile, cut_clips
from tercet.catalog.opening import existing
from tercet.errors import TercetError
from tercet.index.events import THRESHOLD, events_of
from tercet.index.examples import read_examples
from tercet.index.opened import Index
from tercet.runs.opening import ModelLike
from tercet.runtime.console import say
from tercet.runtime.plugins import Plugins, allow
from tercet.runtime.pool import one_pool


@one_pool()
def events(
    index: PathLike,
    examples: PathLike | Sequence[PathLike],
    *,
    top: int | None = None,
    threshold: float | None = None,
    modality: str | None = None,
    out: PathLike | None = None,
    format: str | None = None,
    clips: PathLike | None = None,
    run: ModelLike | None = None,
    data: PathLike | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """`examples` is a table of labels, a Raven selection table, Audacity's labels or the app's marks; or a list of
    them. A score is the chance that the event is one of its label. The model is loaded only for examples from files
    that are not in the index.
    """
    allow(plugins)
    if top is not None and (top < 1 or threshold is not None):
        raise TercetError("--top must be at least 1, and cannot go with --threshold.")
    if threshold is not None and not 0 < threshold < 1:
        raise TercetError("--threshold must lie between 0 and 1.")
    opened, tables = Index(index, run, data, device), list(map(existing, listed(examples)))
    if folders := [table for table in tables if table.is_dir()]:
        raise TercetError(f"{folders[0]} is a folder. Give --examples a table, once for each.")
    table = TableFile(opened, out, format, "events", *tables)

    rows, labels = read_examples(opened, tables, modality)
    if not any(each.yes for each in labels.values()):
        raise TercetError("There is nothing to learn from. Give at least one example with a label that is present.")
    for label in (label for label, each in labels.items() if not each.yes):
        say(f"'{label}' has only examples of its absence, so it gives no events.")
    found = events_of(rows, labels, top, threshold or THRESHOLD)

    counts, root = Counter(event["label"] for event in found), opened.root(rows)
    written = table.write(found, rows)
    if clips is not None:
        cut = cut_clips(opened, rows, found, clips)
        found = [event | {"clip": clip} for event, clip in zip(found, cut, strict=True)]
    return {
        "modality": rows.modality,
        "root": root and str(root),
        "labels": [
            {"label": label, "yes": len(each.yes), "no": len(each.no), "events": counts[label]}
            for label, each in labels.items()
        ],
        "events": found,
        "out": written,
    }
