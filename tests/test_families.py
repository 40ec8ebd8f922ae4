"""Every family gives what its library's documented code gives."""

import hub_models
import numpy as np
import pytest
import timm
import torch
from helpers import DATA, from_hub, needs_samples, write_media
from PIL import Image

import tercet
from tercet.models.families import FAMILIES

PICTURES = [
    "siglip",
    "clip",
    "dinov2",
    "dinov2_with_registers",
    "dinov3_vit",
    "vit",
    "resnet",
    "convnext",
    "convnextv2",
]
SOUNDS = ["whisper", "wav2vec2", "wav2vec2-stable", "ast", "clap", "clap-fused"]


@pytest.fixture(autouse=True)
def _in_fp32(monkeypatch):
    monkeypatch.setenv("TERCET_PRECISION", "fp32")


def texture(seed, width, height):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(7, 9, 3), dtype=np.uint8)).resize(
        (width, height)
    )


def chirps(seed, seconds, rate):
    rng, times = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    wave = np.sin(2 * np.pi * rng.uniform(200, 2000) * times ** rng.uniform(1, 1.5)) * np.sin(
        rng.uniform(2, 40) * times
    )
    return (0.4 * wave + rng.normal(0, 0.01 * 3**seed, len(times))).astype(np.float32)


def assert_agree(ours, theirs):
    """Each row with its own. With the mean taken away too, since a random network's rows are all much alike."""
    assert torch.cosine_similarity(ours, theirs).min() > 0.999
    ours, theirs = (torch.nn.functional.normalize(rows) for rows in (ours, theirs))
    assert torch.cosine_similarity(ours - ours.mean(0), theirs - theirs.mean(0)).min() > 0.99


def test_every_family_is_covered():
    assert {*PICTURES, *SOUNDS, "vjepa2", "videomae", "audio-spectrogram-transformer"} >= set(FAMILIES)


@pytest.mark.parametrize("family", PICTURES)
def test_pictures(family, tmp_path):
    folder, pictures = hub_models.save(family, tmp_path / "model"), []
    for number, size in enumerate([(200, 150), (97, 181), (40, 40)]):
        pictures.append(texture(number, *size))
        pictures[-1].save(tmp_path / f"{number}.png")
    ours = tercet.load(folder).embed(sorted(tmp_path.glob("*.png")), workers=0)
    assert_agree(ours, hub_models.of_pictures(folder, pictures))


@pytest.mark.parametrize(("family", "count", "fps"), [("vjepa2", 16, 4), ("videomae", 4, 7.5)])
def test_videos(family, count, fps, tmp_path):
    folder, paths = hub_models.save(family, tmp_path / "model"), []
    for number in range(3):
        wide = np.asarray(texture(number, 400, 146))
        frames = np.stack([wide[:, 3 * x : 3 * x + 192] for x in range(round(count / fps * 15))])
        paths.append(write_media(tmp_path / f"{number}.mp4", frames, fps=15))
    theirs = [hub_models.of_clip(folder, tercet.read_clip(path, fps=fps).frames[:count]) for path in paths]
    assert_agree(tercet.load(folder).embed(paths, workers=0), torch.cat(theirs))


@pytest.mark.parametrize("family", SOUNDS)
def test_sounds(family, tmp_path):
    folder, rate = hub_models.save(family, tmp_path / "model"), 48000 if "clap" in family else 16000
    # Whisper's own code takes only its full window.
    waves = [chirps(number, 2 if family == "whisper" else 2 - number / 2, rate) for number in range(3)]
    paths = [write_media(tmp_path / f"{n}.wav", sound=w, rate=rate, codec="pcm_f32le") for n, w in enumerate(waves)]
    theirs = torch.cat([hub_models.of_sound(folder, wave) for wave in waves])
    assert_agree(tercet.load(folder).embed(paths, workers=0), theirs)


def test_whisper_hears_a_short_sound_at_its_real_length(tmp_path):
    encoder, lengths = tercet.load(hub_models.save("whisper", tmp_path / "model")), []
    encoder.backbone().register_forward_pre_hook(lambda module, inputs: lengths.append(tuple(inputs[0].shape)))
    for seconds in (0.01, 0.3, 3):
        encoder.embed(write_media(tmp_path / "a.wav", sound=chirps(0, seconds, 16000)), workers=0)
    assert sum(count * frames for count, _, _, frames in lengths) == 10 + 30 + 300


@pytest.mark.parametrize(
    ("family", "prompt"), [("siglip", "a photo of"), ("clip", "a photo of"), ("clap", "this is a sound of")]
)
def test_texts(family, prompt, tmp_path):
    encoder = tercet.load(folder := hub_models.save(family, tmp_path))
    ours = encoder.words(["GreyHeron", "otter", "empty_river bank"], encoder.modalities[0]).vectors
    texts = [f"{prompt} {text}." for text in ("grey heron", "otter", "empty river bank")]
    assert_agree(ours, hub_models.of_texts(folder, texts))


@needs_samples
@pytest.mark.parametrize("name", ["hf/facebook/dinov2-small", "timm/mobilenetv3_large_100.ra_in1k"])
def test_real_weights_on_real_photos(name):
    paths = sorted((DATA / "image/imagenet-fullsize").rglob("*.JPEG"))[::9][:6]
    ours, pictures = from_hub(lambda: tercet.load(name).embed(paths)), [Image.open(p).convert("RGB") for p in paths]
    if name.startswith("hf/"):
        theirs = hub_models.of_pictures(name.removeprefix("hf/"), pictures)
    else:
        model = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        theirs = model(torch.stack(list(map(prepare, pictures)))).detach()
    assert_agree(ours, theirs)
