"""Any of timm's picture models as a backbone: on each frame of a clip, or on a spectrogram."""

from typing import Any

import timm
from torch import Tensor

from tercet.errors import TercetError, suggest
from tercet.models.backbone import Backbone, channels_last


def pretrained_config(name: str) -> Any:
    """It also refuses names such as "hf-hub:...", so that a recipe cannot make Tercet fetch anything."""
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture) or ":" in name:
        raise TercetError(f"timm has no model '{architecture}'. {suggest(architecture, timm.list_models())}")
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise TercetError(
            f"timm has no weights '{name}'. {suggest(name, timm.list_pretrained(architecture + '.*'))}"
        ) from error


class TimmBackbone(Backbone):
    def __init__(self, name: str, channels: int, pretrained: bool = False, **options: Any) -> None:
        super().__init__()
        pretrained_config(name)
        if timm.models.is_model_in_modules(name.partition(".")[0], ["vision_transformer", "deit", "eva"]):
            options |= {"dynamic_img_size": True, "dynamic_img_pad": True}  # for crops of any size
        self.model: Any = timm.create_model(name, pretrained, in_chans=channels, num_classes=0, **options)
        self.dim = getattr(self.model, "head_hidden_size", self.model.num_features)
        for weight in self.model.parameters():
            weight.data = channels_last(weight.data)

    def _frames(self, x: Tensor) -> Tensor:
        return channels_last(x.transpose(1, 2).flatten(0, 1) if x.ndim == 5 else x)

    def forward(self, x: Tensor) -> Tensor:
        """Plain pictures [B, 3, H, W] will do too."""
        features: Tensor = self.model(self._frames(x))
        return features.reshape(len(x), -1, self.dim).mean(1)

    def feature_map(self, x: Tensor) -> Tensor:
        frames = self._frames(x)
        if hasattr(self.model, "patch_embed") or getattr(self.model, "output_fmt", "NCHW") != "NCHW":
            maps: Tensor = self.model.forward_intermediates(frames, indices=1, norm=True, intermediates_only=True)[0]
        else:
            maps = self.model.forward_features(frames)
        return maps.unflatten(0, (len(x), -1)).transpose(1, 2) if x.ndim == 5 else maps
