"""Where a model looks: Grad-CAM, MUFI's attention for each facet, and a ViT's attention."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tercet.encoders.encoder import Encoder
from tercet.encoders.labels import Labels
from tercet.errors import TercetError, suggest
from tercet.inference.engine import in_passes
from tercet.methods.facets import AttentionHeads
from tercet.models.backbone import Backbone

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


def grad_cam(backbone: Backbone, score: Callable[[], Tensor]) -> Tensor:
    """The last map's channels, weighted by the mean gradient of `score`, which runs the backbone."""
    ways_out = ("feature_map", "map_and_vector", "map_and_features")
    plain, kept = {name: getattr(backbone, name) for name in ways_out if hasattr(backbone, name)}, []

    def watched(name: str) -> Callable[[Tensor], Any]:
        def call(x: Tensor) -> Any:
            out = plain[name](x.detach().requires_grad_())  # even if the weights are frozen
            kept.append(out if name == "feature_map" else out[0])
            return out

        return call

    # A head may take the map or the pooled vector. No way out of the backbone is a module that could be hooked.
    vars(backbone).update({name: watched(name) for name in plain}, forward=lambda x: backbone.map_and_vector(x)[1])
    try:
        with torch.enable_grad():
            [gradient] = torch.autograd.grad(score().sum(), kept[-1], allow_unused=True)
    finally:
        for name in (*plain, "forward"):
            delattr(backbone, name)
    if gradient is None:
        raise TercetError("Grad-CAM needs a backbone whose output is pooled from its last map. Try --kind attention.")
    return _flat((gradient.mean(tuple(range(2, gradient.ndim)), keepdim=True) * kept[-1]).sum(1).relu())


def _own_labels(encoder: Encoder, modality: str) -> Labels | None:
    """Those that are worked out from the backbone, as a downloaded classifier's are not."""
    labels = encoder.labels
    return labels if labels and labels.module is encoder.tower(modality) else None


def _of_labels(labels: Labels, backbone: Backbone, modality: str, x: Tensor) -> list[Heat]:
    with torch.no_grad():
        ranked = labels.ranked([in_passes(partial(labels.logits, modality), x)], 3)

    @torch.no_grad()
    def attended(heads: AttentionHeads, number: int, part: Tensor) -> Tensor:
        maps = backbone.feature_map(part)
        return _flat(heads.attention(maps)[:, number].view(len(part), *maps.shape[2:]))

    def for_label(facet: str, label: str, part: Tensor) -> Tensor:
        column = labels.sets[facet].index(label)
        return grad_cam(backbone, lambda: labels.by_set(labels.logits(modality, part))[facet][:, column])

    found = []
    for number, facet in enumerate(labels.sets):
        best = [entry for entry in ranked if entry["facet"] == facet]
        title = f"{facet}: " + ", ".join(f"{entry['label']} {entry['score']:.0%}" for entry in best)
        if isinstance(heads := getattr(labels.module, "heads", None), AttentionHeads):
            found.append(Heat(title, in_passes(partial(attended, heads, number), x)))
        else:
            found.append(Heat(title, in_passes(partial(for_label, facet, best[0]["label"]), x)))
    return found


def kind_for(encoder: Encoder, modality: str, has_sound: bool, asked: str | None) -> str:
    """The one that is asked for, or else the first that this model and this file allow."""
    possible = {
        "sound": "cross" in encoder.spaces and has_sound and modality == "video",
        "labels": _own_labels(encoder, modality) is not None,
        "attention": encoder.with_maps(modality).has_attention,
        "features": True,
    }
    needs = {
        "sound": "a model that matched picture with sound, and a file with both",
        "labels": "a run with facets or classes",
        "attention": "a ViT",
    }
    if asked is None:
        has_facet_attention = isinstance(getattr(encoder.tower(modality), "heads", None), AttentionHeads)
        if possible["attention"] and not has_facet_attention:
            return "attention"
        return next(kind for kind in KINDS if possible[kind])
    if asked not in KINDS:
        raise TercetError(f"--kind cannot be '{asked}'. {suggest(asked, KINDS)}")
    if not possible[asked]:
        raise TercetError(f"--kind {asked} needs {needs[asked]}.")
    return asked


def heats(encoder: Encoder, kind: str, modality: str, inputs: dict[str, Tensor]) -> list[Heat]:
    """`inputs` has the model's input for some windows, by modality."""
    backbone, x = encoder.with_maps(modality), inputs[modality]

    @torch.no_grad()
    def of_attention(part: Tensor) -> Tensor:
        return _flat(backbone.attention(part))

    def of_length(part: Tensor) -> Tensor:
        return grad_cam(backbone, lambda: backbone.length(part))

    def of_agreement(part: Tensor, sound: Tensor) -> Tensor:
        with torch.no_grad():
            [heard] = encoder.encode("audio", sound, ["cross"])
        return grad_cam(backbone, lambda: torch.cosine_similarity(encoder.encode("video", part, ["cross"])[0], heard))

    if kind == "labels" and (labels := _own_labels(encoder, modality)):
        return _of_labels(labels, backbone, modality, x)
    if kind == "attention":
        return [Heat("attention of the last block", in_passes(of_attention, x))]
    if kind == "features":
        return [Heat("what shapes the embedding", in_passes(of_length, x))]
    maps = [of_agreement(*pair) for pair in zip(x.split(4), inputs["audio"].split(4), strict=True)]
    return [Heat("where the sound comes from", torch.cat(maps))]
