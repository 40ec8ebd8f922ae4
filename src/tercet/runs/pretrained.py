"""Off-the-shelf models from timm, dressed as runs so that every protocol can score them."""

from collections.abc import Iterator
from contextlib import contextmanager

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from tercet.errors import TercetError, first_line
from tercet.methods import build_method
from tercet.models.timm_backbone import TimmBackbone, pretrained_config
from tercet.recipes.loading import HERE, read_yaml, validate
from tercet.recipes.settings import Picture, Recipe, Sound
from tercet.runs.model_file import Model


def timm_recipe(name: str) -> Recipe:
    """The model sees one frame at a time, prepared as its weights expect; or a spectrogram, as a grey picture."""
    config = pretrained_config(name.removeprefix("timm/"))
    if config is None or not config.has_weights:
        raise TercetError(f"timm has no trained weights for {name}.")
    picture = {
        "backbone": name,
        "frames": 1,
        "size": config.input_size[-1],
        "test_crop": min(config.crop_pct, 1),
        "bicubic": config.interpolation == "bicubic",
        "mean": config.mean,
        "std": config.std,
        "augment": ["light"],
    }
    tree = {"name": name, "method": {"kind": "backbones"}, "picture": picture, "sound": {"backbone": name}}
    return validate(Recipe, tree | {"pipelines": {"light": read_yaml(HERE / "pipelines.yaml")["light"]}}, name)


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except TercetError:
        raise
    except Exception as error:  # the hub's client has many kinds
        raise TercetError(f"Cannot get the weights of {name} from huggingface.co: {first_line(error)}") from error


def trained_backbone(name: str, part: Picture | Sound) -> TimmBackbone:
    """For sound, timm sums the first layer over its three colours."""
    with _fetching(name):
        return TimmBackbone(part.model_copy(update={"backbone": name, "width": 64}), pretrained=True)


def timm_model(recipe: Recipe) -> Model:
    model = Model(recipe, build_method(recipe))
    for modality, part in recipe.inputs.items():
        model.method.backbone(modality).load_state_dict(trained_backbone(recipe.name, part).state_dict())
    return model


def timm_classifier(name: str) -> tuple[nn.Module, tuple[str, ...]]:
    """The whole model, and the names of its classes."""
    with _fetching(name):
        model = timm.create_model(name.removeprefix("timm/"), pretrained=True)
    if (subset := infer_imagenet_subset(model)) is None:
        raise TercetError(f"{name} cannot teach: it is not a classifier of ImageNet's classes.")
    names = tuple(text.partition(",")[0] for text in ImageNetInfo(subset).label_descriptions())
    return model.to(memory_format=torch.channels_last), names
