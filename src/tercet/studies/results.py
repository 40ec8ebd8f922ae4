"""A study's results as a table, in Markdown and CSV, and as a plot."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tercet.runtime.outputs import Output
from tercet.runtime.storage import csv_text, markdown_text
from tercet.studies.comparing import paired_difference
from tercet.studies.design import Cell, Design

Line = dict[str, Any]
type Finished = tuple[Cell, list[dict[str, Any]]]  # with a record for each of its runs


def line_of(cell: Cell, runs: Sequence[dict[str, Any]], baseline: Finished | None) -> Line:
    """Each score's mean over the seeds. Its spread is their standard deviation; one seed has an interval instead."""
    done = [run for run in runs if "failure" not in run]
    scores = {}
    for name in done[0]["scores"] if done else ():
        values = [run["scores"][name]["value"] for run in done if name in run["scores"]]
        scores[name] = {
            "mean": statistics.mean(values),
            "spread": statistics.stdev(values) if len(values) > 1 else None,
            "interval": done[0]["scores"][name]["interval"] if len(values) == 1 else None,
            "values": values,
            "difference": baseline and _difference(name, done, baseline[1]),
        }
    lengths = {
        key: statistics.mean(run[key] for run in done) if done else None for key in ("steps", "epochs", "minutes")
    }
    failures = [run["failure"] for run in runs if "failure" in run]
    return {
        "row": cell.row,
        "point": cell.point,
        "seeds": len(done),
        **lengths,
        "scores": scores,
        "failures": failures,
    } | {"baseline": baseline and baseline[0].row}


def _difference(name: str, runs: Sequence[dict[str, Any]], others: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    own, theirs = (
        {run["seed"]: answers for run in side if (answers := run.get("scores", {}).get(name, {}).get("answers"))}
        for side in (runs, others)
    )
    return paired_difference([(own[seed], theirs[seed]) for seed in own if seed in theirs])


def _names(lines: Sequence[Line]) -> list[str]:
    return list(dict.fromkeys(name for line in lines for name in line["scores"]))


def _shown(score: dict[str, Any] | None) -> str:
    if score is None:
        return ""
    text = f"{score['mean']:.1f}"
    if score["spread"] is not None:
        text += f" ± {score['spread']:.1f}"
    elif score["interval"]:
        text += " ({:.0f} to {:.0f})".format(*score["interval"])
    if gain := score["difference"]:
        reach = "{:+.1f} to {:+.1f}".format(*gain["interval"]) if gain["interval"] else "needs more seeds"
        text += f"; {gain['outcome']}: {gain['mean']:+.1f} ({reach})"
    return text


def markdown(lines: Sequence[Line]) -> str:
    names, rows = _names(lines), []
    for line in lines:
        length = [f"{line['steps']:.0f}", f"{line['minutes']:.1f}"] if line["seeds"] else ["", ""]
        seeds = str(line["seeds"])
        if line["failures"]:
            seeds += f", and {len(line['failures'])} failed"
        rows.append(
            [line["row"], *line["point"].values(), seeds, *length, *(_shown(line["scores"].get(n)) for n in names)]
        )
    header = ["row", *lines[0]["point"], "seeds", "steps", "minutes", *names]
    return "".join(f"| {' | '.join(map(markdown_text, row))} |\n" for row in [header, ["---"] * len(header), *rows])


def _flat(line: Line) -> dict[str, object]:
    row = {"row": line["row"], **line["point"], **{key: line[key] for key in ("seeds", "steps", "epochs", "minutes")}}
    for name, score in line["scores"].items():
        low, high = score["interval"] or (None, None)
        row |= {name: score["mean"], f"{name} spread": score["spread"], f"{name} low": low, f"{name} high": high}
        if gain := score["difference"]:
            figures = [gain["mean"], *(gain["interval"] or (None, None)), gain["outcome"]]
            row |= {
                f"{name} {part}": x
                for part, x in zip(("gain", "gain low", "gain high", "outcome"), figures, strict=True)
            }
    return row | {"failures": " ".join(line["failures"])}


def _reach(score: dict[str, Any]) -> tuple[float, float]:
    low, high = score["interval"] or (score["mean"] - (score["spread"] or 0), score["mean"] + (score["spread"] or 0))
    return max(score["mean"] - low, 0), max(high - score["mean"], 0)


def plot(lines: Sequence[Line], against: str | None, output: Output) -> None:
    def title(line: Line) -> str:
        hidden = (against, "length") if against else ()
        return ", ".join(
            [line["row"], *(f"{key} {value}" for key, value in line["point"].items() if key not in hidden)]
        )

    names = _names(lines)
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((2 + 3.6 * len(names), 3.6 if against else 1.2 + 0.3 * len(lines)), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(names), sharey=not against, squeeze=False)[0], names, strict=True):
            groups: dict[str, list[Line]] = {}
            for line in (line for line in lines if name in line["scores"]):
                groups.setdefault(title(line), []).append(line)
            for label, group in groups.items():
                means = [line["scores"][name]["mean"] for line in group]
                reach = list(zip(*(_reach(line["scores"][name]) for line in group), strict=True))
                if against:
                    xs = [line["point"].get(against, line.get(against)) for line in group]
                    axes.errorbar(xs, means, reach, marker="o", capsize=3, label=label)
                else:
                    axes.barh(label, means, xerr=reach, color="#4a7fb5", capsize=3)
            if against:
                axes.set(title=name, xlabel=against, ylabel="%")
                if against in ("minutes", "epochs"):
                    axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
                axes.legend(frameon=False)
            else:
                axes.set(title=name, xlabel="%")
                axes.yaxis.set_inverted(True)
        with output.writing() as scratch:
            figure.savefig(scratch, format="png", dpi=110)


def result_files(folder: Path) -> list[Output]:
    return [Output(folder / f"results.{suffix}", "study").checked() for suffix in ("md", "csv", "png")]


def write_results(folder: Path, design: Design, lines: Sequence[Line], scored_on: str, warnings: Sequence[str]) -> None:
    note = (
        f"Percentages on {scored_on}: the mean ± the standard deviation over seeds, or one seed with its 95% interval."
    )
    if baseline := next((line["baseline"] for line in lines if line["baseline"]), None):
        note += f" Then the paired difference from {markdown_text(baseline)}, and its interval over seeds and sources."
    page, table, picture = result_files(folder)
    page.write_text("\n\n".join(filter(None, [design.about, note, markdown(lines), *map(markdown_text, warnings)])))
    table.write_text(csv_text([_flat(line) for line in lines]))
    if _names(lines):
        plot(lines, design.against, picture)
