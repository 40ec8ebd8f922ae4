"""What a plugin is built from, and the parts that work alone in a loop of your own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from tercet.augment.pictures import PicturePipeline
from tercet.augment.sounds import SoundPipeline
from tercet.errors import TercetError, suggest
from tercet.loading.loader import Batch
from tercet.methods.base import Clock, Method, Output
from tercet.methods.crisscross import crisscross_loss
from tercet.methods.dino import dino_loss
from tercet.methods.mvma import crossed_view_loss
from tercet.methods.tercet import contrast
from tercet.models.heads import mlp
from tercet.models.passes import per_view
from tercet.models.sharing import gathered
from tercet.recipes.loading import HERE, read_yaml, validate
from tercet.recipes.settings import Inputs, Recipe, Sound
from tercet.runtime.hardware import pick_device

__all__ = [
    "Batch",
    "Clock",
    "Method",
    "Output",
    "Recipe",
    "contrast",
    "crisscross_loss",
    "crossed_view_loss",
    "dino_loss",
    "gathered",
    "mlp",
    "per_view",
    "picture_augmentation",
    "sound_augmentation",
]
_PICTURE_SETTINGS = ("mean", "std", "per_frame")


def picture_augmentation(
    pipeline: str | Mapping[str, Any] = "simclr", seed: int | None = None, device: str = "cpu", **picture: Any
) -> Callable[[Tensor], Tensor]:
    """From [B, 3, H, W] or [B, 3, T, H, W], as bytes or as floats in 0..1, to new, augmented and normalised floats.

    `pipeline` is a name, or steps as a recipe has them. `picture` takes a recipe's `mean`, `std` and `per_frame`.
    """
    for key in picture.keys() - set(_PICTURE_SETTINGS):
        raise TercetError(f"The augmentation has no setting '{key}'. {suggest(key, _PICTURE_SETTINGS)}")
    name = pipeline if isinstance(pipeline, str) else "given"
    pipelines = read_yaml(HERE / "pipelines.yaml") if isinstance(pipeline, str) else {name: dict(pipeline)}
    inputs = validate(Inputs, {"picture": picture | {"augment": [name]}, "pipelines": pipelines}, "the augmentation")
    assert inputs.picture is not None
    run, rng = PicturePipeline(inputs.picture, inputs.pipelines[name], pick_device(device)), np.random.default_rng(seed)

    def augmented(x: Tensor) -> Tensor:
        if x.ndim not in (4, 5) or x.shape[1] != 3:
            raise TercetError(f"The pictures must be [B, 3, H, W] or [B, 3, T, H, W], and not {list(x.shape)}.")
        return run(x, rng) if x.ndim == 5 else run(x[:, :, None], rng)[:, :, 0]

    return augmented


def sound_augmentation(seed: int | None = None, device: str = "cpu", **sound: Any) -> Callable[[Tensor], Tensor]:
    """From waves [B, samples] to augmented log-mels [B, 1, mels, frames]. `sound` takes a recipe's sound settings."""
    settings = validate(Sound, sound, "the augmentation")
    run, rng = SoundPipeline(settings, settings.augment, pick_device(device)), np.random.default_rng(seed)

    def augmented(waves: Tensor) -> Tensor:
        if waves.ndim != 2:
            raise TercetError(f"The waves must be [B, samples], and not {list(waves.shape)}.")
        return run(waves, rng)

    return augmented
