import copy
import itertools
import json
import math
import os

import numpy as np
import pytest
import torch
from helpers import CPU, same_weights
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import tercet
from tercet.media.still import open_still
from tercet.methods import build_method
from tercet.methods.base import Clock
from tercet.methods.dino import dino_loss
from tercet.methods.mvma import crossed_view_loss
from tercet.models.convnet import Whitening
from tercet.models.registry import build_backbone
from tercet.recipes.loading import load_recipe
from tercet.recipes.settings import Optimiser as Settings
from tercet.train.optimiser import Optimiser
from tercet.train.step import Stepper

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it asks its makers' server
from lightly.loss import DINOLoss, NegativeCosineSimilarity
from lightly.utils.lars import LARS


def outputs(views, seed):
    return torch.randn(views, 5, 7, generator=torch.Generator().manual_seed(seed), requires_grad=True)


def random_batch(size, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"video": (4, size, 3, 1, 48, 48), "local": (4, size, 3, 1, 24, 24)}
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def test_crossed_view_loss_is_the_weighted_sum_over_pairs():
    p, z = outputs(12, 0), outputs(4, 1)

    def d(j, i):
        return (2 - 2 * functional.cosine_similarity(p[j], z[i])).mean()

    both_global = sum(d(j, i) for i in range(4) for j in range(4) if j != i)
    mixed = sum(d(k, i) for i in range(4) for k in range(4, 12))
    loss, terms = crossed_view_loss(p, z, 0.4)
    assert_close(loss, 0.4 * both_global + 0.6 * mixed)
    assert_close([terms["global"], terms["mixed"]], [both_global / 12, mixed / 32])
    assert_close(crossed_view_loss(p[:4], z, 0.4)[0], both_global)
    loss.backward()
    assert z.grad is None


def test_with_two_views_it_is_lightlys_byol_loss():
    p, z, theirs = outputs(2, 0), outputs(2, 1), NegativeCosineSimilarity()
    assert_close(crossed_view_loss(p, z, 0.4)[0], 4 + 2 * (theirs(p[0], z[1]) + theirs(p[1], z[0])))


def test_dino_loss_is_the_mean_over_pairs():
    student, teacher = outputs(10, 0), outputs(4, 1)
    pairs = [functional.cross_entropy(student[j], teacher[i].softmax(1)) for i in range(4) for j in range(10) if j != i]
    assert_close(dino_loss(student, teacher), torch.stack(pairs).mean())
    dino_loss(student, teacher).backward()
    assert teacher.grad is None


def test_dinos_loss_and_centre_follow_lightlys_from_step_to_step():
    method = build_method(load_recipe("dino", "tiny", {"method.output": 7, "method.teacher_temperature": [0.04, 0.04]}))
    theirs = DINOLoss(7, warmup_teacher_temp=0.04, teacher_temp=0.04, warmup_teacher_temp_epochs=0)
    for step in range(3):
        student, teacher = outputs(2, step), outputs(2, 10 + step).detach() / 5 + torch.arange(7) / 20
        assert_close(method.loss(student, teacher)[0], theirs(list(teacher), list(student)))
        method.after_update(Clock(step, 10, 1))


def test_lars_matches_lightlys():
    ours = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 1))
    theirs = copy.deepcopy(ours)
    settings = Settings(name="lars", lr=0.3, lr_batch=256, weight_decay=0.01, warmup_epochs=0, final_lr=1)
    optimiser = Optimiser(ours, settings, 2048)
    groups = [
        {"params": [w for w in theirs.parameters() if w.ndim == n], "weight_decay": 0.01 * (n - 1)} for n in (1, 2)
    ]
    plain = LARS(groups, lr=2.4, momentum=0.9)
    for step in range(3):
        for model in (ours, theirs):
            model(torch.ones(4)).sin().backward()
        optimiser.step(Clock(step, 3, 1))
        plain.step()
        plain.zero_grad()
    assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["mvma", "mvma-vit"])
def test_the_target_moves_once_per_step_however_many_parts_it_has(name):
    recipe = load_recipe(name, "tiny", {"train.batch_size": 8, "train.accumulate": 2, "method.tau": 0.9})
    method = build_method(recipe)
    before = [weight.clone() for weight in method.target.parameters()]
    Stepper(method, recipe, CPU)(itertools.repeat(random_batch(4)), Clock(25, 100, 1))
    tau = 1 - 0.1 * (math.cos(math.pi / 4) + 1) / 2
    online = [*method.backbone("video").parameters(), *method.projector.parameters()]
    assert not torch.equal(online[0], before[0])
    assert_close(
        list(method.target.parameters()), [tau * a + (1 - tau) * b for a, b in zip(before, online, strict=True)]
    )


def test_an_accumulated_dino_step_equals_a_whole_one():
    batch, states = random_batch(8), []
    for parts in (1, 2):
        recipe = load_recipe(
            "mvma-vit", "tiny", {"train.batch_size": 8, "train.accumulate": parts, "optimiser.name": "sgd"}
        )
        method = build_method(recipe)
        halves = ({name: x.chunk(parts, 1)[part] for name, x in batch.items()} for part in range(parts))
        Stepper(method, recipe, CPU)(halves, Clock(25, 100, 1))
        states.append(method.state_dict())
    assert states[0]["centre"].abs().sum() > 0
    assert_close(*states)


def test_the_probe_learns_without_touching_the_backbone():
    weights = []
    for rate in (0, 0.2):
        recipe = load_recipe(
            "mvma", "tiny", {"train.batch_size": 4, "method": {"labels": ["a", "b"], "probe_lr": rate}}
        )
        method = build_method(recipe)
        stepper = Stepper(method, recipe, CPU)
        for _ in range(8):
            output = stepper(iter([random_batch(4) | {"targets": torch.tensor([[True, False]] * 4)}]), Clock(5, 10, 1))
        weights.append(method.backbones.state_dict())
    assert output.terms["probe_accuracy"] == 100
    assert_close(*weights)


def test_every_crop_goes_through_every_pipeline_in_a_shuffled_order(pictures):
    inverting = {"fast_auto_augment": {"policy": [[["Invert", 1, 0], ["Flip", 0, 0]]]}}
    settings = {"pipelines.same": {}, "pipelines.inverted": inverting, "picture.augment": ["same", "inverted"]}
    settings |= {"picture.mean": [0.5] * 3}
    batch = next(tercet.batches(pictures, "mvma", "paper", 6, set=settings))
    assert (batch["video"].shape, batch["local"].shape) == ((4, 6, 3, 1, 224, 224), (8, 6, 3, 1, 96, 96))
    for views in (batch["video"], batch["local"]):
        flat = views.flatten(2)[..., ::50]
        opposite = (flat[:, None] + flat).abs().amax(3) < 1e-4  # [view, view, sample]
        assert (opposite.sum(1) == 1).all() and len(opposite[0].int().argmax(0).unique()) > 1


@pytest.mark.parametrize(
    ("name", "backbone", "width"),
    [("mvma", 23_508_032, 2048), ("mvma-wide", 93_856_832, 4096), ("mvma-vit", 21_665_664, 384)],
)
def test_paper_sizes(name, backbone, width):
    with torch.device("meta"):
        encoder = build_method(load_recipe(name, "paper")).backbone("video")
        assert encoder(torch.zeros(2, 3, 1, 96, 96)).shape == (2, width)
    assert sum(weight.numel() for weight in encoder.parameters()) == pytest.approx(backbone, rel=1e-3)


@pytest.mark.parametrize("name", ["mvma", "mvma-vit", "byol", "dino", "simsiam", "supervised-pictures"])
def test_every_picture_recipe_trains_and_loads(pictures, tmp_path, name):
    result = tercet.pretrain(pictures, tmp_path / "run", recipe=name, size="tiny", steps=2, batch_size=4, report=False)
    row = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert ("probe_accuracy" in row) == (name not in ("simsiam", "supervised-pictures"))
    unlabelled = ["picture finds another view"] * (name != "supervised-pictures")
    assert [score["name"] for score in result["verdict"]["scores"]] == ["picture k-NN", *unlabelled]
    assert tercet.load(tmp_path / "run").backbone("image")(torch.zeros(2, 3, 48, 48)).shape[0] == 2


def test_all_four_pipelines_run_on_clips_and_resume_exactly(scenes, tmp_path):
    settings = [
        "picture={backbone: r2plus1d, frames: 2, fps: 4, augment: [simclr, auto, rand, fast]}",
        "train.save_every=0",
    ]
    settings += ["pipelines.rand.rand_augment.operations=paper", "train.hold_out=0"]
    options = {"recipe": "mvma", "size": "tiny", "steps": 3, "batch_size": 4, "pack": False, "set": settings}
    options |= {"report": False}
    for name in ("whole", "resumed"):
        tercet.pretrain(scenes, tmp_path / name, **options)
    for name in ("checkpoint.pt", "result.json"):
        (tmp_path / "resumed" / name).unlink()
    tercet.pretrain(scenes, tmp_path / "resumed", **options)
    assert same_weights(tmp_path / "whole", tmp_path / "resumed")


def test_a_large_jpeg_is_decoded_at_a_reduced_size(tmp_path):
    Image.fromarray(np.zeros((3000, 4000, 3), np.uint8)).save(tmp_path / "a.jpg")
    assert open_still(tmp_path / "a.jpg", scale=0.2).size == (1000, 750)


@pytest.mark.parametrize(
    ("name", "width"), [("resnet18", 512), ("cait_xxs24_224", 192), ("swin_tiny_patch4_window7_224", 768)]
)
def test_any_timm_backbone_is_taken_as_it_is_and_sees_small_crops(name, width):
    recipe = load_recipe("mvma" if name == "resnet18" else "mvma-vit", "tiny", [f"picture.backbone=timm/{name}"])
    with torch.device("meta"):
        backbone, x = build_backbone(recipe.picture), torch.zeros(2, 3, 1, 40, 40)
        assert (backbone(x).shape, backbone.feature_map(x).shape[1]) == ((2, width), width)


def test_whitening_decorrelates_what_it_was_calibrated_on():
    generator = torch.Generator().manual_seed(0)
    x = 5 + torch.randn(4000, 6, generator=generator) @ torch.randn(6, 6, generator=generator)
    whitening = Whitening(6)
    whitening.momentum = 1.0
    whitening(x)
    before = np.linalg.eigvalsh(np.corrcoef(x.T))
    assert np.linalg.eigvalsh(np.cov(whitening.eval()(x).T)) == pytest.approx(before / (before + 0.2), abs=0.01)
