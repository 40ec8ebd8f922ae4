"""Training at paper size, against the hardware's matrix rate and against plain PyTorch and lightly loops.

It needs no network and no sample data, and uses a GPU if there is one. Arguments choose among crisscross, byol, mvma,
mufi and batch. `--compile` adds Tercet with `train.compile`, and `--profile` says where a step's time goes.
"""

import importlib.util
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from common import WORK, compare
from PIL import Image
from plain import PlainLgd, byol_with_lightly
from torch.utils.flop_counter import FlopCounterMode

import tercet
from tercet.catalog.items import usable
from tercet.catalog.opening import open_catalog
from tercet.catalog.scanning import scan
from tercet.loading.corpus import Corpus
from tercet.loading.loader import Loader
from tercet.media.writing import write_clip
from tercet.methods import build_method
from tercet.methods.base import Clock
from tercet.packing.building import pack_if_it_pays
from tercet.recipes.loading import load_recipe
from tercet.runtime.hardware import autocast, has_fast_bf16, loader_workers, pick_device
from tercet.runtime.pool import cores
from tercet.train.prefetch import overlapped
from tercet.train.sizing import auto_size, make_choices
from tercet.train.step import Stepper

DEVICE = pick_device(None)
GPU, PRECISION = DEVICE.type == "cuda", "bf16" if has_fast_bf16(DEVICE) else "fp32"
STEPS, ROUNDS = (40, 3) if GPU else (1, 5)  # in a round, and timed rounds
RUNS = 3
UNTIMED = 3  # rounds, in which the heap stops growing
LEAD_IN = int(GPU)  # on a CPU, every step has the loader read one batch, however far ahead it is
GFLOP = 41.7  # of one CrissCross sample
VIDEOS, PICTURES = WORK / "videos", WORK / "pictures"
FACET = {"method.facets": {"a": {"labels": list("abcdefgh")}}, "method.language.width": 8}


def recipe_of(name: str, batch: int | None, compiled: bool = False, size: str = "paper"):
    settings = {"train": {"batch_size": batch, "precision": PRECISION, "compile": compiled}, "init": None}
    return load_recipe(name, size, settings | (FACET if name == "mufi" else {}))


def feed_of(recipe):
    root = VIDEOS if recipe.sound else PICTURES
    items, _ = usable(scan(root, open_catalog(root).items), recipe.modalities, recipe.takes_stills)
    corpus = Corpus(root, items, pack_if_it_pays(root, items, recipe, None))
    return overlapped(Loader(recipe, corpus, DEVICE, loader_workers(DEVICE, None)), DEVICE)


def ready_batch(name: str, size: int) -> dict[str, torch.Tensor]:
    if name == "crisscross":
        return next(tercet.batches(VIDEOS, batch_size=size))
    batch = {"video": torch.randn(1, size, 3, 16, 112, 112), "labels": torch.eye(8)[torch.arange(size) % 8]}
    batch |= {"facet": torch.ones(size, 1), "taught": torch.zeros(size, 8)}
    return {key: x.to(DEVICE) for key, x in batch.items()}


def with_tercet(name: str, batch: int, ready: bool = False, compiled: bool = False, size: str = "paper"):
    def rounds() -> Iterator[str]:
        recipe = recipe_of(name, batch, compiled, size)
        stepper, feed = Stepper(build_method(recipe), recipe, DEVICE), None if ready else feed_of(recipe)
        batches = feed.batches() if feed else itertools.repeat(ready_batch(name, batch))
        with stepper.running():
            while True:
                began, waited = time.perf_counter(), feed and feed.waited
                [stepper(batches, Clock(9, 99, 1)).loss for _ in range(STEPS)][-1].item()
                yield f"data wait {(feed.waited - waited) / (time.perf_counter() - began):.0%}" if feed else ""

    return rounds().__next__


def plainly(loss, weights, batches, precision: str):
    optimiser = torch.optim.SGD(weights, 1e-4, momentum=0.9)

    def steps() -> float:
        for batch in itertools.islice(batches, STEPS):
            with autocast(DEVICE, precision):
                value = loss(batch)
            value.backward()
            optimiser.step()
            optimiser.zero_grad()
        return value.item()

    return steps


def plain_crisscross(batch: int):
    method, ready = build_method(recipe_of("crisscross", batch)).to(DEVICE), ready_batch("crisscross", batch)
    return plainly(lambda b: method(b).loss, method.parameters(), itertools.repeat(ready), PRECISION)


def plain_lgd(batch: int):
    model, ready = PlainLgd().to(DEVICE), ready_batch("mufi", batch)["video"][0]
    return plainly(lambda x: model(x).square().mean(), model.parameters(), itertools.repeat(ready), "fp32")


def with_lightly(name: str, batch: int):
    parts = byol_with_lightly(PICTURES, name == "mvma", recipe_of(name, batch).method.output, batch, DEVICE)
    return plainly(*parts, PRECISION)


def matrix_rate() -> float:
    """The best of several products, in GFLOP/s."""
    best = 0.0
    for side in (4096, 8192) if GPU else (1024, 2048, 4096):
        x = torch.randn(side, side, device=DEVICE, dtype=torch.bfloat16 if PRECISION == "bf16" else torch.float32)
        end = time.perf_counter() + 3  # threads that have just woken may share one core for a while
        while (began := time.perf_counter()) < end:
            [x @ x for _ in range(STEPS)][-1][0, 0].item()
            best = max(best, 2 * STEPS * side**3 / (time.perf_counter() - began) / 1e9)
    torch.cuda.empty_cache()
    return best


def texture(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    layers = (
        Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)).resize((width, height)) for n in (5, 30, 120)
    )
    return np.average([np.asarray(layer) for layer in layers], 0, [4, 2, 1]).astype(np.uint8)


def write_inputs() -> None:
    """Ten-second clips and pictures of Kinetics' and ImageNet's sizes. Links make them many."""
    rng = np.random.default_rng(0)
    VIDEOS.mkdir()
    PICTURES.mkdir()
    for number in range(4):
        wide, sound = texture(rng, 640, 256), rng.normal(0, 0.1, 160_000).astype(np.float32)
        write_clip(str(VIDEOS / f"{number}.mp4"), "mp4", (wide[:, x : x + 340] for x in range(300)), 30, sound)
        Image.fromarray(texture(rng, 500, 375)).save(PICTURES / f"{number}.jpg", quality=90)
    for path, number in itertools.product([*VIDEOS.iterdir(), *PICTURES.iterdir()], range(512 if GPU else 4)):
        path.with_stem(f"{path.stem}-{number}").symlink_to(path)


def profile(name: str, batch: int) -> None:
    steps = with_tercet(name, batch, ready=name == "mufi")
    with torch.profiler.profile(schedule=torch.profiler.schedule(wait=1, warmup=UNTIMED, active=1)) as profiler:
        for _ in range(UNTIMED + 2):
            steps()
            profiler.step()
    events = [event for event in profiler.key_averages() if event.device_type.name == DEVICE.type.upper()]
    times = {event.key: event.self_device_time_total if GPU else event.self_cpu_time_total for event in events}
    print(f"\n{name}: {sum(times.values()) / 1e3 / batch / STEPS:.1f} ms a sample, of which")
    for key in sorted(times, key=times.get, reverse=True)[:12]:
        print(f"{times[key] / sum(times.values()):6.1%} {key}")


def race(name: str, batch: int, peers: dict, ready: bool = False) -> list[float]:
    """Seconds for a sample: each peer's, and then Tercet's without compiling."""
    contenders = peers | {"Tercet": partial(with_tercet, name, batch, ready)}
    if "--compile" in sys.argv:
        contenders["Tercet, compiled"] = partial(with_tercet, name, batch, ready, True)
    title = f"A sample of {name}, in batches of {batch}"
    return compare(title, contenders, batch * STEPS, ROUNDS, UNTIMED, LEAD_IN)[: len(peers) + 1]


def against_lightly(name: str, batch: int) -> None:
    """With the most that any loop could gain, if a step were its products alone."""
    peers = {"lightly": partial(with_lightly, name, batch)} if importlib.util.find_spec("lightly") else {}
    before, seconds = matrix_rate(), race(name, batch, peers)
    views = next(tercet.batches(PICTURES, name, "paper", 2, device="cpu"))
    with FlopCounterMode(display=False) as counter:
        build_method(recipe_of(name, 2))(views).loss.backward()
    gflop, rate = counter.get_total_flops() / 2e9, max(before, matrix_rate())
    print(f"{gflop:.0f} GFLOP at the best rate, {rate:.0f} GFLOP/s, would be {seconds[0] * rate / gflop:.2f}x.")


def crisscross(batch: int) -> None:
    """Beside a plain loop; and then its share of the matrix rate, in runs of their own."""
    peers = {
        "The same modules in a plain loop, data ready": partial(plain_crisscross, batch),
        "Tercet, data ready": partial(with_tercet, "crisscross", batch, True),
    }
    shares = []
    for run in range(RUNS):
        before, seconds = matrix_rate(), race("crisscross", batch, {} if run else peers)[-1]
        rate = max(before, matrix_rate())
        shares.append(GFLOP / seconds / rate)
        print(f"End to end, {1 / seconds:.2f} samples/s: {shares[-1]:.0%} of the best rate, {rate:.0f} GFLOP/s.")
    print(f"The median of {RUNS} runs is {statistics.median(shares):.0%}.")


def chosen_batch() -> None:
    """What `--size auto` picks for a large collection, beside half and twice that."""
    size, items = auto_size(DEVICE, 100_000), 100_000
    batch = make_choices(recipe_of("tercet", None, size=size), items, feed_of, DEVICE).train.batch_size
    torch.cuda.empty_cache()
    print(f"\nFor {items} items, auto picks the size {size} and a batch of {batch}.")
    for each in (batch // 2, batch, 2 * batch):  # one at a time, since each may take most of the memory
        try:
            contender = {"Tercet": partial(with_tercet, "tercet", each, size=size)}
            compare(f"A sample of tercet, in batches of {each}", contender, each * STEPS, 3 * ROUNDS, UNTIMED, LEAD_IN)
        except torch.OutOfMemoryError:
            print(f"A batch of {each} does not fit.")


if __name__ == "__main__":
    write_inputs()
    print(f"On {torch.cuda.get_device_name() if GPU else f'{cores()} cores'}, in {PRECISION}.")
    sizes = dict(
        zip(("crisscross", "byol", "mvma", "mufi"), (512, 128, 128, 16) if GPU else (16, 16, 8, 4), strict=True)
    )
    for job in [word for word in sys.argv[1:] if not word.startswith("--")] or [*sizes, "batch"]:
        if job == "batch":
            chosen_batch()
        elif "--profile" in sys.argv:
            profile(job, sizes[job])
        elif job == "crisscross":
            crisscross(sizes[job])
        elif job == "mufi":
            race(job, sizes[job], {"LGD-3D in plain fp32 Conv3d": partial(plain_lgd, sizes[job])}, ready=True)
        else:
            against_lightly(job, sizes[job])
