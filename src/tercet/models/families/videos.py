"""Video models, by the mean of their last tokens: V-JEPA 2 (Assran et al., 2025) and VideoMAE (Tong et al., 2022)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from tercet.models.backbone import as_frames, filled
from tercet.models.families.base import Family, resized


def _map_and_mean(tokens: Tensor, clips: Tensor, patch: int) -> tuple[Tensor, Tensor]:
    """From tokens [B, T' * H' * W', C] of clips [B, T, 3, H, W]."""
    maps = tokens.mT.unflatten(2, (-1, clips.shape[3] // patch, clips.shape[4] // patch))
    return maps, maps.mean((2, 3, 4))


def _square(x: Tensor, size: int) -> Tensor:
    """From [B, 3, T, H, W] to [B, T, 3, size, size]."""
    return resized(as_frames(x), size).reshape(x.shape[0], -1, 3, size, size)


class VJepa(Family):
    settings: ClassVar = {"frames": 16, "fps": 4}  # it takes any number, and 64 would cost over four times as much
    unused = ("predictor.",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        del model.predictor

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        clips = _square(filled(x, self.config.tubelet_size), self.config.crop_size)
        return _map_and_mean(self.model.encoder(clips).last_hidden_state, clips, self.config.patch_size)


class VideoMae(Family):
    settings: ClassVar = {"fps": 7.5}  # every fourth frame of 30 a second, as it was trained

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # Its table of positions has one length.
        frames = torch.arange(self.config.num_frames, device=x.device) * x.shape[2] // self.config.num_frames
        clips = _square(x[:, :, frames], self.config.image_size)
        return _map_and_mean(self.model(clips).last_hidden_state, clips, self.config.patch_size)
