"""The state that a run resumes from. The one before it is kept, in case the disk damages the latest."""

import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from tercet.errors import TercetError
from tercet.runs.model_file import check_format
from tercet.runtime.console import say
from tercet.runtime.storage import atomic

FORMAT = 1
_LATEST, _PREVIOUS = "checkpoint.pt", "checkpoint-previous.pt"


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    torch.save({"format_version": FORMAT, **state}, buffer := io.BytesIO())
    with atomic(folder / _LATEST) as scratch:
        scratch.write_bytes(buffer.getbuffer())  # through Python, which reports a full disk as one
        if (folder / _LATEST).exists():
            (folder / _LATEST).replace(folder / _PREVIOUS)


def load_checkpoint(folder: Path) -> dict[str, Any] | None:
    """None if the run has not saved one yet."""
    paths = [folder / name for name in (_LATEST, _PREVIOUS) if (folder / name).exists()]
    for path in paths:
        content = io.BytesIO(path.read_bytes())  # so that a disk's error is not taken for damage
        try:
            with zipfile.ZipFile(content) as archive:
                if archive.testzip():  # `torch.load` does not look at the checksums
                    raise zipfile.BadZipFile
            state: dict[str, Any] = torch.load(io.BytesIO(content.getvalue()), map_location="cpu", weights_only=True)
        except zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, ValueError, EOFError, OSError, zlib.error:
            say(f"{path} is damaged.")
            continue
        check_format(state.get("format_version"), FORMAT, path)
        if path != paths[0]:
            path.replace(paths[0])  # or the next save would keep the damaged one in its place
        return state
    if paths:
        raise TercetError(f"No checkpoint in {folder} can be read. Delete them to train again from the first step.")
    return None
