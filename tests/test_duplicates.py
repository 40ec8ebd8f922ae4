import csv
import shutil

import numpy as np
import pytest
from helpers import DATA, QUICK, needs_samples, tone, write_media
from PIL import Image, ImageDraw

import tercet
from tercet.catalog.duplicates import _Index, source_id


def reencoded(source, target, start=0.73, seconds=2.5):
    frames = tercet.read_clip(source, start, seconds, fps=10).frames.permute(0, 2, 3, 1).numpy()
    return write_media(target, np.stack([Image.fromarray(frame).resize((64, 54)) for frame in frames]))


def pairs(data, other):
    return {(p["path"], p["other"]): p["cause"] for p in tercet.check(data, duplicates=other, workers=0)["duplicates"]}


def test_a_trimmed_rescaled_copy_is_found_and_nothing_else(scenes, tmp_path):
    reencoded(scenes / "val/tram/tram-005.mp4", tmp_path / "cut.mp4")
    shutil.copy(scenes / "val/fan/fan-006.mp4", tmp_path / "same.mp4")
    write_media(tmp_path / "black.mp4", np.zeros((20, 48, 64, 3), np.uint8))
    assert pairs(tmp_path, scenes) == {
        ("cut.mp4", "val/tram/tram-005.mp4"): "the same content",
        ("same.mp4", "val/fan/fan-006.mp4"): "the same bytes",
    }
    assert pairs(scenes, scenes) == {}


@pytest.mark.parametrize("size", [16, 5])
def test_one_fixed_camera_does_not_make_clips_duplicates(tmp_path, size):
    scene = np.asarray(
        Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((96, 72))
    )
    for name, top in (("high", 8), ("low", 44)):
        frames = np.stack([scene] * 30)
        for number, frame in enumerate(frames):
            frame[top : top + size, 2 * number : 2 * number + size] = 255
        write_media(tmp_path / f"{name}.mp4", frames)
    reencoded(tmp_path / "low.mp4", tmp_path / "again.mp4", 0.3, 2)
    assert list(pairs(tmp_path, tmp_path)) == [("again.mp4", "low.mp4")]


def test_long_recordings_that_differ_in_one_second_are_not_the_same(tmp_path):
    for hz in (440, 880):
        write_media(
            tmp_path / f"{hz}.wav", sound=np.concatenate([tone(73, level=0), tone(1, hz=hz), tone(76, level=0)])
        )
    assert pairs(tmp_path, tmp_path) == {}


def test_pictures_that_differ_in_a_small_thing_or_in_colour_are_not_the_same(tmp_path):
    scene = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)).resize((640, 480))
    scene.save(tmp_path / "20240517_08_15_30.jpg")
    scene.resize((320, 240)).save(tmp_path / "smaller.jpg", quality=70)
    ImageDraw.Draw(scene).ellipse((300, 300, 380, 360), "saddlebrown")
    scene.save(tmp_path / "20240517_08_40_55.jpg")
    for colour in ("red", "green", "blue"):
        ImageDraw.Draw(shape := Image.new("RGB", (96, 96), "white")).rectangle((20, 30, 60, 80), colour)
        shape.save(tmp_path / f"{colour}.png")
    assert list(pairs(tmp_path, tmp_path)) == [("20240517_08_15_30.jpg", "smaller.jpg")]


def test_one_title_card_with_other_sound_is_not_the_same(tmp_path):
    rng = np.random.default_rng(0)
    card = np.stack([Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((96, 72))] * 40)
    first, second = rng.normal(0, 0.1, (2, 64000)).astype(np.float32)
    for name, sound in (("a", first), ("b", second), ("cut", first[8000:])):
        write_media(tmp_path / f"{name}.mp4", card[: len(sound) // 1600], sound)
    assert list(pairs(tmp_path, tmp_path)) == [("a.mp4", "cut.mp4")]


@needs_samples
def test_different_words_from_one_mouth_are_not_the_same():
    assert pairs(DATA / "video/lips/val", DATA / "video/lips/val") == {}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a/W_BXQn8KFc4.mp4", "W_BXQn8KFc4"),
        ("W_BXQn8KFc4_000010_000020.mp4", "W_BXQn8KFc4"),
        ("v_Archery_g01_c02.avi", "v_Archery_g01"),
        *((f"{name}.mp4", "") for name in ("Stand_10_10", "video_00004", "IMG_2024010", "myHoliday04", "cam1A_00010")),
        ("20240517_08_15_30.mp4", ""),
    ],
)
def test_source_ids(name, expected):
    assert source_id(name) == expected


def test_candidates_stay_few_however_many_files_there_are():
    rng = np.random.default_rng(0)
    files = list(rng.standard_normal((3000, 10, 64)).astype(np.float16))
    index = _Index(files + [files[0]] * 500)
    assert {file for file, _, _ in index.anchors(files[7] + 0.05 * files[8])} == {7}
    assert len(list(index.anchors(files[0]))) <= 48


def test_pretraining_leaves_duplicates_out_and_lists_them(own_scenes, tmp_path):
    shutil.copytree(own_scenes / "val", tmp_path / "test")
    shutil.rmtree(own_scenes / "val")
    reencoded(tmp_path / "test/tram/tram-005.mp4", own_scenes / "train/tram/leak.mp4")
    options = QUICK | {"steps": 1, "set": {"sound": None, "train.hold_out": 0}, "workers": 0}
    result = tercet.pretrain(own_scenes, tmp_path / "run", exclude=[tmp_path / "test"], **options)
    [row] = csv.DictReader((tmp_path / "run/duplicates.csv").read_text().splitlines())
    assert result["items"] == 30 and row["path"].endswith("leak.mp4") and row["other"].endswith("tram-005.mp4")


@needs_samples
def test_real_originals_are_found_by_content(tmp_path):
    originals = sorted((DATA / "video/originals/msvd").iterdir())
    for number, path in enumerate(originals):  # under names that give nothing away
        shutil.copy(path, tmp_path / f"{number}.avi")
    assert set(pairs(tmp_path, DATA / "video/msvd/YouTubeClips")) == {
        (f"{number}.avi", f"{path.stem}.mp4") for number, path in enumerate(originals)
    }
