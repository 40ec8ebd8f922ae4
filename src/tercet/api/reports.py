"""`report`: one page about a run, or comparing several."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tercet.api.arguments import PathLike, check_workers, new_file
from tercet.errors import TercetError
from tercet.reporting.report import write_report
from tercet.runs.folder import RunFolder
from tercet.runtime.hardware import pick_device
from tercet.runtime.plugins import Plugins, allow
from tercet.runtime.pool import one_pool


@one_pool()
def report(
    runs: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    media: bool = True,
    workers: int | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """By default the page is report.html in the run's folder; for several runs, comparison.html in this one.

    Without `media` it holds no footage and no file names, and its name ends in -no-media.
    """
    allow(plugins)
    check_workers(workers)
    folders = [RunFolder(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not folders:
        raise TercetError("Give at least one run.")
    for folder in folders:
        if not folder.model.is_file():
            raise TercetError(f"There is no run at {folder.path}. Give the folder that pretrain's --out named.")
    usual = folders[0].path / "report" if len(folders) == 1 else Path("comparison")
    path, where = new_file(out or f"{usual}{'' if media else '-no-media'}.html", [".html"]), pick_device(device)
    write_report(folders, path, media, where, workers)
    return {"out": str(path), "runs": [str(folder.path) for folder in folders], "media": media}
