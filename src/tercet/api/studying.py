"""`study`: a grid of recipes and seeds, as one table."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tercet.api.arguments import Named, PathLike, check_sources, check_workers, length_of, listed
from tercet.api.facets import named, with_motion
from tercet.api.study_runs import Runner
from tercet.catalog.items import Catalog
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import FIRST, HELD_OUT, scored_parts
from tercet.errors import TercetError, suggest
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import Overrides, overlay, parse_overrides
from tercet.runtime.console import say
from tercet.runtime.hardware import pick_device
from tercet.runtime.plugins import Plugins, allow
from tercet.studies.design import Cell, cells_of, load_design
from tercet.studies.long_form import write_long_tables
from tercet.studies.results import Finished, line_of, markdown, result_files, write_results
from tercet.train.sizing import auto_size


def study(
    name: PathLike,
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    size: str = "auto",
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    seeds: int | None = None,
    rows: Sequence[str] = (),
    baseline: str | None = None,
    exclude: Sequence[PathLike] = (),
    final: bool = False,
    facet: Named = (),
    teacher: Named = (),
    labels: PathLike | None = None,
    split: str | int | None = None,
    set: Overrides = (),
    workers: int | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Train and score every row of a study. The same call again goes on where it stopped.

    Scores are on sources held out of the training part; with `final`, on the data's own validation or test part.
    """
    allow(plugins)
    check_workers(workers)
    (design, home), facets = load_design(name), named(facet, "--facet", "DATA")
    out, length = check_sources(data, facets, out), length_of(steps, epochs, minutes)
    if seeds is not None and seeds < 1:
        raise TercetError("--seeds must be at least 1.")
    catalogs = {} if data is None else {"": open_catalog(data, labels)}
    catalogs = with_motion(catalogs | {key: open_catalog(path) for key, path in facets.items()})
    cells = cells_of(design, home, {key: number for number, key in enumerate(facets, 1) if key in catalogs})
    wanted, baseline = [rows] if isinstance(rows, str) else rows, baseline or design.baseline
    for row in filter(None, [*wanted, baseline]):
        if row not in (titles := [cell.row for cell in cells]):
            raise TercetError(f"The study has no row '{row}'. {suggest(row, titles)}")
    # DATA is what is scored, unless only the facets have labels.
    own = data is not None and any(item.labels for item in catalogs[""].items)
    scored = {"": catalogs[""]} if own else {key: catalog for key, catalog in catalogs.items() if key}
    part = split if final or not scored else HELD_OUT if split is None else f"{split}+{HELD_OUT}"
    tested = str(part or FIRST) if own else FIRST if final else HELD_OUT  # the one split that was trained for
    _check_test_parts(list(scored.values()), tested)
    machine = {"workers": workers, "device": device}
    training: dict[str, Any] = {
        "data": data,
        "facet": facets,
        "teacher": named(teacher, "--teacher", "MODEL"),
        "labels": labels,
    }
    training["exclude"] = [os.fspath(each) for each in listed(exclude)]
    scoring = {"data": data, "labels": labels} if own else {"facet": {key: facets[key] for key in scored}}
    files = [item for catalog in catalogs.values() for item in catalog.items]
    runner = Runner(
        design,
        overlay(parse_overrides(set), parse_overrides(length)),
        size,
        auto_size(pick_device(device), len(files)),
        files,
        training | machine | {"split": part},
        scoring | machine | {"split": tested} if scored else None,
    )
    for score in design.scores:  # a mistake in the last row should not wait for the others
        load_evaluation(score.protocol, score.preset, score.set)
    for cell in cells:
        runner.settings(cell)
    runs = Path(out).expanduser().absolute() / "runs"
    if runs.parent.is_dir() and any(runs.parent.iterdir()) and not runs.is_dir():
        raise TercetError(f"{runs.parent} is not empty, and holds no study. Give --out a new folder.")
    runs.mkdir(parents=True, exist_ok=True)
    tabling = FileLock(runs / ".results.lock")
    with tabling:
        result_files(runs.parent)  # a table with the user's notes in it should not wait for the runs
    numbers = range(seeds) if seeds else design.seeds
    jobs = [
        (cell, seed, runs / cell.folder(seed)) for seed in numbers for cell in cells if not wanted or cell.row in wanted
    ]
    for patience in (0, -1):  # several commands can share a study: each skips the others' runs, and then waits for them
        for number, (cell, seed, run) in enumerate(jobs, 1):
            with contextlib.suppress(Timeout), FileLock(runs / f".{run.name}.lock", timeout=patience):
                if runner.recall(cell, run) is None:
                    say(f"Run {number} of {len(jobs)}: {run.name}")
                    runner.run(cell, seed, run)
    # The table also has the rows and seeds that other commands have finished.
    records = [[runner.recall(cell, run) for run in sorted(runs.glob(cell.folder("*")))] for cell in cells]
    done = [(cell, list(filter(None, found))) for cell, found in zip(cells, records, strict=True) if any(found)]
    lines = [line_of(cell, found, _baseline_of(cell, done, baseline or cells[0].row)) for cell, found in done]
    scored_on = "the validation or test files" if final and scored else "sources held out of the training files"
    warnings = list(
        dict.fromkeys(text for found in records for r in filter(None, found) for text in r.get("warnings", ()))
    )
    with tabling:
        write_results(runs.parent, design, lines, scored_on, warnings)
        write_long_tables(runs, done)
    return {
        "out": str(runs.parent),
        "scored_on": scored_on,
        "rows": lines,
        "table": markdown(lines),
        "warnings": warnings,
    }


def _baseline_of(cell: Cell, done: Sequence[Finished], row: str) -> Finished | None:
    """That row, at the same place in the grid. In a study of one row, the grid's first place."""
    if all(other.row == row for other, _ in done):
        found = done[0]
    else:
        found = next((each for each in done if (each[0].row, each[0].point) == (row, cell.point)), (cell, []))
    return None if found[0] is cell else found


def _check_test_parts(catalogs: Sequence[Catalog], split: str) -> None:
    for catalog in catalogs:
        if not any(test for _, test in scored_parts(catalog, split).values()):
            remedy = "Add files" if split.endswith(HELD_OUT) else "Leave out --final, or give it a val folder"
            raise TercetError(
                f"{catalog.root} has no labelled files to test on, apart from its training files. {remedy}."
            )
