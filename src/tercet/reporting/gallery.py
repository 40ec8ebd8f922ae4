"""What the report shows of the embeddings themselves: their map, their neighbours and their values."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csgraph
from torch import Tensor
from torch.nn import functional

from tercet.catalog.items import Item, obstacle
from tercet.evaluation.calibration import some
from tercet.inference.engine import Engine
from tercet.inference.files import extract
from tercet.inference.stretches import Windows
from tercet.loading.corpus import Corpus, Store
from tercet.loading.loader import Loader
from tercet.recipes.settings import SECTIONS
from tercet.reporting import charts, sheets
from tercet.reporting.excerpts import Wanted, excerpts
from tercet.reporting.pages import inline_picture
from tercet.runs.folder import Plan
from tercet.runs.model_file import Model

_POINTS, _QUERIES, _NEIGHBOURS, _VIEW_ROWS = 160, 3, 4, 3


def flat_map(cosines: Tensor) -> NDArray[np.float64]:
    """Isomap: [N, 2] in 0..1, which keeps the distances along chains of near neighbours."""
    distances = (2 - 2 * cosines.double()).clamp(min=1e-9).sqrt().numpy()
    near = distances <= np.sort(distances)[:, min(6, len(distances) - 1), None]
    squares = csgraph.shortest_path(np.where(near, distances, 4 * distances), directed=False) ** 2
    centred = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
    points = np.linalg.eigh(centred)[1][:, :2]
    # Halfway to their ranks, which thins the crowds.
    points = (points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-12) + points.argsort(0).argsort(0) / (
        len(points) - 1
    )
    return points / 2  # type: ignore[no-any-return]


def numbered(labels: Sequence[str]) -> list[str]:
    """Classes are often folders' names, which may be as private as files' names."""
    return [f"class {number}" for number in range(1, len(labels) + 1)]


def _label(item: Item) -> str:
    return ", ".join(item.labels) or "no label"


def _modality(
    model: Model, plan: Plan, modality: str, media: bool, device: torch.device, workers: int | None
) -> dict[str, Any] | None:
    def having(items: list[Item], count: int) -> list[Item]:
        return list(
            itertools.islice((i for i in some(items, 20 * count) if not obstacle(i, [modality], i.info.still)), count)
        )

    is_heavy = model.recipe.method.kind == "adapted"
    count = _POINTS // 4 if is_heavy else _POINTS
    items = having(plan.held_out, count // 2)
    items += having(plan.items, count - len(items))
    stores = {name: Store(root) for name, root in plan.roots.items()}
    windows = Windows.of(model.recipe, [modality], 1 if is_heavy or all(item.info.still for item in items) else 2)
    rows, read, _ = extract(
        Engine(windows, stores, device, workers), {0: (modality, model.method.backbone(modality))}, items
    )
    if len(items := list(itertools.compress(items, read.tolist()))) < 3 or not rows[0].isfinite().all():
        return None
    vectors = rows[0][read].mean(1)
    cosines, labels = functional.normalize(vectors) @ functional.normalize(vectors).T, sorted(set(map(_label, items)))
    cards = []  # each query and its neighbours; clips of its own recording would be no feat
    for query in range(_QUERIES * media):
        others = (p for p in cosines[query].argsort(descending=True).tolist() if items[p].source != items[query].source)
        cards.append([query, *itertools.islice(others, _NEIGHBOURS)])
    sizes = [(item, 48, 0) for item in items] * media + [(items[place], 112, 2) for row in cards for place in row]
    shown = iter(excerpts([Wanted(plan.roots[size[0].facet], *size) for size in sizes], workers))
    points = [
        {"x": x, "y": y, "label": labels.index(_label(item)), "excerpt": media and next(shown)}
        for item, (x, y) in zip(items, flat_map(cosines).tolist(), strict=True)
    ]
    neighbours = [
        [
            {
                "excerpt": next(shown),
                "label": _label(items[place]),
                "score": None if place == row[0] else float(cosines[row[0], place]),
            }
            for place in row
        ]
        for row in cards
    ]
    labels = labels if media else numbered(labels)
    return {
        "name": SECTIONS[modality],
        "points": points,
        "labels": labels,
        "neighbours": neighbours,
        "values": vectors.flatten().numpy(),
    }


def _views(plan: Plan) -> str:
    recipe = plan.recipe.with_training(batch_size=_VIEW_ROWS, accumulate=1)
    corpus = Corpus(
        {name: Store(root) for name, root in plan.roots.items()}, plan.items[:: max(len(plan.items) // 1000, 1)]
    )
    with closing(Loader(recipe, corpus, torch.device("cpu"), 0).batches()) as batches:
        return inline_picture(sheets.contact_sheet(sheets.views_of(recipe, next(batches))))


def gallery(model: Model, plan: Plan, media: bool, device: torch.device, workers: int | None) -> dict[str, Any] | None:
    """None if the run's files can no longer be read."""
    model.method.to(device).eval()
    parts = [part for m in model.recipe.modalities if (part := _modality(model, plan, m, media, device, workers))]
    if not parts:
        return None
    augmented = media and plan.recipe.method.kind not in ("detect", "caption", "adapted")
    values = charts.histograms({part["name"]: part.pop("values") for part in parts})
    return {"modalities": parts, "values": values, "views": augmented and _views(plan)}
