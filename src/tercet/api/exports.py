"""`export`: the encoders as ONNX or for timm, with a model card."""

import tempfile
from pathlib import Path
from typing import Any

from tercet.api.arguments import PathLike, new_file
from tercet.errors import TercetError, suggest
from tercet.inference.encoder import pick_modality
from tercet.inference.exporting import write_onnx, write_timm
from tercet.reporting.card import MARK, model_card
from tercet.runs import model_file
from tercet.runs.folder import RunFolder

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
    taken = path.exists() or card.exists() if single else path.exists() and (path.is_file() or any(path.iterdir()))
    if taken and not (card.is_file() and MARK.encode() in card.read_bytes()):
        raise TercetError(
            f"{card if single and card.exists() else path} exists, and is not an earlier export. "
            "Give --out another name."
        )
    names = {f"{each}.onnx" for each in modalities} if format == "onnx" else {model_file.NAME}
    for other in () if single else {"video.onnx", "audio.onnx", model_file.NAME} - names:
        if (path / other).exists():  # it would pass for a part of this model
            raise TercetError(f"{path} holds {other} of an earlier export. Give --out a new folder.")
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
        files = [
            str(file.replace(card.parent / file.name))
            for file in sorted(scratch.iterdir(), key=lambda f: f.suffix != ".md")
        ]
    return {"out": str(path), "format": format, "files": files, "encoders": encoders}
