"""The default `pretrain` on each sample set, with its labels hidden, beside its start and beside its own verdict.

Arguments choose among the sets. Each run's figures are kept in --keep, so that a stopped benchmark goes on.
"""

import argparse
import hashlib
import json
import shutil
import statistics
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from common import DATA, TERCET, WORK, kept, measure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import tercet
from tercet.catalog.folders import source_of
from tercet.encoders.encoder import weights_digest
from tercet.evaluation.neighbours import knn_scores
from tercet.models.blend import Blend
from tercet.runtime.storage import digest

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
    if (folder := WORK / name).exists():
        return folder
    folder.mkdir()
    for number, path in enumerate(files_of(name, "train")):
        recording = hashlib.sha1((source_of(str(path)) or str(path)).encode()).hexdigest()[:12]
        shutil.copy(path, folder / f"v_{recording}_g1_c{number}{path.suffix}")
    return folder


def embedded(model: Path, paths: list[Path], modality: str, keep: Path) -> np.ndarray:
    """As `embed` gives them. Seeds share the pass through their frozen networks, which is nearly all of the time."""
    encoder = tercet.load(model)
    backbone = encoder.backbone(modality)
    is_shared = isinstance(backbone, Blend) and modality != "video"  # whose windows are projected one by one
    frozen = backbone.networks if is_shared else backbone
    stored = keep / f"{digest(weights_digest(frozen), encoder.inputs.by_modality, modality, paths)}.npy"
    if not stored.exists():
        with mock.patch.object(Blend, "project", (lambda _, rows: rows) if is_shared else Blend.project):
            np.save(stored, encoder.embed(paths, modality).numpy())
    rows = torch.from_numpy(np.load(stored))
    return (backbone.cpu().project(rows).detach() if is_shared else rows).numpy()


def scores(model: Path, name: str, modality: str, keep: Path) -> dict[str, float]:
    """The k-NN is that of `evaluate`."""
    sides = []
    for files in (files_of(name, "train"), files_of(name, "val")):
        sides += [embedded(model, list(files), modality, keep), np.array(list(files.values()))]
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


def one_run(name: str, run: Path, seed: int, minutes: float) -> dict:
    shutil.rmtree(run, ignore_errors=True)  # a resumed run would be timed wrongly
    cold = ("env", f"TERCET_CACHE={WORK / run.name}-cache")
    options = ("--out", run, "--minutes", minutes, "--seed", seed)
    seconds, megabytes = measure(*cold, *TERCET, "pretrain", without_labels(name), *options)
    verdict = json.loads((run / "result.json").read_text())["verdict"]
    return {"seconds": seconds, "megabytes": megabytes, "verdict": verdict}


def print_rows(name: str, runs: dict[Path, dict], with_start: bool) -> None:
    first = next(iter(runs))
    for modality in SETS[name][1]:
        now = [scores(run, name, modality, first.parent) for run in runs]
        start = with_start and scores(first / "start.safetensors", name, modality, first.parent)
        cells = [name, modality, *(f"{max(run[key] for run in runs.values()):.0f}" for key in ("seconds", "megabytes"))]
        for score in ("k-NN", "logistic", "5-shot"):
            values = [each[score] for each in now]
            spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
            cells.append(f"{statistics.mean(values):.1f}{spread}" + (f" ({start[score]:.1f})" if start else ""))
        cells.append(", ".join(run["verdict"]["chosen"][modality.replace("image", "video")] for run in runs.values()))
        cells.append(", ".join(str(run["verdict"]["learned"]) for run in runs.values()))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--score", choices=("none", "runs", "all"), default="all", help="all has the starts too")
    parser.add_argument("--keep", type=Path, default=WORK)
    given = parser.parse_args()
    print(
        "| Data | Modality | Seconds | MB | k-NN (start) | Logistic | 5-shot | Chosen | Learned |\n" + "|---" * 9 + "|"
    )
    for name in given.sets:
        folders = [given.keep / f"{name}-{given.minutes:g}-{seed}" for seed in range(given.seeds)]
        runs = {
            run: kept(run.with_name(f"{run.name}.json"), one_run, name, run, seed, given.minutes)
            for seed, run in enumerate(folders)
        }
        if given.score != "none":
            print_rows(name, runs, given.score == "all")
