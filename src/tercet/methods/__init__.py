"""A file per method: its modules and its loss."""

import torch

from tercet.errors import TercetError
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
from tercet.recipes import plugged
from tercet.recipes.methods import PluggedMethod
from tercet.recipes.settings import Recipe
from tercet.runtime import plugins
from tercet.runtime.collector import without_collecting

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


@without_collecting()  # the first one imports its libraries
def build_method(recipe: Recipe) -> Method:
    """The untrained network. It depends on the recipe alone, so the same one can later serve as the control."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        if not isinstance(settings := recipe.method, PluggedMethod):
            return METHODS[settings.kind](recipe)
        if not (isinstance(kind := plugins.find(settings.kind), type) and issubclass(kind, Method)):
            raise TercetError(f"{settings.kind} must be a subclass of tercet.parts.Method.")
        method: Method = plugged.built(settings.kind, settings.model_extra or {}, recipe)
        return method
