"""Start-up on a catalog of AudioSet's size; and how training, and the default recipe, grow with their input.

The large catalog is links to one clip. Its scan is written straight into the cache, and it is read without a pack.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
from common import DATA, TERCET, measure
from inputs import made

from tercet.catalog import scanning
from tercet.catalog.items import Item, Items
from tercet.media.probe import probe

BRIEF = ("--size=tiny", "--batch-size=8", "--no-report")


def link_catalog(root: Path, count: int) -> None:
    clip, known = min((DATA / "video/ucf101/train/Archery").iterdir()), []
    info = probe(clip)
    infos = [info._replace(duration=info.duration - number / 10_000) for number in range(1000)]
    for folder in range(count // 10_000):
        (root / str(folder)).mkdir(parents=True)
        names = [f"{folder}/clip{folder:03}{number:04}.mp4" for number in range(10_000)]
        first = shutil.copy(clip, root / names[0])
        for name in names[1:]:
            os.link(first, f"{root}/{name}")
        stamp = scanning.stamp_of(first)
        known += [
            Item(name, stamp=stamp, fingerprint=hash(name) % 2**56, info=infos[hash(name) % 1000]) for name in names
        ]
    scanning.write_cache(scanning.cache_of(root), Items.of(sorted(known)))


def look_at(folder: Path) -> int:
    return sum(os.stat(entry.path).st_size for entry in os.scandir(folder))  # noqa: PTH116


def start_up(work: Path, count: int) -> None:
    link_catalog(work / "many", count)
    began = time.perf_counter()
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(look_at, (work / "many").iterdir())
    print(f"Listing the files and asking each for its size, on every core: {time.perf_counter() - began:.1f} s.")
    arguments = [
        *TERCET,
        "pretrain",
        work / "many",
        "--out",
        work / "run",
        *BRIEF,
        "--steps=99999",
        "--no-pack",
        "--workers=2",
    ]
    began, log = time.perf_counter(), work / "run/metrics.jsonl"
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while not (log.exists() and log.stat().st_size):
            assert process.poll() is None
            time.sleep(0.1)
        seconds, parent, own = time.perf_counter() - began, psutil.Process(process.pid), []
        for _ in range(3):
            time.sleep(8)
            own.append(f"{parent.children()[0].memory_full_info().uss / 1e6:.0f}")
        size = parent.memory_info().rss / 1e9
        process.kill()
    print(f"{count} items: first step after {seconds:.1f} s, in {size:.1f} GB; the worker's own MB over time: {own}.")


def growth(work: Path) -> None:
    print("| Input | Seconds to scan, pack and take 20 steps | Peak MB |\n|---|---|---|")
    for name in ("seconds-1000", "seconds-10000", "hours-0.2", "hours-2"):
        packing = measure(*TERCET, "pack", made(name), "--size=tiny")
        training = measure(
            *TERCET, "pretrain", made(name), "--out", work / name, *BRIEF, "--steps=20", "--set=train.hold_out=0"
        )
        print(f"| {name} | {packing[0] + training[0]:.0f} | {max(packing[1], training[1]):.0f} |", flush=True)


def adapting(work: Path) -> None:
    """With time to spare, so that it fits on every file; and then with far too little."""
    radar = sorted((DATA / "image/radar/train").glob("*/*"))
    print("| Files | Minutes given | Seconds | Peak MB |\n|---|---|---|---|")
    for count, minutes in ((len(radar) // 10, 10), (len(radar), 10), (10 * len(radar), 1), (100 * len(radar), 1)):
        (folder := work / f"radar-{count}").mkdir()
        for number in range(count):  # each with a byte more than its last copy
            source = radar[number * 11 % len(radar)]
            (folder / f"{number}{source.suffix}").write_bytes(source.read_bytes() + bytes(number // len(radar)))
        seconds, megabytes = measure(*TERCET, "pretrain", folder, "--out", f"{folder}-run", "--minutes", minutes)
        print(f"| {count} | {minutes} | {seconds:.0f} | {megabytes:.0f} |", flush=True)


with tempfile.TemporaryDirectory() as place:
    jobs = {"start-up": partial(start_up, count=2_000_000), "growth": growth, "adapting": adapting}
    for name in sys.argv[1:] or jobs:
        jobs[name](Path(place))
