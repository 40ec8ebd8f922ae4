"""What all families share. A family says which of transformers' classes it needs, and how their output is pooled."""

import json
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from tercet.models.backbone import Backbone, as_frames, as_maps, over_frames, quarters, to_patches


class Family(Backbone):
    modality: ClassVar[str] = "video"
    architecture: ClassVar[str] = "AutoModel"
    options: ClassVar[dict[str, Any]] = {}  # for that class
    kernel: ClassVar[str] = "sdpa"  # always named, since a config may ask for one that is fetched as code
    unused: ClassVar[tuple[str, ...]] = ()  # parts of names of the weights that a checkpoint need not have
    # For a picture or a video: changes to the usual input settings. For sound: also how to call its front end.
    settings: ClassVar[dict[str, Any]] = {}
    extracting: ClassVar[dict[str, Any]] = {}
    # For a model that is paired with text.
    text_architecture: ClassVar[str] = ""
    prompt: ClassVar[str] = "a photo of {}."
    scale_name: ClassVar[str] = "logit_scale"

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.config = model, model.config
        self.dim = self.channels = getattr(self.config, "hidden_size", 0)

    @classmethod
    def side(cls, config: Any) -> Any:
        """From a checkpoint's config, that of the part which is used."""
        return config

    @classmethod
    def empty(cls, described: str) -> Self:
        """With random weights, from what `Picture.hub` or `Sound.hub` holds."""
        import transformers  # which takes several seconds, and a search by cached words does without

        config = transformers.AutoConfig.for_model(**json.loads(described)["config"])
        kind = getattr(transformers, cls.architecture)
        build = kind.from_config if cls.architecture == "AutoModel" else kind._from_config
        return cls(build(config, attn_implementation=cls.kernel, dtype=torch.float32, **cls.options))

    @classmethod
    def embed_texts(cls, model: Any, tokenizer: Any, texts: list[str]) -> Tensor:
        """[N, dim]"""
        limit = min(model.config.max_position_embeddings, tokenizer.model_max_length)
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        return model(tokens["input_ids"], tokens["attention_mask"]).text_embeds  # type: ignore[no-any-return]

    def feature_map(self, x: Tensor) -> Tensor:
        return self.map_and_vector(x)[0]


class Tokens(Family):
    """A transformer whose output is read from a class token or by a pooling head, so its attention shows the most."""

    @property
    def has_attention(self) -> bool:
        return True

    def attention(self, x: Tensor) -> Tensor:
        weights: list[Tensor] = []

        def keep(module: Any, inputs: Any, output: Any) -> None:
            if isinstance(output, tuple) and output[1] is not None:
                weights[:] = [output[1].mean(1) if output[1].ndim == 4 else output[1]]

        layers = [module for module in self.model.modules() if type(module).__name__.endswith("Attention")]
        hooks = [layer.register_forward_hook(keep) for layer in layers]
        self.model.set_attn_implementation("eager")  # the fused kernel keeps no weights
        try:
            grid = self.feature_map(x).shape[2:]
        finally:
            self.model.set_attn_implementation(self.kernel)
            for hook in hooks:
                hook.remove()
        return to_patches(weights[0], grid[-2] * grid[-1]).reshape(len(x), *grid)


class Frames(Tokens):
    """A ViT, on each frame of a clip. Frames are resized to its own size, unless it takes any."""

    takes_any_size: ClassVar[bool] = False

    def vectors(self, output: Any) -> Tensor:
        """From the model's output to [frames, dim]."""
        raise NotImplementedError

    def _pass(self, x: Tensor, **options: Any) -> tuple[Any, Tensor, Tensor]:
        frames = as_frames(x) if self.takes_any_size else resized(as_frames(x), self.config.image_size)
        output = self.model(frames, **options)
        down, across = (side // self.config.patch_size for side in frames.shape[2:])
        maps = output.last_hidden_state[:, -down * across :].mT.unflatten(2, (down, across))  # the patches come last
        return output, as_maps(maps, x), over_frames(self.vectors(output), x)

    def map_and_vector(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._pass(x)[1:]

    def levels(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        output, maps, vector = self._pass(x, output_hidden_states=True)
        blocks, patches = output.hidden_states[1:], maps.shape[-2] * maps.shape[-1]
        inner = [over_frames(blocks[place][:, -patches:].mean(1), x) for place in quarters(len(blocks))[:-1]]
        return maps, [*inner, maps.flatten(2).mean(2), vector]


def resized(frames: Tensor, size: int) -> Tensor:
    if frames.shape[2:] == (size, size):
        return frames
    return functional.interpolate(frames, size, mode="bilinear", antialias=True)


def over_time(states: Tensor) -> tuple[Tensor, Tensor]:
    """From a middle layer's [B, frames, C] to a map and its mean. A few channels of such layers dwarf the rest."""
    maps = functional.layer_norm(states, states.shape[2:]).mT[:, :, None]
    return maps, maps.mean((2, 3))
