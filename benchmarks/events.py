"""Finding events in long recordings built from the sample clips, from one example and after marks in the app.

`--calibrate` fits the constants of index/learning.py, on recordings of the training clips.
"""

import argparse
import dataclasses
import itertools
import shutil
from pathlib import Path

import numpy as np
import torch
from common import WORK
from pyarrow import array, parquet
from recordings import recording
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

import tercet
from tercet.app.bench import Bench, Search
from tercet.augment.mel import LogMel
from tercet.catalog.marks import marks_beside
from tercet.index import learning
from tercet.index.hits import hits
from tercet.index.opened import Index
from tercet.recipes.settings import Sound
from tercet.runtime.storage import csv_text

CLIPS = {"train": {"sound": 100, "video": 81}, "val": {"sound": 160, "video": 126}}
EXAMPLES, MARKS, TOP = 3, 12, 80  # tries for each label; marks in each; events that are judged


def embedded(keep: Path, kind: str, part: str) -> tuple[Path, list[dict]]:
    folder, truth = recording(keep, kind, part, CLIPS[part][kind])
    if not (index := folder.with_suffix(".parquet")).exists():
        tercet.embed("auto", folder, index, window=2, hop=1 if kind == "sound" else None)
    return index, truth


def without_a_model(index: Path, kind: str) -> Path:
    """The same rows, with each band's mean and deviation of log-mel power, or with a frame's 16 x 12 pixels."""
    table, path, rows = parquet.read_table(index), index.with_suffix("") / "long.mp4", []
    for start, end in zip(table["start"].to_pylist(), table["end"].to_pylist(), strict=True):
        clip = tercet.read_clip(path, start, end - start, fps=1)
        if kind == "sound":
            rows.append(torch.cat(torch.std_mean(LogMel(Sound())(clip.audio[None])[0, 0], 1)))
        else:
            rows.append(functional.adaptive_avg_pool2d(clip.frames[-1].float(), (12, 16)).flatten())
    rows = torch.stack(rows)
    vectors = array(((rows - rows.mean(0)) / rows.std(0)).tolist(), table["embedding"].type)
    parquet.write_table(table.set_column(4, "embedding", vectors), plain := index.with_stem(f"{index.stem}-plain"))
    return plain


def event_at(truth: list[dict], found: dict) -> int | None:
    """The true event that holds the middle of what was found, or else the one whose middle that holds."""

    def holds(outer: dict, inner: dict) -> bool:
        return outer["start"] <= (inner["start"] + inner["end"]) / 2 <= outer["end"]

    numbers = [number for number, event in enumerate(truth) if holds(event, found)]
    return next(iter(numbers or [number for number, event in enumerate(truth) if holds(found, event)]), None)


def judged(found: list[dict], truth: list[dict], label: str, known: set[int]) -> list[tuple[dict, bool]]:
    """Each true event counts once. What falls on a `known` one is left out."""
    outcomes, seen = [], set()
    for event in found:
        if (number := event_at(truth, event)) not in known:
            outcomes.append((event, number is not None and number not in seen and truth[number]["label"] == label))
            seen.add(number)
    return outcomes


def scored(index: Path, table: Path, truth: list[dict], label: str, known: set[int]) -> list[float]:
    """Average precision; and the numbers of events that are right, listed by default, there, and expected."""
    outcomes = judged(tercet.events(index, table, top=TOP)["events"], truth, label, known)
    right, scores = np.array([ok for _, ok in outcomes]), np.array([event["score"] for event, _ in outcomes])
    there = sum(event["label"] == label for number, event in enumerate(truth) if number not in known)
    precision = (right * right.cumsum() / np.arange(1, len(right) + 1)).sum() / there if there else np.nan
    return [precision, right[scores >= 0.5].sum(), (scores >= 0.5).sum(), there, scores[scores >= 0.5].sum()]


def one_try(index: Path, truth: list[dict], number: int, order: str) -> list[list[float]]:
    """From one example; and after two rounds of six of the app's offers, which get the true answer."""
    example, known, table = truth[number], {number}, WORK / "example.csv"
    table.write_text(csv_text([example]))
    first = scored(index, table, truth, example["label"], known)

    bench = Bench(Index(index))
    rows = bench.index.rows(bench.index.pick(None))
    search, places = (
        Search(modality=rows.modality, label="it", order=order),
        rows.covering(0, example["start"], example["end"]),
    )
    bench.mark(rows.modality, int(places[len(places) // 2]), "it", True)
    for _ in range(2):
        for card in bench.results(search, MARKS // 2)["cards"]:
            found = event_at(truth, card)
            bench.mark(
                rows.modality, card["row"], "it", found is not None and truth[found]["label"] == example["label"]
            )
            known |= {found} - {None}
    second = scored(index, marks_beside(index), truth, example["label"], known)
    marks_beside(index).unlink()
    return [first, second]


def measure(name: str, index: Path, truth: list[dict], order: str) -> None:
    copy = Path(shutil.copy(index, WORK))
    by_label = [[n for n, e in enumerate(truth) if e["label"] == label] for label in {e["label"] for e in truth}]
    tries = np.array([one_try(copy, truth, number, order) for own in by_label for number in own[:EXAMPLES]])
    cells = []
    for each in tries.transpose(1, 0, 2):
        right, listed, there, expected = each[:, 1:].sum(0)
        shares = f"{right / max(listed, 1):.2f} ({expected / max(listed, 1):.2f}), {right / there:.2f}"
        cells += [f"{np.nanmean(each[:, 0]):.2f}", shares]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def trials(index: Path, truth: list[dict]):
    """Each label from 1 to 6 examples, with 0 to 3 negatives, and with its other events in the recording or not."""
    whole, rng = Index(index).rows(Index(index).pick(None)), np.random.default_rng(0)
    labels = sorted({event["label"] for event in truth})
    for label, count, negatives, occurs in itertools.product(labels, (1, 1, 2, 3, 6), (0, 0, 1, 3), (True, False)):
        own = [number for number, event in enumerate(truth) if event["label"] == label]
        hidden = np.any([(whole.start < truth[n]["end"]) & (whole.end > truth[n]["start"]) for n in own], 0)
        rows, known = dataclasses.replace(whole), set(rng.permutation(own)[: min(count, len(own) - 1)].tolist())
        vars(rows)["sampled"] = whole.sampled[occurs | ~hidden[whole.sampled]]
        yes = [learning.Example.of(rows, rows.covering(0, truth[n]["start"], truth[n]["end"])) for n in known]
        examples = learning.Examples(yes, [])
        for wanted in (negatives, 0):
            scores = learning.relative_scores(rows, label, {label: examples})
            scores[hidden & (not occurs)] = 0
            peaks = [hit.peak for hit in itertools.islice(hits(rows, scores, touching=True), 30)]
            outcomes = judged([rows.facts(peak) | {"row": peak} for peak in peaks], truth, label, known)
            for event in [event for event, ok in outcomes if not ok and not hidden[event["row"]]][:wanted]:
                examples.no.append(learning.Example.of(rows, np.array([event["row"]])))
                known |= {event_at(truth, event)} - {None}
        yield occurs, [(learning.evidence(float(scores[event["row"]]), examples), ok) for event, ok in outcomes]


def calibrate(keep: Path) -> None:
    found = [trial for kind in ("sound", "video") for trial in trials(*embedded(keep, kind, "train"))]
    cases = {
        "is an event": [case for occurs, outcomes in found if occurs for case in outcomes],
        "occurs at all": [(outcomes[0][0], occurs) for occurs, outcomes in found],
    }
    for name, pairs in cases.items():
        fit = LogisticRegression(alpha=1e-3, fit_intercept=False, max_iter=1000).fit(*zip(*pairs, strict=True))
        print(name, fit.coef_[0].round(1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, default=WORK / "recordings")
    parser.add_argument("--part", choices=list(CLIPS), default="val")
    parser.add_argument("--order", choices=["best", "doubtful"], default="doubtful")
    parser.add_argument("--calibrate", action="store_true")
    given = parser.parse_args()
    if given.calibrate:
        calibrate(given.keep)
    else:
        shares = "precision (as scored), recall"
        print(f"| Rows | mAP from one example | {shares} | mAP after marks | {shares} |\n{'|---' * 5}|")
        for kind, plain in (("sound", "log-mel statistics"), ("video", "pixels")):
            index, truth = embedded(given.keep, kind, given.part)
            measure(f"{kind}, auto", index, truth, given.order)
            measure(f"{kind}, {plain}", without_a_model(index, kind), truth, given.order)
