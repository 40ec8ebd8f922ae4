"""`demo`: the whole job in a few minutes, on generated scenes or on the user's own files."""

from pathlib import Path
from typing import Any

from tercet.api.arguments import PathLike
from tercet.api.reports import report
from tercet.api.scoring import evaluate
from tercet.api.training import pretrain
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import FIRST, scored_parts
from tercet.runtime import cache
from tercet.runtime.console import say
from tercet.runtime.pool import one_pool
from tercet.runtime.storage import digest
from tercet.scenes import write_scenes


@one_pool()
def demo(
    data: PathLike | None = None, *, out: PathLike | None = None, minutes: float = 2.5, device: str | None = None
) -> dict[str, Any]:
    """Pretrain a tiny model, score it, and write its report. Without DATA, it learns from 360 generated scenes."""
    name = "demo"
    if data is None:
        data = cache.entry("datasets", "scenes")
        say(f"The demo's scenes are in {data}.")
        write_scenes(data)
    else:
        name = f"demo-{Path(data).absolute().name}-{digest(str(Path(data).absolute()))[:6]}"
    result = pretrain(data, out or Path("runs") / name, size="tiny", minutes=minutes, report=False, device=device)
    # Without a labelled test part, the verdict's held-out files are the only fair ones to score on.
    catalog = open_catalog(data)
    _, tested = scored_parts(catalog, FIRST)[FIRST]
    modalities = result["modalities"] if tested else []
    scores = {m: evaluate(result["run"], data, modality=m, split=catalog.splits[0], device=device) for m in modalities}
    return {**result, "data": str(data), "knn": scores, "report": report(result["run"], device=device)["out"]}
