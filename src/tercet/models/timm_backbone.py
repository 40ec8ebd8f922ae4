"""Any of timm's picture models as a backbone: on each frame of a clip, or on a spectrogram."""

from typing import Any

import timm
from torch import Tensor
from torch.nn import functional

from tercet.errors import TercetError, suggest
from tercet.models.backbone import (
    Backbone,
    as_frames,
    as_maps,
    channels_last,
    mean_over_space,
    over_frames,
    quarters,
    to_patches,
)
from tercet.recipes.settings import Picture, Sound

_ANY_SIZE = ["vision_transformer", "deit", "eva"]  # families that can be told to take any size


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


def _options(settings: Picture | Sound, architecture: str) -> dict[str, Any]:
    options: dict[str, Any] = {"in_chans": 3 if isinstance(settings, Picture) else 1}
    if timm.models.is_model_in_modules(architecture, _ANY_SIZE):
        options |= {"dynamic_img_size": True, "dynamic_img_pad": True}  # for crops of any size
    if timm.models.is_model_in_modules(architecture, ["resnet"]) and settings.width != 64:
        options["channels"] = tuple(settings.width << stage for stage in range(4))
    if isinstance(settings, Picture):
        wanted = {"patch_size": settings.patch, "drop_path_rate": settings.drop_path}
        options |= {name: value for name, value in wanted.items() if value}
    return options


class TimmBackbone(Backbone):
    def __init__(self, settings: Picture | Sound, pretrained: bool = False) -> None:
        super().__init__()
        pretrained_config(name := settings.backbone.removeprefix("timm/"))
        self.options = _options(settings, name.partition(".")[0])
        try:
            self.model: Any = timm.create_model(name, pretrained, num_classes=0, **self.options)
        except TypeError as error:
            raise TercetError(f"{settings.backbone} does not take these settings: {error}") from error
        self.dim = getattr(self.model, "head_hidden_size", self.model.num_features)
        self.channels = self.model.num_features
        config = self.model.pretrained_cfg
        fixed = config.get("fixed_input_size") and not getattr(self.model, "dynamic_img_size", False)
        self.fixed_size = tuple(config["input_size"][1:]) if fixed else None  # its input is resized to that
        for weight in self.model.parameters():
            weight.data = channels_last(weight.data)

    def _frames(self, x: Tensor) -> Tensor:
        frames = as_frames(x)
        if self.fixed_size and frames.shape[2:] != self.fixed_size:
            return functional.interpolate(frames, self.fixed_size, mode="bilinear", antialias=True)
        return frames

    def forward(self, x: Tensor) -> Tensor:
        """Plain pictures [B, 3, H, W] will do too."""
        features: Tensor = self.model(self._frames(x))
        return features.reshape(x.shape[0], -1, self.dim).mean(1)

    @property
    def _has_plain_map(self) -> bool:
        return not hasattr(self.model, "patch_embed") and getattr(self.model, "output_fmt", "NCHW") == "NCHW"

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not self._has_plain_map:
            return self.feature_map(x), self(x)
        maps = as_maps(self.model.forward_features(self._frames(x)), x)
        return maps, self.model.forward_head(as_frames(maps)).reshape(x.shape[0], -1, self.dim).mean(1)

    def feature_map(self, x: Tensor) -> Tensor:
        if not self._has_plain_map:
            return as_maps(
                self.model.forward_intermediates(self._frames(x), indices=1, norm=True, intermediates_only=True)[0], x
            )
        return as_maps(self.model.forward_features(self._frames(x)), x)

    def levels(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        if not hasattr(self.model, "forward_intermediates"):
            return super().levels(x)
        depth = len(self.model.feature_info)
        wanted = list(range(depth))[-4:] if depth <= 6 else quarters(depth)  # a ConvNet's stages, or a ViT's blocks
        last, inner = self.model.forward_intermediates(self._frames(x), indices=wanted)
        maps = as_maps(inner[-1], x)
        pooled = [mean_over_space(each) for each in (*inner[:-1], as_frames(maps))]
        return maps, [over_frames(rows, x) for rows in (*pooled, self.model.forward_head(last))]

    def dense_map(self, x: Tensor, stride: int = 16) -> Tensor:
        """A ViT's last map; a ConvNet's last at that stride."""
        strides = [level["reduction"] for level in self.model.feature_info]
        if strides[-1] <= stride or not hasattr(self.model, "forward_intermediates"):
            return self.feature_map(x)
        level = [sum(each <= stride for each in strides) - 1]
        maps = self.model.forward_intermediates(
            self._frames(x), indices=level, stop_early=True, intermediates_only=True
        )
        return as_maps(maps[0], x)

    @property
    def has_attention(self) -> bool:
        blocks = getattr(self.model, "blocks", None)
        attention = getattr(blocks[-1], "attn", None) if blocks else None
        return hasattr(attention, "qkv") and hasattr(attention, "q_norm")

    def attention(self, x: Tensor) -> Tensor:
        """The last block's, averaged over its heads. Its fused kernel keeps no weights, so they are worked out."""
        layer, projected = self.model.blocks[-1].attn, []
        with layer.qkv.register_forward_hook(lambda module, inputs, output: projected.append(output)):
            grid = self.feature_map(x).shape[2:]
        q, k, _ = projected[0].unflatten(2, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (layer.q_norm(q) @ layer.k_norm(k).mT * layer.scale).softmax(3).mean(1)
        return to_patches(weights, grid[-2] * grid[-1]).reshape(len(x), *grid)
