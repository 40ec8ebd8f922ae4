"""The presets against the papers' text, and the settings that exist for their sake. Every figure is written out."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import tercet
from tercet.evaluation import frozen, trained
from tercet.methods import build_method
from tercet.methods.base import Clock
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import load_recipe
from tercet.runs.folder import RunFolder
from tercet.train.optimiser import learning_rate

COSTS = (0.00001, 0.00005, 0.0001, 0.0005, 0.001, 0.005, 0.01, 1)  # CrissCross, E.1
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MACHINE = {"workers": 0, "device": "cpu"}


def fed(protocol, preset, recipe):
    """A preset's settings, and the input that it gives a model of the paper's size."""
    settings = load_evaluation(protocol, preset, [])
    return settings, settings.applied_to(load_recipe(recipe, "paper"))


def steps_of(inputs):
    return inputs.pipelines[inputs.picture.augment[0]]


def check_table_s1(inputs, *, blur):
    steps, jitter = steps_of(inputs), steps_of(inputs)["jitter"]
    assert set(steps) - {"normalise"} == {"flip", "jitter", "grey", "cutout"} | ({"blur"} if blur else set())
    assert (inputs.picture.crop_area, inputs.picture.crop_of) == ((0.08, 1), "picture")
    assert (steps["flip"].p, steps["grey"].p, steps["cutout"].size) == (0.5, 0.2, 20)
    assert (jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue) == (0.4, 0.4, 0.4, 0.2)
    assert not blur or steps["blur"].p == 0.5


def check_table_s2(inputs, *, warp):
    augment = inputs.sound.augment
    assert (augment.gain, augment.crop, augment.canvas, augment.warp) == (0.2, (0.6, 1.5), 1.5, 20 if warp else 0)
    assert [(masks.size, masks.count) for masks in (augment.time_masks, augment.frequency_masks)] == [(20, 2), (10, 2)]


@pytest.mark.parametrize(
    ("name", "batch", "first", "last", "predictors"),
    [
        ("kinetics-sound", 512, 2e-4, 0, 2e-3),
        ("kinetics400", 2048, 2e-4, 1e-4, 2e-3),
        ("audioset", 2048, 1e-4, 0, 1e-3),
    ],
)
def test_crisscrosss_pretraining(name, batch, first, last, predictors):
    recipe = load_recipe(f"crisscross-{name}")
    optimiser, picture, sound, method = recipe.optimiser, recipe.picture, recipe.sound, recipe.method
    # Table S10, and G.1 for LARC.
    assert (recipe.train.batch_size, recipe.train.epochs, bool(optimiser.larc)) == (batch, 100, batch == 2048)
    assert (optimiser.name, optimiser.weight_decay, optimiser.betas) == ("adam", 1e-4, (0.9, 0.999))
    rates = [learning_rate(optimiser, Clock(epoch, 100, 1)) for epoch in range(101)]
    assert [max(rates), rates[-1], optimiser.lr * optimiser.predictor_lr] == pytest.approx([first, last, predictors])
    # Sections 4.1 and 4.3.
    assert (picture.shape, picture.fps, recipe.relaxation) == ((3, 8, 112, 112), 16, "mild")
    assert (sound.seconds, sound.sample_rate, sound.mels, sound.fft, sound.hop / 16) == (2, 16000, 80, 1024, 10)
    # Tables S7 and S8.
    assert (method.projector_layers, method.projector_width, method.predictor_width) == (3, 2048, 512)
    check_table_s1(recipe, blur=True)
    check_table_s2(recipe, warp=False)


@pytest.mark.parametrize(("name", "videos", "epoch"), [("kinetics-sound", 22e3, 220e3), ("audioset", 1.8e6, 3.5e6)])
def test_crisscrosss_epochs(name, videos, epoch):
    """Table S10's epochs, of Table 4's datasets."""
    assert load_recipe(f"crisscross-{name}").train.windows_per_epoch * videos == pytest.approx(epoch, rel=0.01)


@pytest.mark.parametrize("data", ["ucf101", "hmdb51"])
def test_crisscrosss_action_recognition(data):
    svm, inputs = fed("svm", f"crisscross-{data}-8", "crisscross")  # E.1
    assert (inputs.picture.shape, svm.train_windows, svm.sweep) == ((3, 8, 224, 224), 25, COSTS)
    assert svm.pool["video"].kind == "max"
    check_table_s1(inputs, blur=False)
    linear, inputs = fed("linear", f"crisscross-{data}-32", "crisscross")
    assert (inputs.picture.shape, linear.train.windows_per_epoch) == ((3, 32, 224, 224), 10)
    assert linear.pool["video"].kind == "max"
    check_table_s1(inputs, blur=False)
    retrieval, inputs = fed("retrieval", f"crisscross-{data}-32", "crisscross")  # E.3
    assert (retrieval.windows, inputs.picture.seconds) == (10, 2)


@pytest.mark.parametrize("preset", ["ucf101-8", "hmdb51-8", "ucf101-32", "hmdb51-32"])
def test_crisscrosss_fine_tuning(preset):
    settings, inputs = fed("finetune", f"crisscross-{preset}", "crisscross")
    optimiser, pool = settings.optimiser, settings.pool["video"]
    assert (optimiser.name, optimiser.weight_decay, optimiser.momentum, settings.dropout) == ("sgd", 0, 0.9, 0)  # S11
    assert (pool.kind, pool.grid, pool.kernel) == ("max", None, None)  # E.2
    check_table_s1(inputs, blur=False)


def test_crisscrosss_kinetics_and_fusion():
    """E.1."""
    linear, inputs = fed("linear", "crisscross-kinetics400", "crisscross")
    assert (inputs.picture.shape, linear.train.windows_per_epoch) == ((3, 8, 224, 224), 1)
    fusion, inputs = fed("svm", "crisscross-fusion", "crisscross")
    assert (inputs.picture.seconds, inputs.sound.seconds, fusion.train_windows) == (2, 2, 10)
    assert [pool.kind for pool in fusion.pool.values()] == ["max", "max"]


@pytest.mark.parametrize(
    ("preset", "protocol", "windows"), [("esc50-2s", "svm", 10), ("esc50-5s", "svm", 1), ("dcase", "linear", 60)]
)
def test_crisscrosss_sound_classification(preset, protocol, windows):
    """E.1."""
    settings, inputs = fed(protocol, f"crisscross-{preset}", "crisscross")
    pool = settings.pool["audio"]
    assert (settings.windows, pool.kind, pool.kernel, pool.stride) == (windows, "max", (1, 3), (1, 2))
    assert protocol == "linear" or (inputs.sound.seconds, settings.sweep) == ({10: 2, 1: 5}[windows], COSTS)
    check_table_s2(inputs, warp=True)


@pytest.mark.parametrize("name", ["mvma-imagenet", "mvma-wide"])
def test_mvmas_views(name):
    """A.2."""
    recipe = load_recipe(name)
    picture, local, steps = recipe.picture, recipe.picture.local, recipe.pipelines["simclr"]
    assert (picture.size, picture.crop_area, picture.augment) == (224, (0.3, 1), ("simclr", "rand"))
    assert (local.size, local.area) == (96, (0.1, 0.3)) and 3 <= local.count <= 6
    assert list(steps) == ["flip", "jitter", "grey", "blur", "solarise"]
    assert (steps["blur"].kernel, steps["blur"].sigma) == (23, (0.1, 2))


@pytest.mark.parametrize(
    ("protocol", "preset"), [("knn", "mvma-imagenet"), ("linear", "mvma-imagenet"), ("finetune", "mvma-transfer")]
)
def test_mvmas_imagenet_preprocessing(protocol, preset):
    """B.1, which B.2's fine-tuning follows."""
    _, inputs = fed(protocol, preset, "mvma")
    picture = inputs.picture
    assert (picture.size, picture.size / picture.test_crop, picture.bicubic) == (224, 256, True)
    assert (picture.mean, picture.std) == IMAGENET and list(steps_of(inputs)) == ["flip"]


def test_mvmas_classifiers():
    assert load_evaluation("knn", "mvma-imagenet", []).k == 20  # B.1
    linear, tuning = load_evaluation("linear", "mvma-imagenet", []), load_evaluation("finetune", "mvma-transfer", [])
    assert (linear.train.epochs, linear.train.batch_size) == (100, 1024)
    for optimiser in (linear.optimiser, tuning.optimiser):  # B.1 and B.2
        assert (optimiser.name, optimiser.nesterov, optimiser.momentum) == ("sgd", True, 0.9)
    assert tuning.slow_norms and len(tuning.sweep) > 1 and len(tuning.decays) > 1  # B.2 chooses these as SimCLR does
    logistic, inputs = fed("logistic", "mvma-transfer", "mvma")
    assert (inputs.picture.size, logistic.train_windows) == (224, 0)
    assert (logistic.sweep or frozen._STRENGTHS) == pytest.approx([10 ** (step / 4 - 6) for step in range(45)])


def test_mvmas_detection():
    """B.2."""
    resnet, vit = (load_evaluation("detect", preset, []) for preset in ("mvma-coco", "mvma-coco-vit"))
    assert (resnet.detector.short_side, resnet.train.steps, resnet.train.batch_size) == ((640, 800), 90_000, 26)
    steps = (59_990, 60_010, 79_990, 80_010)
    rates = [learning_rate(resnet.optimiser, Clock(step, 90_000, 118_000 // 26)) for step in steps]
    assert rates == pytest.approx([3e-3, 3e-4, 3e-4, 3e-5])
    assert (vit.detector.long_side, vit.detector.jitter, vit.train.batch_size) == (1024, (0.1, 2), 26)
    assert (vit.optimiser.name, vit.optimiser.betas) == ("adamw", (0.9, 0.999)) and vit.optimiser.milestones


@pytest.mark.parametrize(("name", "backbone"), [("six-facets", "lgd/resnet50"), ("resnet101", "lgd/resnet101")])
def test_mufis_pretraining(name, backbone):
    recipe = load_recipe(f"mufi-{name}")
    method, sport = recipe.method, recipe.method.clips["sport"]
    # "Training strategy"; ResNet-101 is Table 5's.
    assert (recipe.picture.backbone, recipe.init, recipe.optimiser.name) == (backbone, "imagenet", "sgd")
    assert recipe.picture.shape == (3, 16, 112, 112) and list(steps_of(recipe)) == ["flip", "jitter"]
    assert (method.intra, method.teachers, method.attention) == ("contrastive", "all", True)  # Table 1's last row
    assert "bert-large" in method.language.model and method.language.dimensions == 256  # "Language embedding"
    assert (sport.count, sport.seconds, method.probe_videos) == (5, 5, 50)  # Sports1M, and "Per-facet evaluation"


@pytest.mark.parametrize(
    ("protocol", "preset"),
    [
        ("svm", "mufi"),
        ("svm", "mufi-facets"),
        *(("finetune", f"mufi{end}") for end in ("", "-kinetics400", "-something")),
    ],
)
def test_mufis_evaluation_protocol(protocol, preset):
    settings, inputs = fed(protocol, preset, "mufi")
    assert (inputs.picture.frames, inputs.picture.consecutive) == (16, True)
    if protocol == "svm":
        assert (settings.windows, settings.train_windows) == (20, 0)
    else:
        assert (settings.crops, inputs.picture.size) == (3, 128)


def noise(root, train, val=0):
    """Two classes of pictures, none of them like another."""
    rng = np.random.default_rng(0)
    for part, count in (("train", train), ("val", val)):
        for name, number in ((name, number) for name in ("dark", "light") for number in range(count)):
            (folder := root / part / name).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(120, size=(16, 16, 3)) + 130 * (name == "light")
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{part}-{name}-{number}.png")
    return root


def test_mufi_takes_50_videos_of_each_class_but_all_of_vid_and_yup(tmp_path):
    """From "Per-facet evaluation"."""
    data = noise(tmp_path, 52, 51)
    encoder = tercet.Encoder.around(nn.Flatten(), size=16, frames=1, device="cpu")
    options = {"preset": "mufi-facets", "set": {"picture.size": 16, "leaks": "keep"}, "control": False, **MACHINE}
    facets = dict.fromkeys(("object", "action", "scene", "sport"), data)
    found = tercet.evaluate(encoder, facet=facets, protocol="svm", **options)["facets"]
    sizes = {name: (each["splits"][0]["train"], each["items"]) for name, each in found.items()}
    assert sizes == {"object": (104, 102), "action": (100, 100), "scene": (104, 102), "sport": (100, 100)}


SMALL = {"picture": {"size": 16, "width": 4}, "train": {"batch_size": 4, "hold_out": 0}}


def test_fine_tuning_tries_every_rate_with_every_decay_and_refits_the_best(tmp_path, monkeypatch):
    """MVMA's B.2. As in SimCLR, whose selection it takes, each decay is divided by its rate."""
    data, run, tried = noise(tmp_path / "data", 5, 2), tmp_path / "run", []
    tercet.pretrain(data, run, recipe="simsiam", size="tiny", steps=1, set=SMALL, report=False, **MACHINE)

    def train(start, recipe, root, items, *_):
        assert recipe.method.slow_norms
        tried.append((recipe.optimiser.lr, round(recipe.optimiser.weight_decay, 9), len(items)))
        return tried[-1][:2]

    def predict(store, model, test):
        """One pair gets everything right. It is neither the grid's first, its middle nor its last."""
        return (store.task.targets == (model == (0.01, 0.1))).float()

    monkeypatch.setattr(trained, "train_classifier", train)
    monkeypatch.setattr(trained, "_predict", predict)
    grid = {"sweep": [0.01, 0.1], "decays": [0, 1e-3]}
    result = tercet.evaluate(run, data, protocol="finetune", preset="mvma-transfer", set=grid, control=False, **MACHINE)
    assert tried == [(0.01, 0, 8), (0.01, 0.1, 8), (0.1, 0, 8), (0.1, 0.01, 8), (0.01, 0.1, 10)]
    assert result["top1"] == 100


@pytest.mark.parametrize(("slow", "steps", "kept"), [(True, 1000, 0.99), (True, 20, 0.9), (False, 1000, 0.9)])
def test_slow_norms_keep_simclrs_share_of_their_statistics(slow, steps, kept):
    """MVMA's B.2 takes SimCLR's momentum, max(1 - 10 / s, 0.9) for s steps in an epoch."""
    settings = SMALL | {"method": {"slow_norms": slow, "labels": ["dark", "light"]}}
    method = build_method(load_recipe("supervised", "tiny", settings))
    norms = [module for module in method.backbones.modules() if isinstance(module, nn.BatchNorm3d)]
    method.before_step(Clock(0, 60 * steps, steps))
    assert norms
    for norm in norms:
        norm.running_mean.fill_(1)
        norm(torch.zeros(2, norm.num_features, 1, 1, 1))
        assert norm.running_mean.tolist() == pytest.approx([kept] * norm.num_features)


def test_every_run_of_a_study_leaves_out_the_excluded_files(tmp_path):
    """MUFI's "Downstream task evaluation" removes duplicates of the downstream sets' validation files."""
    data, downstream = noise(tmp_path / "data", 4, 2), tmp_path / "downstream"
    downstream.mkdir()
    shutil.copy(data / "train/dark/train-dark-0.png", downstream / "renamed.png")
    (design := tmp_path / "study.yaml").write_text("recipe: simsiam\nrows: {plain: , slow: {set: {optimiser.lr: 0}}}")
    options = {"size": "tiny", "steps": 1, "final": True, "set": SMALL, **MACHINE}
    tercet.study(design, data, tmp_path / "out", exclude=[downstream], **options)
    others = {path.relative_to(data).as_posix() for path in data.glob("train/*/*")} - {"train/dark/train-dark-0.png"}
    plans = [RunFolder(run).read_plan() for run in tmp_path.glob("out/runs/*-seed-0")]
    assert [{item.path for item in plan.items} for plan in plans] == [others, others]
