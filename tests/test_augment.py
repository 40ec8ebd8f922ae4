"""Each operation against torchvision's, and the log-mel against transformers', to within 1e-4 unless stated."""

import numpy as np
import pytest
import torch
from helpers import CPU
from torch.nn import functional
from torch.testing import assert_close
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv
from transformers import audio_utils

from tercet.augment import colour, sounds, spatial, stages
from tercet.augment.mel import LogMel
from tercet.augment.pictures import PicturePipeline
from tercet.augment.sounds import SoundPipeline
from tercet.loading.crops import even_boxes, random_box
from tercet.recipes import steps
from tercet.recipes.loading import load_recipe
from tercet.recipes.settings import Picture, Sound, SoundAugment

PAPER = load_recipe("crisscross", "paper")
RAW = Picture(mean=(0, 0, 0), std=(1, 1, 1))


def close(ours, theirs, tolerance=1e-4):
    assert_close(ours, theirs, atol=tolerance, rtol=0)


def rng(seed=0):
    return np.random.default_rng(seed)


def pixels(count=3, frames=2, height=20, width=24):
    """Noise, with some grey, black and pure pixels, where hue is delicate."""
    x = torch.randint(256, (count, 3, frames, height, width), generator=torch.Generator().manual_seed(0)).byte()
    x[..., 0, :], x[..., 1, :], x[:, 1:, :, 2], x[:, 2, :, 3] = 128, 0, 0, x[:, 1, :, 3].clone()
    return x


def column(values, like):
    return torch.tensor(values, dtype=torch.float32).view(-1, *[1] * (like.ndim - 1))


def per_sample(function, x, values):
    """torchvision takes [T, 3, H, W], and one value per call."""
    return torch.stack([function(clip.transpose(0, 1), v).transpose(0, 1) for clip, v in zip(x, values, strict=True)])


@pytest.mark.parametrize(
    ("ours", "theirs", "values"),
    [
        (colour.brightness, tv.adjust_brightness, [0.6, 1.0, 1.4]),
        (colour.contrast, tv.adjust_contrast, [0.6, 1.1, 1.4]),
        (colour.saturation, tv.adjust_saturation, [0.0, 0.7, 1.4]),
        (colour.hue, tv.adjust_hue, [-0.5, -0.13, 0.2]),
        (colour.hue, tv.adjust_hue, [0.0, 0.37, 0.5]),
        (lambda x, s: spatial.blur(x, s, kernel=11), lambda x, s: tv.gaussian_blur(x, [11, 11], s), [0.1, 0.9, 2.0]),
        (lambda x, _: colour.grey(x), lambda x, _: tv.rgb_to_grayscale(x, 3), [0, 0, 0]),
        (lambda x, _: spatial.flip(x), lambda x, _: tv.horizontal_flip(x), [0, 0, 0]),
    ],
)
def test_operations_match_torchvision(ours, theirs, values):
    x = pixels() / 255
    close(ours(x.clone(), column(values, x)), per_sample(theirs, x, values))


def test_cutout_is_erasing_with_the_first_frames_mean():
    x = pixels(2) / 255
    ours = spatial.cutout(x.clone(), column([0.5, 0.0], x), column([0.25, 0.99], x), column([6, 7], x))
    close(ours[0], tv.erase(x[0], 2, 9, 6, 6, x[0, :, 0].mean()))
    close(ours[1], tv.erase(x[1], 16, 0, 4, 4, x[1, :, 0].mean()))  # clipped at the corner


def test_normalising_matches_torchvision():
    picture, x = PAPER.picture, pixels()
    theirs = tv.normalize(x.transpose(1, 2) / 255, picture.mean, picture.std).transpose(1, 2)
    close(PicturePipeline(picture, {}, CPU)(x, rng()), theirs)


def test_crops_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    image, generator = torch.zeros(3, 256, 454), rng()
    theirs = [v2.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    ours = [random_box(454 / 256, (0.08, 1), (3 / 4, 4 / 3), generator).pixels(454, 256) for _ in range(3000)]
    ours, theirs = (np.quantile(boxes, [0.1, 0.5, 0.9], axis=0) for boxes in (ours, np.array(theirs)[:, [1, 0, 3, 2]]))
    assert np.abs(ours - theirs).max() < 12


def test_test_crops():
    assert even_boxes(2, 0.875, 1)[0].pixels(512, 256) == (144, 16, 224, 224)
    assert [box.pixels(100, 300) for box in even_boxes(1 / 3, 1, 3)] == [(0, top, 100, 100) for top in (0, 100, 200)]


def test_draws_are_per_sample_and_shared_by_frames_unless_per_frame():
    x = pixels(1, 1).expand(6, -1, 4, -1, -1)
    consistent = PicturePipeline(PAPER.picture, PAPER.pipelines["crisscross"], CPU)(x, rng())
    close(consistent[:, :, 0], consistent[:, :, 3])
    assert len(consistent.mean((1, 2, 3, 4)).unique()) == 6
    loose = PicturePipeline(Picture(per_frame=True), PAPER.pipelines["crisscross"], CPU)(x, rng())
    assert len(loose.mean((1, 3, 4)).unique()) == 24


@pytest.mark.parametrize("per_frame", [False, True])
def test_a_sample_does_not_depend_on_how_the_batch_is_divided(per_frame, monkeypatch):
    pictures = PicturePipeline(Picture(per_frame=per_frame), PAPER.pipelines["crisscross"], CPU)
    sound = SoundPipeline(PAPER.sound, SoundAugment(warp=20), CPU)
    for pipeline, x in ((pictures, pixels(9)), (sound, torch.from_numpy(rng().normal(size=(9, 32000))).float())):
        whole = pipeline(x, rng())
        with monkeypatch.context() as patch:
            patch.setattr(stages, "_CACHE_FLOATS", 1)
            close(pipeline(x[4:], rng(), 9, 4), whole[4:])


def test_chances_and_ranges():
    x = torch.tensor([100, 50, 20], dtype=torch.uint8).view(1, 3, 1, 1, 1).expand(4000, -1, -1, -1, -1)
    grey = PicturePipeline(RAW, {"grey": steps.Grey(p=0.2)}, CPU)(x, rng())
    assert (grey[:, 0] == grey[:, 1]).float().mean() == pytest.approx(0.2, abs=0.02)
    jitter = steps.Jitter(brightness=0.4, contrast=0, saturation=0, hue=0)
    factors = PicturePipeline(RAW, {"jitter": jitter}, CPU)(x, rng())[:, 0] * 255 / 100
    assert (factors.min(), factors.max()) == pytest.approx((0.6, 1.4), abs=0.01)


@pytest.mark.parametrize(
    "sound", [PAPER.sound, Sound(sample_rate=192000, seconds=0.2, mels=32, low_hz=15000, high_hz=90000, mean=0, std=1)]
)
def test_log_mel_matches_transformers(sound):
    wave = (rng().normal(size=sound.samples) * np.linspace(0, 0.3, sound.samples)).astype(np.float32)
    band = sound.low_hz, sound.high_hz or sound.sample_rate / 2
    filters = audio_utils.mel_filter_bank(sound.fft // 2 + 1, sound.mels, *band, sound.sample_rate, "slaney", "slaney")
    options = {"power": 2, "pad_mode": "constant", "mel_filters": filters}
    power = audio_utils.spectrogram(wave, audio_utils.window_function(sound.fft), sound.fft, sound.hop, **options)
    theirs = torch.from_numpy((np.log(power + 1.19e-7) - sound.mean) / sound.std).float()
    close(LogMel(sound)(torch.from_numpy(wave)[None])[0, 0], theirs, 2e-3)


def spectrograms():
    return torch.from_numpy(rng().normal(size=(2, 1, 80, 201))).float()


def test_spectrogram_crop_is_a_resized_crop_of_a_zero_canvas():
    x, boxes = spectrograms(), [(5, 60, -40, 290), (0, 80, 100, 121)]
    ours = sounds.crop(x, *(column(values, x) for values in zip(*boxes, strict=True)))
    for place, (top, height, left, width) in enumerate(boxes):
        canvas, bicubic = functional.pad(x[place], (50, 50)), v2.InterpolationMode.BICUBIC
        close(ours[place], tv.resized_crop(canvas, top, left + 50, height, width, [80, 201], bicubic, False), 5e-4)


def test_time_warp_resizes_both_sides():
    x = spectrograms()
    ours = sounds.time_warp(x, column([60, 150], x), column([75, 131], x))
    for place, (point, moved) in enumerate([(60, 75), (150, 131)]):
        sides = [(x[place, ..., :point], moved), (x[place, ..., point:], 201 - moved)]
        resized = [tv.resize(side, [80, size], v2.InterpolationMode.BICUBIC, antialias=False) for side, size in sides]
        close(ours[place], torch.cat(resized, -1), 5e-4)


def test_masks_are_erasing_with_the_mean():
    x = spectrograms()
    first, count = column([3, 70], x), column([10, 0], x)
    close(sounds.mask_time(x.clone(), first, count)[0], tv.erase(x[0], 0, 3, 80, 10, x[0].mean()))
    close(sounds.mask_frequency(x.clone(), first, count)[0], tv.erase(x[0], 3, 0, 10, 201, x[0].mean()))
    close(sounds.mask_time(x.clone(), first, count)[1], x[1])


def test_gain_spans_its_range():
    augment = SoundAugment(frequency_masks={"count": 0}, time_masks={"count": 0}, crop=None)
    sound, waves = Sound(seconds=0.1, mean=0, std=1), torch.from_numpy(rng().normal(size=1600)).float().expand(500, -1)
    louder = SoundPipeline(sound, augment, CPU)(waves, rng()) - SoundPipeline(sound, None, CPU)(waves, rng())
    gains = (louder.mean((1, 2, 3)) / 2).exp()
    assert (gains.min(), gains.max()) == pytest.approx((0.8, 1.2), abs=0.01)


def test_the_blur_step_matches_torchvisions_whole_kernel():
    x, generator = pixels(12, height=32, width=32), rng()
    generator.random(12)  # the step's chance is drawn first
    theirs = per_sample(lambda x, s: tv.gaussian_blur(x, [23, 23], s), x / 255, generator.uniform(0.1, 2, 12).tolist())
    close(PicturePipeline(RAW, {"blur": steps.Blur(p=1, kernel=23)}, CPU)(x, rng()), theirs)
