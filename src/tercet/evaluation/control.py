"""The untrained network that every score stands beside."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tercet.data.corpus import Corpus
from tercet.data.items import Item
from tercet.inference.calibration import calibrate, calibration_sample
from tercet.inference.keys import windows_digest
from tercet.methods import build_method
from tercet.recipes.settings import Recipe
from tercet.runs.model_file import Model, Stored, read, save_model, unpack
from tercet.runtime import ranks
from tercet.runtime.storage import cache_folder, digest


def control_of(
    recipe: Recipe,
    fed: Recipe,
    modalities: Sequence[str],
    root: Path,
    items: Sequence[Item],
    device: torch.device,
    workers: int | None,
) -> Model:
    """`recipe`'s network as it was before training, with its batch norm calibrated on inputs as `fed` makes them."""
    items, plan = calibration_sample(fed, modalities, items)
    path = cache_folder("features") / f"{digest(recipe, windows_digest(plan, items))}.safetensors"

    def stored() -> Stored:
        if not path.exists():
            model = Model(recipe, build_method(recipe))
            calibrate([model.method], Corpus(root, items), plan, device, workers)
            save_model(path, model)
        return read(path)

    return unpack(ranks.first(stored))
