"""`model.safetensors`: weights with their recipe. It is all that `load` needs, and holds no code."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from tercet.catalog.ranges import Ranges
from tercet.errors import TercetError, first_line
from tercet.methods import build_method
from tercet.methods.base import Method
from tercet.recipes.loading import validate
from tercet.recipes.methods import Backbones, PluggedMethod
from tercet.recipes.settings import Recipe
from tercet.runs.privacy import with_language_found, without_paths
from tercet.runtime import plugins
from tercet.runtime.identity import provenance
from tercet.runtime.storage import atomic

NAME = "model.safetensors"
FORMAT = 2
_TRAINED_ON = "trained_on"


@dataclass
class Model:
    recipe: Recipe
    method: Method
    trained_on: frozenset[int] = field(default_factory=frozenset)  # files' fingerprints, to spot leaks in testing
    ranges: Ranges = field(default_factory=dict)  # of the deep pictures that it was trained on
    temperatures: dict[str, float] = field(default_factory=dict)  # by facet; they calibrate its probabilities


def check_format(found: object, known: int, path: Path) -> None:
    if found is None:
        raise TercetError(f"{path} was not written by Tercet.")
    if str(found) not in map(str, range(1, known + 1)):
        raise TercetError(f"{path} has format {found}, but this Tercet reads up to {known}. Upgrade Tercet.")


def plain_tensors(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors}


def save_model(path: Path, model: Model) -> None:
    recipe = without_paths(model.recipe).model_dump(mode="json")
    inputs = {
        "picture": ("frames", "fps", "size", "test_crop", "bicubic", "mean", "std"),
        "sound": ("seconds", "sample_rate", "fft", "hop", "mels", "low_hz", "high_hz", "mean", "std"),
    }
    preprocessing = {part: {key: recipe[part][key] for key in keys} for part, keys in inputs.items() if recipe[part]}
    tensors = plain_tensors(model.method.state_dict().items())
    tensors[_TRAINED_ON] = torch.tensor(sorted(model.trained_on), dtype=torch.int64)
    metadata = {"format_version": str(FORMAT), "recipe": json.dumps(recipe), "preprocessing": json.dumps(preprocessing)}
    metadata |= {"ranges": json.dumps(model.ranges), "temperatures": json.dumps(model.temperatures)}
    metadata |= provenance(model.recipe)
    with atomic(path) as scratch:  # through Python, which reports a full disk as one
        scratch.write_bytes(save(tensors, metadata))


class Stored(NamedTuple):
    path: Path
    metadata: dict[str, str]
    tensors: dict[str, Tensor]

    @property
    def identity(self) -> str:
        """The same for every copy of the model, and for no other."""
        hashed = hashlib.sha256(self.metadata.get("preprocessing", "").encode())
        for name in sorted(self.tensors):
            hashed.update(self.tensors[name].numpy().tobytes())
        return hashed.hexdigest()[:24]


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError, KeyError, ValueError, RuntimeError) as error:
        raise TercetError(f"{path} is damaged, or is not a Tercet model: {first_line(error)}") from error


def read(run: str | os.PathLike[str]) -> Stored:
    """`run` is a run folder or a model file."""
    path = Path(run).expanduser()
    path = path / NAME if path.is_dir() else path
    if not path.is_file():
        raise TercetError(f"There is no model at {run}. Give a run's folder, or the {NAME} in it.")
    with _opening(path), safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        check_format(metadata.get("format_version"), FORMAT, path)
        # Copies, since Windows would not let a run save over a file that is still mapped.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
        return Stored(path, metadata, tensors)


def unpack(stored: Stored) -> Model:
    with _opening(stored.path):
        recipe = validate(Recipe, json.loads(stored.metadata["recipe"]), str(stored.path))
        recipe = with_language_found(recipe, stored.path.parent)
        ranges, temperatures = (json.loads(stored.metadata.get(key, "{}")) for key in ("ranges", "temperatures"))
        trained_on = frozenset(stored.tensors[_TRAINED_ON].tolist())
        weights = {name: x for name, x in stored.tensors.items() if name != _TRAINED_ON}
        if isinstance(recipe.method, PluggedMethod) and not plugins.module_of(recipe.method.kind):
            # Only its heads need its code.
            recipe = recipe.model_copy(update={"method": Backbones()})
            weights = {name: x for name, x in weights.items() if name.startswith("backbones.")}
        model = Model(recipe, build_method(recipe), trained_on, ranges, temperatures)
        model.method.load_state_dict(weights)
    return model


def load_model(run: str | os.PathLike[str]) -> Model:
    return unpack(read(run))
