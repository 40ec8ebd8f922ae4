"""The commands that put footage into words: `tag` and `caption`."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tercet.api.arguments import Classes, PathLike, check_workers, new_file
from tercet.data.catalog import absolute, all_media, listed_names
from tercet.data.items import Skipped, causes, skips, tell_skipped
from tercet.data.scanning import scan
from tercet.errors import TercetError
from tercet.inference.encoder import Networks, over_files, pick_modality
from tercet.inference.stretches import WINDOWS
from tercet.inference.tagging import Tagger
from tercet.methods.captioner import Captioner
from tercet.runs.model_file import Model, load_model
from tercet.runtime.hardware import pick_device
from tercet.runtime.outputs import Output
from tercet.runtime.places import way_to
from tercet.runtime.pool import one_pool
from tercet.runtime.storage import csv_text

_TOGETHER = 32  # files that are described at once


def _each_file(
    model: Model,
    networks: Networks,
    describe: Callable[[list[dict[str, Tensor]]], list[dict[str, Any]]],
    data: PathLike,
    windows: int,
    device: torch.device,
    workers: int | None,
    needs_all: bool = False,
) -> dict[str, Any]:
    check_workers(workers)
    catalog, files, skipped = all_media(data), [], []
    items = scan(catalog.root, catalog.items, workers, ranges=model.ranges)
    results = over_files(model.recipe, networks, catalog.root, items, windows, device, workers)
    for group in itertools.batched(results, _TOGETHER, strict=False):
        read = []
        for item, outputs in group:
            if isinstance(outputs, str):
                skipped.append(Skipped(item.path, outputs))
            elif needs_all and len(outputs) < len(networks):
                skipped.append(Skipped(item.path, "the model needs both picture and sound"))
            else:
                read.append((item.path, outputs))
        descriptions = describe([outputs for _, outputs in read]) if read else []
        files += [{"path": path, **said} for (path, _), said in zip(read, descriptions, strict=True)]
    if not files:
        raise TercetError(f"Nothing in {data} can be read by this model: {causes(skipped)}.")
    tell_skipped(skipped)
    return {"root": str(catalog.root), "files": files, **skips(skipped)}


def _table_file(out: PathLike | None, command: str, data: PathLike) -> Output | None:
    """A better model may replace the table of the same files."""
    if out is None:
        return None
    path = new_file(out, [".csv"])
    return Output(path, command, way_to(absolute(data), path.parent) or absolute(data)).checked()


@one_pool()
def tag(
    run: PathLike,
    data: PathLike,
    *,
    labels: Classes | None = None,
    facet: str | None = None,
    top: int = 5,
    modality: str | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Each file's `top` labels of every facet, or of the words in `labels`. Scores are probabilities within a facet."""
    model, where, table = load_model(run), pick_device(device), _table_file(out, "tag", data)
    words = [] if labels is None else list(dict.fromkeys(listed_names(labels)))
    if top < 1 or (labels is not None and not words):
        raise TercetError("--top must be at least 1, and --labels must name at least one label.")
    tagger, recipe = Tagger(model, words, facet), model.recipe
    joint = recipe.method.kind == "supervised"  # whose logits mean something only when added up
    if joint and modality not in (None, "both") and len(recipe.modalities) == 2:
        raise TercetError("This classifier was trained on picture and sound together, and needs both.")
    modalities = recipe.modalities if modality in (None, "both") else [pick_modality(recipe, modality)]
    model.method.to(where).eval()

    def describe(files: list[dict[str, Tensor]]) -> list[dict[str, Any]]:
        return [{"labels": tagger.ranked(list(logits.values()), top)} for logits in files]

    result = _each_file(
        model, {m: partial(tagger.logits, m) for m in modalities}, describe, data, WINDOWS, where, workers, joint
    )
    if table:
        entries = [(file["path"], entry) for file in result["files"] for entry in file["labels"]]
        table.write_text(
            csv_text([{"path": p, "facet": e["facet"], "tag": e["label"], "score": e["score"]} for p, e in entries])
        )
    return result | {"out": table and str(table.path)}


@one_pool()
def caption(
    run: PathLike, data: PathLike, *, out: PathLike | None = None, workers: int | None = None, device: str | None = None
) -> dict[str, Any]:
    """Describe each video in a sentence. `run` comes from `evaluate(protocol="caption", out=...)`."""
    model, where, table = load_model(run), pick_device(device), _table_file(out, "caption", data)
    method, settings = model.method.to(where).eval(), model.recipe.method
    if not isinstance(method, Captioner) or settings.kind != "caption":
        raise TercetError(
            "This model has no captioner. Train one with `tercet evaluate RUN DATA --protocol caption --out NEW`."
        )

    def describe(files: list[dict[str, Tensor]]) -> list[dict[str, Any]]:
        features = torch.stack([outputs["video"].expand(settings.windows, -1) for outputs in files])
        return [{"caption": text} for text in method.describe(features.to(where))]

    result = _each_file(model, {"video": method.backbone("video")}, describe, data, settings.windows, where, workers)
    if table:
        table.write_text(
            csv_text([{"path": file["path"], "model_caption": file["caption"]} for file in result["files"]])
        )
    return result | {"out": table and str(table.path)}
