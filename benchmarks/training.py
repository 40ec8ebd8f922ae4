"""Training at paper size, against the hardware's matrix rate and against plain PyTorch and lightly loops.

It needs no network and no sample data. On a GPU it uses the batches of a real run. `--compile` tries torch.compile.
"""

import copy
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torchvision
from common import compare
from lightly.loss import NegativeCosineSimilarity
from lightly.models.modules import BYOLPredictionHead, BYOLProjectionHead
from lightly.models.utils import update_momentum
from PIL import Image
from plain import PlainLgd, PlainViews
from torch import nn

import tercet
from tercet.data.catalog import open_catalog
from tercet.data.corpus import Corpus
from tercet.data.items import usable
from tercet.data.loader import Loader
from tercet.data.packing import pack_if_it_pays
from tercet.data.scanning import scan
from tercet.hardware import autocast, has_fast_bf16, loader_workers, pick_device, reusing_memory
from tercet.media.writing import write_clip
from tercet.methods import build_method
from tercet.methods.base import Clock
from tercet.parallel import cores
from tercet.recipes.loading import load_recipe
from tercet.train.prefetch import overlapped
from tercet.train.step import Stepper

DEVICE = pick_device(None)
GPU, PRECISION = DEVICE.type == "cuda", "bf16" if has_fast_bf16(DEVICE) else "fp32"
STEPS, ROUNDS = (10, 3) if GPU else (1, 2)  # in a round, and rounds after the first
GFLOP = 41.7  # of one CrissCross sample


def recipe_of(name: str, batch: int, **more: object):
    settings = {
        "train": {"batch_size": batch, "precision": PRECISION, "compile": "--compile" in sys.argv},
        "init": None,
    }
    return load_recipe(name, "paper", settings | more)


def stepping(recipe, batches):
    stepper = Stepper(build_method(recipe), recipe, DEVICE)

    def steps() -> float:
        with reusing_memory(DEVICE):
            return [stepper(batches, Clock(9, 99, 1)).loss for _ in range(STEPS)][-1].item()

    return steps


def feed_of(recipe, root: Path):
    items, _ = usable(scan(root, open_catalog(root).items), recipe.modalities, recipe.takes_stills)
    corpus = Corpus(root, items, pack_if_it_pays(root, items, recipe, None))
    return overlapped(Loader(recipe, corpus, DEVICE, loader_workers(DEVICE, None)), DEVICE)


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


def texture(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    layers = (
        Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)).resize((width, height)) for n in (5, 30, 120)
    )
    return np.average([np.asarray(layer) for layer in layers], 0, [4, 2, 1]).astype(np.uint8)


def write_inputs(folder: Path) -> None:
    """Ten-second clips and pictures of Kinetics' and ImageNet's sizes. Links make them many."""
    rng = np.random.default_rng(0)
    for number in range(4):
        wide = texture(rng, 640, 256)
        frames = (wide[:, shift : shift + 340] for shift in range(300))
        write_clip(
            str(folder / f"videos/{number}.mp4"), "mp4", frames, 30, rng.normal(0, 0.1, 160_000).astype(np.float32)
        )
        Image.fromarray(texture(rng, 500, 375)).save(folder / f"pictures/{number}.jpg", quality=90)
    for path, number in itertools.product(sorted(folder.glob("*/*")), range(512 if GPU else 2)):
        path.with_stem(f"{path.stem}-{number}").symlink_to(path)


def matrix_rate() -> float:
    best = 0.0
    for side in (4096, 8192) if GPU else (1024, 2048):
        x = torch.randn(side, side, device=DEVICE, dtype=torch.bfloat16 if PRECISION == "bf16" else torch.float32)
        for _ in range(4):
            began = time.perf_counter()
            [x @ x for _ in range(STEPS)][-1][0, 0].item()
            best = max(best, 2 * STEPS * side**3 / (time.perf_counter() - began) / 1e9)
    return best


def crisscross(root: Path) -> None:
    recipe = recipe_of("crisscross", batch := 256 if GPU else 8)
    feed, rate = feed_of(recipe, root), matrix_rate()
    ready, plain = next(tercet.batches(root, batch_size=batch)), build_method(recipe).to(DEVICE)
    print(f"\nCrissCross, batch {batch}. The best matrix rate is {rate:.0f} GFLOP/s.")
    contenders = {
        "The same modules in a plain loop, data ready": plainly(
            lambda b: plain(b).loss, plain.parameters(), itertools.repeat(ready), PRECISION
        ),
        "Tercet, data ready": stepping(recipe, itertools.repeat(ready)),
        "Tercet, from the pack": stepping(recipe, feed.batches()),
    }
    seconds = compare(contenders, batch * STEPS, ROUNDS)[-1]
    waited = feed.waited / (seconds * batch * STEPS * (ROUNDS + 1))
    print(f"From the pack: {1 / seconds:.2f} samples/s, {GFLOP / seconds / rate:.0%} of that, {waited:.0%} data wait.")


def against_lightly(name: str, root: Path, batch: int) -> None:
    recipe = recipe_of(name, batch)
    resnet = nn.Sequential(*list(torchvision.models.resnet50().children())[:-1], nn.Flatten())
    online = nn.Sequential(resnet, BYOLProjectionHead(2048, 4096, recipe.method.output)).to(DEVICE)
    predictor = BYOLPredictionHead(recipe.method.output, 4096, recipe.method.output).to(DEVICE)
    target, distance = copy.deepcopy(online).requires_grad_(False), NegativeCosineSimilarity()
    views = PlainViews(sorted(root.iterdir()), multi=name == "mvma")
    sampler = torch.utils.data.RandomSampler(views, True, 10**6)
    loader = torch.utils.data.DataLoader(views, batch, sampler=sampler, num_workers=max(cores() - 1, 1), pin_memory=GPU)

    def loss(batch: list[torch.Tensor]) -> torch.Tensor:
        update_momentum(online, target, 0.99)
        batch = [view.to(DEVICE, non_blocking=True) for view in batch]
        p, z = [predictor(online(view)) for view in batch], [target(view) for view in batch if view.shape[-1] == 224]
        return sum(distance(a, b) for (i, a), (j, b) in itertools.product(enumerate(p), enumerate(z)) if i != j)

    print(f"\n{name} with ResNet-50, batch {batch}, end to end.")
    peer = plainly(loss, [*online.parameters(), *predictor.parameters()], iter(loader), PRECISION)
    compare({"lightly": peer, "Tercet": stepping(recipe, feed_of(recipe, root).batches())}, batch * STEPS, ROUNDS)


def mufi() -> None:
    facets = {"method.facets": {"a": {"labels": list("abcdefgh")}}, "method.language.width": 8}
    recipe, plain = recipe_of("mufi", size := 64 if GPU else 2, **facets), PlainLgd().to(DEVICE)
    batch = {
        "video": torch.randn(1, size, 3, 16, 112, 112),
        "facet": torch.ones(size, 1),
        "taught": torch.zeros(size, 8),
    }
    batch = {name: x.to(DEVICE) for name, x in (batch | {"labels": torch.eye(8)[torch.arange(size) % 8]}).items()}
    print(f"\nMUFI's step, batch {size}.")
    peer = plainly(lambda b: plain(b["video"][0]).square().mean(), plain.parameters(), itertools.repeat(batch), "fp32")
    compare(
        {"LGD-3D in plain fp32 Conv3d": peer, "Tercet": stepping(recipe, itertools.repeat(batch))}, size * STEPS, ROUNDS
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        for kind in ("videos", "pictures"):
            (Path(place) / kind).mkdir()
        write_inputs(Path(place))
        print(f"On {torch.cuda.get_device_name() if GPU else f'{cores()} cores'}, in {PRECISION}.")
        crisscross(Path(place) / "videos")
        against_lightly("byol", Path(place) / "pictures", 128 if GPU else 8)
        against_lightly("mvma", Path(place) / "pictures", 64 if GPU else 4)
        mufi()
