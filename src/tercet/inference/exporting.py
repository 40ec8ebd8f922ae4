"""Taking an encoder elsewhere: as ONNX, or as a folder that timm loads. Each is checked before it is kept."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tercet.augment.mel import LogMel
from tercet.errors import TercetError, first_line, needing
from tercet.inference.index import column_of
from tercet.methods.base import BACKBONE
from tercet.runs.model_file import Model

TOLERANCE = 1e-4  # times the largest output, where that is above 1


class _Outputs(nn.Module):
    """From normalised frames, or from samples, to every space and to the logits."""

    def __init__(self, model: Model, modality: str, by_matrix: bool) -> None:
        super().__init__()
        sound = model.recipe.sound if modality == "audio" else None
        self.front = LogMel(sound, by_matrix) if sound else nn.Identity()
        self.method, self._modality, self._spaces = model.method, modality, [BACKBONE, *model.method.spaces()]
        self.names = [*map(column_of, self._spaces), *["logits"] * bool(model.recipe.method.label_sets)]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.front(x)
        logits = [self.method.logits(self._modality, x)] if "logits" in self.names else []
        return (*self.method.encode(self._modality, x, self._spaces), *logits)


def _example(model: Model, modality: str, batch: int) -> Tensor:
    generator, sound = torch.Generator().manual_seed(batch), model.recipe.sound
    if modality == "audio" and sound:
        return 0.1 * torch.randn(batch, sound.samples, generator=generator)
    return torch.randn(batch, *model.recipe.input_shape(modality), generator=generator)


def _difference(theirs: Tensor, ours: Tensor, what: str) -> float:
    gap = (
        float((theirs - ours).abs().max() / ours.abs().max().clamp(min=1)) if theirs.shape == ours.shape else torch.inf
    )
    if not gap <= TOLERANCE:
        raise TercetError(f"The exported {what} differs from PyTorch's by {gap:.1e}, so it was not kept.")
    return gap


def write_onnx(model: Model, modality: str, path: Path) -> dict[str, Any]:
    with needing("ONNX and its runtime", "onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401 (PyTorch's exporter needs it)
    exported, original = (_Outputs(model, modality, by_matrix).eval() for by_matrix in (True, False))
    example, name = _example(model, modality, 2), "frames" if modality == "video" else "samples"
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
    for node in program.model.graph.all_nodes():  # these hold stack traces, with the paths of this machine
        node.metadata_props.clear()
    program.save(path, external_data=False)
    session, gaps = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]), []
    for x in (_example(model, modality, batch) for batch in (1, 3)):
        with torch.no_grad():
            pairs = zip(session.run(None, {name: x.numpy()}), original(x), strict=True)
        gaps += [_difference(torch.from_numpy(theirs), ours, f"{modality} encoder") for theirs, ours in pairs]
    outputs = {output.name: output.shape[1] for output in session.get_outputs()}
    return {"input": name, "shape": ["batch", *example.shape[1:]], "outputs": outputs, "difference": max(gaps)}


def write_timm(model: Model, modality: str, folder: Path) -> dict[str, Any]:
    import timm  # which takes a second to import

    from tercet.models.timm_backbone import TimmBackbone

    backbone, picture = model.method.backbone(modality).eval(), model.recipe.picture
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
