"""MODEL means the same in every command."""

import json
import os
import shutil
import subprocess
import sys
import time

import hub_models
import huggingface_hub
import numpy as np
import pytest
import torch
from helpers import QUICK, command, printed, tone, write_media
from huggingface_hub import errors
from PIL import Image
from pyarrow import parquet
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.encoders import auto, from_transformers, precision
from tercet.runtime import cache as store


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    families = ("clip", "siglip", "vit", "resnet", "whisper", "clap", "ast")
    return {name: hub_models.save(name, folder / name) for name in families}


def rows(index):
    return parquet.read_table(index).to_pylist()


def test_words_rank_files_and_labels_as_the_library_does(hub, pictures, tmp_path):
    files = sorted((pictures / "val").rglob("*.jpg"))
    seen = hub_models.of_pictures(hub["clip"], [Image.open(path) for path in files])
    said = hub_models.of_texts(hub["clip"], ["a photo of fan.", "a photo of red ball."])
    cosines = torch.cosine_similarity(seen[:, None], said, 2)
    index = tercet.embed(hub["clip"], pictures / "val", tmp_path / "e.parquet", workers=0)["out"]
    found = {row["path"]: row["score"] for row in tercet.search(index, "fan", top=99)["results"]}
    names = [path.relative_to(pictures / "val").as_posix() for path in files]
    assert [found[name] for name in names] == pytest.approx(cosines[:, 0].tolist(), abs=0.01)
    tagged = tercet.tag(hub["clip"], pictures / "val", labels="fan,RedBall", workers=0)["files"]
    scores = [next(entry["score"] for entry in file["labels"] if entry["label"] == "fan") for file in tagged]
    assert scores == pytest.approx((cosines * np.exp(2.6592)).softmax(1)[:, 0].tolist(), abs=0.03)


def test_a_search_by_words_loads_only_the_text_tower_and_only_once(hub, pictures, tmp_path, monkeypatch):
    index = tercet.embed(hub["siglip"], pictures / "val/fan", tmp_path / "e.parquet", workers=0)["out"]
    monkeypatch.setattr(from_transformers.TransformersEncoder, "load_tower", None)
    first = tercet.search(index, "a fan")["results"]
    script = f"import sys, tercet; print(tercet.search({index!r}, 'a fan')['results'], 'transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == f"{first} False\n"


def test_a_pair_has_each_sides_rows_and_moves_with_its_index(hub, run, scenes, tmp_path):
    picture, sound = (shutil.copytree(each, tmp_path / "a" / name) for each, name in ((run, "c++"), (hub["clap"], "b")))
    clip = scenes / "val/fan/fan-005.mp4"
    tercet.embed(f"{picture}+{sound}", scenes / "val/fan", tmp_path / "a/e.parquet", workers=0)
    index = (tmp_path / "a").rename(tmp_path / "moved") / "e.parquet"
    for row, model in zip(rows(index), (run, hub["clap"]), strict=False):
        assert_close(torch.tensor(row["embedding"]), tercet.load(model).embed(clip)[0], atol=1e-3, rtol=1e-3)
    assert tercet.search(index, "a hum")["modality"] == "audio"
    assert tercet.search(index, clip)["results"][0]["score"] == pytest.approx(1)
    with pytest.raises(TercetError, match="has no picture side"):
        tercet.load(f"{hub['whisper']}+{hub['clip']}")


def test_words_look_among_the_rows_that_there_are_and_name_the_others(hub, scenes, tmp_path):
    model, index = f"{hub['clip']}+{hub['clap']}", tmp_path / "e.parquet"
    write_media(tmp_path / "d/a.wav", sound=tone(1))
    tercet.embed(model, tmp_path / "d", index, workers=0)
    assert [tercet.search(index, "a hum")[key] for key in ("modality", "not_searched")] == ["audio", None]
    shutil.copy(scenes / "val/fan/fan-005.mp4", tmp_path / "d")
    tercet.embed(model, tmp_path / "d", index, workers=0)
    assert "--modality audio" in printed("search", index, "a hum")


@pytest.mark.parametrize(("family", "protocol"), [("vit", "logistic"), ("whisper", "svm"), ("whisper", "linear")])
def test_a_classifier_on_a_download_stands_alone(hub, family, protocol, scenes, tmp_path):
    model = shutil.copytree(hub[family], tmp_path / "private-model")
    settings = {"train.steps": 20} if protocol == "linear" else {"sweep": [0.1], "train_windows": 0}
    result = tercet.evaluate(model, scenes, protocol=protocol, out=tmp_path / "probe", set=settings, workers=0)
    shutil.rmtree(model)
    files = tercet.tag(tmp_path / "probe", scenes / "val", workers=0)["files"]
    right = [file["path"].startswith(file["labels"][0]["label"]) for file in files]
    assert result["top1"] == pytest.approx(100 * np.mean(right)) and result["untrained_top1"] is None
    assert b"private-model" not in (tmp_path / "probe/model.safetensors").read_bytes()


def test_a_run_starts_from_a_pair_of_downloads(hub, scenes, tmp_path):
    start, clip = f"{hub['vit']}+{hub['whisper']}", scenes / "val/fan/fan-005.mp4"
    options = QUICK | {"recipe": "tercet", "set": {"optimiser.lr": 0, "picture.frames": 1}, "workers": 0}
    tercet.pretrain(scenes, tmp_path / "run", init=start, steps=2, **options)
    for modality in ("video", "audio"):
        ours, theirs = (tercet.load(model).embed(clip, modality) for model in (tmp_path / "run", start))
        assert torch.cosine_similarity(ours, theirs) > 0.99


def test_a_model_that_reads_words_can_teach(hub, facets, language, tmp_path):
    settings = {"method.language": {"model": str(language), "dimensions": 16, "background": False}}
    options = QUICK | {"recipe": "tercet", "set": settings, "steps": 2, "workers": 0}
    teachers = dict.fromkeys(facets, hub["clip"])
    tercet.pretrain(out=tmp_path / "run", facet=facets, teacher=teachers, **options)
    logged = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert logged["inter_facet_video"] > 0
    for other, message in (("nowhere", "no model at"), (hub["siglip"], "has changed")):
        with pytest.raises(TercetError, match=message):
            tercet.pretrain(
                out=tmp_path / "run", facet=facets, teacher=dict.fromkeys(facets, other), **options | {"steps": 3}
            )
    assert tercet.pretrain(out=tmp_path / "run", facet=facets, teacher=teachers, **options)["steps"] == 2


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        ("siglip", "attention"),
        ("clip", "attention"),
        ("ast", "attention"),
        ("resnet", "features"),
        ("whisper", "features"),
        ("clap", "features"),
    ],
)
def test_explain(hub, family, kind, scenes, tmp_path):
    assert tercet.explain(hub[family], scenes / "val/fan/fan-005.mp4", tmp_path / "heat.png")["kind"] == kind


def test_a_vits_attention_is_its_librarys(hub):
    import transformers

    x, model = (
        torch.randn(2, 3, 64, 64),
        transformers.AutoModel.from_pretrained(hub["vit"], attn_implementation="eager"),
    )
    expected = model(x, output_attentions=True).attentions[-1].mean(1)[:, 0, 1:]
    assert_close(tercet.load(hub["vit"]).backbone().attention(x[:, :, None]).flatten(1), expected)


def test_export(hub, tmp_path):
    result = tercet.export(f"{hub['siglip']}+{hub['whisper']}", tmp_path / "out")
    assert [each["input"] for each in result["encoders"].values()] == ["frames", "features"]
    assert str(hub["siglip"].parent) not in (tmp_path / "out/README.md").read_text()


def test_several_models_in_one_table(hub, run, scenes):
    models = [hub["vit"], run, hub["whisper"]]
    results = tercet.evaluate(models, scenes, workers=0)["models"]
    assert [each["top1"] for each in results] == [tercet.evaluate(m, scenes, workers=0)["top1"] for m in models]
    lines = printed("evaluate", *models, scenes).splitlines()
    assert "ms a file" in lines[0] and [line.split()[0] for line in lines[1:]] == ["vit", "run", "whisper"]
    assert [line.split()[-1] for line in lines[1:]] == [f"{1000 * each['seconds_per_file']:.0f}" for each in results]


def test_your_own_module(tmp_path):
    for number in range(12):
        colour = ["red", "blue"][number % 2]
        (folder := tmp_path / f"data/{'val' if number < 4 else 'train'}/{colour}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (30 + number, 30), colour).save(folder / f"{number}.png")
    encoder = tercet.Encoder.around(nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten()), 16, mean=[0] * 3, std=[1] * 3)
    assert encoder.embed(tmp_path / "data/val/red/0.png").tolist() == [[1, 0, 0]]
    assert tercet.evaluate(encoder, tmp_path / "data", workers=0)["top1"] == 100
    index = tercet.embed(encoder, tmp_path / "data", tmp_path / "e.parquet", workers=0)["out"]
    assert "blue" in tercet.search(index, tmp_path / "data/val/blue/1.png", run=encoder)["results"][0]["path"]
    with pytest.raises(TercetError, match="Give --run"):
        tercet.search(index, tmp_path / "data/val/blue/1.png")


@pytest.fixture
def downloads(hub, tmp_path, monkeypatch):
    """A hub that has only the models that are put in this dict, by name."""
    served = {}

    def snapshot(name, local_files_only=False, **options):
        if name not in served:
            raise errors.LocalEntryNotFoundError("not here")
        return shutil.copytree(
            hub[served[name]], tmp_path / "snapshots" / f"commit-of-{served[name]}", dirs_exist_ok=True
        )

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda name, file, **options: snapshot(name) / file)
    return served


def test_auto_takes_what_it_can_get_for_what_the_folder_holds_and_keeps_to_it(
    downloads, scenes, pictures, tmp_path, capsys
):
    (best, second, *_), (*_, last) = ([name[3:] for name in each] for each in auto.CHOICES.values())
    downloads[second] = "clip"
    assert tercet.embed("auto", pictures / "val", tmp_path / "p.parquet", workers=0)["model"] == f"hf/{second}"
    said = capsys.readouterr().err
    assert f"Cannot get hf/{best}" in said and f"auto: hf/{second} for the picture" in said and "sound" not in said
    about = json.loads(parquet.read_schema(tmp_path / "p.parquet").metadata[b"tercet"])
    assert about["sources"] == [f"hf/{second}@commit-of-clip"]
    with pytest.raises(TercetError, match="any of auto's sound models"):
        tercet.embed("auto", scenes / "val/fan", tmp_path / "v.parquet", workers=0)
    downloads |= {best: "siglip", last: "whisper"}
    assert (
        tercet.embed("auto", scenes / "val/fan", tmp_path / "v.parquet", workers=0)["model"] == f"hf/{best}+hf/{last}"
    )
    assert tercet.embed("auto", pictures / "val", tmp_path / "p.parquet", workers=0)["model"] == f"hf/{second}"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (errors.GatedRepoError, "it is gated. Accept its terms"),
        (errors.RepositoryNotFoundError, "no such model. Check its spelling"),
    ],
)
def test_a_model_that_the_hub_refuses(kind, message, downloads, monkeypatch):
    def refuse(*arguments, **options):
        raise kind.__new__(kind)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(TercetError, match=message):
        tercet.load("hf/some/model")


def test_without_a_network(pictures, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    for model in ("hf/facebook/dinov2-small", "timm/resnet18.a1_in1k"):
        arguments = command("embed", model, pictures / "val/fan", "--out", tmp_path / "e.parquet")
        done = subprocess.run(arguments, env=offline, capture_output=True, text=True)
        assert done.returncode == 2 and "cannot be reached. Go online once" in done.stderr


def test_a_folder_that_cannot_be_used_says_why_and_runs_no_code(hub, scenes, tmp_path):
    folder, clip = shutil.copytree(hub["vit"], tmp_path / "model"), scenes / "val/fan/fan-005.mp4"
    config, weights = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": {"AutoModel": "mine.Model", "AutoConfig": "mine.Config"}}
    (folder / "config.json").write_text(json.dumps(config | code))
    assert tercet.load(folder).embed(clip).shape == (1, 32) and not (tmp_path / "ran").exists()
    save_file({name: x for name, x in weights.items() if "cls_token" not in name}, folder / "model.safetensors")
    with pytest.raises(TercetError, match="lacks some of its weights"):
        tercet.load(folder).embed(clip)
    (folder / "config.json").write_text(json.dumps(config | code | {"model_type": "bert"}))
    with pytest.raises(TercetError, match="family 'bert', which Tercet cannot use"):
        tercet.load(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(TercetError, match="no weights as safetensors"):
        tercet.load(folder)
    with pytest.raises(TercetError, match="write hf/google/siglip-base"):
        tercet.load("google/siglip-base")


class Fragile(nn.Linear):
    """Its output is a small difference of large numbers."""

    def forward(self, x):
        return super().forward(x + 300) - super().forward(torch.full_like(x, 300))


@pytest.mark.parametrize(("layer", "expected"), [(nn.Linear, torch.bfloat16), (Fragile, torch.float32)])
def test_bf16_is_used_only_where_the_answers_stay_the_same(layer, expected, pictures, monkeypatch):
    monkeypatch.setattr(precision, "has_fast_bf16", lambda device: True)
    module, kinds = nn.Sequential(nn.Flatten(), layer(768, 4096)), []
    module.register_forward_hook(lambda module, inputs, output: kinds.append(output.dtype))
    paths = sorted(pictures.glob("val/fan/*"))
    fast = tercet.Encoder.around(module, 16, "cpu").embed(paths)
    assert kinds[-1] == expected
    monkeypatch.setenv("TERCET_PRECISION", "fp32")
    exact = tercet.Encoder.around(module, 16, "cpu").embed(paths)
    assert kinds[-1] == torch.float32 and torch.cosine_similarity(fast, exact).min() > 0.99


def test_the_cache_drops_what_was_used_longest_ago_and_nothing_that_is_not_its_own(cache, run, tmp_path, monkeypatch):
    tercet.embed(run, write_media(tmp_path / "a.wav", sound=tone(1)), tmp_path / "e.parquet")
    (theirs := store.folder("features") / "d41d8cd98f00b204e9800998ecf8427e.npy").write_bytes(bytes(5_000_000))
    for days in (3, 2, 1, 0):
        store.array("features", days, lambda: np.zeros(125_000))
    paths = [store.entry("features", days, suffix=".npy") for days in range(4)]
    for days, path in enumerate(paths):
        os.utime(path, (then := time.time() - 86400 * days, then))
    store.array("features", 3, None)  # the oldest is used again
    monkeypatch.setenv("TERCET_CACHE_GB", "0.0035")
    assert 3e6 < tercet.cache()["bytes"] < 3.5e6
    assert [path.exists() for path in paths] == [True, True, False, True]
    assert "Deleted 3.0 MB" in printed("cache", "--clear")
    assert tercet.cache()["kinds"] == [] and theirs.exists()
