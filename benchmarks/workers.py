"""What worker processes cost: the CPU time of a three-step `pretrain` on 48 clips, and a worker's own memory.

An argument is the `src` folder of another version, which then takes turns with this one. Its workers are forked.
"""

import contextlib
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time

import psutil
from common import TERCET, WORK
from inputs import made

FORKING = "import multiprocessing, tercet.cli; multiprocessing.set_start_method('fork'); tercet.cli.main()"
ROUNDS = 5


def start(command: tuple[str, ...], environment: dict[str, str]) -> subprocess.Popen:
    for folder in (WORK / "run", WORK / "cache"):
        shutil.rmtree(folder, ignore_errors=True)
    arguments = ["pretrain", made("copies-48"), "--out", WORK / "run", "--size=tiny", "--steps=3"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*command, *arguments], env=os.environ | environment, **quiet)


def seconds(command: tuple[str, ...], environment: dict[str, str]) -> tuple[float, float]:
    """Of CPU time, with its workers', and on the clock."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    assert start(command, environment).wait() == 0
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, time.perf_counter() - began


def workers(command: tuple[str, ...], environment: dict[str, str]) -> tuple[int, float]:
    """How many were seen, and the most MB that one had to itself."""
    process, peaks = start(command, environment), {}
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(process.pid).children():
                if child.num_threads() > 1:  # and not some library's brief helper
                    peaks[child.pid] = max(peaks.get(child.pid, 0), child.memory_full_info().uss / 1e6)
        time.sleep(0.02)
    return len(peaks), max(peaks.values())


if __name__ == "__main__":
    versions = {"Tercet": (TERCET, {})}
    for source in sys.argv[1:]:
        versions[f"{source}, forking"] = (sys.executable, "-c", FORKING), {"PYTHONPATH": source}
    seen = {name: workers(*version) for name, version in versions.items()}
    rounds = [{name: seconds(*version) for name, version in versions.items()} for _ in range(ROUNDS)]
    print("| | CPU seconds | Seconds | Workers | A worker's own MB |\n|---|---|---|---|---|")
    for name, (count, megabytes) in seen.items():
        cpu, clock = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
        print(f"| {name} | {cpu:.1f} | {clock:.1f} | {count} | {megabytes:.0f} |")
