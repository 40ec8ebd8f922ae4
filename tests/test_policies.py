"""MVMA's operations and pipelines. Where torchvision has an operation, it is the oracle."""

import colorsys
import contextlib
import json
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import CPU, DATA, counting_frames, needs_samples, tone, write_media
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from torch.testing import assert_close
from torchvision.transforms import AutoAugment, InterpolationMode
from torchvision.transforms.autoaugment import _apply_op

import tercet
from tercet import TercetError
from tercet.augment import policies, texture
from tercet.augment import tone as tones
from tercet.augment.pictures import PicturePipeline
from tercet.augment.stages import Stage, run
from tercet.cli import text
from tercet.evaluation import policy_search
from tercet.recipes import steps
from tercet.recipes.loading import load_recipe
from tercet.recipes.settings import Picture

RAW = Picture(mean=(0, 0, 0), std=(1, 1, 1))
EVERY = policies.code_set(0.3) | policies.PAPER_SET | policies.fast_set(lambda places: torch.zeros(1))


def rng(seed=0):
    return np.random.default_rng(seed)


def clips(count=4):
    """uint8 [count, 3, 2, 40, 56], with a narrow and uneven histogram."""
    return torch.from_numpy((30 + 180 * rng().random((count, 3, 2, 40, 56)) ** 2).astype(np.uint8))


def column(*values):
    return torch.tensor(values, dtype=torch.float32).view(-1, 1, 1, 1, 1)


def applied(effect, x, strengths):
    values = effect.draw(np.array(strengths), rng())
    return run([Stage(effect.operation, np.ones(len(x), bool), values)], x / 255), values


@pytest.mark.parametrize("name", policies.AUTO)
def test_autoaugments_operations_and_ranges_match_torchvision(name):
    """To a level in 255, which torchvision's bytes lose; and, for moves, in all but 1% of pixels, which tie."""
    x, bins = clips(), [1, 4, 7, 9]
    magnitudes, signed = AutoAugment()._augmentation_space(10, (40, 56))[name]
    ours, values = applied(policies.AUTO[name], x, [level / 9 for level in bins])
    for place, level in enumerate(bins):
        sign = np.sign(values[0][place] - (name in policies._ENHANCEMENTS)) if signed else 1
        magnitude = sign * float(magnitudes[level]) if magnitudes.ndim else 0.0
        theirs = _apply_op(x[place].transpose(0, 1), name, magnitude, InterpolationMode.NEAREST, None).transpose(0, 1)
        wrong = (ours[place] * 255 - theirs).abs() > (2 if name in ("Sharpness", "Color", "Contrast") else 1.01)
        assert wrong.float().mean() <= (0.01 if name in policies._MOVES else 0)


def test_the_sets_have_the_stated_sizes():
    assert (len(policies.code_set(0.3)), len(policies.PAPER_SET) + 1, len(policies.fast_set(None))) == (20, 18, 17)
    assert len(policies.imagenet_policy()) == 25
    assert [policies.code_set(m / 30)["Blur"].operation.keywords["kernel"] for m in (0, 6, 9, 30)] == [1, 3, 3, 11]


@pytest.mark.parametrize("name", EVERY)
def test_every_operation_stays_in_range_and_treats_frames_alike(name):
    x = clips()[:, :, :1].repeat(1, 1, 3, 1, 1)
    x[0] = 0
    ours, _ = applied(EVERY[name], x, [0.3, 0, 0.9, 1])
    assert ours.shape == x.shape and ours.min() >= 0 and ours.max() <= 1 + 1e-6
    assert_close(ours[:, :, 0], ours[:, :, 2])
    assert (name == "Identity") == torch.allclose(ours[1:], x[1:] / 255, atol=1e-3)


def test_filters_match_scipy():
    x = clips(1) / 255
    sharp, laplacian = -np.ones((3, 3)) + np.diag([0, 10.1, 0]), np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
    for ours, kernel in (
        (texture.sharpen(x.clone(), column(0.2), column(1.1)), sharp),
        (texture.edges(x.clone(), column(0.2)), laplacian),
    ):
        filtered = ndimage.convolve(x.numpy(), kernel[None, None, None], mode="mirror")
        assert ours.numpy() == pytest.approx((0.8 * x.numpy() + 0.2 * filtered).clip(0, 1), abs=1e-5)


def test_snow_and_solarise_add():
    x = clips(1) / 255
    snowy = tones.snow(x.clone(), column(0.4), column(2.5))
    for ours, pixel in zip(snowy[0, :, 0, 0].T.tolist(), x[0, :, 0, 0].T.tolist(), strict=True):
        h, light, s = colorsys.rgb_to_hls(*pixel)
        assert ours == pytest.approx(colorsys.hls_to_rgb(h, min(2.5 * light, 1) if light < 0.4 else light, s), abs=1e-4)
    assert_close(tones.solarise_add(x.clone(), column(0.3)), torch.where(x < 0.5, x + 0.3, x))


def test_noise_dropout_and_rain_have_their_amounts():
    x, seeds = torch.full((300, 3, 1, 48, 48), 0.4), column(*rng().integers(texture.NOISE_TABLE, size=300))
    assert texture.gaussian_noise(x.clone(), column(0.05), seeds).std() == pytest.approx(0.05, rel=0.02)
    dropped = texture.coarse_dropout(x.clone(), column(0.1), torch.full_like(seeds, 4), seeds) == 0
    assert dropped.float().mean() == pytest.approx(0.1, abs=0.015)
    assert torch.equal(dropped[..., ::12, ::12], dropped[..., 11::12, 11::12])
    wet = texture.rain(x.clone(), *(torch.full_like(seeds, value) for value in (0.1, 0.2, 0.1)), seeds) > 0.4
    assert wet.float().mean() == pytest.approx(0.1, abs=0.01)


def test_a_policy_draws_sub_policies_and_steps_by_their_chances():
    policy = [(("Invert", 0.25, 0), ("Flip", 0, 0)), (("Brightness", 1, 0), ("Invert", 1, 0))]
    pipeline = PicturePipeline(RAW, {"p": steps.FastAutoAugment(policy=policy)}, CPU)
    levels = Counter(
        (pipeline(torch.full((4000, 3, 1, 1, 1), 100).byte(), rng())[:, 0] * 255).round().flatten().tolist()
    )
    assert {level: count / 4000 for level, count in levels.items()} == pytest.approx(
        {100: 0.375, 155: 0.125, 245: 0.5}, abs=0.025
    )


@pytest.mark.parametrize("per_frame", [False, True])
def test_sample_pairing_blends_neighbours_however_the_batch_is_divided(per_frame):
    step = steps.FastAutoAugment(policy=[(("SamplePairing", 1, 0.5), ("Flip", 0, 0))])
    pipeline, x = PicturePipeline(RAW.model_copy(update={"per_frame": per_frame}), {"p": step}, CPU), clips()
    assert_close(pipeline(x[2:], rng(), 4, 2), (0.8 * x[2:] + 0.2 * x[[3, 2]]) / 255)


@needs_samples
@pytest.mark.parametrize(("name", "size"), [("imagenet", 498), ("cifar10", 493)])
def test_the_published_policies(name, size):
    path = DATA / "policies" / f"fast_autoaugment_{name}.json"
    recipe = load_recipe(
        "mvma", "tiny", {"picture.augment": ["fast"], "pipelines.fast.fast_auto_augment.policy": str(path)}
    )
    assert len(recipe.pipelines["fast"]["fast_auto_augment"].policy) == size
    assert PicturePipeline(RAW, recipe.pipelines["fast"], CPU)(clips(200), rng()).isfinite().all()
    scales = {"Solarize": 255}
    for operation, ends in json.loads(path.read_bytes())["ranges"].items():
        if ends:
            ours = policies.fast_set(None)[operation].draw(np.array([0.0, 1.0]), rng())[-1] * scales.get(operation, 1)
            assert np.abs(ours) == pytest.approx(np.abs(ends))


def with_policy(path):
    return load_recipe(
        "mvma", "tiny", {"picture.augment": ["fast"], "pipelines.fast.fast_auto_augment.policy": str(path)}
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[[["Rotat", 1, 0], ["Flip", 1, 0]]]', "Did you mean 'Rotate'"),
        ('[[["Rotate", 1, 30], ["Flip", 1, 0]]]', "is 30: Input should be less"),
        ('{"policies": []}', "no `sub_policies`"),
        ("Rotate 1 0", "not JSON"),
    ],
)
def test_bad_policy_files(tmp_path, content, message):
    (tmp_path / "policy.json").write_text(content)
    with pytest.raises(TercetError, match=message):
        with_policy(tmp_path / "policy.json")


def test_any_json_is_read_or_refused_but_never_crashes(tmp_path):
    leaves = st.none() | st.floats() | st.sampled_from(["Flip", "Rotate", "", 0, 1])

    @given(
        st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"sub_policies": inner}))
    )
    def check(content):
        (tmp_path / "policy.json").write_text(json.dumps(content))
        with contextlib.suppress(TercetError):
            assert with_policy(tmp_path / "policy.json").pipelines["fast"]["fast_auto_augment"].policy

    check()


def test_the_search_keeps_policies_that_spare_what_tells_classes_apart(tmp_path, monkeypatch):
    """Inverting a picture gives it the other class. Ten candidates of twelve begin so."""
    pictures, propose = tmp_path / "data", policy_search._propose
    for name, level in (("dark", 0), ("light", 156)):
        (pictures / name).mkdir(parents=True)
        for number in range(15):
            pixels = level + np.random.default_rng(number).integers(100, size=(32, 32, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(pictures / name / f"{number}.png")

    def planted(trial):
        first = "Flip" if trial.number in (3, 7) else "Invert"
        return [((first, 1.0, level), ("Flip", 0.0, 0.0)) for (_, _, level), _ in propose(trial)]

    monkeypatch.setattr(policy_search, "_propose", planted)
    options = {"size": "tiny", "folds": 1, "trials": 12, "keep": 2, "set": ["train.steps=30"], "workers": 0}
    result = tercet.find_policy(pictures, tmp_path / "p.json", **options)
    policy = with_policy(tmp_path / "p.json").pipelines["fast"]["fast_auto_augment"].policy
    assert [first[0] for first, _ in policy] == ["Flip"] * 10 and "10 sub-policies" in text.policy(result)
    with pytest.raises(TercetError, match="exists"):
        tercet.find_policy(pictures, tmp_path / "p.json")


def test_preview_draws_every_view_and_overwrites_only_its_own(tmp_path):
    Image.new("RGB", (300, 200), "red").save(tmp_path / "photo.png")
    assert tercet.preview(tmp_path / "photo.png", tmp_path / "sheet.png", recipe="mvma", rows=1)["views"] == 12
    assert Image.open(tmp_path / "sheet.png").size == (4 * 230 + 8 * 102 + 6, 236)
    video = write_media(tmp_path / "a.mp4", counting_frames(30), tone(3))
    assert tercet.preview(video, tmp_path / "sheet.png", size="tiny")["views"] == 4
    with pytest.raises(TercetError, match="no receipt"):
        tercet.preview(video, tmp_path / "photo.png")
