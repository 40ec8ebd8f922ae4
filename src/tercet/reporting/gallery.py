"""What the report shows of the embeddings themselves: their map, their neighbours and their values."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch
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
from tercet.reporting.maps import flat_map
from tercet.reporting.pages import inline_picture
from tercet.runs.folder import Plan
from tercet.runs.model_file import Model

_POINTS, _QUERIES, _NEIGHBOURS, _VIEW_ROWS = 160, 3, 4, 3
_HEIGHT, _SECONDS = 96, 2  # of an excerpt


def numbered(labels: Sequence[str]) -> list[str]:
    """Classes are often folders' names, which may be as private as files' names."""
    return [f"class {number}" for number in range(1, len(labels) + 1)]


def _label(item: Item) -> str:
    return ", ".join(item.labels) or "no label"


def _modality(
    model: Model, plan: Plan, modality: str, media: bool, device: torch.device, workers: int | None
) -> dict[str, Any] | None:
    def having(items: Sequence[Item], count: int) -> list[Item]:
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
    neighbours = [
        [{"item": items[p], "label": _label(items[p]), "score": float(cosines[row[0], p])} for p in row]
        for row in cards
    ]
    grid = flat_map(vectors)
    points = [
        {"item": item, "cell": cell, "label": labels.index(_label(item))}
        for item, cell in zip(items, grid.pop("cells"), strict=True)
    ]
    labels = labels if media else numbered(labels)
    return {
        "name": SECTIONS[modality],
        "grid": grid,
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
    items = list(dict.fromkeys(point["item"] for part in parts for point in part["points"])) * media
    cut = excerpts([Wanted(plan.roots[item.facet], item, _HEIGHT, _SECONDS) for item in items], workers)
    numbers = {item: number for number, item in enumerate(items)}
    return {
        "modalities": parts,
        "excerpts": cut,
        "numbers": numbers,
        "values": values,
        "views": augmented and _views(plan),
    }
