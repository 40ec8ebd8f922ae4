"""`explain`: where a model looks in one file, as a picture or as a video with its sound."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from tercet.api.arguments import PathLike, new_file
from tercet.data.catalog import existing
from tercet.data.items import Item
from tercet.data.scanning import scan
from tercet.data.timing import frame_times
from tercet.data.views import Windows
from tercet.data.windows import input_pipelines
from tercet.errors import MediaError, TercetError
from tercet.inference.encoder import pick_modality
from tercet.inference.heat import Heat, heats, kind_for
from tercet.inference.stretches import tracks, why_not
from tercet.media.render import Box, Shot
from tercet.media.source import Source, open_source
from tercet.media.writing import write_clip
from tercet.recipes.settings import Recipe
from tercet.reporting import sheets
from tercet.runs.model_file import load_model
from tercet.runtime.hardware import pick_device
from tercet.runtime.outputs import Output

_COLUMNS, _SHOWN, _FPS, _WINDOWS_PER_SECOND, _LONGEST = 5, 224, 16, 2, 60
_VIDEOS = (".mp4", ".webm")


def explain(
    run: PathLike,
    file: PathLike,
    out: PathLike,
    *,
    kind: str | None = None,
    modality: str | None = None,
    start: float = 0.0,
    seconds: float = 10.0,
    device: str | None = None,
) -> dict[str, Any]:
    """`out` is a .png or .jpg, or an .mp4 or .webm. By default `kind` is the first that is possible."""
    model, source_path, where = load_model(run), existing(file), pick_device(device)
    path = new_file(out, [*sheets.SUFFIXES, *_VIDEOS])
    output = Output(path, "explain").checked()
    [item] = scan(Path(), [Item(str(source_path))], remember=False, ranges=model.ranges)
    name = pick_modality(model.recipe, modality or next(iter(tracks(item, model.recipe.modalities)), None))
    if not tracks(item, [name]):
        raise MediaError(f"Cannot explain {file}: {why_not(item, [name])}.")
    if not (0 < seconds <= _LONGEST and 0 <= start < (item.info.duration or math.ulp(0))):
        raise TercetError(
            f"--start must lie within the file's {item.info.duration:.1f} s, and --seconds from 0 to {_LONGEST}."
        )
    item, moving = (
        item._replace(start=start, end=min(start + seconds, item.info.duration)),
        path.suffix.lower() in _VIDEOS,
    )
    if moving and (item.info.still or name == "audio"):
        raise TercetError("Only a moving picture can be explained as a video. Give --out a .png or .jpg.")
    kind, length = kind_for(model, name, bool(item.info.sound_end), kind), item.end - item.start
    count = 1 if item.info.still else math.ceil(length * _WINDOWS_PER_SECOND) if moving else _COLUMNS
    centres = [(place + 0.5) / count * length for place in range(count)]
    model.method.to(where).eval()
    with open_source(source_path, item.info) as source:
        inputs = _inputs(model.recipe, source, item, centres, [name, *["audio"] * (kind == "sound")], where)
        found = heats(model, kind, name, inputs)
        if moving:
            sound = source.sound(round(start * 16000), round(length * 16000), 16000) if item.info.has_track else None
            with output.writing() as scratch:
                write_clip(str(scratch), path.suffix.lower()[1:], _frames(source, item, found), _FPS, sound)
        else:
            shown = _shown(source, item, centres) if name == "video" else sheets.spectrograms(inputs["audio"], _SHOWN)
            plain = ([f"{start + centre:.1f} s" for centre in centres] if count > 1 else source_path.name, shown)
            rows = [
                (heat.title, [sheets.overlay(*pair) for pair in zip(shown, heat.maps, strict=True)]) for heat in found
            ]
            sheets.save(sheets.titled_rows([plain, *rows]), output)
    return {"out": str(path), "kind": kind, "modality": name, "titles": [heat.title for heat in found]}


def _sized(item: Item, short_side: float) -> tuple[int, int]:
    """Even sides, and at most three times as long one way as the other."""
    scale = short_side / min(item.info.width, item.info.height)
    width, height = (2 * round(min(side * scale, 3 * short_side) / 2) for side in (item.info.width, item.info.height))
    return width, height


def _inputs(
    recipe: Recipe, source: Source, item: Item, centres: list[float], modalities: list[str], device: torch.device
) -> dict[str, torch.Tensor]:
    """The whole frame, and not its centre crop, at the scale that the model is tested at."""
    views = Windows.of(recipe, ["audio"]).read_at(source, item, centres) if "audio" in modalities else {}
    if (picture := recipe.picture) and "video" in modalities:
        times = [
            frame_times(item.start, item.end, c - picture.seconds / 2, picture.frames, picture.fps) for c in centres
        ]
        size = _sized(item, picture.size / picture.test_crop)
        views["video"] = source.pictures([Shot(each, Box(), *size, picture.bicubic) for each in times])
    pipelines, rng = input_pipelines(Windows.of(recipe, modalities), device), np.random.default_rng(0)
    return {name: pipelines[name](torch.from_numpy(np.stack(each)).to(device), rng) for name, each in views.items()}


def _shown(source: Source, item: Item, offsets: Sequence[float]) -> list[Image.Image]:
    [pixels] = source.pictures([Shot([item.start + offset for offset in offsets], Box(), *_sized(item, _SHOWN), True)])
    return [Image.fromarray(frame) for frame in pixels.transpose(1, 2, 3, 0)]


def _frames(source: Source, item: Item, found: list[Heat]) -> Iterator[NDArray[np.uint8]]:
    """Each frame under every heat, which is blended from the two nearest windows."""
    length, count = item.end - item.start, len(found[0].maps)
    offsets = [frame / _FPS for frame in range(max(round(length * _FPS), 1))]
    for some in itertools.batched(offsets, 4 * _FPS, strict=False):
        for offset, frame in zip(some, _shown(source, item, some), strict=True):
            place = min(max(offset / length * count - 0.5, 0), count - 1)
            maps = [heat.maps[int(place)].lerp(heat.maps[math.ceil(place)], place % 1) for heat in found]
            rows = [(heat.title, [sheets.overlay(frame, each)]) for heat, each in zip(found, maps, strict=True)]
            yield np.asarray(sheets.titled_rows(rows))
