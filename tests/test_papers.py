"""Values and schedules that the papers state, each against a figure that is written out here."""

import itertools

import numpy as np
import pytest
import torch
from helpers import CPU, FACETED, counting_frames, ffmpeg, needs_ffmpeg, small_mufi, write_media
from safetensors.torch import load_file

import tercet
from tercet.api.facets import steps_beside_teachers
from tercet.catalog.items import Item
from tercet.evaluation.frozen import retrieval
from tercet.evaluation.metrics import value
from tercet.loading.views import random_shot
from tercet.media.info import Info
from tercet.methods import build_method
from tercet.methods.base import Clock
from tercet.methods.mufi import Mufi
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import load_recipe
from tercet.studies.design import cells_of, load_design
from tercet.train.checkpoint import load_checkpoint
from tercet.train.optimiser import Optimiser, learning_rate


def rows_of(study):
    return {cell.row: load_recipe(cell.recipe, "paper", cell.settings) for cell in cells_of(*load_design(study), {})}


def test_the_verdict_leaves_a_models_statistics_as_training_left_them(run):
    saved = load_file(run / "model.safetensors")
    assert all(torch.equal(saved[name], x) for name, x in load_checkpoint(run)["weights"].items())


@needs_ffmpeg
@pytest.mark.parametrize("pack", [True, False])
@pytest.mark.parametrize(("rate", "suffix"), [("12", "mp4"), ("30000/1001", "mkv")])
def test_mufi_takes_consecutive_frames_at_any_rate(tmp_path, rate, suffix, pack):
    source = write_media(tmp_path / "source.mp4", counting_frames(58))
    (tmp_path / "d").mkdir()
    ffmpeg("-r", rate, "-i", source, "-crf", 5, tmp_path / f"d/a.{suffix}")
    picture = {"size": 32, "mean": [0] * 3, "std": [1] * 3, "augment": ["light"]}
    settings = {"picture": picture, "pipelines.light": {"jitter": None}, "init": None, "pack.crf": 5}
    clips = next(tercet.batches(tmp_path / "d", "mufi", "paper", 8, workers=0, pack=pack, set=settings))["video"][0]
    assert (255 * clips.mean((1, 3, 4)).diff() / 4).round().unique().tolist() == [1]


@pytest.mark.parametrize(("width", "height"), [(320, 240), (1920, 1080), (720, 1280)])
def test_mufis_crop_is_112_of_a_short_side_of_128_to_170(width, height):
    picture, rng = load_recipe("mufi", "paper").picture, np.random.default_rng(0)
    item = Item("", info=Info("ok", width=width, height=height))
    boxes = [random_shot(picture, item, [0], picture.crop_area, 112, rng).box for _ in range(500)]
    short_sides = [112 * min(width, height) / (box.width * width) for box in boxes]
    assert [min(short_sides), max(short_sides)] == pytest.approx([128, 170], abs=1)


def test_minutes_cover_the_teachers():
    facets = {name: {"labels": ["x", "y"], "teacher": "trained"} for name in "ab"}
    recipe = load_recipe("mufi", "tiny", {"method.facets": facets, "train": {"steps": 1100, "batch_size": 10}})
    # Storing 1,000 items' three windows takes 100 steps, and each teacher half as many as the run.
    assert steps_beside_teachers(recipe, [Item("", facet=name) for name in "ab" * 500]) == 500


def test_crisscrosss_ablations():
    losses = rows_of("crisscross-losses")
    for row, modality, rate in (("picture alone", "video", 1e-4), ("sound alone", "audio", 1e-5)):  # Appendix G.1
        optimiser = losses[row].optimiser
        assert (losses[row].modalities, optimiser.lr, optimiser.predictor_lr) == ((modality,), rate, 10)
    per_frame = rows_of("crisscross-per-frame")["per frame"]  # section 4.5
    assert per_frame.sound is None and list(per_frame.pipelines["crisscross"]) == [
        "flip",
        "jitter",
        "grey",
        "normalise",
    ]


def test_crisscrosss_retrieval_searches_every_training_clip():
    """The query's own class has one clip just like it, in a file whose mean is far off."""

    class Store:
        device, settings = CPU, load_evaluation("retrieval", "crisscross-ucf101-32", [])
        task = type("Task", (), {"splits": [("1", [0, 1], [2])], "targets": torch.eye(2)[[0, 1, 0]].bool()})

        def features(self, network, space):
            return {"video": torch.tensor([[[1, 0], [-1, 3]], [[1, 1], [1, 1]], [[1, 0], [1, 0]]]).float()}

    assert value(retrieval(Store(), "trained")[0].statistics["R@1"], 1) == 100
    Store.settings = load_evaluation("retrieval", None, [])
    assert value(retrieval(Store(), "trained")[0].statistics["R@1"], 1) == 0


def test_mvmas_batches_and_transfer():
    trains = [load_recipe(name).train for name in ("mvma-imagenet", "mvma-wide", "mvma-vit-imagenet")]
    assert [(train.batch_size, train.accumulate) for train in trains] == [(2048, 1), (2048, 1), (1024, 1)]
    tuning, linear = (load_evaluation(protocol, "mvma-transfer", []) for protocol in ("finetune", "logistic"))
    assert (tuning.picture["test_crop"], linear.picture["test_crop"]) == (224 / 256, 1)
    assert (tuning.train.epochs, tuning.train.batch_size, tuning.optimiser.momentum) == (60, 256, 0.9)


def test_dinos_schedules():
    """Of 100 epochs of 10 steps."""
    recipe = load_recipe("mvma-vit", "tiny")
    method = build_method(recipe)
    optimiser = Optimiser(method, recipe.optimiser, 8)
    found = {}
    for step in (0, 9, 10, 150, 300, 500):
        clock = Clock(step, 1000, 10)
        for weight in method.parameters():
            weight.grad = torch.full_like(weight, 100)
        method.before_step(clock)
        method.before_update(clock)
        assert [float(weight.grad.norm()) for weight in method.backbones.parameters()] == pytest.approx(
            [3] * len(list(method.backbones.parameters())), rel=1e-3
        )
        assert [w.grad is None for w in (method.projector.directions, method.projector.gains)] == [step < 10] * 2
        optimiser.step(clock)
        found[step] = float(method._temperature), max(group["weight_decay"] for group in optimiser.inner.param_groups)
    assert [found[step][0] for step in (0, 150, 300, 500)] == pytest.approx([0.04, 0.055, 0.07, 0.07])
    assert [found[step][1] for step in (0, 150, 500)] == pytest.approx([0.04, 0.0596, 0.22], abs=1e-4)
    for weight in method.parameters():
        weight.grad = torch.full_like(weight, 1e-3)
    method.before_update(clock)
    assert all((weight.grad == 1e-3).all() for weight in method.backbones.parameters())  # small ones stay


def test_a_trained_teacher_knows_another_facets_clips(language, tmp_path, monkeypatch):
    """Both facets have dark and light clips, so each one's teacher should give the other's their own label."""
    for facet, (name, level), number in itertools.product("ab", (("dark", 20), ("light", 180)), range(3)):
        frames = np.random.default_rng([ord(facet), number]).integers(50, size=(10, 48, 48, 3)) + level
        write_media(tmp_path / facet / name / f"{number}.mp4", frames.astype(np.uint8))
    forward, batches = Mufi.forward, []
    monkeypatch.setattr(Mufi, "forward", lambda self, batch: batches.append(batch) or forward(self, batch))
    settings = small_mufi(language, **{"train.hold_out": 0, "optimiser.lr": 2e-3, "picture.size": 32})
    facets = {name: tmp_path / name for name in "ab"}
    tercet.pretrain(out=tmp_path / "run", recipe="mufi", facet=facets, steps=60, set=settings, **FACETED)
    taught, own = batches[-1]["taught"], batches[-1]["labels"]
    assert (taught * own.roll(2, 1)).sum(1).min() > 0.8


@pytest.mark.parametrize(
    ("preset", "frames", "batch", "rate", "drops", "gamma"),
    [
        ("ucf101-8", 8, 64, 5e-4, [6, 10, 14], 0.3),
        ("hmdb51-8", 8, 64, 5e-4, [6, 10, 14], 0.1),
        ("ucf101-32", 32, 32, 7e-5, [8, 12, 16], 0.3),
        ("hmdb51-32", 32, 32, 1e-4, [8, 12, 16], 0.3),
    ],
)
def test_crisscrosss_table_s11(preset, frames, batch, rate, drops, gamma):
    settings = load_evaluation("finetune", f"crisscross-{preset}", [])
    picture = settings.applied_to(load_recipe("crisscross", "paper")).picture
    assert (picture.shape, settings.train.batch_size, settings.train.epochs) == ((3, frames, 224, 224), batch, 20)
    rates = [learning_rate(settings.optimiser, Clock(epoch, 20, 1)) for epoch in range(2, 20)]
    assert rates == pytest.approx([rate * gamma ** sum(epoch >= drop for drop in drops) for epoch in range(2, 20)])
