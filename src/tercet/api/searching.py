"""`search`: the stretches of footage that are most like an example, or a text."""

import math
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tercet.api.arguments import PathLike, new_file
from tercet.data.catalog import existing
from tercet.data.folders import is_media
from tercet.data.items import Item
from tercet.data.ranges import Ranges
from tercet.data.scanning import scan
from tercet.errors import MediaError, TercetError
from tercet.inference.encoder import over_files, pick_modality
from tercet.inference.index import first_version_of, load_rows, places_of, read_about, version_of
from tercet.inference.stretches import WINDOWS, tracks
from tercet.inference.words import embed_words, facet_for
from tercet.methods.base import BACKBONE
from tercet.runs import model_file
from tercet.runs.model_file import Model
from tercet.runtime.hardware import pick_device
from tercet.runtime.outputs import Output
from tercet.runtime.pool import one_pool

_ROWS = {"video": ("video", "image"), "audio": ("audio",)}


@one_pool()
def search(
    index: PathLike,
    query: PathLike,
    *,
    top: int = 10,
    modality: str | None = None,
    by: str | None = None,
    start: float = 0.0,
    end: float | None = None,
    facet: str | None = None,
    page: PathLike | None = None,
    run: PathLike | None = None,
    data: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """`query` is a media file, or text. `by` is what to take from that file, and `modality` what to look among.

    `run` and `data` are needed only if they have moved apart from the index. Scores are cosines.
    """
    path, text = existing(index), os.fspath(query)
    about = read_about(path)
    if top < 1:
        raise TercetError("--top must be at least 1.")
    model, example = _model_of(path, about, run), None
    ranges = {**model.ranges, **about.get("ranges", {})}
    if is_media(text) or os.path.isfile(text):  # noqa: PTH113 (which never raises)
        example = _example(existing(text), start, end, ranges)
        source = pick_modality(model.recipe, by or next(iter(tracks(example, model.recipe.modalities)), None))
    elif isinstance(query, os.PathLike) or (os.path.isdir(text) and os.sep in text):  # noqa: PTH112
        raise TercetError(f"{text} is not a media file. Search by one file, or by text.")
    else:
        source = model.recipe.modalities[0]
    target = pick_modality(
        model.recipe, modality or (source if source in about["modalities"] else about["modalities"][0])
    )
    if example is None:
        space, vector = _from_text(model, text, facet)
    else:
        space = BACKBONE if source == target else "cross"
        if space not in (BACKBONE, *model.method.spaces()):
            raise TercetError("This model never matched picture with sound, so neither can search for the other.")
        vector = _from_example(model, example, source, space, pick_device(device))
    if (rows := load_rows(path, space, _ROWS[target])) is None:
        raise TercetError(f"{path} has no {target} rows. Choose another --modality, or embed files that have them.")
    results = rows.nearest(vector, top)
    versions = [row.pop("version") for row in results]
    roots = [existing(data)] if data else places_of("data", about, path)
    root = next((root for root in roots if any((root / row["path"]).exists() for row in results)), None)
    result = {"query": text, "space": space, "modality": target, "root": root and str(root), "results": results}
    if page is not None:
        if root is None:
            raise TercetError(
                f"The files of {index} are not where they were. Give --data the folder where they are now."
            )
        from tercet.reporting.search_page import write_search_page  # Jinja2 takes a while to import

        output = Output(new_file(page, [".html"]), "search").checked()
        write_search_page(output, text, example, root, results, _unchanged(root, results, versions, ranges))
    return result | {"page": page and str(Path(page).expanduser().absolute())}


def _unchanged(root: Path, results: list[dict[str, Any]], versions: list[str], ranges: Ranges) -> list[Item | None]:
    """Each result's item; None where its file has gone, or another has taken its name."""
    stretches = [Item(row["path"], start=row["start"], end=row["end"]) for row in results]
    found = []
    for item, version in zip(scan(root, stretches, remember=False, ranges=ranges), versions, strict=True):
        contents = [each.partition("+")[0] for each in (version, version_of(item), first_version_of(item))]
        found.append(item if contents[0] in contents[1:] else None)
    return found


def _model_of(index: Path, about: dict[str, Any], run: PathLike | None) -> Model:
    """A run that was trained further keeps the earlier model beside the new one."""
    places = [model_file.read(run).path] if run else places_of("run", about, index)
    found = [place for place in places if place.is_file()]
    for candidate in [*found, *(kept for place in found for kept in place.parent.glob("model-step-*.safetensors"))]:
        if (stored := model_file.read(candidate)).identity == about["model"]:
            return model_file.unpack(stored)
    if found:
        raise TercetError(
            f"{index} was made by another model than {run or found[-1]}. Embed again, or give --run that model."
        )
    raise TercetError(f"The model that made {index} is not where it was. Give --run its place.")


def _example(path: Path, start: float, end: float | None, ranges: Ranges) -> Item:
    stretch = Item(str(path), start=start, end=math.inf if end is None else end)
    [item] = scan(Path(), [stretch], remember=False, ranges=ranges)
    if item.info.status == "unreadable":
        raise MediaError(f"Cannot search by {path}: {item.info.cause}.")
    if (start or end is not None) and not 0 <= start < min(item.end, item.info.duration):
        raise TercetError(f"--start must come before --end, and within the {item.info.duration:.1f} s of {path.name}.")
    return item


def _from_example(model: Model, item: Item, modality: str, space: str, device: torch.device) -> Tensor:
    if modality == "audio" and item.info.has_track and not item.info.sound_end:
        raise MediaError(f"Cannot search by the sound of {item.path}: it is silent.")
    method = model.method.to(device).eval()
    networks = {modality: lambda x: method.encode(modality, x, [space])[0]}
    [(_, outputs)] = over_files(model.recipe, networks, Path(), [item], WINDOWS, device, 0)
    if isinstance(outputs, str):
        raise MediaError(f"Cannot search by {item.path}: {outputs}.")
    return outputs[modality].mean(0)


def _from_text(model: Model, text: str, facet: str | None) -> tuple[str, Tensor]:
    words = embed_words(model, [text])
    facet, space = facet_for(model, words, facet), model.method.words
    # A softmax over labels leaves a head free to add what they all share, so only a word's difference from them counts.
    labels = space.table[space.members[list(model.recipe.method.label_sets).index(facet)] > 0]
    return f"facet_{facet}", words[0] - labels.mean(0)
