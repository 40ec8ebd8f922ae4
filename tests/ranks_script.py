"""Run on one rank or on several: one step of each method, with its loss, gradients and buffers; and some commands."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import leftovers
import pretend
import torch
from helpers import CPU
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import tercet
from tercet.catalog.inputs import with_classes
from tercet.catalog.items import usable
from tercet.catalog.opening import open_catalog
from tercet.catalog.scanning import scan
from tercet.loading.corpus import Corpus, Store
from tercet.loading.loader import Loader
from tercet.methods import build_method
from tercet.methods.base import Clock
from tercet.recipes.loading import load_recipe
from tercet.runtime import ranks
from tercet.train.step import Stepper

KINDS = {"a": ["ball", "bell", "fan"], "b": ["shaker", "siren", "tram"]}
FACETS = {"facets": {name: {"labels": labels} for name, labels in KINDS.items()}, "language": {"width": 300}}
CASES = {
    "crisscross": {},
    "crisscross in doubles": {},
    "mvma": {},
    "mvma on a resnet": {"picture": {"backbone": "timm/resnet10t", "width": 8}},
    "mvma-vit": {"picture.drop_path": 0},
    "supervised": {},
    "mufi": {"method": FACETS, "picture.width": 8},
    "tercet": {"method": FACETS | {"dropout": 0}, "sound.local": {}, "train.accumulate": 1},
}


class Smooth(TorchFunctionMode):
    """A soft ReLU. Rounding can put an input on either side of a sharp one's corner, which changes the gradient."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (functional.relu, torch.Tensor.relu_):
            return functional.softplus(args[0], 10)
        return func(*args, **kwargs or {})


def recipe_of(name, items, batch_size=24):
    settings = CASES[name] | {"train.batch_size": batch_size, "train.precision": "fp32"}
    recipe = load_recipe(name.split()[0], "tiny", settings)
    return with_classes(recipe, items) if hasattr(recipe.method, "labels") else recipe


def batches_of(recipe, root, items, device):
    return Loader(recipe, Corpus(dict.fromkeys(KINDS, Store(root)), items), device, 0, lambda draw: 1 / 3).batches()


def traffic(name, root, items):
    """Of a second step on a pretend GPU: its waits for the device, and its gathers for each layer of batch norm."""
    recipe, device = recipe_of(name, items, 8), torch.device("cuda", 0)
    with pretend.gpu("cuda") as counts:
        stepper, batches = Stepper(build_method(recipe), recipe, device), batches_of(recipe, root, items, device)
        stepper(batches, Clock(5, 10, 1))
        counts.clear()
        with mock.patch("torch.distributed.all_gather", wraps=torch.distributed.all_gather) as gather:
            stepper(batches, Clock(6, 10, 1))
    layers = sum(hasattr(module, "running_mean") for module in stepper.method.modules())
    return torch.tensor([counts["waits"], gather.call_count / max(layers, 1)])


def step(name, root, items, poison=False):
    recipe = recipe_of(name, items)
    method, found = build_method(recipe), {}
    if name.endswith("doubles"):
        method.double()
    if hasattr(method, "label_space"):
        words = torch.randn(20, 300, generator=torch.Generator().manual_seed(0))
        method.words.fit(words[:6], words)
    stepper, before_update = Stepper(method, recipe, CPU), method.before_update

    def keeping_gradients(clock):
        found.update({f"gradient {key}": w.grad.clone() for key, w in method.named_parameters() if w.grad is not None})
        before_update(clock)

    method.before_update = keeping_gradients
    batch = next(batches_of(recipe, root, items, CPU))
    if name.endswith("doubles"):
        batch = {key: x.double() for key, x in batch.items()}
    if poison and ranks.rank() == ranks.count() - 1:
        batch["video"][0, 0] = torch.nan
    with Smooth():
        loss = ranks.mean(stepper(iter([batch]), Clock(5, 10, 1)).loss)
    return method.state_dict() if poison else found | dict(method.named_buffers()) | {"loss": loss}


def results(root):
    scanned, _ = usable(scan(root, open_catalog(root).items), ["video", "audio"], False)
    items = [
        item._replace(facet=name) for name, labels in KINDS.items() for item in scanned if item.labels[0] in labels
    ]
    found = {name: step(name, root, items) for name in CASES}
    if ranks.count() > 1:
        found["poisoned"] = step("mvma", root, items, poison=True)
        found["traffic"] = {
            name: traffic(name, root, items) for name in CASES if name not in ("crisscross in doubles", "mvma")
        }
    return found


if __name__ == "__main__":
    scenes, run, out = map(Path, sys.argv[1:])
    rank = os.environ["RANK"]
    with ranks.joined():
        torch.save(results(scenes), out / f"{rank}.pt")
    scores = tercet.evaluate(run, out / "copies", modality="audio", control=False, workers=0)
    (out / f"scores-{rank}.json").write_text(json.dumps(scores))
    tercet.embed(run, out / "clips", out / "two.parquet", workers=0)
    (out / f"left-{rank}.json").write_text(json.dumps(leftovers.after_each_command(scenes, out / "run")))
