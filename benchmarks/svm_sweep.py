"""CrissCross's sweep of 8 costs, against scikit-learn's LinearSVC on the same cores and to the same objective.

The features are ResNet-50's, of 120 augmented 96-pixel crops from each of 50 ImageNet pictures of different classes.
"""

import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from common import DATA
from sklearn.svm import LinearSVC
from sklearn.utils.parallel import Parallel, delayed

import tercet
from tercet.catalog.opening import open_catalog
from tercet.catalog.scanning import scan
from tercet.evaluation.solver import Design, SquaredHinge, solve
from tercet.inference.engine import Engine
from tercet.inference.files import extract
from tercet.inference.stretches import Windows
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import load_recipe
from tercet.runtime.pool import cores

CLASSES, CROPS = 50, 120
COSTS = load_evaluation("svm", "crisscross-ucf101-8", []).sweep
STORED = Path(tempfile.gettempdir()) / "tercet-benchmark-features.npy"


def features() -> np.ndarray:
    if not STORED.exists():
        encoder = tercet.load("timm/resnet50.a1_in1k", "cpu")
        catalog = open_catalog(DATA / "image/imagenet-fullsize")
        pipeline = load_recipe("crisscross", "paper").pipelines["crisscross"]
        picture = encoder.inputs.picture.model_copy(update={"size": 96})
        engine = Engine(Windows(picture, None, CROPS, random=True, pipeline=pipeline), catalog.root, encoder.device, 0)
        items = scan(catalog.root, catalog.items[:CLASSES])
        rows = extract(engine, {0: ("video", encoder.backbone())}, items).rows[0]
        np.save(STORED, rows.flatten(0, 1).numpy())
    return np.load(STORED)


def ours(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    design = Design(torch.from_numpy(x), torch.ones(len(x)), standardise=False)
    loss = SquaredHinge(torch.from_numpy(y[:, None] == np.arange(CLASSES)))
    return [weights.numpy() for weights in solve(design, loss, CLASSES, COSTS)]


def liblinear(x: np.ndarray, y: np.ndarray, cost: float, tuned: bool) -> np.ndarray:
    """Tuned, it has the quicker of its solvers and loose tolerances that still come within 0.1% of the objective."""
    options = {"dual": True, "tol": 0.1 if cost < 1 else 0.002} if tuned else {}
    fitted = LinearSVC(C=cost, **options).fit(x, y)
    return np.vstack([fitted.coef_.T, fitted.intercept_])


def objective(x: np.ndarray, y: np.ndarray, weights: np.ndarray, cost: float) -> float:
    margins = np.where(y[:, None] == np.arange(CLASSES), 1, -1) * (x @ weights[:-1].astype(float) + weights[-1])
    return float(np.square(weights).sum() / 2 + cost * np.square(np.maximum(1 - margins, 0)).sum())


def watch_memory(peak: list[int], done: threading.Event) -> None:
    while not done.wait(0.005):
        peak[0] = max(peak[0], psutil.Process().memory_info().rss)


if __name__ == "__main__":
    x, y = features(), np.arange(CLASSES).repeat(CROPS)
    ours(x[::20, :300].copy(), y[::20])  # so that loading libraries is not counted as time or memory
    before = psutil.Process().memory_info().rss
    peak, done = [before], threading.Event()
    threading.Thread(target=watch_memory, args=(peak, done)).start()
    began = time.perf_counter()
    mine = ours(x, y)
    our_time = time.perf_counter() - began
    done.set()
    print(f"Tercet: {our_time:.1f} s, and {(peak[0] - before) / 1e6:.0f} MB on top of {x.nbytes / 1e6:.0f} MB.")
    for name in ("tuned", "at its defaults"):
        began = time.perf_counter()
        theirs = Parallel(cores())(delayed(liblinear)(x, y, cost, name == "tuned") for cost in COSTS[::-1])[::-1]
        seconds = time.perf_counter() - began
        ratios = [objective(x, y, a, c) / objective(x, y, b, c) for c, a, b in zip(COSTS, mine, theirs, strict=True)]
        print(f"LinearSVC {name}, on {cores()} cores: {seconds:.1f} s, or {seconds / our_time:.1f} times as long.")
        print(f"  Our objective over theirs is {min(ratios):.4f} to {max(ratios):.4f}.", flush=True)
