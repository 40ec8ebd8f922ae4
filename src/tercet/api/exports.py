"""`export`: the encoders as ONNX or for timm, with a model card."""

import tempfile
from pathlib import Path
from typing import Any

from tercet.api.arguments import PathLike, new_file
from tercet.data.catalog import absolute
from tercet.errors import TercetError, suggest
from tercet.inference.encoder import pick_modality
from tercet.inference.exporting import write_onnx, write_timm
from tercet.reporting.card import model_card
from tercet.runs import model_file
from tercet.runs.folder import RunFolder
from tercet.runtime.outputs import Output
from tercet.runtime.places import way_to

_FORMATS = ("onnx", "timm")


def export(run: PathLike, out: PathLike, *, format: str = "onnx", modality: str | None = None) -> dict[str, Any]:
    """`out` is a folder, which gets every encoder and README.md; or an .onnx file for one, with its card beside it."""
    if (format := format.lower()) not in _FORMATS:
        raise TercetError(f"--format cannot be '{format}'. {suggest(format, _FORMATS)}")
    stored, path = model_file.read(run), new_file(out)
    model, single = model_file.unpack(stored), format == "onnx" and path.suffix.lower() == ".onnx"
    every = modality in (None, "both") and format == "onnx" and not single
    modalities = model.recipe.modalities if every else [pick_modality(model.recipe, modality)]
    card = path.with_suffix(".md") if single else path / "README.md"
    # A run that was trained further may replace its export. Another run's export may be all that is left of it.
    job = ("export", way_to(absolute(stored.path), card.parent) or absolute(stored.path))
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
            facts = write_onnx(model, each, scratch / file) if format == "onnx" else write_timm(model, each, scratch)
            encoders[each] = {"file": file, **facts}
        # Scores belong to a run's current model, and not to an earlier one that is kept beside it.
        folder = RunFolder(stored.path.parent) if stored.path.name == model_file.NAME else None
        (scratch / card.name).write_text(
            model_card(model, folder, format, encoders), encoding="utf-8", errors="replace"
        )
        card.parent.mkdir(exist_ok=True)
        files = sorted(scratch.iterdir(), key=lambda file: file.suffix != ".md")
        outputs = [Output(card.parent / file.name, *job).checked() for file in files]
        for made, output in zip(files, outputs, strict=True):
            with output.writing() as target:
                made.replace(target)
    return {"out": str(path), "format": format, "files": [str(output.path) for output in outputs], "encoders": encoders}
