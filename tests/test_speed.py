"""What is there for speed alone must change no result."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import CPU, FACETED, QUICK, same_weights, small_mufi
from torch import nn
from torch.testing import assert_close

import tercet
from tercet.catalog.items import usable
from tercet.catalog.opening import open_catalog
from tercet.catalog.scanning import scan
from tercet.inference import engine
from tercet.inference.files import extract
from tercet.inference.stretches import Windows
from tercet.methods import build_method
from tercet.models.folding import folded
from tercet.models.registry import build_backbone
from tercet.recipes.loading import load_recipe
from tercet.recipes.settings import Picture
from tercet.train import step


@pytest.fixture
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


def test_threads_share_out_the_rows_and_change_no_embedding(run, scenes, four_threads):
    shares = engine._side_by_side(lambda x: x * torch.get_num_threads(), torch.tensor([1.0, 10], requires_grad=True))
    assert shares.tolist() == [2, 20] and not shares.requires_grad
    assert torch.get_num_threads() == ThreadPoolExecutor().submit(torch.get_num_threads).result() == 4
    encoder, paths, found = tercet.load(run), sorted(scenes.glob("val/fan/*")), []
    for threads in (4, 1):
        torch.set_num_threads(threads)
        found.append([encoder.embed(paths, modality, workers=0) for modality in ("video", "audio")])
    assert_close(*found, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("name", "size", "threads"), [("tercet", "tiny", 2), ("byol", "small", 4)])
def test_a_light_model_leaves_half_the_threads_to_the_loader(name, size, threads, four_threads):
    recipe = load_recipe(name, size)
    with step.Stepper(build_method(recipe), recipe, CPU).running():
        assert torch.get_num_threads() == threads
    assert torch.get_num_threads() == 4


def test_windows_do_not_depend_on_how_reading_is_shared(own_scenes, monkeypatch):
    items, _ = usable(scan(own_scenes, open_catalog(own_scenes).items), ["video", "audio"], False)
    for item in items[3:9]:  # more than a whole part
        (own_scenes / item.path).unlink()
    recipe = load_recipe("crisscross", "tiny")
    plan = Windows(recipe.picture, recipe.sound, 2, random=True, pipeline=recipe.pipelines["crisscross"])
    networks, found = {name: (name, lambda x: x.flatten(1)) for name in recipe.modalities}, []
    for workers, values in ((2, 1), (0, 10**9)):
        monkeypatch.setitem(engine._VALUES_PER_PASS, "cpu", values)
        found.append(extract(engine.Engine(plan, own_scenes, CPU, workers), networks, items))
    assert_close(found[0].rows, found[1].rows, atol=0, rtol=0)
    assert (~found[0].read).nonzero()[:, 0].tolist() == list(range(3, 9))


@pytest.mark.parametrize(("recipe", "networks"), [("crisscross", 2), ("byol", 2), ("mufi", 1)])
def test_compiling_covers_the_networks_and_ends_with_the_training(
    recipe, networks, scenes, pictures, facets, language, tmp_path, monkeypatch
):
    calls = []

    def compiler(forward, **options):
        calls.append(mine := [])
        return lambda *given: mine.append(given) or forward(*given)

    monkeypatch.setattr(torch, "compile", compiler)
    options = {
        "crisscross": QUICK | {"data": scenes, "set": {"train.hold_out": 0}},
        "byol": QUICK | {"data": pictures, "set": {"train.hold_out": 0}},
        "mufi": FACETED | {"facet": facets, "set": small_mufi(language, **{"method.teachers": "none"})},
    }[recipe] | {"recipe": recipe, "steps": 2}
    for name, compiled in (("plain", False), ("compiled", True)):
        tercet.pretrain(out=tmp_path / name, **options | {"set": options["set"] | {"train.compile": compiled}})
    assert [len(each) for each in calls] == [2 if recipe == "mufi" else 4] * networks
    assert same_weights(tmp_path / "plain", tmp_path / "compiled")


def test_commands_import_only_what_they_need():
    script = """
import sys, tercet
tercet.check
assert "torch" not in sys.modules
tercet.embed, tercet.search, tercet.tag, tercet.evaluate, tercet.pack, tercet.pretrain
print({"torchvision", "timm", "torch._dynamo", "scipy", "matplotlib", "transformers"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("name", "folds"), [("resnet18", True), ("mobilenetv3_small_050", True), ("densenet121", False)]
)
def test_folding_batch_norm_changes_nothing(name, folds):
    torch.manual_seed(0)
    backbone, x = build_backbone(Picture(backbone=f"timm/{name}")), torch.randn(4, 3, 1, 64, 64)
    for weight in backbone.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    backbone(x)
    faster = folded(backbone.eval(), x[:1])
    assert_close(faster(x), backbone(x), atol=1e-3, rtol=1e-3)
    assert not folds or not any(isinstance(module, nn.BatchNorm2d) for module in faster.modules())
