"""The commands that put footage into words: `tag` and `caption`."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tercet.api.arguments import Classes, PathLike, check_workers, new_file
from tercet.catalog.items import Item, Skipped, causes, skips, tell_skipped
from tercet.catalog.opening import absolute, all_media, listed_names
from tercet.catalog.scanning import scan
from tercet.encoders.encoder import Encoder
from tercet.encoders.tagging import choose_labels
from tercet.errors import TercetError
from tercet.inference.engine import Engine, Network
from tercet.inference.files import each_item
from tercet.inference.stretches import wanted_modalities
from tercet.methods.captioner import Captioner
from tercet.models.backbone import BACKBONE
from tercet.runs.opening import ModelLike, open_encoder
from tercet.runtime.hardware import pick_device
from tercet.runtime.outputs import Output, place_of
from tercet.runtime.plugins import Plugins, allow
from tercet.runtime.pool import one_pool
from tercet.runtime.storage import csv_text

_TOGETHER = 32  # files that are described at once


def _each_file(
    engine: Engine,
    networks: dict[str, Network],
    describe: Callable[[list[dict[str, Tensor]]], list[dict[str, Any]]],
    items: Sequence[Item],
    needs_all: bool = False,
) -> dict[str, Any]:
    """`networks` are by modality. `describe` gets some files' outputs, and says what to add to each one's entry."""
    files, skipped = [], []
    results = each_item(engine, {modality: (modality, network) for modality, network in networks.items()}, items)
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
        raise TercetError(f"Nothing in {engine.stores} can be read by this model: {causes(skipped)}.")
    tell_skipped(skipped)
    return {"root": str(engine.stores), "files": files, **skips(skipped)}


def _table_file(out: PathLike | None, encoder: Encoder, data: PathLike, *job: object) -> Output | None:
    """A run that was trained further may replace its table of the same files."""
    if out is None:
        return None
    path = new_file(out, [".csv"])
    return Output(path, [place_of(source, path) for source in (*encoder.sources, absolute(data))], *job).checked()


@one_pool()
def tag(
    run: ModelLike,
    data: PathLike,
    *,
    labels: Classes | None = None,
    facet: str | None = None,
    top: int = 5,
    modality: str | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Each file's `top` labels of every facet, or of the words in `labels`. Scores are probabilities within a facet."""
    allow(plugins)
    check_workers(workers)
    words = [] if labels is None else list(dict.fromkeys(listed_names(labels)))
    if top < 1 or (labels is not None and not words):
        raise TercetError("--top must be at least 1, and --labels must name at least one label.")
    catalog = all_media(data)
    scanned = partial(scan, catalog.root, catalog.items, workers)
    # Words are meant for the picture, where there is one.
    encoder = open_encoder(
        run, pick_device(device), lambda: wanted_modalities(modality, scanned)[: 2 if modality else 1]
    )
    table, items = _table_file(out, encoder, data, "tag", words, facet), scanned(ranges=encoder.ranges)

    chosen, modalities = choose_labels(encoder, words, encoder.pick_all(modality, items), facet)
    if chosen.needs_all and len(modalities) < len(encoder.modalities):
        raise TercetError("This classifier was trained on picture and sound together, and needs both.")

    def describe(files: list[dict[str, Tensor]]) -> list[dict[str, Any]]:
        return [{"labels": chosen.ranked(list(logits.values()), top)} for logits in files]

    engine = Engine(encoder.windows(modalities), catalog.root, encoder.device, workers)
    networks = {each: encoder.at_best_precision(each, partial(chosen.logits, each)) for each in modalities}
    result = _each_file(engine, networks, describe, items, chosen.needs_all)
    if table:
        entries = [(file["path"], entry) for file in result["files"] for entry in file["labels"]]
        table.write_text(
            csv_text([{"path": p, "facet": e["facet"], "tag": e["label"], "score": e["score"]} for p, e in entries])
        )
    return result | {"out": table and str(table.path)}


@one_pool()
def caption(
    run: ModelLike,
    data: PathLike,
    *,
    out: PathLike | None = None,
    workers: int | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Describe each video in a sentence. `run` comes from `evaluate(protocol="caption", out=...)`."""
    allow(plugins)
    check_workers(workers)
    encoder = open_encoder(run, pick_device(device), lambda: ["video"])
    table, captioner = _table_file(out, encoder, data, "caption"), encoder.tower(encoder.modalities[0])
    if not isinstance(captioner, Captioner):
        raise TercetError(
            "This model has no captioner. Train one with `tercet evaluate MODEL DATA --protocol caption --out NEW`."
        )

    def describe(files: list[dict[str, Tensor]]) -> list[dict[str, Any]]:
        features = torch.stack([outputs["video"] for outputs in files])
        return [{"caption": text} for text in captioner.describe(features.to(encoder.device))]

    catalog = all_media(data)
    items = scan(catalog.root, catalog.items, workers, ranges=encoder.ranges)
    engine = Engine(encoder.windows(["video"], captioner.windows), catalog.root, encoder.device, workers)
    result = _each_file(engine, {"video": encoder.network("video", BACKBONE)}, describe, items)
    if table:
        table.write_text(
            csv_text([{"path": file["path"], "model_caption": file["caption"]} for file in result["files"]])
        )
    return result | {"out": table and str(table.path)}
