"""A file per method: its modules and its loss."""

import torch

from tercet.methods.adapted import Adapted, Taught
from tercet.methods.base import Method
from tercet.methods.captioner import Captioner
from tercet.methods.crisscross import CrissCross
from tercet.methods.detection import Detector
from tercet.methods.dino import Dino
from tercet.methods.mufi import Mufi
from tercet.methods.mvma import Mvma
from tercet.methods.supervised import Supervised
from tercet.methods.tercet import Tercet
from tercet.recipes.settings import Recipe

METHODS: dict[str, type[Method]] = {
    "backbones": Method,
    "adapted": Adapted,
    "taught": Taught,
    "tercet": Tercet,
    "crisscross": CrissCross,
    "mufi": Mufi,
    "mvma": Mvma,
    "dino": Dino,
    "caption": Captioner,
    "detect": Detector,
    "supervised": Supervised,
}


def build_method(recipe: Recipe) -> Method:
    """The untrained network. It depends on the recipe alone, so the same one can later serve as the control."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        return METHODS[recipe.method.kind](recipe)
