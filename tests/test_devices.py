"""The training step on other devices. The meta device has no values, so it also fails on any wait for one."""

import hub_models
import numpy as np
import pytest
import torch
from helpers import FACETED, small_mufi
from PIL import Image
from torch.testing import assert_close

import tercet
from tercet.loading.loader import Augmenter
from tercet.methods import build_method
from tercet.methods.base import Clock
from tercet.recipes.loading import load_recipe
from tercet.runs.folder import read_metrics
from tercet.train.step import Stepper

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
EVERY_PIPELINE = {
    "picture.augment": ["simclr", "auto", "rand", "fast"],
    "pipelines.rand.rand_augment.operations": "paper",
}
CASES = [("crisscross", {"sound.augment.warp": 5}), ("mvma", EVERY_PIPELINE), ("mvma-vit", {})]
FACET = {"method.facets": {"a": {"labels": ["x", "y", "z"]}}, "method.language.width": 8, "method.dropout": 0}
CASES += [("mufi", FACET), ("tercet", FACET | {"sound.local": {}})]


def views_for(recipe, size, device):
    """As workers would read them."""
    generator, count, shapes = torch.Generator().manual_seed(0), recipe.method.views, {}
    if picture := recipe.picture:
        shapes["video"] = count, *picture.shape
        if local := picture.local:
            shapes["local"] = local.count, 3, picture.frames, local.size, local.size
    made = "meta" if device == "meta" else "cpu"
    views = {
        name: torch.randint(256, (size, *shape), generator=generator, dtype=torch.uint8, device=made)
        for name, shape in shapes.items()
    }
    if recipe.sound:
        views["audio"] = torch.randn(size, count, recipe.sound.samples, generator=generator)
    return {key: x.to(device) for key, x in views.items()}


def loss_on(device, name, settings):
    recipe = load_recipe(name, "tiny", settings | {"train.batch_size": 24})
    batch = Augmenter(recipe, torch.device(device))(views_for(recipe, 24, device), 0)
    facts = {"item": torch.arange(24), "facet": torch.ones(24, 1), "labels": torch.eye(3).repeat(8, 1)}
    facts["taught"] = torch.zeros(24, 3)
    for modality in recipe.modalities:
        facts |= {f"has_{modality}": torch.ones(24), f"origin_{modality}": torch.arange(24.0)[:, None].repeat(1, 4)}
    batch |= {key: x.to(device) for key, x in facts.items()}
    if device == "meta":  # which has no fused optimiser
        (loss := build_method(recipe).to(device)(batch).loss).backward()
        return loss
    return Stepper(build_method(recipe), recipe, torch.device(device))(iter([batch]), Clock(0, 1, 1)).loss


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_augmentation_and_loss_stay_on_the_device(name, settings):
    assert loss_on("meta", name, settings).device.type == "meta"


@needs_cuda
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_gpu_gives_the_cpus_loss(name, settings):
    assert_close(loss_on("cuda", name, settings).cpu(), loss_on("cpu", name, settings), atol=0.01, rtol=0.01)


@needs_cuda
@pytest.mark.parametrize("protocol", ["knn", "svm", "logistic", "retrieval", "linear", "finetune", "zero-shot"])
def test_a_gpu_gives_the_cpus_score(protocol, joint_run, facets, cache, monkeypatch):
    settings = {"train.steps": 30, "train.precision": "fp32"} if protocol in ("linear", "finetune") else {}
    scores = []
    for number, device in enumerate(("cuda", "cpu")):
        monkeypatch.setenv("TERCET_CACHE", str(cache / str(number)))  # or they would share their features
        scores.append(tercet.evaluate(joint_run, facets["round"], protocol=protocol, set=settings, device=device))
    assert scores[0]["top1"] == pytest.approx(scores[1]["top1"], abs=101 / scores[0]["items"])


@needs_cuda
def test_a_gpu_gives_the_cpus_embeddings(joint_run, scenes):
    paths = sorted(scenes.rglob("*.mp4"))[:4]
    for modality in ("video", "audio"):
        rows = [tercet.load(joint_run, device).embed(paths, modality) for device in ("cuda", "cpu")]
        assert torch.cosine_similarity(*rows).min() > 0.999


@needs_cuda
def test_a_run_moves_between_the_gpu_and_the_cpu(scenes, tmp_path):
    for steps, device in ((2, "cuda"), (4, "cpu"), (6, "cuda")):
        assert tercet.pretrain(scenes, tmp_path / "run", size="tiny", steps=steps, device=device)["steps"] == steps


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["tercet", "crisscross", "supervised", "mvma", "byol", "simsiam", "mvma-vit", "mufi"])
def test_every_recipe_trains_on_a_gpu_as_on_the_cpu(name, precision, scenes, pictures, facets, language, tmp_path):
    """The same samples, the same weights and no dropout: the losses may differ by rounding alone."""
    options = {"data": scenes if name in ("tercet", "crisscross", "supervised") else pictures}
    settings = {"method.dropout": 0} if name in ("tercet", "supervised", "mufi") else {}
    if name == "mufi":
        options = {"facet": facets}
        settings |= small_mufi(language, **{"method.teachers": "none"})
    losses = []
    for device, its_precision in (("cuda", precision), ("cpu", "fp32")):
        changes = settings | {"train.precision": its_precision, "train.log_every": 1}
        options |= FACETED | {"batch_size": 12, "device": device}
        tercet.pretrain(out=tmp_path / device, recipe=name, steps=6, set=changes, **options)
        losses.append([row["loss"] for row in read_metrics(tmp_path / device)])
    assert len(losses[0]) == 6
    assert losses[0] == pytest.approx(losses[1], abs=0.02, rel=0.02 if precision == "fp32" else 0.05)


@needs_cuda
@pytest.mark.parametrize(("name", "settings"), CASES[:3])
def test_a_gpu_gives_the_cpus_batches(name, settings, scenes):
    batches = [
        next(tercet.batches(scenes, name, "paper", 16, workers=2, set=settings, device=device))
        for device in ("cuda", "cpu")
    ]
    for key, expected in batches[1].items():
        # A threshold or a nearest pixel may tip either way.
        assert ((batches[0][key].cpu().float() - expected.float()).abs() > 0.02).float().mean() < 0.002, key


@needs_cuda
def test_a_gpu_finds_tags_and_explains_as_the_cpu_does(joint_run, scenes, tmp_path):
    clip, found = scenes / "val/fan/fan-005.mp4", {}
    for device in ("cuda", "cpu"):
        index, picture = tmp_path / f"{device}.parquet", tmp_path / f"{device}.png"
        tercet.embed(joint_run, scenes / "val", index, window=2, device=device)
        hits = tercet.search(index, clip, device=device)["results"]
        words = tercet.search(index, "ball", device=device)["results"]
        tags = [file["labels"][0] for file in tercet.tag(joint_run, scenes / "val", device=device)["files"]]
        tercet.explain(joint_run, clip, picture, device=device)
        found[device] = [row["score"] for row in hits + words + tags], np.asarray(Image.open(picture), float)
    assert found["cuda"][0] == pytest.approx(found["cpu"][0], abs=0.01)
    assert np.abs(found["cuda"][1] - found["cpu"][1]).mean() < 1


@needs_cuda
@pytest.mark.parametrize("family", ["siglip", "clip", "dinov2", "videomae", "vjepa2", "whisper", "ast", "clap"])
def test_a_gpu_gives_the_cpus_embeddings_for_a_download(family, scenes, tmp_path):
    folder, paths = hub_models.save(family, tmp_path), sorted(scenes.rglob("*.mp4"))[:4]
    assert torch.cosine_similarity(*(tercet.load(folder, name).embed(paths) for name in ("cuda", "cpu"))).min() > 0.99


@needs_cuda
@pytest.mark.parametrize("recipe", ["tercet", "distil"])
def test_a_gpu_adapts_a_download_as_the_cpu_does(recipe, scenes, cache, tmp_path, monkeypatch):
    folders = [hub_models.save(family, tmp_path / family) for family in ("dinov2", "whisper", "resnet")]
    hub_models.stand_in(monkeypatch, *folders)
    monkeypatch.setattr("tercet.adapting.judging.FEWEST_FILES", 8)
    options = {"teacher": folders[0]} if recipe == "distil" else {"steps": 3}
    paths, cosines = sorted(scenes.rglob("*.mp4"))[:8], []
    for device in ("cuda", "cpu"):
        monkeypatch.setenv("TERCET_CACHE", str(cache / device))
        run = tercet.pretrain(scenes, tmp_path / device, recipe=recipe, device=device, **options)["run"]
        encoder = tercet.load(run, device)
        rows = torch.nn.functional.normalize(encoder.embed(paths, encoder.modalities[-1]))
        cosines.append(rows @ rows.T)
    assert_close(*cosines, atol=0.05, rtol=0)
