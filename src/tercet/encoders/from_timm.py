"""timm/NAME. It sees one frame at a time, prepared as its weights expect; or a spectrogram, as a grey picture."""

from functools import cached_property

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from tercet.encoders.encoder import Encoder, inputs_of, weights_digest
from tercet.encoders.fetching import fetching
from tercet.encoders.labels import Labels
from tercet.encoders.untrained import Untrained
from tercet.errors import TercetError
from tercet.inference.engine import Network
from tercet.models.backbone import as_frames
from tercet.models.timm_backbone import TimmBackbone, pretrained_config
from tercet.recipes.settings import Picture, Sound
from tercet.runtime.storage import digest


def trained_backbone(name: str, part: Picture | Sound) -> TimmBackbone:
    """For sound, timm sums the first layer over its three colours."""
    with fetching(name):
        return TimmBackbone(part.model_copy(update={"backbone": name, "width": 64}), pretrained=True)


class TimmEncoder(Encoder):
    modalities, makeshift = ("video", "audio"), ("audio",)

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(device)
        self.name, self.sources = name, (name,)
        self._config = config = pretrained_config(name.removeprefix("timm/"))
        if config is None or not config.has_weights:
            raise TercetError(f"timm has no trained weights for {name}.")
        picture = {
            "backbone": name,
            "size": config.input_size[-1],
            "test_crop": min(config.crop_pct, 1),
            "framing": "whole" if config.crop_mode == "squash" else "timm",
            "bicubic": config.interpolation == "bicubic",
            "mean": config.mean,
            "std": config.std,
        }
        self.inputs = inputs_of(name, picture, {"backbone": name})

    @cached_property
    def identity(self) -> str:
        return digest(self.name, weights_digest(self.backbone("video")))

    @cached_property
    def labels(self) -> Labels | None:
        """Those of a classifier of ImageNet's classes."""
        if (subset := infer_imagenet_subset(self._config.to_dict())) is None:
            return None
        with fetching(self.name):
            model = timm.create_model(self.name.removeprefix("timm/"), pretrained=True)
        model = model.to(self.device, memory_format=torch.channels_last).eval()
        names = [text.partition(",")[0] for text in ImageNetInfo(subset).label_descriptions()]
        return Labels({"class": names}, lambda modality, x: model(as_frames(x)), model)

    def load_tower(self, modality: str) -> nn.Module:
        return trained_backbone(self.name, self.inputs.by_modality[modality])

    def network(self, modality: str, *spaces: str) -> Network:
        return self.at_best_precision(modality, self.folded_backbone(modality))

    def untrained(self) -> Encoder:
        return Untrained(self)
