"""What the benchmarks share: the sample data, the usual loaders, and fair timing."""

import contextlib
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import torch

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"
TERCET = (sys.executable, "-m", "tercet")
CPU = torch.device("cpu")

_cache = tempfile.TemporaryDirectory()  # so that packing is timed from nothing
os.environ["TERCET_CACHE"] = _cache.name


def usual_loader(name: str) -> Any:
    return runpy.run_path(str(SHARED / "tools" / "usual_loader.py"))[name]


def one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)


def measure(*arguments: object) -> tuple[float, float]:
    """A process's seconds, and the peak of its own and its children's memory in MB, with shared pages counted once."""
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(list(map(str, arguments)), stdout=said, stderr=said)
        while True:
            try:
                status = process.wait(0.25)
                break
            except subprocess.TimeoutExpired:
                with contextlib.suppress(psutil.Error):
                    family = [(parent := psutil.Process(process.pid)), *parent.children(True)]
                    peak = max(peak, sum(member.memory_full_info().pss for member in family))
        said.seek(0)
        assert status == 0, said.read().decode()[-2000:]
    return time.perf_counter() - began, peak / 1e6


def compare(contenders: dict[str, Callable[[], object]], samples: int, rounds: int = 7) -> list[float]:
    """Print each contender's median time per sample, and its ratio to the first. Taking turns shares the noise."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            began = time.perf_counter()
            contender()
            times[name].append((time.perf_counter() - began) / samples)
    medians = {name: statistics.median(values[1:]) for name, values in times.items()}
    print("| | ms per sample | Speed |\n|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {1000 * median:.1f} | {next(iter(medians.values())) / median:.2f}x |", flush=True)
    return list(medians.values())
