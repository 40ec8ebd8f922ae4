"""Taking an encoder elsewhere: as ONNX, or as a folder that timm loads. Each is checked before it is kept."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tercet.augment.extractor import Extractor
from tercet.augment.mel import LogMel
from tercet.encoders.encoder import Encoder
from tercet.errors import TercetError, first_line, needing
from tercet.models.backbone import BACKBONE
from tercet.runtime.collector import without_collecting

TOLERANCE = 1e-4  # times the largest output, where that is above 1


class _Outputs(nn.Module):
    """From normalised frames, or from samples, to every space and to the logits."""

    def __init__(self, encoder: Encoder, modality: str, by_matrix: bool) -> None:
        super().__init__()
        sound, labels = encoder.inputs.sound if modality == "audio" else None, encoder.labels
        self.front = LogMel(sound, by_matrix) if sound and not sound.hub else nn.Identity()
        self.tower, self._encoder, self._modality = encoder.tower(modality), encoder, modality
        self._logits = labels.logits if labels and labels.module is self.tower else None
        self.names = ["embedding" if space == BACKBONE else space for space in encoder.spaces]
        self.names += ["logits"] if self._logits else []

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.front(x)
        logits = [self._logits(self._modality, x)] if self._logits else []
        return (*self._encoder.encode(self._modality, x, self._encoder.spaces), *logits)


def _example(encoder: Encoder, modality: str, batch: int) -> tuple[str, Tensor]:
    """With the input's name. A transformers model's own front end stays outside."""
    generator, sound = torch.Generator().manual_seed(batch), encoder.inputs.sound
    if modality == "video" or sound is None:
        return "frames", torch.randn(batch, *encoder.inputs.input_shape(modality), generator=generator)
    waves = 0.1 * torch.randn(batch, sound.samples, generator=generator)
    return ("features", Extractor(sound)(waves)) if sound.hub else ("samples", waves)


def _difference(theirs: Tensor, ours: Tensor, what: str) -> float:
    gap = (
        float((theirs - ours).abs().max() / ours.abs().max().clamp(min=1)) if theirs.shape == ours.shape else torch.inf
    )
    if not gap <= TOLERANCE:
        raise TercetError(f"The exported {what} differs from PyTorch's by {gap:.1e}, so it was not kept.")
    return gap


@without_collecting()
def write_onnx(encoder: Encoder, modality: str, path: Path) -> dict[str, Any]:
    with needing("ONNX and its runtime", "onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401 (PyTorch's exporter needs it)
    exported, original = (
        _Outputs(encoder, modality, by_matrix).to(encoder.device).eval() for by_matrix in (True, False)
    )
    name, example = _example(encoder, modality, 2)
    example = example.to(encoder.device)
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
            program = torch.onnx.export(
                exported, (example,), input_names=[name], output_names=exported.names, dynamic_shapes=({0: "batch"},)
            )
    except torch.onnx.OnnxExporterError as error:
        raise TercetError(
            f"PyTorch cannot export this {modality} encoder: {first_line(error.__cause__ or error)}"
        ) from error
    finally:
        logging.disable(level)
    assert program is not None
    graph = program.model.graph
    values = list(graph.initializers.values())
    for node in graph.all_nodes():
        node.metadata_props.clear()  # these hold stack traces, with the paths of this machine
        values += node.outputs
    for value in values:  # an nn.Embedding's result is called "embedding" too
        if value.name in exported.names and not value.is_graph_output():
            value.name = f"inner_{value.name}"
    program.save(path, external_data=False)
    session, gaps = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]), []
    for _, x in (_example(encoder, modality, batch) for batch in (1, 3)):
        with torch.no_grad():
            pairs = zip(session.run(None, {name: x.numpy()}), original(x.to(encoder.device)), strict=True)
        gaps += [_difference(torch.from_numpy(theirs), ours.cpu(), f"{modality} encoder") for theirs, ours in pairs]
    outputs = {output.name: output.shape[1] for output in session.get_outputs()}
    return {"input": name, "shape": ["batch", *example.shape[1:]], "outputs": outputs, "difference": max(gaps)}


def write_timm(encoder: Encoder, modality: str, folder: Path) -> dict[str, Any]:
    import timm  # which takes a second to import

    from tercet.models.timm_backbone import TimmBackbone

    backbone, picture = encoder.backbone(modality), encoder.inputs.picture
    if modality != "video" or picture is None or not isinstance(backbone, TimmBackbone):
        raise TercetError(
            "Only a picture backbone that came from timm can go back to it, and this is not one. "
            "Use --format onnx, or train with --set picture.backbone=timm/NAME."
        )
    size, network = backbone.fixed_size or (picture.size, picture.size), backbone.model
    network.pretrained_cfg = {
        "architecture": network.pretrained_cfg["architecture"],
        **{
            key: network.pretrained_cfg[key]
            for key in ("first_conv", "classifier", "fixed_input_size")
            if key in network.pretrained_cfg
        },
        "input_size": (3, *size),
        "interpolation": "bicubic" if picture.bicubic else "bilinear",
        "crop_pct": picture.test_crop,
        "mean": picture.mean,
        "std": picture.std,
        "num_classes": 0,
    }
    for tensor in network.parameters():
        tensor.data = tensor.data.contiguous()
    options = backbone.options | (
        {"img_size": network.patch_embed.img_size} if "dynamic_img_size" in backbone.options else {}
    )
    timm.models.save_for_hf(network, folder, model_args=options, safe_serialization=True)
    x = torch.randn(3, 3, *size, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        gap = _difference(timm.create_model(f"local-dir:{folder}", pretrained=True).eval()(x), backbone(x), "backbone")
    return {
        "input": "pictures",
        "shape": ["batch", 3, *size],
        "outputs": {"embedding": backbone.dim},
        "difference": gap,
    }
