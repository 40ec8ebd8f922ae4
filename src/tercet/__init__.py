"""Tercet turns a folder of videos, sounds or pictures into an encoder, and proves that it learned."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from tercet.errors import MediaError, TercetError, TrainingError
from tercet.runtime.collector import without_collecting

if TYPE_CHECKING:
    from tercet.api.augmenting import find_policy as find_policy
    from tercet.api.augmenting import preview as preview
    from tercet.api.caching import cache as cache
    from tercet.api.demonstration import demo as demo
    from tercet.api.detecting import events as events
    from tercet.api.embedding import embed as embed
    from tercet.api.explaining import explain as explain
    from tercet.api.exports import export as export
    from tercet.api.footage import batches as batches
    from tercet.api.footage import pack as pack
    from tercet.api.grouping import cluster as cluster
    from tercet.api.inspection import check as check
    from tercet.api.labelling import caption as caption
    from tercet.api.labelling import tag as tag
    from tercet.api.reports import report as report
    from tercet.api.scoring import evaluate as evaluate
    from tercet.api.searching import search as search
    from tercet.api.studying import study as study
    from tercet.api.training import import_weights as import_weights
    from tercet.api.training import pretrain as pretrain
    from tercet.app.serving import serve as serve
    from tercet.encoders.encoder import Encoder as Encoder
    from tercet.media.clip import read_clip as read_clip
    from tercet.runs.opening import load as load

__version__ = "0.1.0"

# By default PyTorch's idle threads spin for so long that a core shared with a loader, or with another program,
# makes training tens of times slower. A short spin costs nothing measurable. PyTorch reads it when first imported.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# Imported on first use, so that `tercet --help` does not wait for PyTorch.
_HOMES = {
    "Encoder": "encoders.encoder",
    "batches": "api.footage",
    "cache": "api.caching",
    "caption": "api.labelling",
    "check": "api.inspection",
    "cluster": "api.grouping",
    "demo": "api.demonstration",
    "embed": "api.embedding",
    "evaluate": "api.scoring",
    "events": "api.detecting",
    "explain": "api.explaining",
    "export": "api.exports",
    "find_policy": "api.augmenting",
    "import_weights": "api.training",
    "load": "runs.opening",
    "pack": "api.footage",
    "pretrain": "api.training",
    "preview": "api.augmenting",
    "read_clip": "media.clip",
    "report": "api.reports",
    "search": "api.searching",
    "serve": "app.serving",
    "study": "api.studying",
    "tag": "api.labelling",
}
__all__ = ["MediaError", "TercetError", "TrainingError"]
__all__.extend(_HOMES)


@without_collecting()
def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tercet' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tercet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
