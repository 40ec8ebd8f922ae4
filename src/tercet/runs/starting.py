"""The network that a run starts from: random, or any MODEL's; and its label space."""

import torch

from tercet.catalog.names import imagenet_names, readable
from tercet.encoders.encoder import Encoder
from tercet.errors import TercetError
from tercet.methods import build_method
from tercet.models.backbone import Backbone
from tercet.models.language import pool_remembered
from tercet.recipes.loading import Tree
from tercet.recipes.methods import Faceted
from tercet.recipes.settings import Picture, Recipe, Sound
from tercet.runs.encoder import TrainedEncoder
from tercet.runs.model_file import Model
from tercet.runs.opening import is_timm, open_encoder
from tercet.runtime.console import say

IMAGENET = "imagenet"
_NETWORK = ("backbone", "options", "width", "blocks", "mean", "std")
_OF_THE_HUB = ("hub", "parts", "framing", "test_crop", "stride")  # which a download or a blend brings along too
_SHAPE = {
    "picture": (*_NETWORK, "patch", "layout", "frames", "fps", "consecutive", "size", "bicubic"),
    "sound": (*_NETWORK, "seconds", "sample_rate", "fft", "hop", "mels", "low_hz", "high_hz"),
}


def _open(recipe: Recipe) -> Encoder:
    assert recipe.init is not None
    return open_encoder(recipe.init, torch.device("cpu"), lambda: recipe.modalities)


def fitted_to_init(recipe: Recipe, earlier: Recipe | None) -> Tree:
    """The changes that give a recipe the networks of its `init`. `earlier` saves opening it, on a resume."""
    if recipe.init is None or recipe.init == IMAGENET:
        return {}
    if earlier is None and is_timm(recipe.init):
        changes = _fitted_to_timm(recipe, recipe.init)
    else:
        tree = (earlier or _open(recipe).inputs).model_dump()
        changes = {part: {key: tree[part][key] for key in keys} for part, keys in _SHAPE.items() if tree[part]}
        for part, settings in changes.items():
            if tree[part]["hub"] or tree[part]["parts"]:
                settings |= {key: tree[part][key] for key in _OF_THE_HUB if key in tree[part]}
        if "picture" in changes and recipe.takes_stills != (changes["picture"]["frames"] == 1):
            del changes["picture"]["frames"]  # a network for clips can take pictures, and the other way round
    return {part: settings for part, settings in changes.items() if getattr(recipe, part)}


def _fitted_to_timm(recipe: Recipe, name: str) -> Tree:
    """A ResNet gains temporal convolutions that start with no effect. Any other model sees one frame at a time."""
    from tercet.models.lgd import RESNETS  # timm takes a second to import

    theirs, architecture = _open(recipe).inputs.picture, name.removeprefix("timm/").partition(".")[0]
    assert theirs is not None
    inflated = architecture in RESNETS and not recipe.takes_stills
    picture: Tree = {
        "backbone": f"{'lgd' if inflated else 'timm'}/{architecture}",
        "mean": theirs.mean,
        "std": theirs.std,
    }
    if recipe.picture and inflated and not recipe.picture.backbone.startswith("lgd/"):
        picture["layout"] = "cheap"  # the one that reproduces the 2D network
    return {"picture": picture, "sound": {"backbone": f"timm/{architecture}"}}


def _load_timm(backbone: Backbone, name: str, part: Picture | Sound) -> None:
    from tercet.encoders.from_timm import trained_backbone

    flat = backbone.get_submodule("flat") if part.backbone.startswith("lgd/") else backbone
    flat.load_state_dict(trained_backbone(name, part).state_dict())


def load_init(model: Model, quietly: bool = False) -> None:
    """Give a new model the weights that its recipe's `init` names."""
    recipe, init = model.recipe, model.recipe.init
    if init is None:
        return
    earlier = None if init == IMAGENET or is_timm(init) else _open(recipe)
    if earlier and not set(earlier.modalities) & set(recipe.modalities):
        raise TercetError(f"{init} has no {' or '.join(recipe.modalities)} encoder to start from.")
    for modality, part in recipe.by_modality.items():
        backbone, (family, _, architecture) = model.method.backbone(modality), part.backbone.partition("/")
        try:
            if earlier and modality in earlier.modalities:
                backbone.load_state_dict(earlier.backbone(modality).state_dict())
            elif not earlier and (init != IMAGENET or (family in ("timm", "lgd") and part.width == 64)):
                _load_timm(backbone, f"timm/{architecture}" if init == IMAGENET else init, part)
            elif not quietly:
                say(f"{init} has no weights for the {modality} encoder, {part.backbone}, so it starts from scratch.")
        except RuntimeError as error:
            raise TercetError(
                f"The weights of {init} do not fit the {modality} encoder, {part.backbone}. "
                "Leave its backbone, width and blocks to --init."
            ) from error
    model.method.backbones_changed()
    if earlier:
        model.trained_on |= earlier.trained_on
    if isinstance(earlier, TrainedEncoder):
        _copy_heads(earlier.model, model)


def _copy_heads(earlier: Model, model: Model) -> None:
    """Heads carry over where they mean the same: in the same method, with the same labels and shapes."""
    old, new = earlier.recipe.method, model.recipe.method
    ours = model.method.state_dict()
    theirs = {name: x for name, x in earlier.method.state_dict().items() if name in ours}
    same = old.kind == new.kind and old.label_sets == new.label_sets
    if same and all(x.shape == ours[name].shape for name, x in theirs.items()):
        model.method.load_state_dict(theirs, strict=False)


def starting_model(recipe: Recipe) -> Model:
    model, settings = Model(recipe, build_method(recipe)), recipe.method
    load_init(model)
    if isinstance(settings, Faceted) and settings.has_words:
        texts = [readable(label) for labels in settings.label_sets.values() for label in labels]
        background = sorted(set(map(readable, imagenet_names()))) if settings.language.background else []
        known = (
            pool_remembered(settings.language.model, background)
            if background
            else torch.zeros(0, settings.language.width)
        )
        places = {text: place for place, text in enumerate(background)}
        new = sorted(set(texts) - set(places))
        rows = torch.cat([known, pool_remembered(settings.language.model, new)]) if new else known
        places |= {text: len(background) + place for place, text in enumerate(new)}
        model.method.words.fit(rows[[places[text] for text in texts]], rows)
    return model
