"""A study in long form, for other tools: a line for each score, each logged value, and each prediction."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tercet.runs.folder import read_metrics
from tercet.runtime.console import say
from tercet.runtime.outputs import Output
from tercet.runtime.storage import csv_text
from tercet.studies.results import Finished

_OF_A_RUN = ("run", "steps", "epochs", "minutes", "tercet_version", "code", "failure")


def write_long_tables(runs: Path, done: Sequence[Finished]) -> None:
    tables: dict[str, list[dict[str, Any]]] = {"runs": [], "curves": [], "predictions": []}
    for cell, record in ((cell, record) for cell, records in done for record in records):
        which = {"row": cell.row, **cell.point, "seed": record["seed"]}
        facts = {key: record.get(key) for key in _OF_A_RUN}
        for name, score in record.get("scores", {None: {"value": None}}).items():
            tables["runs"].append(which | {"score": name, "value": score["value"]} | facts)
            tables["predictions"] += [which | {"score": name} | answer for answer in score.get("answers", ())]
        for row in read_metrics(runs / record["run"]):
            step = {"step": row.pop("step")}
            tables["curves"] += [which | step | {"metric": name, "value": value} for name, value in row.items()]
    for name, rows in tables.items():
        if objection := (output := Output(runs.parent / f"{name}.csv", "study")).objection:
            say(f"{output.path} {objection}, so it stays.")
        elif rows:
            output.write_text(csv_text(rows))
