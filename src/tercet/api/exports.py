"""`export`: the encoders as ONNX or for timm, with a model card."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from tercet.api.arguments import PathLike, new_file
from tercet.encoders.exporting import write_onnx, write_timm
from tercet.errors import TercetError, suggest
from tercet.reporting.card import model_card
from tercet.runs import model_file
from tercet.runs.opening import ModelLike, open_encoder
from tercet.runtime.outputs import Output, place_of
from tercet.runtime.plugins import Plugins, allow

_FORMATS = ("onnx", "timm")


def export(
    run: ModelLike, out: PathLike, *, format: str = "onnx", modality: str | None = None, plugins: Plugins = ()
) -> dict[str, Any]:
    """`out` is a folder, which gets every encoder and README.md; or an .onnx file for one, with its card beside it."""
    allow(plugins)
    if (format := format.lower()) not in _FORMATS:
        raise TercetError(f"--format cannot be '{format}'. {suggest(format, _FORMATS)}")
    encoder, path = open_encoder(run, torch.device("cpu")), new_file(out)
    single = format == "onnx" and path.suffix.lower() == ".onnx"
    if modality in (None, "both") and format == "onnx" and not single:
        modalities = [each for each in encoder.modalities if modality or each not in encoder.makeshift]
    else:
        modalities = [encoder.pick(modality)]
    card = path.with_suffix(".md") if single else path / "README.md"
    # A run that was trained further may replace its export. Another run's export may be all that is left of it.
    job = ("export", *(place_of(source, card) for source in encoder.sources))
    if not single and path.is_file():
        raise TercetError(f"{path} is a file. Give --out a folder.")
    Output(card, *job).checked()
    names = {f"{each}.onnx" for each in modalities} if format == "onnx" else {model_file.NAME}
    for other in () if single else {"video.onnx", "audio.onnx", model_file.NAME} - names:
        if (path / other).exists():  # it would pass for a part of this model
            raise TercetError(f"{path} holds {other}, which is no part of this export. Give --out a new folder.")
    with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as name:
        scratch, encoders = Path(name), {}
        for each in modalities:
            file = path.name if single else f"{each}.onnx" if format == "onnx" else model_file.NAME
            facts = (
                write_onnx(encoder, each, scratch / file) if format == "onnx" else write_timm(encoder, each, scratch)
            )
            encoders[each] = {"file": file, **facts}
        (scratch / card.name).write_text(model_card(encoder, format, encoders), encoding="utf-8", errors="replace")
        card.parent.mkdir(exist_ok=True)
        files = sorted(scratch.iterdir(), key=lambda file: file.suffix != ".md")
        outputs = [Output(card.parent / file.name, *job).checked() for file in files]
        for made, output in zip(files, outputs, strict=True):
            with output.writing() as target:
                made.replace(target)
    return {"out": str(path), "format": format, "files": [str(output.path) for output in outputs], "encoders": encoders}
