"""From a MODEL, as users write it, to its Encoder. Every command opens models here."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from tercet.encoders import auto
from tercet.encoders.encoder import Encoder, PathLike
from tercet.encoders.from_transformers import TransformersEncoder
from tercet.encoders.pair import Pair
from tercet.errors import TercetError
from tercet.recipes.settings import SECTIONS
from tercet.runs.encoder import TrainedEncoder
from tercet.runtime.hardware import pick_device
from tercet.runtime.plugins import Plugins, allow

type ModelLike = PathLike | Encoder


def _exists(name: PathLike) -> bool:
    return os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111 (which never raise)


def is_auto(model: ModelLike) -> bool:
    return model == "auto" and not _exists("auto")


def is_timm(name: str) -> bool:
    return name.startswith("timm/") and "+" not in name and not _exists(name)


def open_encoder(
    model: ModelLike, device: torch.device, wanted: Callable[[], Sequence[str]] = lambda: tuple(SECTIONS)
) -> Encoder:
    """`wanted` gives the modalities that `auto` is to choose for. It may be slow, and is not asked otherwise."""
    if isinstance(model, Encoder):
        return model
    name = os.fspath(model)
    if name and _exists(name):
        place = Path(os.path.abspath(Path(name).expanduser()))  # noqa: PTH100 (which keeps links as they are)
        if (place / "config.json").is_file() and not (place / "plan.json").exists():
            return TransformersEncoder(place, device)
        return TrainedEncoder.stored_at(place, device)
    if name == "auto":
        return auto.choose(wanted() or ["video"], device)
    if sides := _sides_of(name):
        picture, sound = sides
        return Pair(open_encoder(picture, device, lambda: ["video"]), open_encoder(sound, device, lambda: ["audio"]))
    if name.startswith("hf/"):
        return TransformersEncoder(name, device)
    if name.startswith("timm/"):
        from tercet.encoders.from_timm import TimmEncoder  # timm takes a second to import

        return TimmEncoder(name, device)
    if hub := re.fullmatch(r"(?:https://huggingface\.co/)?([\w-]+/[\w.-]+)/?", name):
        raise TercetError(f"There is no model at {name}. If it is on Hugging Face, write hf/{hub[1]}.")
    raise TercetError(f"There is no model at {name}. Give a run's folder, timm/NAME, hf/ORG/NAME, A+B or auto.")


def _sides_of(name: str) -> tuple[str, str] | None:
    """The two of A+B. A path may have a plus of its own."""
    splits = [(name[: plus.start()], name[plus.end() :]) for plus in re.finditer(r"(?<=.)\+(?=.)", name)]
    for sides in splits:
        if all(_exists(side) or "+" not in side for side in sides):
            return sides
    return None


def load(run: ModelLike, device: str | None = None, *, plugins: Plugins = ()) -> Encoder:
    """Open any MODEL: a run's folder or its model file, timm/NAME, hf/ORG/NAME, a transformers folder, A+B or auto."""
    allow(plugins)
    return open_encoder(run, pick_device(device))
