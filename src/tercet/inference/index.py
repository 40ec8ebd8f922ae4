"""An embeddings file: Parquet with a row per stretch of a file, which knows its model and its data folder."""

import functools
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from pyarrow import compute, parquet
from torch import Tensor

from tercet.data.scanning import stamp_of
from tercet.errors import TercetError
from tercet.methods.base import BACKBONE
from tercet.runs.model_file import check_format

FORMAT = 1


def column_of(space: str) -> str:
    return "embedding" if space == BACKBONE else space


def places_of(path: Path, index: Path) -> list[str]:
    """How an index remembers a path: beside itself, which holds if both move, and outright, if only the index does."""
    return [os.path.relpath(path, index.parent), str(path)]


def schema_of(spaces: list[str], about: dict[str, Any]) -> Any:
    """`version` changes with a file's content. Picture and sound may differ in width, so vectors are plain lists."""
    fields = {"path": pa.string(), "modality": pa.string(), "start": pa.float64(), "end": pa.float64()}
    fields |= {column_of(space): pa.list_(pa.float32()) for space in spaces} | {"version": pa.string()}
    return pa.schema(fields, {"tercet": json.dumps({"format_version": FORMAT, **about})})


def read_about(path: Path) -> dict[str, Any]:
    try:
        about: dict[str, Any] = json.loads((parquet.read_schema(path).metadata or {}).get(b"tercet", "{}"))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise TercetError(f"{path} is damaged, or is not a Parquet file.") from error
    check_format(about.get("format_version"), FORMAT, path)
    return about


class Rows(NamedTuple):
    """One modality's rows, in one space."""

    facts: Any  # an Arrow table of path, modality, start and end
    vectors: Tensor  # [N, D], of unit length

    def nearest(self, query: Tensor, count: int) -> list[dict[str, Any]]:
        unit = query / query.norm().clamp(min=1e-12)
        cosines = self.vectors.numpy() @ unit.numpy()  # NumPy's product uses every core, and PyTorch's only one
        scores, places = torch.from_numpy(cosines).topk(min(count, len(cosines)))
        return [
            row | {"score": score}
            for row, score in zip(self.facts.take(places.numpy()).to_pylist(), scores.tolist(), strict=True)
        ]


def load_rows(path: Path, space: str, modalities: tuple[str, ...]) -> Rows | None:
    """None if there are none. The last ones loaded stay in memory for the next search."""
    return _load_rows(path, stamp_of(path), column_of(space), modalities)


@functools.lru_cache(maxsize=1)
def _load_rows(path: Path, stamp: str, column: str, modalities: tuple[str, ...]) -> Rows | None:
    with parquet.ParquetFile(path) as file:
        facts = file.read(["path", "modality", "start", "end"])
        wanted = compute.is_in(facts["modality"], pa.array(modalities)).to_numpy()
        vectors, seen, filled = torch.zeros(0), 0, 0
        for group in range(
            file.num_row_groups if wanted.any() else 0
        ):  # one at a time, so that there is never a second copy
            lists = file.read_row_group(group, [column])[column]
            mine = wanted[seen : (seen := seen + len(lists))]
            if count := int(mine.sum()):
                values = compute.list_flatten(lists if mine.all() else lists.filter(mine)).to_numpy().reshape(count, -1)
                if not filled:
                    vectors = torch.from_numpy(np.empty((int(wanted.sum()), values.shape[1]), np.float32))
                part = vectors[filled : (filled := filled + count)]
                part.numpy()[:] = values
                part /= part.norm(dim=1, keepdim=True).clamp(min=1e-12)
    return Rows(facts.filter(wanted), vectors) if filled else None
