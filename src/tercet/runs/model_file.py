"""`model.safetensors`: weights with their recipe. It is all that `load` needs, and holds no code."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from tercet.errors import TercetError
from tercet.methods import build_method
from tercet.methods.base import Method
from tercet.recipes.loading import validate
from tercet.recipes.settings import Recipe
from tercet.storage import atomic

NAME = "model.safetensors"
FORMAT = 1
_TRAINED_ON = "trained_on"


@dataclass
class Model:
    recipe: Recipe
    method: Method
    trained_on: frozenset[int] = field(default_factory=frozenset)  # files' fingerprints, to spot leaks in testing


def check_format(found: object, known: int, path: Path) -> None:
    if found is None:
        raise TercetError(f"{path} was not written by Tercet.")
    if str(found) not in map(str, range(1, known + 1)):
        raise TercetError(f"{path} has format {found}, but this Tercet reads up to {known}. Upgrade Tercet.")


def plain_tensors(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors}


def save_model(path: Path, model: Model) -> None:
    recipe = model.recipe.model_dump(mode="json")
    inputs = {
        "picture": ("frames", "fps", "size", "test_crop", "bicubic", "mean", "std"),
        "sound": ("seconds", "sample_rate", "fft", "hop", "mels", "low_hz", "high_hz", "mean", "std"),
    }
    preprocessing = {part: {key: recipe[part][key] for key in keys} for part, keys in inputs.items() if recipe[part]}
    tensors = plain_tensors(model.method.state_dict().items())
    tensors[_TRAINED_ON] = torch.tensor(sorted(model.trained_on), dtype=torch.int64)
    metadata = {"format_version": str(FORMAT), "recipe": json.dumps(recipe), "preprocessing": json.dumps(preprocessing)}
    with atomic(path) as scratch:
        save_file(tensors, scratch, metadata)


def load_model(run: str | os.PathLike[str]) -> Model:
    """`run` is a run folder or a model file."""
    path = Path(run).expanduser()
    path = path / NAME if path.is_dir() else path
    if not path.is_file():
        raise TercetError(f"There is no model at {run}. Give a run's folder, or the {NAME} in it.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            check_format(metadata.get("format_version"), FORMAT, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        recipe = validate(Recipe, json.loads(metadata["recipe"]), str(path))
        model = Model(recipe, build_method(recipe), frozenset(tensors.pop(_TRAINED_ON).tolist()))
        model.method.load_state_dict(tensors)
    except (SafetensorError, OSError, KeyError, ValueError, RuntimeError) as error:
        raise TercetError(f"{path} is damaged, or is not a Tercet model: {str(error).splitlines()[0]}") from error
    return model
