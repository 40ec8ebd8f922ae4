"""What the benchmarks share: the sample data, the usual loaders, and fair timing."""

import os
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"
CPU = torch.device("cpu")

_cache = tempfile.TemporaryDirectory()  # so that packing is timed from nothing
os.environ["TERCET_CACHE"] = _cache.name


def usual_loader(name: str) -> Any:
    return runpy.run_path(str(SHARED / "tools" / "usual_loader.py"))[name]


def one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)


def compare(contenders: dict[str, Callable[[], object]], samples: int, rounds: int = 7) -> None:
    """Print each contender's median time per sample, and its ratio to the first. Taking turns shares the noise."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            began = time.perf_counter()
            contender()
            times[name].append((time.perf_counter() - began) / samples)
    medians = {name: statistics.median(values[1:]) for name, values in times.items()}
    print("| Loader | ms per sample | Speed |\n|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {1000 * median:.1f} | {next(iter(medians.values())) / median:.1f}x |")
