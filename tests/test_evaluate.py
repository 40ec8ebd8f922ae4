import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import counting_frames, printed, tone, write_media
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import tercet
from tercet import TercetError
from tercet.cli import text
from tercet.errors import MediaError
from tercet.loading.corpus import Store
from tercet.models.pooling import pooled
from tercet.models.registry import build_backbone
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import load_recipe

FEW = ["windows=2", "train_windows=2", "train.steps=6"]


def evaluate(run, data, **options):
    return tercet.evaluate(run, data, **{"workers": 0, "device": "cpu", "set": FEW} | options)


@pytest.fixture
def opened(monkeypatch):
    """How often each file is opened for decoding."""
    counts, original = Counter(), Store.open

    def counting(self, item):
        counts[item.path] += 1
        return original(self, item)

    monkeypatch.setattr(Store, "open", counting)
    return counts


def test_knn_and_retrieval_match_scikit_learn_on_the_embeddings(run, scenes):
    (x, y), (tests, truth) = (
        (tercet.load(run).embed(paths, "audio").numpy(), np.array([path.parent.name for path in paths]))
        for paths in (sorted(scenes.glob(f"{part}/*/*")) for part in ("train", "val"))
    )
    vote = KNeighborsClassifier(20, weights=lambda d: np.exp(-d / 0.07), metric="cosine").fit(x, y)
    result = json.loads(printed("evaluate", run, scenes, "--protocol=knn", "--modality=audio", "--json"))
    assert result["top1"] == pytest.approx(100 * vote.score(tests, truth))
    assert result["ci95"][0] <= result["top1"] <= result["ci95"][1] and 0 <= result["untrained_top1"] <= 100
    assert (result["items"], result["skipped"], result["warnings"]) == (12, 0, [])
    assert np.trace(result["confusion"]) / 0.12 == pytest.approx(np.mean(list(result["per_class"].values())))
    right = y[NearestNeighbors(n_neighbors=20, metric="cosine").fit(x).kneighbors(tests)[1]] == truth[:, None]
    recalls = evaluate(run, scenes, protocol="retrieval", set=[])["metrics"]
    assert [recalls[f"audio_to_audio R@{k}"] for k in (1, 5, 20)] == pytest.approx(
        [100 * right[:, :k].any(1).mean() for k in (1, 5, 20)]
    )
    assert {"R@1", "video_to_audio R@5", "audio_to_video R@20"} <= set(recalls)


@pytest.mark.parametrize("protocol", ["knn", "svm", "logistic"])
def test_fused_probes_beat_chance(run, scenes, protocol):
    result = evaluate(run, scenes, protocol=protocol, modality="both")
    assert result["top1"] > 33 and result["intervals"].keys() == result["untrained_metrics"].keys()
    assert result["metrics"].get("top1_best_of_sweep_on_test", 100) >= result["top1"]
    assert f"{result['top1']:.1f}" in text.evaluate(result)


def test_the_cost_is_chosen_without_the_test_labels(run, own_scenes):
    honest = evaluate(run, own_scenes, protocol="logistic", modality="audio", control=False)
    folders = sorted((own_scenes / "val").iterdir())
    for folder, other in zip(folders, folders[1:] + folders[:1], strict=True):
        for path in folder.glob(f"{folder.name}-*"):
            path.rename(other / path.name)
    shuffled = evaluate(run, own_scenes, protocol="logistic", modality="audio", control=False)
    assert shuffled["chosen"] == honest["chosen"] and shuffled["top1"] < honest["top1"] - 30


def test_features_are_decoded_once_and_never_served_stale(run, own_scenes, tmp_path, opened, cache):
    before = evaluate(run, own_scenes, modality="audio")
    assert {count for path, count in opened.items() if path.startswith("val")} == {1}
    opened.clear()
    for protocol in ("logistic", "retrieval"):
        evaluate(run, own_scenes, protocol=protocol, modality="audio", set=FEW[:1])
    assert not opened
    for path in own_scenes.glob("val/*/*"):
        write_media(path, sound=tone(2))
    assert evaluate(run, own_scenes, modality="audio")["top1"] == pytest.approx(100 / 6) != before["top1"]
    tercet.pretrain(tmp_path / "scenes", shutil.copytree(run, tmp_path / "run"), recipe=run / "recipe.yaml", steps=5)
    opened.clear()
    evaluate(tmp_path / "run", own_scenes, modality="audio")
    assert len(opened) == 42


def test_leaks_and_skips_are_reported(run, own_scenes):
    shutil.copy(own_scenes / "train/fan/fan-000.mp4", own_scenes / "val/fan/copy.mp4")
    (own_scenes / "val/fan/empty.mp4").touch()
    result = evaluate(run, own_scenes)
    assert "1 test files are also in the training part" in result["warnings"][0]
    assert result["skipped_files"] == [{"path": "val/fan/empty.mp4", "cause": "the file is empty"}]
    assert "6 items were set aside" in evaluate(run, own_scenes / "train")["warnings"][0]
    (own_scenes / "train").rename(own_scenes / "test")
    (own_scenes / "val").rename(own_scenes / "train")
    assert "23 test files were used to train this model" in " ".join(evaluate(run, own_scenes)["warnings"])


def test_stretches_of_a_long_recording_with_folds_and_several_labels(run, tmp_path):
    pitches = [300, 3000] * 6
    write_media(tmp_path / "long.wav", sound=np.concatenate([tone(3, hz=hz + n) for n, hz in enumerate(pitches)]))
    rows = [f"long.wav,{hz},{n // 4},{3 * n},{3 * n + 3}" for n, hz in enumerate(pitches)]
    (tmp_path / "one.csv").write_text("\n".join(["path,label,fold,start,end", *rows]))
    result = evaluate(run, tmp_path / "one.csv")
    assert (result["top1"], result["modality"], [split["test"] for split in result["splits"]]) == (
        100,
        "audio",
        [4] * 3,
    )
    (tmp_path / "two.csv").write_text((tmp_path / "one.csv").read_text().replace(",300,", ",low;hum,"))
    for protocol in ("svm", "linear"):
        result = evaluate(run, tmp_path, labels=tmp_path / "two.csv", protocol=protocol, split=0, control=False)
        assert (result["top1"], result["metrics"]["mAP"]) == (None, 100)


@pytest.mark.parametrize("protocol", ["linear", "finetune"])
def test_a_trained_classifier_is_a_run_that_loads_and_predicts(run, scenes, tmp_path, protocol):
    options = {"protocol": protocol, "modality": "audio", "out": tmp_path / "tuned", "control": protocol == "linear"}
    result = evaluate(run, scenes, set=["train.steps=40"], **options)
    encoder, paths = tercet.load(tmp_path / "tuned"), sorted(scenes.glob("val/*/*"))
    tagged = tercet.tag(tmp_path / "tuned", scenes / "val")["files"]
    right = [file["path"].startswith(file["labels"][0]["label"] + "/") for file in tagged]
    assert result["top1"] == pytest.approx(100 * np.mean(right)) and result["top1"] > 50
    unchanged = torch.equal(encoder.embed(paths[0]), tercet.load(run).embed(paths[0], "audio"))
    assert unchanged == (protocol == "linear")
    assert evaluate(run, scenes, set=["train.steps=40"], **options) == result
    with pytest.raises(TercetError, match="different recipe"):
        evaluate(run, scenes, set=["train.steps=40", "dropout=0.5"], **options)


@pytest.mark.parametrize(("preset", "more"), [("crisscross-ucf101-32", []), ("mufi", ["sweep=[0.01,0.02]"])])
def test_the_papers_fine_tuning_runs(run, scenes, preset, more):
    small = ["picture.size=32", "windows=2", "train.steps=2", "train.batch_size=4", *more]
    result = evaluate(run, scenes, protocol="finetune", preset=preset, classes="ball,fan", control=False, set=small)
    assert (result["items"], len(result["chosen"])) == (4, len(more))


@pytest.mark.parametrize(
    ("preset", "protocol", "sizes"),
    [
        ("crisscross-ucf101-8", "svm", {"video": 8192}),
        ("crisscross-esc50-2s", "svm", {"audio": 4608}),
        ("crisscross-esc50-5s", "svm", {"audio": 10752}),
        ("crisscross-dcase", "linear", {"audio": 1536}),
        ("crisscross-fusion", "svm", {"video": 2048, "audio": 2048}),
    ],
)
def test_the_papers_pooling_gives_their_sizes(preset, protocol, sizes):
    settings = load_evaluation(protocol, preset, [])
    recipe = settings.applied_to(load_recipe("crisscross", "paper"))
    for modality, size in sizes.items():
        with torch.device("meta"):
            backbone = build_backbone(recipe.picture if modality == "video" else recipe.sound)
            x = torch.zeros(2, *recipe.input_shape(modality))
            assert pooled(backbone, settings.pool[modality], x).shape == (2, size)


def test_pictures_and_frame_folders_with_a_timm_model(tmp_path, monkeypatch):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))
    lines = {"train": [], "validation": []}
    for number in range(12):
        colour, part = ["red", "blue"][number % 2], "train" if number < 8 else "validation"
        lines[part].append(f"{number};{colour}")
        for path in (f"pictures/{part}/{colour}/{number}.png", f"frames/{number}/1.jpg", f"frames/{number}/2.jpg"):
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (40 + number, 30), colour).save(tmp_path / path)
    for number in range(12):
        for frame in range(3, 8):
            shutil.copy(tmp_path / f"frames/{number}/1.jpg", tmp_path / f"frames/{number}/{frame}.jpg")
    for part, rows in lines.items():
        (tmp_path / f"frames/something-something-v1-{part}.csv").write_text("\n".join(rows))
    for data, modality in (("pictures", "image"), ("frames", "video")):
        result = evaluate("timm/resnet10t.c3_in1k", tmp_path / data, set=["picture.size=32", "windows=2"])
        assert (result["top1"], result["items"], result["modality"]) == (100, 4, modality)
    tuned = evaluate(
        "timm/resnet10t.c3_in1k", tmp_path / "pictures", protocol="finetune", set=["picture.size=32", *FEW]
    )
    assert tuned["items"] == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "kn"}, "Did you mean 'knn'"),
        ({"modality": "sound"}, "no modality 'sound'"),
        ({"preset": "mufi"}, "no settings for knn"),
        ({"split": "7"}, "no split '7'"),
        ({"set": ["picture.frame=4"]}, "Did you mean 'frames'"),
        ({"out": "somewhere"}, "knn trains none"),
    ],
)
def test_mistakes(run, scenes, options, message):
    with pytest.raises(TercetError, match=message):
        evaluate(run, scenes, **options)


def test_unlabelled_data_and_unknown_models(run, tmp_path):
    write_media(tmp_path / "a.mp4", counting_frames(10))
    with pytest.raises(TercetError, match="has no labels"):
        evaluate(run, tmp_path)
    with pytest.raises(TercetError, match="Did you mean 'resnet18'"):
        evaluate("timm/resnett18", tmp_path)


def test_a_file_that_failed_once_is_skipped_then_and_read_the_next_time(run, own_scenes, monkeypatch):
    original = Store.open

    def failing(self, item):
        if item.path == "val/fan/fan-005.mp4":
            raise MediaError("the share is away")
        return original(self, item)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "open", failing)
        assert [evaluate(run, own_scenes)[key] for key in ("items", "skipped")] == [11, 1]
    evaluate(run, own_scenes, control=False)
    after = evaluate(run, own_scenes)
    assert (after["items"], after["skipped"]) == (12, 0)


def test_thumbnails_are_not_scored_as_videos(run, own_scenes):
    for path in list(own_scenes.rglob("*.mp4")):
        Image.new("RGB", (16, 16)).save(path.with_suffix(".jpg"))
    result = evaluate(run, own_scenes, control=False)
    assert (result["items"], result["skipped"], result["modality"]) == (12, 42, "video")
