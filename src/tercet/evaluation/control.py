"""The untrained network that every score stands beside."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tercet.data.corpus import Corpus
from tercet.data.items import Item
from tercet.data.views import Windows
from tercet.evaluation.keys import windows_digest
from tercet.inference.calibration import calibrate, calibration_items
from tercet.methods import build_method
from tercet.recipes.settings import Recipe
from tercet.runs.model_file import Model, load_model, save_model
from tercet.storage import cache_folder, digest


def control_of(
    recipe: Recipe,
    fed: Recipe,
    modalities: Sequence[str],
    root: Path,
    items: Sequence[Item],
    device: torch.device,
    workers: int,
) -> Model:
    """`recipe`'s network as it was before training, with its batch norm calibrated on inputs as `fed` makes them."""
    items, plan = calibration_items(items), Windows.of(fed, modalities)
    path = cache_folder("features") / f"{digest(recipe, windows_digest(plan, items))}.safetensors"
    if path.exists():
        return load_model(path)
    model = Model(recipe, build_method(recipe))
    calibrate([model.method], Corpus(root, items), plan, device, workers)
    save_model(path, model)
    return model
