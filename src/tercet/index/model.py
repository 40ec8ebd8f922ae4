"""How an index knows the model that made it, and opens it again."""

import itertools
from pathlib import Path
from typing import Any

import torch

from tercet.encoders.encoder import Encoder
from tercet.encoders.pair import Pair
from tercet.errors import TercetError
from tercet.index.file import places_of
from tercet.runs.opening import ModelLike, open_encoder

_KEYS = ("run", "sound_run")  # under which the places of a local model, and of a pair's second, are remembered


def sources_of(encoder: Encoder) -> tuple[list[str | None], dict[str, Path]]:
    """The names of its sources, with None for a local one; and the places of those."""
    names = [source if isinstance(source, str) else None for source in encoder.sources]
    return names, {key: source for key, source in zip(_KEYS, encoder.sources, strict=False) if isinstance(source, Path)}


def _with_earlier_models(places: list[Path]) -> list[Path]:
    """A run that was trained further keeps the earlier model beside the new one."""
    found = [place for place in places if place.exists()]
    return [*found, *(kept for place in found for kept in place.parent.glob("model-step-*.safetensors"))]


def model_of(index: Path, about: dict[str, Any], device: torch.device, given: ModelLike | None = None) -> Encoder:
    if given is not None:
        encoder = open_encoder(given, device, lambda: about["modalities"])
        if encoder.identity == about["model"]:
            return encoder
        sources = encoder.sources
    else:
        sources = about.get("sources", [None])
    choices: list[list[Any]] = []
    for key, source in zip(_KEYS, sources, strict=False):
        places = [source] if isinstance(source, Path) else places_of(key, about, index) if source is None else None
        choices.append([source] if places is None else _with_earlier_models(places))
    if given is None and not (choices and all(choices)):
        raise TercetError(f"The model that made {index} is not where it was. Give --run its place.")
    for names in itertools.product(*choices) if choices else ():
        sides = [open_encoder(name, device) for name in names]
        encoder = Pair(*sides) if len(sides) == 2 else sides[0]
        if encoder.identity == about["model"]:
            return encoder
    raise TercetError(f"{index} was made by another model than {encoder.name}. Embed again, or give --run that model.")
