"""lightly's SimCLR and DINO, continued from DINOv2-S on the specialist pictures, at the best of several rates.

Their minutes on this machine's cores become steps once, and are kept in --keep. The steps may then run on any device.
"""

import argparse
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from adapting import files_of
from common import WORK, all_kept, kept
from PIL import Image
from torch import nn
from torchvision.transforms import v2

from tercet.evaluation.neighbours import knn_scores
from tercet.runtime.hardware import pick_device

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it asks its makers' server for news

SIZE, BATCH, CHECKS = 112, 32, 4  # the size that Tercet fits at; and the times that a run is scored
RATES = (3e-6, 1e-5, 3e-5, 1e-4)
HEAD_RATE = 1e-3
TURNS = {"vf_prob": 0.5, "rr_prob": 0.5}


class Start(nn.Module):
    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.model = AutoModel.from_pretrained("facebook/dinov2-small")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x).pooler_output


def simclr(backbone: nn.Module):
    """Its head, its views, and the loss of a batch of them."""
    from lightly import loss, transforms
    from lightly.models.modules import SimCLRProjectionHead

    head, contrast = SimCLRProjectionHead(384, 384, 128), loss.NTXentLoss(0.2)
    views = transforms.SimCLRTransform(SIZE, min_scale=0.3, **TURNS)
    return head, views, lambda batch: contrast(*head(backbone(torch.cat(batch))).chunk(2))


def dino(backbone: nn.Module):
    from lightly import loss, transforms
    from lightly.models.modules import DINOProjectionHead
    from lightly.models.utils import update_momentum

    student, teacher = (nn.Sequential(each, DINOProjectionHead(384, 512, 64, 2048)) for each in (backbone, Start()))
    teacher.requires_grad_(False).load_state_dict(student.state_dict())
    entropy = loss.DINOLoss(2048)
    views = transforms.DINOTransform(SIZE, local_crop_size=SIZE // 2, n_local_views=2, **TURNS)

    def loss_of(batch: list[torch.Tensor]) -> torch.Tensor:
        update_momentum(student, teacher, 0.96)  # a short run needs a quick teacher
        return entropy([teacher(x) for x in batch[:2]], [student(x) for x in batch], teacher_temp=0.04)

    return nn.ModuleList([student[1], teacher, entropy]), views, loss_of


def opened(paths: list[Path]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


def training(method: str, backbone: nn.Module, pictures: list, rate: float, steps: int, workers: int) -> Iterator[None]:
    """It yields after each step."""
    device = next(backbone.parameters()).device
    head, views, loss_of = {"simclr": simclr, "dino": dino}[method](backbone)
    groups = [{"params": backbone.parameters(), "lr": rate}, {"params": head.to(device).parameters(), "lr": HEAD_RATE}]
    optimiser = torch.optim.AdamW(groups, weight_decay=0.04)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [rate, HEAD_RATE], steps, pct_start=0.15)
    loader = torch.utils.data.DataLoader(
        pictures,
        BATCH,
        sampler=torch.utils.data.RandomSampler(pictures, num_samples=steps * BATCH),
        collate_fn=lambda some: torch.utils.data.default_collate([views(picture) for picture in some]),
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    for batch in loader:
        loss_of([x.to(device) for x in batch]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        yield


def seconds_per_step(method: str) -> float:
    steps = training(method, Start(), opened(list(files_of("plankton", "train"))[::40]), RATES[0], 100, 0)
    next(steps)
    began = time.perf_counter()
    count = len(list(itertools.islice(steps, 3)))
    return (time.perf_counter() - began) / count


def one_run(name: str, method: str, rate: float, steps: int) -> list[list[float]]:
    """At each check, k-NN among the training files, with a fifth of them as queries; and on `val/`."""
    torch.manual_seed(0)
    device, train, val = pick_device(None), files_of(name, "train"), files_of(name, "val")
    backbone, pictures = Start().to(device), opened([*train, *val])
    resize = v2.Compose([v2.Resize((SIZE, SIZE), Image.Resampling.BICUBIC), v2.PILToTensor()])
    pixels = torch.stack([resize(each) for each in pictures])
    normalise = v2.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4])
    labels = torch.tensor(np.unique([*train.values(), *val.values()], return_inverse=True)[1])
    is_train = torch.arange(len(labels)) < len(train)
    is_held = is_train & (torch.arange(len(labels)) % 5 == 0)

    @torch.no_grad()
    def scores() -> list[float]:
        rows = torch.cat([backbone(normalise(x.to(device).float())).cpu() for x in pixels.split(100)])
        known, found = nn.functional.one_hot(labels).float(), []
        for queries, bank in ((is_held, is_train & ~is_held), (~is_train, is_train)):
            guesses = knn_scores(rows[queries], rows[bank], known[bank]).argmax(1)
            found.append(100 * float((guesses == labels[queries]).float().mean()))
        return found

    checks = {steps * number // CHECKS for number in range(1, CHECKS + 1)}
    run = training(method, backbone, pictures[: len(train)], rate, steps, 2 * (device.type == "cuda"))
    return [scores() for step, _ in enumerate(run, 1) if step in checks]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["plankton", "radar"])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--keep", type=Path, default=WORK)
    given = parser.parse_args()
    paces = {method: kept(given.keep / f"{method}.json", seconds_per_step, method) for method in ("simclr", "dino")}
    steps = {method: round(60 * given.minutes / seconds) for method, seconds in paces.items()}
    rows = list(itertools.product(given.sets, steps))
    jobs = {
        given.keep / f"{name}-{method}-{steps[method]}-{rate}.json": (one_run, name, method, rate, steps[method])
        for (name, method), rate in itertools.product(rows, RATES)
    }
    results = itertools.batched(all_kept(jobs, given.at_once), len(RATES), strict=True)
    print("| Data | Method | Steps | Best rate | k-NN |\n" + "|---" * 5 + "|")
    for (name, method), runs in zip(rows, results, strict=True):
        _, on_val, rate = max((*check, rate) for rate, run in zip(RATES, runs, strict=True) for check in run)
        print(f"| {name} | {method} | {steps[method]} | {rate:g} | {on_val:.1f} |")
