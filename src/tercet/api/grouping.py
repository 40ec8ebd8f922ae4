"""`cluster`: what an index holds, before there is any label."""

from typing import Any

import numpy as np

from tercet.api.arguments import PathLike, new_file
from tercet.errors import TercetError
from tercet.index import clustering
from tercet.index.opened import Index
from tercet.runtime.outputs import Output, place_of
from tercet.runtime.storage import csv_text

_MOST_ROWS, _MOST_CLUSTERS = 5_000_000, 1000  # the result has an entry for each row


def cluster(
    index: PathLike, *, clusters: int | None = None, modality: str | None = None, out: PathLike | None = None
) -> dict[str, Any]:
    """For each row: its `cluster`, the largest being 0; as `outlier`, how far it is from its neighbours, where 1 is
    usual; and as `pick`, its place in the order of labelling, from 1. `duplicates` are stretches that repeat another.
    """
    if clusters is not None and not 1 <= clusters <= _MOST_CLUSTERS:
        raise TercetError(f"--clusters must lie between 1 and {_MOST_CLUSTERS}.")
    opened, path = Index(index), None if out is None else new_file(out, [".csv"])
    target = opened.pick(modality)
    output = path and Output(path, "cluster", place_of(opened.path, path), target).checked()
    if len(rows := opened.rows(target)) > _MOST_ROWS:
        raise TercetError(
            f"{index} has {len(rows)} rows, past the limit of {_MOST_ROWS}. Embed with a longer --window."
        )

    groups, isolated, picks = clustering.groups_of(rows, clusters), clustering.isolation(rows), clustering.picks(rows)
    usual = np.median(isolated[isolated > 1e-6]) if isolated.max() > 1e-6 else 1
    names = rows.names.to_pylist()
    columns = {
        "path": [names[file] for file in rows.file.tolist()],
        "start": rows.start.tolist(),
        "end": rows.end.tolist(),
        "cluster": groups.tolist(),
        "outlier": np.sqrt(isolated / usual, dtype=np.float64).round(3).tolist(),
        "pick": picks.tolist(),
    }
    items = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if output:
        output.write_text(csv_text([items[place] for place in picks.argsort().tolist()]))
    return {
        "modality": target,
        "sizes": np.bincount(groups).tolist(),
        "items": items,
        "duplicates": clustering.repeats(rows, isolated),
        "out": path and str(path),
    }
