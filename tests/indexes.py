"""Indexes of made-up rows, in which what is where is known."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tercet.index.file import schema_of

WIDTH = 48
KINDS = dict(zip(["owl", "frog", "train", "whale"], np.eye(WIDTH)[1:], strict=False))


def write_index(path, rows, window=2, hop=None):
    """`rows` are (path, start, end, vector), of sound, or of a picture if the end is 0."""
    names, starts, ends, vectors = zip(*rows, strict=True)
    kinds = ["audio" if end else "image" for end in ends]
    versions = [name.encode().hex() for name in names]
    about = {"data": ["."], "modalities": ["audio" if ends[0] else "video"], "window": window, "hop": hop}
    table = pa.table(
        [names, kinds, starts, ends, [vector.tolist() for vector in vectors], versions], schema_of(["backbone"], about)
    )
    parquet.write_table(table, path, row_group_size=97)
    return path


def night(events, name="night.wav", length=300, seed=0):
    """Rows of 2 s every second. Each has noise, and each kind of event for the share of it that the event fills."""
    rng, rows = np.random.default_rng(seed), []
    for start in range(length - 1):
        vector = np.eye(WIDTH)[0] + rng.normal(0, 0.03, WIDTH)
        for kind, first, last in events:
            vector += KINDS[kind] * max(min(last, start + 2) - max(first, start), 0) / 2
        rows.append((name, float(start), start + 2.0, vector))
    return rows
