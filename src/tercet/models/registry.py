"""Backbones by name."""

import json
from collections.abc import Callable

from tercet.errors import TercetError, suggest
from tercet.models.backbone import Backbone
from tercet.models.blend import Blend, Part
from tercet.models.convnet import ConvNet, QuickConvNet
from tercet.models.families import family_of
from tercet.models.plain import PlainBackbone
from tercet.models.r2plus1d import R2Plus1D
from tercet.models.resnet import SoundResNet
from tercet.models.temporal import TemporalConvNet
from tercet.recipes.settings import Picture, Sound
from tercet.runtime.plugins import is_plugged

PICTURE_BACKBONES: dict[str, Callable[[Picture], Backbone]] = {
    "convnet": lambda picture: ConvNet(3, picture.width, picture.blocks),
    "motion-convnet": lambda picture: QuickConvNet(3, picture.width, picture.blocks, pairs=True),
    "quick-convnet": lambda picture: QuickConvNet(3, picture.width, picture.blocks),
    "temporal-convnet": lambda picture: TemporalConvNet(),
    "r2plus1d": lambda picture: R2Plus1D(picture.width, picture.blocks),
}
SOUND_BACKBONES: dict[str, Callable[[Sound], Backbone]] = {
    "convnet": lambda sound: ConvNet(1, sound.width, sound.blocks),
    "quick-convnet": lambda sound: QuickConvNet(1, sound.width, sound.blocks),
    "resnet": lambda sound: SoundResNet(sound.width, sound.blocks),
}


def build_backbone(settings: Picture | Sound) -> Backbone:
    section, known = ("picture", PICTURE_BACKBONES) if isinstance(settings, Picture) else ("sound", SOUND_BACKBONES)
    if settings.parts:
        parts = [Part.model_validate(part) for part in json.loads(settings.parts)]
        networks = {part.network: part.inputs for part in parts}
        return Blend(settings, parts, [build_backbone(inputs) for inputs in networks.values()])
    if is_plugged(settings.backbone):
        return PlainBackbone(settings)
    if settings.options:
        raise TercetError(f"{section}.options are for a plugin's backbone, and {settings.backbone} takes none.")
    if settings.backbone.startswith("timm/"):
        from tercet.models.timm_backbone import TimmBackbone  # timm takes a second to import

        return TimmBackbone(settings)
    if settings.hub:
        return family_of(settings.backbone.removeprefix("hf/")).empty(settings.hub)
    if settings.backbone.startswith("lgd/") and isinstance(settings, Picture):
        from tercet.models.lgd import Lgd

        return Lgd(settings)
    if settings.backbone not in known:
        hint = suggest(settings.backbone, [*known, "lgd/resnet50", "timm/NAME", "PLUGIN:Name"])
        raise TercetError(f"{section}.backbone cannot be '{settings.backbone}'. {hint}")
    return known[settings.backbone](settings)  # type: ignore[arg-type]
