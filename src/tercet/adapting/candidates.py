"""The encoders that a run may hand over for one modality: the start, and what can be fitted on top of it."""

import json
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.adapting import fits
from tercet.adapting.outputs import Outputs, Setting, having, in_time
from tercet.catalog.items import Item
from tercet.encoders.encoder import Encoder
from tercet.evaluation.neighbours import nearest
from tercet.inference.stretches import Windows
from tercet.models.backbone import BACKBONE, Backbone
from tercet.models.blend import Blend, Part
from tercet.recipes.settings import Picture, Sound
from tercet.recipes.steps import Flip, Jitter, Pipeline, Rotate
from tercet.runtime.console import say

_WIDTH = 128  # of a projection
_SMALL_PICTURE, _SMALL_SIZE = 160, 112  # pixels
# The helper's parts, by size and grid. The one with a grid knows where things are, which tells in aligned pictures.
_HELPER_PARTS = ((64, 4), (64, 0), (112, 0))
_NEIGHBOURS, _FEWEST_FOR_NEIGHBOURS = 3, 300  # among fewer items, the nearest are too often of another kind
# What must not matter. Stronger views, which suit training, take away more than they give here.
_VIEWS: Pipeline = {
    "flip": Flip(p=0.5),
    "rotate": Rotate(degrees=30),
    "any_way_up": Rotate(p=0.5, degrees=180),
    "jitter": Jitter(p=1, brightness=0.15, contrast=0.15, saturation=0, hue=0),
}


class Candidate(NamedTuple):
    name: str
    inputs: Picture | Sound
    backbone: Backbone
    outputs: Outputs
    project: Callable[[Tensor], Tensor]  # from those outputs to its embeddings
    starts: tuple[str | Path, ...]  # the models that it is made of
    fitted_on: Sequence[Item] = ()

    @torch.no_grad()
    def embed(self, items: Sequence[Item]) -> Tensor:
        return self.project(self.outputs(items))


def windows_of(inputs: Picture | Sound, count: int | None = None, **options: object) -> Windows:
    """By default, one window of a picture and all of a sound."""
    if isinstance(inputs, Picture):
        return Windows(inputs, None, count or 1, **options)  # type: ignore[arg-type]
    return Windows(None, inputs, count, **options)  # type: ignore[arg-type]


def as_it_is(start: Encoder, modality: str, setting: Setting, **changes: object) -> Candidate:
    inputs = start.inputs.by_modality[modality].model_copy(update=changes)
    outputs = Outputs(setting, windows_of(inputs), start.network(modality, BACKBONE), start.identity)
    return Candidate("the start", inputs, start.with_maps(modality), outputs, lambda rows: rows, start.sources)


@torch.no_grad()
def part_of(backbone: Backbone, inputs: Picture | Sound, **settings: float) -> Part:
    """With its widths measured, and no projection wider than they are."""
    part = Part.model_validate({"picture" if isinstance(inputs, Picture) else "sound": inputs, **settings})
    shape = (3, inputs.frames, inputs.size, inputs.size) if isinstance(inputs, Picture) else (1, inputs.mels, 400)
    _, levels = part.levels(backbone, torch.zeros(1, *shape, device=next(backbone.parameters()).device))
    widths = tuple(level.shape[1] for level in levels)
    return part.model_copy(update={"widths": widths, "fitted": min(part.fitted, sum(widths))})


def blend_of(inputs: Picture | Sound, parts: Sequence[Part], networks: Sequence[Backbone]) -> Blend:
    described = json.dumps([part.model_dump(mode="json") for part in parts])
    # Its projections stay on the CPU, with the stored outputs that they are fitted to.
    return Blend(inputs.model_copy(update={"backbone": "blend", "parts": described}), parts, networks).eval()


def features_of(blend: Blend, plan: Windows, setting: Setting, identity: object) -> Outputs:
    """In fp32, since a whitening would magnify any rounding."""
    return Outputs(setting, plan, lambda x: blend.map_and_features(x)[1], identity and (identity, blend.inputs.parts))


def size_within(encoder: Encoder, most: int) -> int:
    """Its own picture size; or `most`, if that is less and its network takes any."""
    picture, network = encoder.inputs.picture, encoder.backbone("video")
    assert picture is not None
    is_free = getattr(network, "takes_any_size", False) or getattr(network, "fixed_size", True) is None
    return min(most, picture.size) if is_free else picture.size


def size_for(start: Encoder, items: Sequence[Item]) -> int:
    """Small pictures gain nothing from being enlarged, and a quarter of the pixels fits four times the files."""
    is_small = statistics.median(min(item.info.width, item.info.height) for item in items) <= _SMALL_PICTURE
    return size_within(start, _SMALL_SIZE if is_small else sys.maxsize)


def _fit(blend: Blend, rows: Tensor, differences: Tensor) -> None:
    for place, part in enumerate(blend.parts):
        own, its_differences = blend.by_part(rows)[place], blend.by_part(differences)[place]
        fits.against(own, its_differences, part.widths, part.fitted).into(blend.projections[str(place)])


@torch.no_grad()
def _to_neighbours(blend: Blend, rows: Tensor) -> Tensor:
    """The differences from each row to its nearest. All parts pick them together, so each learns from the others."""
    embeddings = blend.project(rows)
    places = nearest(embeddings, embeddings, _NEIGHBOURS + 1)[1][:, 1:]
    return (rows[places] - rows[:, None]).flatten(0, 1)


def fitted_picture(start: Encoder, helper: Encoder | None, setting: Setting, deadline: float) -> Candidate:
    """The start's own output; and its levels, and a helper's, each fitted against views and then neighbours."""
    items, own = having(setting.items, "video"), start.inputs.picture
    assert own is not None
    changes = {"size": size_for(start, items), "crop_area": (0.5, 1.0)}
    if "video" not in start.worded:  # whose words expect its own framing
        changes |= {"test_crop": 1.0}
    inputs = own.model_copy(update=changes)
    networks, parts = [start.with_maps("video")], [part_of(start.with_maps("video"), inputs, kept=1, fitted=_WIDTH)]
    if helper and (theirs := helper.inputs.picture):
        networks.append(helper.with_maps("video"))
        for size, grid in _HELPER_PARTS:
            sized = theirs.model_copy(update={"size": size})
            parts.append(part_of(networks[1], sized, network=1, grid=grid, fitted=_WIDTH))
    blend, identity = blend_of(inputs, parts, networks), (start.identity, helper and helper.identity)

    plain = features_of(blend, windows_of(inputs), setting, identity)
    views = features_of(blend, windows_of(inputs, random=True, pipeline=_VIEWS, seed=setting.seed), setting, identity)
    items = in_time(items, deadline, plain, views)
    say(f"Fitting the picture on {len(items)} items.")
    rows = plain(items)
    differences = views(items) - rows
    _fit(blend, rows, differences)
    if len(items) >= _FEWEST_FOR_NEIGHBOURS:
        _fit(blend, rows, torch.cat([differences, _to_neighbours(blend, rows)]))
    starts = start.sources + (helper.sources if helper else ())
    return Candidate("fitted", blend.inputs, blend, plain, blend.project, starts, items)


def without_helper(fitted: Candidate) -> Candidate:
    """Of a fitted picture's embedding, only the projection of the start's own levels."""
    assert isinstance(fitted.backbone, Blend)
    own = fitted.backbone.parts[0]
    return fitted._replace(project=lambda rows: fitted.project(rows).narrow(1, own.widths[-1], own.fitted))


def fitted_sound(start: Encoder, setting: Setting, deadline: float) -> tuple[Candidate, Candidate]:
    """The start, and its levels whitened halfway. One pass serves both."""
    inputs, network = start.inputs.by_modality["audio"], start.with_maps("audio")
    # At equal weight, the whitened part costs a good start accuracy from few labels.
    part = part_of(network, inputs, kept=2, fitted=_WIDTH)
    blend = blend_of(inputs, [part], [network])
    outputs = features_of(blend, windows_of(inputs), setting, start.identity)
    items = in_time(having(setting.items, "audio"), deadline, outputs)
    say(f"Fitting the sound on {len(items)} items.")
    fits.half_whitened(outputs(items), part.fitted).into(blend.projections["0"])
    return (
        Candidate("the start", inputs, network, outputs, lambda rows: rows[:, -part.widths[-1] :], start.sources),
        Candidate("fitted", blend.inputs, blend, outputs, blend.project, start.sources, items),
    )
