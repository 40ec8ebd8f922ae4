"""Test data stays out of training, and scores mean what they say."""

import shutil

import numpy as np
import pytest
from helpers import QUICK, tone, touch, write_media
from hypothesis import given
from hypothesis import strategies as st

import tercet
from tercet.catalog.items import TRAIN, Catalog, Item
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import folds, held_out, roles_in, set_aside
from tercet.media.info import Info
from tercet.recipes.loading import load_recipe
from tercet.runs.folder import RunFolder

RECIPE = load_recipe("crisscross", "tiny")
FILES = st.lists(st.tuples(st.integers(1, 40), st.sampled_from(["", "", *"abcdefghijkl"]), st.sampled_from("xyz")))


def evaluate(run, data, **options):
    return tercet.evaluate(run, data, **{"workers": 0, "control": False, "set": ["windows=2"]} | options)


def straddles(one, other):
    return {item.fingerprint for item in one} & {item.fingerprint for item in other}


@given(FILES.filter(len))
def test_no_split_divides_copies_or_a_group(files):
    info = Info("ok", "", 3.0, 64, 48, 0.0, 3.0, True)
    items = [
        Item(f"{n}.mp4", (label,), group=group, end=3.0, fingerprint=content, info=info)
        for n, (content, group, label) in enumerate(files)
    ]
    group_of = {item.path: item.group for item in items}
    kept = {item.path for item in set_aside(items, RECIPE)[1]}
    for sides in (
        held_out(items, 0.3),
        folds(items, 3),
        roles_in(Catalog(None, items), "held-out").tolist(),
    ):
        for key in (lambda item: item.fingerprint, lambda item: item.group or item.path):
            assert len({(key(item), side) for item, side in zip(items, sides, strict=True)}) == len({*map(key, items)})
    train, held = set_aside(items, RECIPE)
    assert not straddles(train, held)
    assert not {group_of[item.path] for item in train} & {group_of[path] for path in kept} - {""}


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("train", "dev"),
        ("train", "holdout"),
        ("seg_train", "seg_test"),
        ("train_imgs", "test_img"),
        ("Training", "Held-Out"),
        ("train", "pruefung"),
    ],
)
def test_a_folder_beside_train_is_no_class_and_is_not_trained_on(tmp_path, train, other):
    touch(tmp_path, *(f"{part}/{label}/a.jpg" for part in (train, other) for label in ("cat", "dog")))
    items = open_catalog(tmp_path).items
    assert {item.labels for item in items} == {("cat",), ("dog",)}
    assert {item.path.partition("/")[0] for item in items if item.roles == (TRAIN,)} == {train}


def test_classes_may_sound_like_splits(tmp_path):
    touch(tmp_path, *(f"{label}/a.jpg" for label in ("bus", "car", "test_track", "train")))
    assert {(len(item.labels), item.roles) for item in open_catalog(tmp_path).items} == {(1, (TRAIN,))}


def test_leaked_test_files_are_left_out_of_the_score(run, own_scenes):
    clean = evaluate(run, own_scenes)
    for number in range(5):  # with the wrong label, so that they would lower it
        shutil.copy(own_scenes / f"train/fan/fan-00{number}.mp4", own_scenes / f"val/ball/copy-{number}.mp4")
    result = evaluate(run, own_scenes)
    assert (result["top1"], result["items"], result["left_out"]) == (clean["top1"], 12, 5)
    assert evaluate(run, own_scenes, set=["windows=2", "leaks=keep"])["items"] == 17


def test_a_folder_without_a_split_is_scored_on_files_that_pretraining_held_out(scenes, tmp_path):
    tercet.pretrain(scenes / "train", tmp_path / "run", steps=1, workers=0, **QUICK)
    held = RunFolder(tmp_path / "run").read_plan().held_out
    result = evaluate(tmp_path / "run", scenes / "train")
    assert (result["items"], result["leaked_files"]) == (len(held), [])


def test_a_reencoded_test_clip_is_not_trained_on_by_default(own_scenes, tmp_path):
    clip = tercet.read_clip(own_scenes / "val/tram/tram-005.mp4", 0.5, 2.5, fps=10)
    write_media(own_scenes / "train/tram/leak.mp4", clip.frames.permute(0, 2, 3, 1).numpy(), clip.audio.numpy())
    result = tercet.pretrain(own_scenes, tmp_path / "run", steps=1, workers=0, **QUICK)
    assert [row["path"] for row in result["duplicates"]] == ["train/tram/leak.mp4"]


@pytest.mark.parametrize("protocol", ["logistic", "svm"])
@pytest.mark.parametrize(("separable", "low", "high"), [(True, 0.9, 1.0), (False, 0.5, 0.72)])
def test_a_probe_is_as_sure_as_it_is_right(run, tmp_path, protocol, separable, low, high):
    pitches = np.r_[np.linspace(200, 400, 20), np.linspace(2000, 4000, 20)]
    for number, hz in enumerate(pitches if separable else np.random.default_rng(0).permutation(pitches)):
        write_media(tmp_path / f"tones/{'low' if number < 20 else 'high'}/{number}.wav", sound=tone(1, hz=hz))
    evaluate(run, tmp_path / "tones", protocol=protocol, out=tmp_path / "probe")
    files = tercet.tag(tmp_path / "probe", tmp_path / "tones", top=1, workers=0)["files"]
    assert low <= np.mean([file["labels"][0]["score"] for file in files]) <= high


def test_a_run_that_ends_nearly_collapsed_is_told_so(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("tercet.train.health.spread", lambda z: 0.03)
    options = QUICK | {"report": True, "set": {"optimiser.lr": 1e-9}}
    result = tercet.pretrain(scenes, tmp_path / "run", steps=10, workers=0, **options)
    assert result["verdict"]["summary"].startswith("It collapsed")
    assert "Train for longer" not in (tmp_path / "run/report.html").read_text()
