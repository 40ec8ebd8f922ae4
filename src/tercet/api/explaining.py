"""`explain`: where a model looks in one file, as a picture or as a video with its sound."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from tercet.api.arguments import PathLike, new_file
from tercet.augment.mel import LogMel
from tercet.catalog.items import Item
from tercet.catalog.opening import existing
from tercet.catalog.scanning import scan
from tercet.errors import MediaError, TercetError
from tercet.inference.engine import Engine
from tercet.inference.stretches import Windows, tracks, wanted_modalities, why_not
from tercet.loading.crops import uncut_size
from tercet.media.render import Box, Shot
from tercet.media.source import Source, open_source
from tercet.media.writing import write_clip
from tercet.recipes.settings import Sound
from tercet.reporting import sheets
from tercet.reporting.heat import Heat, heats, kind_for
from tercet.runs.opening import ModelLike, open_encoder
from tercet.runtime.hardware import pick_device
from tercet.runtime.outputs import Output
from tercet.runtime.plugins import Plugins, allow

_COLUMNS, _SHOWN, _FPS, _WINDOWS_PER_SECOND, _LONGEST = 5, 224, 16, 2, 60
_VIDEOS = (".mp4", ".webm")


def explain(
    run: ModelLike,
    file: PathLike,
    out: PathLike,
    *,
    kind: str | None = None,
    modality: str | None = None,
    start: float = 0.0,
    seconds: float = 10.0,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """`out` is a .png or .jpg, or an .mp4 or .webm. By default `kind` is the first that is possible."""
    allow(plugins)
    source_path, path = existing(file), new_file(out, [*sheets.SUFFIXES, *_VIDEOS])
    output, moving = Output(path, "explain").checked(), path.suffix.lower() in _VIDEOS
    scanned = partial(scan, Path(), [Item(str(source_path))], remember=False)
    encoder = open_encoder(run, pick_device(device), lambda: wanted_modalities(modality, scanned)[:1])
    [item] = scanned(ranges=encoder.ranges)
    name = encoder.pick(modality or next(iter(tracks(item, encoder.modalities)), None))
    if not tracks(item, [name]):
        raise MediaError(f"Cannot explain {file}: {why_not(item, [name])}.")
    if not (0 < seconds <= _LONGEST and 0 <= start < (item.info.duration or math.ulp(0))):
        raise TercetError(
            f"--start must lie within the file's {item.info.duration:.1f} s, and --seconds from 0 to {_LONGEST}."
        )
    if moving and (item.info.still or name == "audio"):
        raise TercetError("Only a moving picture can be explained as a video. Give --out a .png or .jpg.")

    item = item._replace(start=start, end=min(start + seconds, item.info.duration))
    kind, length = kind_for(encoder, name, bool(item.info.sound_end), kind), item.end - item.start
    count = 1 if item.info.still else math.ceil(length * _WINDOWS_PER_SECOND) if moving else _COLUMNS
    plan = encoder.windows([name, "audio"] if kind == "sound" else [name], count)
    if name == "audio" and plan.sound and plan.sound.hub:  # its windows are long, and may be of any length
        count = min(math.ceil(length / plan.sound.seconds), count)
        sound = plan.sound.model_copy(update={"seconds": max(min(length / count, plan.sound.seconds), 0.1)})
        plan = dataclasses.replace(plan, count=count, sound=sound)
    decoded, inputs = _inputs(plan, item, encoder.device)
    found = heats(encoder, kind, name, inputs)
    if name == "audio" and plan.sound and plan.sound.hub:
        inputs["audio"], found = _without_padding(plan.sound, decoded, inputs["audio"], found)

    with open_source(source_path, item.info) as source:
        if moving:
            wave = source.sound(round(start * 16000), round(length * 16000), 16000) if item.info.has_track else None
            with output.writing() as scratch:
                write_clip(str(scratch), path.suffix.lower()[1:], _frames(source, item, found), _FPS, wave)
        else:
            centres = [(place + 0.5) / count * length for place in range(count)]
            shown = _shown(source, item, centres) if name == "video" else sheets.spectrograms(inputs["audio"], _SHOWN)
            plain = ([f"{start + centre:.1f} s" for centre in centres] if count > 1 else source_path.name, shown)
            rows = [(heat.title, list(map(sheets.overlay, shown, heat.maps, strict=True))) for heat in found]
            sheets.save(sheets.titled_rows([plain, *rows]), output)
    return {"out": str(path), "kind": kind, "modality": name, "titles": [heat.title for heat in found]}


def _inputs(plan: Windows, item: Item, device: torch.device) -> tuple[NDArray[Any], dict[str, Tensor]]:
    """The last track's windows as they were decoded, and the model's inputs. Frames are whole, and not cropped."""
    engine = Engine(dataclasses.replace(plan, centred=True, uncut=True), Path(), device, 0)
    job = list(itertools.chain(*engine.decoded(engine.plan.stretches(item))))
    for _, windows in job:
        if isinstance(windows, str):
            raise MediaError(f"Cannot explain {item.path}: {windows}.")
    return np.asarray(job[-1][1]), {modality: x for modality, _, x in engine.prepared(job)}


def _without_padding(sound: Sound, waves: NDArray[Any], x: Tensor, found: list[Heat]) -> tuple[Tensor, list[Heat]]:
    """A transformers model's input may be padded, repeated or no spectrogram. Gives ours, and the heats on its span."""
    share = min(sound.samples / sound.hop / x.shape[3], 1)
    shown = LogMel(Sound(sample_rate=sound.sample_rate))(torch.from_numpy(waves))
    return shown, [heat._replace(maps=heat.maps[..., : math.ceil(share * heat.maps.shape[2])]) for heat in found]


def _shown(source: Source, item: Item, offsets: Sequence[float]) -> list[Image.Image]:
    size = uncut_size(item.info.width, item.info.height, _SHOWN)
    [pixels] = source.pictures([Shot([item.start + offset for offset in offsets], Box(), *size, True)])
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
