"""Real files: a flash and a beep that must coincide, and ordinary formats against the ffmpeg command."""

import json

import numpy as np
import pytest
from helpers import DATA, ffmpeg, needs_ffmpeg, needs_samples

import tercet
from tercet.catalog.items import Item, trimmed
from tercet.catalog.scanning import scan
from tercet.loading.corpus import Corpus
from tercet.loading.timing import frame_times
from tercet.media.probe import probe
from tercet.media.render import Box, Shot
from tercet.packing.building import build_pack
from tercet.packing.codec import Format
from tercet.recipes.loading import load_recipe

pytestmark = needs_samples
SYNC = DATA / "sync"
TRUTH = json.loads((SYNC / "truth.json").read_bytes()) if SYNC.is_dir() else {}
USABLE = [name for name, truth in TRUTH.items() if truth["expect"] == "ok"]
FORMATS = [path for path in sorted(DATA.glob("*/formats/**/*.*")) if path.suffix != ".tsv"]
STILLS = [path for path in FORMATS if "image" in path.parts]
RECORDINGS = [path for path in FORMATS if path not in STILLS]


def test_every_status():
    statuses = {file["path"]: file["status"] for file in tercet.check(SYNC)["files"]}
    assert len(statuses) == 30
    assert statuses == {name: truth["expect"] for name, truth in TRUTH.items()}


def check_window(truth, times, frames, start, sound):
    """`frames` is [T, 3, H, W]. Onsets lie within 70 ms of the one event, in an upright picture."""
    [event] = [event for event in truth["events"] if start < event < start + 1]
    white = int((frames.mean((1, 2, 3)) > 200).argmax())
    assert white > 0
    assert abs((times[white - 1] + times[white]) / 2 - event) < 0.07
    assert abs(start + (np.abs(sound) > 0.1).argmax() / 16000 - event) < 0.07
    assert frames.shape[2:] == (truth["height"], truth["width"])
    assert (frames[0, :, 4, 4].argmax(), frames[0, :, 4, -4].argmax()) == (0, 1)


@pytest.mark.parametrize("name", USABLE)
def test_flash_meets_beep_when_read_directly(name):
    for start in [event - lead for event in TRUTH[name]["events"] for lead in (0.2, 0.47, 0.8)]:
        clip = tercet.read_clip(SYNC / name, start, 1)
        check_window(TRUTH[name], start + np.arange(16) / 16, clip.frames.numpy(), start, clip.audio.numpy())


@pytest.mark.parametrize("name", USABLE)
def test_flash_meets_beep_through_the_pack(name):
    [item] = [trimmed(item, ["video"]) for item in scan(SYNC, [Item(name)])]
    shards = build_pack(SYNC, [item], Format.of(load_recipe("crisscross", "paper")))
    for start in [event - lead for event in TRUTH[name]["events"] for lead in (0.2, 0.47, 0.8)]:
        times = frame_times(0, item.end, start, 16, 16)
        with Corpus(SYNC, [item], shards).open(item) as source:
            [frames] = source.pictures([Shot(times, Box(), item.info.width, item.info.height)])
            first = round(start * 16000)
            check_window(TRUTH[name], times, frames.swapaxes(0, 1), first / 16000, source.sound(first, 16000, 16000))


@needs_ffmpeg
@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_recordings_match_ffmpeg(path):
    """Pictures within a mean of 1 of 255, frame for frame; sound to a correlation of 0.99."""
    info = probe(path)
    seconds = min(info.duration, 1.0)
    clip = tercet.read_clip(path, 0, seconds, fps=10)
    if clip.frames is not None and "HDR" not in info.note:  # whose tones the ffmpeg command does not map
        tolerance = 3 if "10bits" in path.name else 1  # FFmpeg's own versions differ by 2.4 on these patterns
        undelayed = "setpts=PTS-STARTPTS," if path.suffix == ".avi" else ""  # ffmpeg shows AVI a frame late
        shown = f"{undelayed}tpad=stop=9:stop_mode=clone,fps=10:round=up:start_time=0,scale={info.width}:{info.height}"
        raw = ffmpeg("-i", path, "-vf", shown, "-frames", len(clip.frames), "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
        theirs = np.frombuffer(raw, np.uint8).reshape(-1, info.height, info.width, 3)
        assert (
            np.abs(clip.frames.permute(0, 2, 3, 1).numpy() - theirs.astype(np.int16)).mean((1, 2, 3)).max() < tolerance
        )
    if clip.audio is not None:
        raw = ffmpeg("-i", path, "-t", 1, "-af", "aresample=16000:async=1:first_pts=0", "-ac", 1, "-f", "f32le", "-")
        theirs = np.frombuffer(raw, np.float32)[: len(clip.audio)]
        ours = clip.audio.numpy()[: len(theirs)]
        assert len(theirs) > 0.95 * len(clip.audio)
        assert np.abs(ours).max() < 1e-4 if np.abs(theirs).max() < 1e-4 else np.corrcoef(ours, theirs)[0, 1] > 0.99


@needs_ffmpeg
@pytest.mark.parametrize("path", STILLS, ids=lambda path: path.name)
def test_pictures_match_ffmpeg(path):
    """Within a mean of 2.5 of 255, once ffmpeg's alpha is laid on white."""
    if "stretched" in probe(path).note:
        pytest.skip("its values use little of their range, which the ffmpeg command does not stretch")
    [ours] = tercet.read_clip(path).frames.permute(0, 2, 3, 1).numpy()
    raw = ffmpeg("-f", "image2pipe", "-i", path, "-frames", 1, "-pix_fmt", "rgba", "-f", "rawvideo", "-")
    theirs = np.frombuffer(raw, np.uint8).reshape(*ours.shape[:2], 4).astype(float)
    alpha = theirs[..., 3:] / 255
    assert np.abs(ours - (theirs[..., :3] * alpha + 255 * (1 - alpha))).mean() < 2.5
