"""Where a model looks: Grad-CAM, MUFI's attention for each facet, and a ViT's attention."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tercet.errors import TercetError, suggest
from tercet.inference.features import in_passes
from tercet.inference.tagging import Tagger
from tercet.methods.base import Method
from tercet.methods.facets import AttentionHeads
from tercet.runs.model_file import Model

KINDS = ("sound", "labels", "attention", "features")


class Heat(NamedTuple):
    title: str
    maps: Tensor  # [windows, h, w], from 0 to 1


def _flat(maps: Tensor) -> Tensor:
    """Summed over time, if there is any, and scaled by each window's own range."""
    maps = maps.detach().float().cpu()
    maps = maps.sum(1) if maps.ndim == 4 else maps
    maps = maps - maps.amin((1, 2), keepdim=True)
    return maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-12)


def grad_cam(method: Method, modality: str, score: Callable[[], Tensor]) -> Tensor:
    """The last map's channels, weighted by the mean gradient of `score`, which runs the backbone."""
    backbone, kept = method.backbone(modality), []
    plain = {name: getattr(backbone, name) for name in ("feature_map", "map_and_vector")}

    def watched(name: str) -> Callable[[Tensor], Any]:
        def call(x: Tensor) -> Any:
            out = plain[name](x.detach().requires_grad_())  # even if the weights are frozen
            kept.append(out[0] if name == "map_and_vector" else out)
            return out

        return call

    # A head may take the map or the pooled vector, so for a moment both ways out of the backbone are watched.
    vars(backbone).update({name: watched(name) for name in plain}, forward=lambda x: backbone.map_and_vector(x)[1])
    try:
        with torch.enable_grad():
            [slopes] = torch.autograd.grad(score().sum(), kept[-1], allow_unused=True)
    finally:
        for name in (*plain, "forward"):
            delattr(backbone, name)
    if slopes is None:
        raise TercetError("Grad-CAM needs a backbone whose output is pooled from its last map. Try --kind attention.")
    return _flat((slopes.mean(tuple(range(2, slopes.ndim)), keepdim=True) * kept[-1]).sum(1).relu())


def _last_attention(method: Method, modality: str) -> Any:
    blocks = getattr(getattr(method.backbone(modality), "model", None), "blocks", None)
    attention = getattr(blocks[-1], "attn", None) if blocks else None
    return attention if hasattr(attention, "qkv") and hasattr(attention, "q_norm") else None


@torch.no_grad()
def vit_attention(method: Method, modality: str, x: Tensor) -> Tensor:
    """The last block's attention from the class token to each patch, averaged over its heads."""
    attention, seen = _last_attention(method, modality), []
    with attention.qkv.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        grid = method.backbone(modality).feature_map(x).shape[2:]
    q, k, _ = seen[0].unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    weights = (attention.q_norm(q) @ attention.k_norm(k).transpose(2, 3) * attention.scale).softmax(3).mean(1)
    patches = grid[-2] * grid[-1]
    rows = weights[:, 0] if weights.shape[1] > patches else weights.mean(1)  # without a class token, from all patches
    return _flat(rows[:, -patches:].reshape(len(x), *grid))


def _labels(model: Model, modality: str, x: Tensor) -> list[Heat]:
    method, tagger, heats, first = model.method, Tagger(model), [], 0
    with torch.no_grad():
        ranked = tagger.ranked([in_passes(partial(tagger.logits, modality), x)], 3)

    @torch.no_grad()
    def attended(heads: AttentionHeads, number: int, part: Tensor) -> Tensor:
        maps = method.backbone(modality).feature_map(part)
        return _flat(heads.attention(maps)[:, number].view(len(part), *maps.shape[2:]))

    def for_label(column: int, part: Tensor) -> Tensor:
        return grad_cam(method, modality, lambda: method.logits(modality, part)[:, column])

    for number, (facet, labels) in enumerate(tagger.sets.items()):
        best = [entry for entry in ranked if entry["facet"] == facet]
        title = f"{facet}: " + ", ".join(f"{entry['label']} {entry['score']:.0%}" for entry in best)
        if isinstance(heads := getattr(method, "heads", None), AttentionHeads):
            heats.append(Heat(title, in_passes(partial(attended, heads, number), x)))
        else:
            heats.append(Heat(title, in_passes(partial(for_label, first + labels.index(best[0]["label"])), x)))
        first += len(labels)
    return heats


def kind_for(model: Model, modality: str, has_sound: bool, asked: str | None) -> str:
    """The one that is asked for, or else the first that this model and this file allow."""
    is_vit = _last_attention(model.method, modality) is not None
    attends = isinstance(getattr(model.method, "heads", None), AttentionHeads)
    lacks = {
        "sound": "a model that matched picture with sound, and a file with both"
        * ("cross" not in model.method.spaces() or not has_sound or modality != "video"),
        "labels": "a model with facets or classes" * (not model.recipe.method.label_sets),
        "attention": "a ViT" * (not is_vit),
        "features": "",
    }
    if asked is None:
        return "attention" if is_vit and not attends else next(kind for kind in KINDS if not lacks[kind])
    if asked not in KINDS:
        raise TercetError(f"--kind cannot be '{asked}'. {suggest(asked, KINDS)}")
    if lacks[asked]:
        raise TercetError(f"--kind {asked} needs {lacks[asked]}.")
    return asked


def heats(model: Model, kind: str, modality: str, inputs: dict[str, Tensor]) -> list[Heat]:
    """`inputs` has the model's input for some windows, by modality."""
    method, x = model.method, inputs[modality]
    if kind == "labels":
        return _labels(model, modality, x)
    if kind == "attention":
        return [Heat("attention of the last block", in_passes(partial(vit_attention, method, modality), x))]

    def of_length(part: Tensor) -> Tensor:
        return grad_cam(method, modality, lambda: method.backbone(modality)(part).norm(dim=1))

    def of_agreement(part: Tensor, sound: Tensor) -> Tensor:
        with torch.no_grad():
            [heard] = method.encode("audio", sound, ["cross"])
        return grad_cam(
            method, "video", lambda: functional.cosine_similarity(method.encode("video", part, ["cross"])[0], heard)
        )

    if kind == "features":
        return [Heat("what shapes the embedding", in_passes(of_length, x))]
    maps = [of_agreement(*pair) for pair in zip(x.split(4), inputs["audio"].split(4), strict=True)]
    return [Heat("where the sound comes from", torch.cat(maps))]
