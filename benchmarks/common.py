"""What the benchmarks share: the sample data, the usual loaders, and fair timing."""

import contextlib
import json
import multiprocessing
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import psutil

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"
TERCET = (sys.executable, "-m", "tercet")

if "TERCET_BENCHMARK" not in os.environ:  # contenders inherit the folder
    _work = tempfile.TemporaryDirectory()
    os.environ["TERCET_BENCHMARK"] = _work.name
    os.environ["TERCET_CACHE"] = f"{_work.name}/cache"  # so that packing is timed from nothing
WORK = Path(os.environ["TERCET_BENCHMARK"])

Contender = Callable[[], Callable[[], object]]  # it sets up, and returns what is timed
_work_of_this_process: list[Callable[[], object]] = []


def usual_loader(name: str) -> Any:
    return runpy.run_path(str(SHARED / "tools" / "usual_loader.py"))[name]


def kept(path: Path, work: Callable[..., Any], *arguments: object) -> Any:
    """Its result, which is stored as JSON so that a stopped benchmark goes on."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(work(*arguments)))
    return json.loads(path.read_text())


def all_kept(jobs: dict[Path, tuple], at_once: int) -> list[Any]:
    """`kept` for each path and its work and arguments, in processes of their own. Nothing in them may be timed."""
    with ProcessPoolExecutor(at_once, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return [job.result() for job in [pool.submit(kept, path, *work) for path, work in jobs.items()]]


def one_core() -> None:
    """For this process, and for those that it starts."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"


def _megabytes(pid: int) -> float:
    """Of a process and its children, with shared pages counted once."""
    with contextlib.suppress(psutil.Error):
        family = [(parent := psutil.Process(pid)), *parent.children(True)]
        return sum(member.memory_full_info().pss for member in family) / 1e6
    return 0.0


def measure(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and its peak memory in MB."""
    began, peak = time.perf_counter(), 0.0
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(list(map(str, arguments)), stdout=said, stderr=said)
        while True:
            try:
                status = process.wait(0.25)
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, _megabytes(process.pid))
        said.seek(0)
        assert status == 0, said.read().decode()[-2000:]
    return time.perf_counter() - began, peak


def _turn(contender: Contender, lead_in: int = 0) -> tuple[float, object]:
    if not _work_of_this_process:
        multiprocessing.set_start_method(None, force=True)  # Python's default, and not the "spawn" that it inherited
        _work_of_this_process.append(contender())
    for _ in range(lead_in):
        _work_of_this_process[0]()
    began = time.perf_counter()
    note = _work_of_this_process[0]()
    seconds, notes = time.perf_counter() - began, [note] if isinstance(note, str) and note else []
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        notes.append(f"{torch.cuda.max_memory_allocated() / 1e6:.0f} MB of the GPU")
        torch.cuda.empty_cache()  # the others need the room
    return seconds, "; ".join(notes)


def compare(
    title: str, contenders: dict[str, Contender], samples: int, rounds: int, untimed: int = 1, lead_in: int = 0
) -> list[float]:
    """Print each contender's median time per sample, its speed beside the first, its peak memory and its last note.

    Each has a process of its own, so that none inherits another's heap, and they take turns, which shares the noise.
    Memory is watched in the first rounds, which are not timed. Neither are the `lead_in` calls that begin a turn,
    which use up what a loader has read ahead during the others' turns.
    """
    spawning, times = multiprocessing.get_context("spawn"), {name: [] for name in contenders}
    with contextlib.ExitStack() as stack:
        pools, peaks, notes = {}, dict.fromkeys(contenders, 0.0), {}
        for name, contender in contenders.items():
            pools[name] = stack.enter_context(ProcessPoolExecutor(1, spawning))
            pid = pools[name].submit(os.getpid).result()
            for turn in [pools[name].submit(_turn, contender) for _ in range(untimed)]:
                while wait([turn], max(0.05, peaks[name] / 5000)).not_done:  # looking takes longer, the more there is
                    peaks[name] = max(peaks[name], _megabytes(pid))
                turn.result()
            peaks[name] = max(peaks[name], _megabytes(pid))
        for _ in range(rounds):
            for name, contender in contenders.items():
                seconds, notes[name] = pools[name].submit(_turn, contender, lead_in).result()
                times[name].append(seconds / samples)
    medians = [statistics.median(values) for values in times.values()]
    print(f"\n| {title} | ms | Speed | Peak MB | |\n|---|---|---|---|---|")
    for name, median in zip(contenders, medians, strict=True):
        figures = f"{1000 * median:.1f} | {medians[0] / median:.2f}x | {peaks[name]:.0f}"
        print(f"| {name} | {figures} | {notes[name]} |", flush=True)
    return medians
