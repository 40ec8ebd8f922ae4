"""Gathering what the report says about runs."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tercet.reporting import charts
from tercet.reporting.advice import advice
from tercet.reporting.gallery import gallery, numbered
from tercet.reporting.pages import write_page
from tercet.runs.folder import RunFolder, read_metrics
from tercet.runs.model_file import load_model
from tercet.runtime.console import say
from tercet.runtime.outputs import Output, place_of

_NOT_LOSSES = (
    "step",
    "lr",
    "samples_per_s",
    "data_wait",
    "seconds",
    "spread_",
    "rank_",
    "accuracy",
    "probe_",
    "score/",
)
_MOST_CLASSES, _MOST_LISTED = 40, 200


def _logged(rows: Sequence[dict[str, Any]], key: str) -> tuple[list[float], list[float | None]]:
    return [row["step"] for row in rows if key in row], [row[key] for row in rows if key in row]


def _curves(rows: Sequence[dict[str, Any]]) -> list[dict[str, str]]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    kinds = [
        ("Loss", "It should fall, and level off.", [name for name in names if not name.startswith(_NOT_LOSSES)]),
        (
            "Spread",
            "1 if embeddings point every way; 0 if they have collapsed.",
            [n for n in names if n.startswith("spread_")],
        ),
        ("Effective rank", "Directions in use, within a batch.", [name for name in names if name.startswith("rank_")]),
        ("Scores", "On held-out files, in percent.", [name for name in names if name.startswith("score/")]),
    ]
    return [
        {
            "title": title,
            "note": note,
            "chart": charts.curves({key.removeprefix("score/"): _logged(rows, key) for key in keys}),
        }
        for title, note, keys in kinds
        if keys
    ]


def _confusion(title: str, found: dict[str, Any], media: bool) -> dict[str, Any] | None:
    """Of many classes, those with the most mistakes."""
    if not (matrix := found.get("confusion")):
        return None
    names = found["classes"] if media else numbered(found["classes"])
    worst = sorted(sorted(range(len(matrix)), key=lambda n: matrix[n][n] - sum(matrix[n]))[:_MOST_CLASSES])
    rows = [[(matrix[a][b], matrix[a][b] / max(sum(matrix[a]), 1)) for b in worst] for a in worst]
    return {"title": title, "classes": [names[n] for n in worst], "rows": rows, "of": len(matrix)}


def _scores(
    result: dict[str, Any], evaluations: Sequence[dict[str, Any]], has_start: bool, media: bool
) -> list[dict[str, Any]]:
    scores = [
        score | {"where": "held out of training", "warnings": []}
        for score in result.get("verdict", {}).get("scores", ())
    ]
    for found in evaluations:
        metric = "mean" if "facets" in found else next(iter(found["metrics"]))
        value = found["metrics"][metric]
        name = f"{found['protocol']} {metric}, {found['modality']}" + f", {found['preset']}" * (
            found["preset"] != "default"
        )
        facts = {
            "trained": value,
            "untrained": found.get("start_top1") if has_start else found["untrained_metrics"].get(metric),
            "interval": found["ci95"],
            "outcome": "",
        }
        warnings = [text if media else re.sub(r", such as .*", ".", text, flags=re.S) for text in found["warnings"]]
        where = found["data"] if media else "test data"
        if found["split"]:
            where += f", split {found['split']}"
        scores.append(found | facts | {"name": name, "where": where, "warnings": warnings})
    return scores


def _describe(run: RunFolder, name: str, media: bool, device: torch.device, workers: int | None) -> dict[str, Any]:
    model, plan, rows = load_model(run.path), run.read_plan(), read_metrics(run.path)
    result = run.read_result(plan) or {}
    if "verdict" in result and plan:
        verdict, next_steps = result["verdict"], list(advice(plan, result, rows))
    elif plan and not result:
        verdict = {
            "learned": None,
            "summary": f"Unfinished, at step {rows[-1]['step'] if rows else 0} of {plan.recipe.train.steps}.",
        }
        next_steps = ["Run the same command again to resume."]
    else:
        verdict = {"learned": None, "summary": "This model was not pretrained here, so it has no verdict of its own."}
        next_steps = ["tercet evaluate scores it beside the untrained network."]
    scores = _scores(result, run.evaluations(), bool(model.recipe.init), media)
    skipped = result.get("skipped_files", [])
    times = result.get("time") or ({"training": rows[-1]["seconds"]} if rows else {})
    spans = [b["seconds"] - a["seconds"] for a, b in zip([{"seconds": 0}, *rows], rows, strict=False)]
    return {
        "name": name,
        "recipe": model.recipe,
        "items": plan and len(plan.items),
        "verdict": verdict,
        "advice": next_steps,
        "scores": scores,
        "confusions": list(
            filter(None, (_confusion(f"{score['name']} ({score['where']})", score, media) for score in scores))
        ),
        "rows": rows,
        "curves": _curves(rows),
        "gallery": plan and gallery(model, plan, media, device, workers),
        "causes": Counter(entry["cause"] for entry in skipped).most_common(10),
        "skipped": skipped[:_MOST_LISTED] * media,
        "duplicates": len(result.get("duplicates", ())),
        "times": times,
        "waited": sum(span * row["data_wait"] for span, row in zip(spans, rows, strict=True)),
    }


def report_page(path: Path, runs: Sequence[RunFolder], media: bool) -> Output:
    """A page that was made to be shared never has footage put in its place."""
    return Output(path, "report", [place_of(run.path, path) for run in runs], media)


def write_report(runs: Sequence[RunFolder], path: Path, media: bool, device: torch.device, workers: int | None) -> None:
    """Without `media`, the page has no footage, and no file's or folder's name but the runs' own."""
    page = report_page(path, runs, media).checked()
    say("Writing the report.")
    names = [run.path.name for run in runs]
    names = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
    described = [_describe(run, name, media, device, workers) for run, name in zip(runs, names, strict=True)]
    table: dict[str, dict[str, Any]] = {}
    for run in described:
        for score in run["scores"]:
            table.setdefault(f"{score['name']} ({score['where']})", {})[run["name"]] = score
    losses = {
        r["name"]: ([row["seconds"] / 60 for row in r["rows"]], [row["loss"] for row in r["rows"]])
        for r in described
        if r["rows"]
    }
    comparison = len(runs) > 1 and {"table": table, "losses": losses and charts.curves(losses, "minutes")}
    write_page(page, "report.html", runs=described, comparison=comparison, media=media)
