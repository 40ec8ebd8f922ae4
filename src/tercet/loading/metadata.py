"""What a batch says about its samples, beside their views."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tercet.catalog.items import Item
from tercet.loading.corpus import Corpus
from tercet.loading.sampling import Draw
from tercet.recipes.methods import Faceted
from tercet.recipes.settings import Recipe

Lessons = Callable[[Draw], NDArray[np.float32]]  # the teachers' probabilities for a sample, over all facets' labels
_FEW_GROUPS = 16


def targets_of(items: Sequence[Item], classes: Sequence[str]) -> Tensor:
    """bool [items, classes]"""
    numbers = {label: number for number, label in enumerate(classes)}
    targets = np.zeros((len(items), len(classes)), bool)
    for row, item in zip(targets, items, strict=True):
        row[[numbers[label] for label in item.labels if label in numbers]] = True
    return torch.from_numpy(targets)


def label_columns(settings: Faceted) -> dict[tuple[str, str], int]:
    """The place of each facet's each label among them all."""
    pairs = [(name, label) for name, labels in settings.label_sets.items() for label in labels]
    return {pair: column for column, pair in enumerate(pairs)}


class BatchMetadata:
    """Always "item" [B], which indexes the corpus. For a classifier, "targets", bool [B, classes].

    With facets, "facet" [B, facets] and "labels" [B, labels] of 1 or 0, and "taught" [B, labels].
    For the tercet method, by modality: "origin_*" [B, 4] of (source, file, start, end) in ms, and "has_*" [B].
    """

    def __init__(self, recipe: Recipe, corpus: Corpus, lessons: Lessons | None) -> None:
        self._recipe, self._corpus, self._lessons = recipe, corpus, lessons
        self._columns = label_columns(recipe.method) if isinstance(recipe.method, Faceted) else {}
        # Groups as coarse as a site or a camera would leave too few negatives, so there each file is its own source.
        some = range(0, len(corpus), max(len(corpus) // 256, 1))
        self._by_group = len({corpus[index].source for index in some}) >= _FEW_GROUPS

    def __call__(self, draws: Sequence[Draw]) -> dict[str, Tensor]:
        method, items = self._recipe.method, [self._corpus[draw.item] for draw in draws]
        facts = {"item": torch.tensor([draw.item for draw in draws])}
        if labels := getattr(method, "labels", ()):
            facts["targets"] = targets_of(items, labels)
        if isinstance(method, Faceted) and method.facets:
            own, taught = np.zeros((2, len(items), len(self._columns)), np.float32)
            for row, (item, draw) in enumerate(zip(items, draws, strict=True)):
                own[row, [self._columns[item.facet, label] for label in item.labels if item.facet]] = 1
                taught[row] = self._lessons(draw) if self._lessons else 0
            facts["facet"] = torch.tensor([[float(item.facet == name) for name in method.facets] for item in items])
            facts |= {"labels": torch.from_numpy(own), "taught": torch.from_numpy(taught)}
        for modality in self._recipe.modalities if method.takes_either else ():
            origins = [self._origin(self._corpus[draw.origins[modality]]) for draw in draws]
            facts[f"origin_{modality}"] = torch.tensor(origins)
            facts[f"has_{modality}"] = torch.tensor([float(draw.origins[modality] == draw.item) for draw in draws])
        return facts

    def _origin(self, item: Item) -> tuple[int, ...]:
        file = item.fingerprint
        source = zlib.crc32(f"{item.facet} {item.group}".encode(errors="replace")) if item.group else file
        return source if self._by_group else file, file, round(1000 * item.start), round(1000 * item.end)

    def flippable(self, draws: Sequence[Draw]) -> NDArray[np.bool_]:
        facets = getattr(self._recipe.method, "facets", {})
        fixed = [places for name, places in self._corpus.facets.items() if name in facets and not facets[name].flip]
        return np.array([not any(draw.item in places for places in fixed) for draw in draws])
