"""`embed`, `search` and `tag`."""

import shutil

import numpy as np
import pytest
import torch
from helpers import counting_frames, tone, write_media
from PIL import Image
from pyarrow import parquet
from sklearn.metrics.pairwise import cosine_similarity
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.index import writing
from tercet.inference import engine, reading


def rows(path, modality=None):
    return [row for row in parquet.read_table(path).to_pylist() if modality in (None, row["modality"])]


def embed(*arguments, **options):
    return tercet.embed(*arguments, workers=0, **options)


@pytest.fixture(scope="module")
def index(joint_run, scenes, tmp_path_factory):
    """Of the clips that the model knows. With so few to learn from, what it makes of others depends on the seed."""
    return embed(joint_run, scenes / "train", tmp_path_factory.mktemp("index") / "train.parquet")["out"]


def test_a_row_is_the_backbone_on_plainly_prepared_windows(run, tmp_path):
    write_media(tmp_path / "data/ramp.mp4", counting_frames(40))
    embed(run, tmp_path / "data", tmp_path / "e.parquet", window=1)
    mean, std = (torch.tensor(values).view(3, 1, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    clips = [tercet.read_clip(tmp_path / "data/ramp.mp4", n + 0.25, 0.5, fps=4).frames[..., :48] for n in range(4)]
    expected = tercet.load(run).backbone("video")((torch.stack(clips).transpose(1, 2) / 255 - mean) / std)
    cosines = cosine_similarity([row["embedding"] for row in rows(tmp_path / "e.parquet")], expected.detach())
    assert cosines.argmax(1).tolist() == [0, 1, 2, 3] and cosines.diagonal().min() > 0.995


def test_whole_files_agree_with_the_encoder_in_every_space(index, joint_run, scenes):
    for modality in ("video", "audio"):
        found, encoder = rows(index, modality), tercet.load(joint_run)
        paths = [scenes / "train" / row["path"] for row in found]
        for column, space in (("embedding", "backbone"), ("facet_round", "facet_round")):
            expected = encoder.embed(paths, modality, space, workers=0)
            assert_close(torch.tensor([row[column] for row in found]), expected, atol=1e-3, rtol=1e-3)


def test_short_soundless_and_broken_files(run, tmp_path):
    write_media(tmp_path / "d/both.mp4", counting_frames(54), tone(5.3))
    write_media(tmp_path / "d/blink.mp4", counting_frames(2))
    write_media(tmp_path / "d/hush.wav", sound=tone(3.2, level=0))
    Image.new("RGB", (40, 30), "red").save(tmp_path / "d/still.png")
    (tmp_path / "d/broken.mp4").write_bytes(b"nonsense")
    result = embed(run, tmp_path / "d", tmp_path / "e.parquet", window=2)
    grid = [(0, 2), (2, 4), (4, 5.4)]
    assert [(r["path"], r["modality"], r["start"], round(r["end"], 1)) for r in rows(tmp_path / "e.parquet")] == [
        ("blink.mp4", "video", 0, 0.2),
        *(("both.mp4", modality, *cell) for modality in ("video", "audio") for cell in grid),
        ("hush.wav", "audio", 0, 2),
        ("hush.wav", "audio", 2, 3.2),
        ("still.png", "image", 0, 0),
    ]
    assert [entry["path"] for entry in result["skipped_files"]] == ["broken.mp4"]


def test_it_resumes_and_then_does_only_what_changed(run, own_scenes, tmp_path, monkeypatch):
    data, out, read, calls = own_scenes / "val", tmp_path / "e.parquet", engine.read_job, []

    def interrupted(*arguments):
        if len(calls) == 3:
            raise KeyboardInterrupt
        calls.append(1)
        return read(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "read_job", interrupted)
        patch.setattr(reading, "_VALUES_PER_JOB", 100_000)
        patch.setitem(engine._VALUES_PER_PASS, "cpu", 1)
        patch.setattr(writing, "_ROWS_PER_PART", 5)
        embed(run, data, out, window=1)
    assert 0 < embed(run, data, out, window=1)["embedded"] < 12
    shutil.copy(own_scenes / "train/fan/fan-000.mp4", data / "ball/ball-005.mp4")
    shutil.copy(own_scenes / "train/fan/fan-001.mp4", data / "new.mp4")
    (data / "tram/tram-006.mp4").unlink()
    data = data.rename(tmp_path / "moved")
    assert embed(run, data, out, window=1, prune=True)["embedded"] == 2
    embed(run, data, tmp_path / "fresh.parquet", window=1)
    kept, fresh = (
        sorted(rows(path), key=lambda row: list(row.values())[:3]) for path in (out, tmp_path / "fresh.parquet")
    )
    np.testing.assert_allclose([r["embedding"] for r in kept], [r["embedding"] for r in fresh], atol=1e-4)
    assert not list(tmp_path.glob(".e.parquet*"))


def test_another_index_is_never_overwritten(index, run, joint_run, scenes):
    for arguments, options, message in (
        ((run, scenes / "train"), {}, "another model"),
        ((joint_run, scenes / "train"), {"window": 1}, "another --window"),
        ((joint_run, scenes / "val"), {}, "other data"),
    ):
        with pytest.raises(TercetError, match=message):
            embed(*arguments, index, **options)


@pytest.mark.parametrize(("by", "among", "column"), [("video", "video", "embedding"), ("audio", "video", "cross")])
def test_search_ranks_by_cosine(index, joint_run, scenes, by, among, column):
    query, found = scenes / "train/siren/siren-000.mp4", rows(index, among)
    vector = tercet.load(joint_run).embed(query, by, "backbone" if column == "embedding" else column)
    cosines = cosine_similarity(vector, [row[column] for row in found])[0]
    results = tercet.search(index, query, by=by, modality=among, top=3)["results"]
    assert [r["path"] for r in results] == [found[n]["path"] for n in np.argsort(-cosines)[:3]]
    assert results[0]["score"] == pytest.approx(cosines.max(), abs=1e-4) and results[0]["path"].startswith("siren")


def test_search_by_text(index):
    assert [tercet.search(index, word, top=1)["results"][0]["path"].split("/")[0] for word in ("fan", "bell")] == [
        "fan",
        "bell",
    ]


def test_what_a_model_cannot_answer(index, run, mufi_run, scenes, tmp_path):
    clip, plain = scenes / "val/fan/fan-005.mp4", embed(run, scenes / "val/fan", tmp_path / "e.parquet")["out"]
    for arguments, options, message in (
        ((plain, "a fan"), {}, "no label space"),
        ((index, clip), {"run": run}, "made by another model"),
        ((index, "missing.mp4"), {}, "does not exist"),
        ((clip, clip), {}, "not a Parquet file"),
        ((embed(mufi_run, clip, tmp_path / "m.parquet")["out"], clip), {"by": "audio"}, "no 'audio' encoder"),
    ):
        with pytest.raises(TercetError, match=message):
            tercet.search(*arguments, **options)


def test_an_index_moves_with_its_run_and_data_or_without_them(run, scenes, tmp_path):
    shutil.copytree(run, tmp_path / "a/run")
    shutil.copytree(scenes / "val/fan", tmp_path / "a/data")
    embed(tmp_path / "a/run", tmp_path / "a/data", tmp_path / "a/e.parquet")
    index, clip = (tmp_path / "a").rename(tmp_path / "b") / "e.parquet", scenes / "val/fan/fan-006.mp4"
    assert tercet.search(index, clip)["root"] == str(tmp_path / "b/data")
    (tmp_path / "b/data").rename(tmp_path / "c")
    assert tercet.search(index, clip)["results"][0]["path"] == "fan-006.mp4"
    with pytest.raises(TercetError, match="Give --data"):
        tercet.search(index, clip, page=tmp_path / "page.html")
    tercet.search(index, clip, page=tmp_path / "page.html", data=tmp_path / "c")
    assert (tmp_path / "page.html").read_text().count("<video") == 3


@pytest.mark.parametrize(("protocol", "modality"), [("svm", "video"), ("logistic", "both")])
def test_a_saved_probe_tags_as_it_scored(run, scenes, tmp_path, protocol, modality):
    options = {"protocol": protocol, "modality": modality, "set": {"sweep": [0.1]}, "control": False, "workers": 0}
    result = tercet.evaluate(run, scenes, out=tmp_path / "probe", **options)
    matrix = np.zeros((6, 6), int)
    for file in tercet.tag(tmp_path / "probe", scenes / "val", workers=0)["files"]:
        matrix[tuple(map(result["classes"].index, (file["path"].split("/")[0], file["labels"][0]["label"])))] += 1
    assert matrix.tolist() == result["confusion"]


def test_a_handful_of_examples_labels_the_rest(joint_run, own_scenes, tmp_path):
    data = own_scenes / "train"
    lines = [f"{path.name},={path.parent.name}" for path in sorted(data.glob("[bs]*/*-00[012].mp4"))]
    (tmp_path / "few.csv").write_text("\n".join(["path,label", *lines]))
    options = {"protocol": "logistic", "modality": "audio", "set": {"sweep": [0.1]}, "control": False, "workers": 0}
    for _ in range(2):  # as after labelling more files
        tercet.evaluate(joint_run, data, labels=tmp_path / "few.csv", out=tmp_path / "probe", **options)
    files = tercet.tag(tmp_path / "probe", data, top=1, out=tmp_path / "tags.csv", workers=0)["files"]
    assert np.mean([f["path"].startswith(f["labels"][0]["label"][1:]) for f in files if f["path"][0] in "bs"]) > 0.7
    assert ",'=ball," in (tmp_path / "tags.csv").read_text()
    with pytest.raises(TercetError, match="no receipt"):
        tercet.tag(tmp_path / "probe", data, out=tmp_path / "few.csv")


def test_tag_gives_each_facet_or_ranks_words(mufi_run, run, scenes):
    clip = scenes / "val/fan/fan-005.mp4"
    own = tercet.tag(mufi_run, clip)["files"][0]["labels"]
    assert [e["score"] for e in own] == sorted((e["score"] for e in own), reverse=True)
    words = tercet.tag(mufi_run, clip, labels="tram, shaker")["files"][0]["labels"]
    assert {e["label"]: e["score"] for e in words} == pytest.approx(
        {e["label"]: e["score"] for e in own if e["facet"] == "square"}, abs=1e-3
    )
    with pytest.raises(TercetError, match="no labels"):
        tercet.tag(run, clip)
