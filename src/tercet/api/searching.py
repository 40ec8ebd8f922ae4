"""`search`: the stretches of footage that are most like an example, or a text."""

import math
import os
from pathlib import Path
from typing import Any

from torch import Tensor

from tercet.api.arguments import PathLike, new_file
from tercet.catalog.folders import is_media
from tercet.catalog.items import Item
from tercet.catalog.opening import existing
from tercet.catalog.ranges import Ranges
from tercet.catalog.scanning import scan
from tercet.encoders.encoder import Encoder
from tercet.errors import MediaError, TercetError
from tercet.index.file import first_version_of, load_rows, modalities_in, places_of, read_about, version_of
from tercet.index.model import model_of
from tercet.inference.stretches import tracks
from tercet.models.backbone import BACKBONE
from tercet.runs.opening import ModelLike
from tercet.runtime.hardware import pick_device
from tercet.runtime.outputs import Output, place_of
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
    run: ModelLike | None = None,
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
    if not text.strip():
        raise TercetError("Give a file to search by, or some words.")
    encoder, example, other = model_of(path, about, pick_device(device), run), None, None
    ranges = {**encoder.ranges, **about.get("ranges", {})}
    if is_media(text) or os.path.isfile(text):  # noqa: PTH113 (which never raises)
        example = _example(existing(text), start, end, ranges)
        source = encoder.pick(by or next(iter(tracks(example, encoder.modalities)), None))
        target = encoder.pick(modality or (source if source in about["modalities"] else about["modalities"][0]))
        space, vector = _from_example(encoder, example, source, target)
    elif isinstance(query, os.PathLike) or (os.path.isdir(text) and os.sep in text):  # noqa: PTH112
        raise TercetError(f"{text} is not a media file. Search by one file, or by text.")
    else:
        # Two models' cosines cannot be ranked together, so one side is searched, and the result names the other.
        present = modalities_in(path) if len(encoder.worded) > 1 else about["modalities"]
        worded = [each for each in encoder.worded if each in present]
        other = worded[1] if len(worded) > 1 and not modality else None
        target = encoder.pick(modality or (worded or about["modalities"])[0])
        words = encoder.words([text], target, facet)
        space, vector = words.space, words.vectors[0] - words.shared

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

        page_path = new_file(page, [".html"])
        output = Output(page_path, "search", place_of(path, page_path)).checked()
        write_search_page(output, text, example, root, results, _unchanged(root, results, versions, ranges))
    return result | {"not_searched": other, "page": page and str(Path(page).expanduser().absolute())}


def _unchanged(root: Path, results: list[dict[str, Any]], versions: list[str], ranges: Ranges) -> list[Item | None]:
    """Each result's item; None where its file has gone, or another has taken its name."""
    stretches = [Item(row["path"], start=row["start"], end=row["end"]) for row in results]
    found = []
    for item, version in zip(scan(root, stretches, remember=False, ranges=ranges), versions, strict=True):
        contents = [each.partition("+")[0] for each in (version, version_of(item), first_version_of(item))]
        found.append(item if contents[0] in contents[1:] else None)
    return found


def _example(path: Path, start: float, end: float | None, ranges: Ranges) -> Item:
    stretch = Item(str(path), start=start, end=math.inf if end is None else end)
    [item] = scan(Path(), [stretch], remember=False, ranges=ranges)
    if item.info.status == "unreadable":
        raise MediaError(f"Cannot search by {path}: {item.info.cause}.")
    if (start or end is not None) and not 0 <= start < min(item.end, item.info.duration):
        raise TercetError(f"--start must come before --end, and within the {item.info.duration:.1f} s of {path.name}.")
    return item


def _from_example(encoder: Encoder, item: Item, source: str, target: str) -> tuple[str, Tensor]:
    """The space in which its `source` can be compared with `target`, and its vector there."""
    space = BACKBONE if source == target else "cross"
    if space not in encoder.spaces:
        raise TercetError("This model never matched picture with sound, so neither can search for the other.")
    if source == "audio" and item.info.has_track and not item.info.sound_end:
        raise MediaError(f"Cannot search by the sound of {item.path}: it is silent.")
    return space, encoder.embed_items([item], source, space, workers=0)[0]
