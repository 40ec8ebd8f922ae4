"""Which download a run starts from, if the user names none."""

from collections.abc import Sequence

import torch

from tercet.adapting import fits, judging
from tercet.adapting.candidates import as_it_is
from tercet.adapting.outputs import Setting, having
from tercet.encoders import auto
from tercet.encoders.encoder import Encoder
from tercet.encoders.pair import Pair
from tercet.errors import UnavailableError
from tercet.recipes.settings import SECTIONS
from tercet.runs.opening import open_encoder
from tercet.runtime.console import say

_PROBED = 48  # items, to see how crowded they are


def optional(name: str, setting: Setting) -> Encoder | None:
    try:
        encoder = open_encoder(name, setting.device)
        encoder.backbone()
    except UnavailableError as error:
        say(f"{error} Going on without it.")
        return None
    return encoder


def crowds(encoder: Encoder, modality: str, setting: Setting) -> bool:
    items = having(setting.items, modality)
    if len({(item.fingerprint, item.start) for item in items}) < judging.FEWEST_FILES:  # copies count once
        return False
    rows = as_it_is(encoder, modality, setting).embed(items[:_PROBED])
    return fits.crowding(rows) > judging.CROWDED[modality]


def judge_of(modality: str, device: torch.device) -> Encoder:
    """A model that spreads everyday files far apart. SigLIP does not: it keeps all pictures in a narrow cone."""
    first = auto.SPECIALISTS[modality] if modality == "video" else {}
    return auto.best_of(first | auto.CHOICES[modality], modality, device)[0]


def _start_for(modality: str, setting: Setting) -> Encoder:
    is_crowded = crowds(judge_of(modality, setting.device), modality, setting)
    everyday, specialist = auto.CHOICES[modality], auto.SPECIALISTS[modality]
    choices = specialist | everyday if is_crowded else everyday | specialist
    encoder, name = auto.best_of(choices, modality, setting.device)
    say(f"The {SECTIONS[modality]} starts from {name}.")
    if is_crowded and not encoder.worded:
        say(f"That suits files as specialist as these, and reads no words. --init {next(iter(everyday))} does.")
    return encoder


def start_for(modalities: Sequence[str], setting: Setting) -> Encoder:
    """`auto`'s own choice where that is at home. Elsewhere, a quicker model whose layers keep more detail."""
    sides = [_start_for(modality, setting) for modality in modalities]
    return Pair(*sides) if len(sides) == 2 else sides[0]
