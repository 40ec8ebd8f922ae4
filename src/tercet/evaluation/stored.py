"""Features that were made elsewhere, in a Parquet file with the columns `path` and `embedding`."""

import math
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet
from torch import Tensor

from tercet.catalog.items import Item, Skipped
from tercet.catalog.tree import Tree
from tercet.encoders.encoder import Encoder, inputs_of
from tercet.errors import TercetError, first_line
from tercet.evaluation.control import TRAINED
from tercet.evaluation.features import FeatureStore
from tercet.models.backbone import BACKBONE
from tercet.recipes.settings import SECTIONS

PROTOCOLS = ("knn", "svm", "logistic", "retrieval")


class StoredFeatures(Encoder):
    """It stands in for the model that made them. `modality`, `start` and `end` count if the file has them."""

    def __init__(self, path: Path, device: torch.device) -> None:
        super().__init__(device)
        try:
            table = parquet.read_table(path)
        except (pa.ArrowException, OSError) as error:
            raise TercetError(f"{path} cannot be read as a Parquet file: {first_line(error)}") from error
        self.table = table.rename_columns([name.strip().lower() for name in table.column_names])
        if lacking := {"path", "embedding"} - set(self.table.column_names):
            raise TercetError(f"{path} has no column '{min(lacking)}'. It needs `path` and `embedding`.")
        kinds = set(self.column("modality", None))
        self.name, self.inputs = path.name, inputs_of(path.name, {"size": 224}, {})
        self.modalities = tuple(each for each in SECTIONS if any(_serves(kind, each) for kind in kinds))
        if not self.modalities:
            raise TercetError(f"{path} has no rows whose modality is video, audio or image.")

    def column(self, name: str, absent: object) -> list[Any]:
        if name not in self.table.column_names:
            return [absent] * len(self.table)
        return [absent if value is None else value for value in self.table[name].to_pylist()]


def _serves(kind: str | None, modality: str) -> bool:
    return kind in (None, modality) or (kind, modality) == ("image", "video")


class TableStore(FeatureStore):
    """An item's features are the mean of the rows that overlap it. One that has none is skipped."""

    def features(self, network: str, augmented: bool = False, space: str = BACKBONE) -> dict[str, Tensor]:
        return {m: rows[: self.task.trainable if augmented else None] for m, rows in self._means.items()}

    @cached_property
    def _means(self) -> dict[str, Tensor]:
        return {modality: self._of_modality(modality) for modality in self.modalities}

    def _of_modality(self, modality: str) -> Tensor:
        stored, items = self.encoders[TRAINED], self.task.items
        assert isinstance(stored, StoredFeatures)
        by_file, tree = defaultdict[str, list[int]](list), Tree(self.task.root, sorted({i.path for i in items}), [])
        for row, (path, kind) in enumerate(
            zip(stored.column("path", ""), stored.column("modality", None), strict=True)
        ):
            if len(files := tree.matches(str(path)) if _serves(kind, modality) else []) > 1:
                raise TercetError(
                    f"In {stored.name}, '{path}' could be {files[0]} or {files[1]}. Give more of its path."
                )
            for file in files:
                by_file[file].append(row)
        starts, ends = stored.column("start", 0.0), stored.column("end", math.inf)
        chosen = [[r for r in by_file[i.path] if i.overlaps(Item("", start=starts[r], end=ends[r]))] for i in items]
        lacking = [
            Skipped(i.path, f"{stored.name} has no row for it") for i, r in zip(items, chosen, strict=True) if not r
        ]
        self.task = self.task.without(lacking)

        vectors = stored.table["embedding"].to_numpy()
        try:
            means = np.stack([np.stack(vectors[rows]).astype(np.float32).mean(0) for rows in chosen if rows])
        except (ValueError, TypeError) as error:
            raise TercetError(
                f"In {stored.name}, `embedding` must hold lists of numbers, all of one length."
            ) from error
        if means.ndim != 2 or not np.isfinite(means).all():
            raise TercetError(f"In {stored.name}, `embedding` must hold lists of finite numbers.")
        features = torch.zeros(len(items), 1, means.shape[1])
        features[[bool(rows) for rows in chosen], 0] = torch.from_numpy(means)
        return features
