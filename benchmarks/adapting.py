"""The default `pretrain` on each sample set, with its labels hidden, beside its start and beside its own verdict.

Arguments choose among the sets. Each run's figures are kept in --keep, so that a stopped benchmark goes on.
"""

import argparse
import hashlib
import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import torch
from common import DATA, TERCET, WORK, measure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import tercet
from tercet.catalog.folders import source_of
from tercet.evaluation.neighbours import knn_scores

SETS = {
    "plankton": ("image/plankton", ["image"]),
    "radar": ("image/radar", ["image"]),
    "lips": ("video/lips", ["video"]),
    "digits": ("audio/digits", ["audio"]),
    "esc10": ("audio/esc10", ["audio"]),
    "ucf101": ("video/ucf101", ["video", "audio"]),
    "imagenette": ("image/imagenette-128", ["image"]),
}
DRAWS = 50  # of five labelled files for each class, whose mean stands for it


def files_of(name: str, part: str) -> dict[Path, str]:
    """With their classes."""
    root = DATA / SETS[name][0]
    if name == "esc10":  # FOLD-RECORDING-TAKE-CLASS
        folds = "123" if part == "train" else "45"
        return {path: path.stem.split("-")[-1] for path in sorted(root.glob(f"audio/[{folds}]-*"))}
    return {path: path.parent.name for path in sorted(root.glob(f"{part}/*/*"))}


def without_labels(name: str) -> Path:
    """The training files in one folder. Their names say only which come from one recording."""
    (folder := WORK / name).mkdir(exist_ok=True)
    for number, path in enumerate(files_of(name, "train")):
        recording = hashlib.sha1((source_of(str(path)) or str(path)).encode()).hexdigest()[:12]
        shutil.copy(path, folder / f"v_{recording}_g1_c{number}{path.suffix}")
    return folder


def scores(model: Path, name: str, modality: str) -> dict[str, float]:
    """From one pass of `embed`. The k-NN is that of `evaluate`."""
    encoder, sides = tercet.load(model), []
    for files in (files_of(name, "train"), files_of(name, "val")):
        sides += [encoder.embed(list(files), modality).numpy(), np.array(list(files.values()))]
    bank, known, queries, truth = sides
    classes, rng = np.unique(known), np.random.default_rng(0)
    votes = knn_scores(torch.tensor(queries), torch.tensor(bank), torch.tensor(known[:, None] == classes).float())
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(bank, known)
    few = []
    for _ in range(DRAWS):
        centres = [normalize(rng.choice(bank[known == each], 5, replace=False)).mean(0) for each in classes]
        few.append(classes[(queries @ normalize(centres).T).argmax(1)] == truth)
    right = {"k-NN": classes[votes.argmax(1)] == truth, "logistic": logistic.predict(queries) == truth, "5-shot": few}
    return {score: 100 * float(np.mean(hits)) for score, hits in right.items()}


def one_run(name: str, seed: int, minutes: float, with_start: bool, keep: Path) -> dict:
    run = keep / f"{name}-{seed}"
    shutil.rmtree(run, ignore_errors=True)  # a resumed run would be timed wrongly
    cold = ("env", f"TERCET_CACHE={WORK / run.name}-cache")
    options = ("--out", run, "--minutes", minutes, "--seed", seed)
    seconds, megabytes = measure(*cold, *TERCET, "pretrain", without_labels(name), *options)
    models = {"now": run} | ({"start": run / "start.safetensors"} if with_start else {})
    found = {m: {key: scores(model, name, m) for key, model in models.items()} for m in SETS[name][1]}
    verdict = json.loads((run / "result.json").read_text())["verdict"]
    return {"seconds": seconds, "megabytes": megabytes, "verdict": verdict, "scores": found}


def print_rows(name: str, runs: list[dict]) -> None:
    for modality in SETS[name][1]:
        cells = [name, modality, f"{max(run['seconds'] for run in runs):.0f}"]
        for score in ("k-NN", "logistic", "5-shot"):
            now = [run["scores"][modality]["now"][score] for run in runs]
            spread = f" ± {statistics.stdev(now):.1f}" if len(now) > 1 else ""
            start = runs[0]["scores"][modality].get("start")
            cells.append(f"{statistics.mean(now):.1f}{spread}" + (f" ({start[score]:.1f})" if start else ""))
        cells.append(", ".join(run["verdict"]["chosen"][modality.replace("image", "video")] for run in runs))
        cells.append(", ".join(str(run["verdict"]["learned"]) for run in runs))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--no-start", action="store_true", help="scoring the start takes longer than the run")
    parser.add_argument("--keep", type=Path, default=WORK)
    given = parser.parse_args()
    given.keep.mkdir(parents=True, exist_ok=True)
    print("| Data | Modality | Seconds | k-NN (start) | Logistic | 5-shot | Chosen | Learned |\n" + "|---" * 8 + "|")
    for name in given.sets:
        paths = [given.keep / f"{name}-{seed}.json" for seed in range(given.seeds)]
        for seed, path in enumerate(paths):
            if not path.exists():
                path.write_text(
                    json.dumps(one_run(name, seed, given.minutes, seed == 0 and not given.no_start, given.keep))
                )
        print_rows(name, [json.loads(path.read_text()) for path in paths])
