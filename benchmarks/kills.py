"""Kill runs of the four recipes at random moments, packing and saving included, and compare them with unbroken ones."""

import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import timm  # noqa: F401 (imported before forking, so that kills land in Tercet's work and not in imports)
import torch
import torch._dynamo
import torch.utils.tensorboard
from safetensors.torch import load_file

import tercet
import tercet.api.training
from tercet.scenes import write_scenes

KILLS = int(sys.argv[1]) if sys.argv[1:] else 50
SMALL_LGD = {"init": None, "picture.width": 8, "train.deduplicate": False, "method.language.background": False}


def attempt(options: dict, folder: Path, seconds: float | None) -> bool:
    """Whether it had to be killed."""

    def work() -> None:
        os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
        os.environ["TERCET_CACHE"] = str(folder / "cache")
        settings = {"train.save_every": 0, "train.hold_out": 0, **options.get("set", {})}
        tercet.pretrain(
            out=folder / "run", size="tiny", steps=12, batch_size=8, report=False, **options | {"set": settings}
        )

    folder.mkdir(exist_ok=True)
    (process := multiprocessing.get_context("fork").Process(target=work)).start()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), (folder / "log").read_text()
    return process.exitcode != 0


with tempfile.TemporaryDirectory() as place:
    from transformers import BertModel, BertTokenizer  # noqa: F401

    torch.set_num_threads(1)
    work, rng = Path(place), random.Random(0)
    write_scenes(work / "a", train=2, val=0)
    for kind in ("tram", "siren", "shaker"):
        shutil.move(work / "a/train" / kind, work / "b" / kind)
    recipes = {name: {"data": work / "a", "recipe": name} for name in ("tercet", "crisscross", "mvma")}
    recipes["mufi"] = {"recipe": "mufi", "facet": {"a": work / "a", "b": work / "b"}, "set": SMALL_LGD}
    for number, (name, options) in enumerate(recipes.items()):
        began = time.perf_counter()
        attempt(options, whole := work / name, None)
        length, expected = time.perf_counter() - began, load_file(whole / "run/model.safetensors")
        wanted, kills, runs = len(range(number, KILLS, len(recipes))), 0, 0
        while kills < wanted:
            folder, runs, finished = work / f"{name}-{runs}", runs + 1, None
            while attempt(options, folder, rng.uniform(0, 0.7 * length) if kills < wanted else None):
                kills += 1
                result = (folder / "run/result.json").read_bytes() if (folder / "run/result.json").exists() else None
                assert finished in (None, result), "a finished result was lost"
                finished = result
            found = load_file(folder / "run/model.safetensors")
            assert all(torch.equal(found[key], expected[key]) for key in expected), f"{name} differs"
        print(f"{name}: {kills} kills in {runs} runs, all bit-identical to the unbroken run.", flush=True)
