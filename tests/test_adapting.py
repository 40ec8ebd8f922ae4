"""The default `pretrain`, and `distil`, with tiny random models in the place of the downloads."""

import contextlib
import json
import shutil

import hub_models
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.stats import rankdata
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.adapting import judging, outputs
from tercet.encoders import auto

OPTIONS = {"device": "cpu", "report": False, "workers": 0}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {family: hub_models.save(family, folder / family) for family in ("dinov2", "resnet", "siglip", "whisper")}


@pytest.fixture(scope="module", autouse=True)
def _tiny_downloads(models):
    with pytest.MonkeyPatch.context() as patch:
        hub_models.stand_in(patch, models["dinov2"], models["whisper"], models["resnet"])
        patch.setattr(
            judging, "CROWDED", {"video": -1, "audio": -1}
        )  # so that everything is tried, unless a test says otherwise
        patch.setattr(judging, "FEWEST_FILES", 8)
        patch.setattr(judging, "FEWEST_SOUNDS", 8)
        yield


def unlabelled(source, folder):
    folder.mkdir()
    for number, path in enumerate(sorted(source.glob("train/*/*"))):
        shutil.copy(path, folder / f"{number}{path.suffix}")
    return folder


@pytest.fixture(scope="module")
def stills(pictures, tmp_path_factory):
    return unlabelled(pictures, tmp_path_factory.mktemp("stills") / "stills")


@pytest.fixture(scope="module")
def fitted(stills, tmp_path_factory):
    return tercet.pretrain(stills, tmp_path_factory.mktemp("runs") / "fitted", **OPTIONS)


@pytest.fixture(scope="module")
def joint(scenes, tmp_path_factory):
    return tercet.pretrain(scenes, tmp_path_factory.mktemp("runs") / "joint", steps=3, **OPTIONS | {"report": True})


def some(folder, count=6):
    return sorted(path for path in folder.rglob("*") if path.is_file())[:count]


def test_a_fitted_encoder_ignores_a_flip_more_than_its_start_does(fitted, stills, models, tmp_path):
    paths, flipped = some(stills, 40), []
    for path in paths:
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(target := tmp_path / f"{path.stem}.png")
        flipped.append(target)
    ranks = []
    for model in (fitted["run"], models["dinov2"]):
        plain, other = (functional.normalize(tercet.load(model).embed(each)) for each in (paths, flipped))
        cosines = plain @ other.T
        ranks.append((cosines > cosines.diagonal()[:, None]).sum(1).float().mean())
    assert ranks[0] < ranks[1] / 2


def test_without_labels_or_a_referee_it_claims_no_gain(fitted):
    assert fitted["verdict"]["chosen"] == {"video": "fitted"}
    assert fitted["verdict"]["learned"] is None


@pytest.mark.parametrize("is_spoiled", [False, True])
def test_a_referee_tells_a_good_fit_from_a_spoiled_one(is_spoiled, stills, models, tmp_path, monkeypatch):
    """The referee is the helper here, and the fit either takes on its view or is noise."""
    monkeypatch.setattr(auto, "REFEREE", models["resnet"])

    def project(blend, rows):
        own = blend.by_part(rows)[-1][:, -blend.parts[-1].widths[-1] :]
        z = torch.randn(len(rows), 8, generator=generator) if is_spoiled else own - own.mean(0)
        return z.repeat(1, blend.dim)[:, : blend.dim]

    generator = torch.Generator().manual_seed(0)
    monkeypatch.setattr("tercet.models.blend.Blend.project", project)
    verdict = tercet.pretrain(stills, tmp_path / "run", set={"train.hold_out": 0.4}, **OPTIONS)["verdict"]
    assert verdict["scores"][0]["name"] == "another model agrees"
    assert (verdict["learned"], verdict["chosen"]["video"]) == (
        (False, "the start") if is_spoiled else (True, "fitted")
    )


def damaged_after_planning(monkeypatch, choose):
    """The files that `choose` picks from a run's setting can no longer be read."""
    begin = outputs.Setting.__init__

    def damaging(setting, *arguments, **options):
        begin(setting, *arguments, **options)
        for item in choose(setting):
            (setting.root / item.path).write_bytes(b"")

    monkeypatch.setattr(outputs.Setting, "__init__", damaging)


@pytest.mark.parametrize("left", [0, 1])
def test_too_few_readable_held_out_files_give_no_verdict(left, stills, models, tmp_path, monkeypatch):
    monkeypatch.setattr(auto, "REFEREE", models["resnet"])
    damaged_after_planning(monkeypatch, lambda setting: setting.held_out[left:])
    data = shutil.copytree(stills, tmp_path / "data")
    verdict = tercet.pretrain(data, tmp_path / "run", set={"train.hold_out": 0.4}, **OPTIONS)["verdict"]
    assert (verdict["learned"], verdict["scores"]) == (None, [])


def test_a_student_passes_over_an_unreadable_file_and_follows_its_weights(stills, models, tmp_path, monkeypatch):
    damaged_after_planning(monkeypatch, lambda setting: setting.items[:1])
    data, options = shutil.copytree(stills, tmp_path / "data"), {"recipe": "distil", "teacher": models["siglip"]}
    assert tercet.pretrain(data, tmp_path / "run", **options, **OPTIONS)["skipped"] == 1
    student = tercet.load(tmp_path / "run")
    before = student.embed(some(stills))
    with torch.no_grad():
        student.backbone().projections["0"].bias.neg_()
    assert not torch.allclose(student.embed(some(stills)), before, atol=1e-3)


def test_agreement_is_the_neighbours_mean_rank_for_the_other_model():
    queries, bank, their_queries, their_bank = np.random.default_rng(0).normal(1, 1, (4, 30, 6))
    centre = their_bank.mean(0)
    ranks = (rankdata(cosine_similarity(their_queries - centre, their_bank - centre), axis=1) - 1) / 29
    nearest = NearestNeighbors(n_neighbors=5, metric="cosine").fit(bank).kneighbors(queries, return_distance=False)
    found = judging.agreement(*map(torch.tensor, (queries, bank, their_queries, their_bank)))
    np.testing.assert_allclose(found, np.take_along_axis(ranks, nearest, 1).mean(1), atol=1e-6)


def test_where_auto_is_at_home_it_is_handed_over_unchanged(stills, models, tmp_path, monkeypatch):
    monkeypatch.setattr(auto, "CHOICES", {"video": {models["siglip"]: "none"}})
    monkeypatch.setattr(judging, "CROWDED", {"video": 1})
    verdict = tercet.pretrain(stills, tmp_path / "run", **OPTIONS)["verdict"]
    assert verdict["learned"] is False and "as it is" in verdict["summary"]
    assert_close(*(tercet.load(model).embed(some(stills)) for model in (tmp_path / "run", models["siglip"])))
    assert tercet.tag(tmp_path / "run", some(stills)[0], labels=["fan", "ball"])["files"][0]["labels"]


def test_labels_reject_a_spoiled_fit(pictures, models, tmp_path, monkeypatch):
    monkeypatch.setattr("tercet.models.blend.Blend.project", lambda self, rows: torch.ones(len(rows), self.dim))
    verdict = tercet.pretrain(pictures, tmp_path / "run", **OPTIONS)["verdict"]
    assert verdict["chosen"] == {"video": "the start"} and verdict["learned"] is False
    assert verdict["scores"][0]["trained"] < verdict["scores"][0]["untrained"]


def test_evaluate_scores_the_start_too(fitted, pictures, models):
    result = tercet.evaluate(fitted["run"], pictures, device="cpu")
    assert result["start_top1"] == tercet.evaluate(models["dinov2"], pictures, device="cpu")["top1"]
    assert tercet.evaluate(fitted["run"], pictures, device="cpu", control=False)["start_top1"] is None


def test_a_run_needs_none_of_its_starts_again_and_names_no_folder(stills, models, tmp_path):
    start = shutil.copytree(models["dinov2"], tmp_path / "private-name")
    tercet.pretrain(stills, tmp_path / "run", init=start, **OPTIONS)
    before = tercet.load(tmp_path / "run").embed(some(stills))
    shutil.rmtree(start)
    assert_close(tercet.load(tmp_path / "run").embed(some(stills)), before)
    assert b"private-name" not in (tmp_path / "run/model.safetensors").read_bytes()


def test_words_rank_files_as_they_did_for_the_start(stills, models, tmp_path):
    result = tercet.pretrain(stills, tmp_path / "run", init=models["siglip"], **OPTIONS)
    assert result["verdict"]["chosen"] == {"video": "fitted"}
    found = []
    for model in (tmp_path / "run", models["siglip"]):
        tercet.embed(model, stills, index := tmp_path / f"{model.name}.parquet", workers=0)
        tags = [file["labels"][0] for file in tercet.tag(model, stills, labels=["fan", "ball"], workers=0)["files"]]
        hits = [hit["path"] for hit in tercet.search(index, "ball")["results"]]
        found.append((hits, [tag["label"] for tag in tags], pytest.approx([tag["score"] for tag in tags], abs=1e-3)))
    assert found[0][:2] == found[1][:2] and found[0][2] == found[1][2].expected


def test_a_stopped_run_goes_on_to_the_same_model(fitted, stills, cache, tmp_path, monkeypatch):
    calls, extract = [], outputs.extract

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return extract(*arguments)

    monkeypatch.setattr(outputs, "extract", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tercet.pretrain(stills, tmp_path / "run", **OPTIONS)
    tercet.pretrain(stills, tmp_path / "run", **OPTIONS)
    assert_close(*(load_file(f"{run}/model.safetensors") for run in (tmp_path / "run", fitted["run"])))
    calls.clear()
    tercet.pretrain(stills, tmp_path / "run", **OPTIONS)
    assert not calls


def test_a_deadline_limits_the_files_that_are_fitted_on(stills, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(outputs, "_CHUNK", 8)
    tercet.pretrain(stills, tmp_path / "run", minutes=1e-4, **OPTIONS)
    assert "Fitting the picture on 8 items" in capsys.readouterr().err


def test_picture_and_sound_share_a_space(joint, scenes):
    encoder, paths = tercet.load(joint["run"]), some(scenes / "train", 30)
    seen, heard = (encoder.embed(paths, modality, space="cross") for modality in ("video", "audio"))
    cosines = functional.normalize(seen) @ functional.normalize(heard).T
    assert cosines.diagonal().mean() > cosines.mean() + 0.2
    assert joint["steps"] == 3 and joint["report"]


def test_explain_and_export_work(fitted, stills, tmp_path):
    run, path = fitted["run"], some(stills)[0]
    tercet.explain(run, path, tmp_path / "where.png")
    assert np.asarray(Image.open(tmp_path / "where.png")).std() > 0
    tercet.export(run, tmp_path / "out", format="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out/video.onnx")
    assert session.get_outputs()[0].shape[1] == tercet.load(run).embed([path], "video").shape[1]
    assert "Whose licence applies too" in (tmp_path / "out/README.md").read_text()


def test_with_no_download_it_trains_from_scratch_and_says_so(scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(auto, "CHOICES", {"video": {}, "audio": {}})
    monkeypatch.setattr(auto, "SPECIALISTS", auto.CHOICES)
    result = tercet.pretrain(scenes, tmp_path / "run", steps=2, **OPTIONS)
    assert result["steps"] == 2 and result["verdict"]["summary"].startswith("No model could be downloaded")
    assert "from scratch" in capsys.readouterr().err.splitlines()[0]
    monkeypatch.undo()
    assert tercet.pretrain(scenes, tmp_path / "run", steps=3, **OPTIONS)["steps"] == 3


def test_init_none_trains_from_scratch(stills, tmp_path):
    result = tercet.pretrain(stills, tmp_path / "run", init="none", steps=2, **OPTIONS)
    assert result["size"] == "tiny" and "untrained network" in result["verdict"]["summary"]
    assert json.loads((tmp_path / "run/result.json").read_text())["steps"] == 2


def test_a_student_lies_in_its_teachers_space(stills, pictures, models, tmp_path):
    tercet.pretrain(stills, tmp_path / "run", recipe="distil", teacher=models["siglip"], **OPTIONS)
    unseen = some(pictures / "val", 24)
    student, teacher = (
        functional.normalize(tercet.load(m).embed(unseen)) for m in (tmp_path / "run", models["siglip"])
    )
    assert (student - teacher).square().sum() < 0.8 * (teacher - teacher.mean(0)).square().sum()
    assert tercet.tag(tmp_path / "run", unseen[0], labels=["fan", "ball"])["files"][0]["labels"]


@pytest.fixture(scope="module")
def classifier(pictures, models, tmp_path_factory):
    """A layer on the start, so a head can follow it."""
    out = tmp_path_factory.mktemp("teachers") / "classifier"
    tercet.evaluate(models["dinov2"], pictures, protocol="logistic", out=out, workers=0)
    return out


def best_labels(model, data, **options):
    return np.array([file["labels"][0]["label"] for file in tercet.tag(model, data, workers=0, **options)["files"]])


def test_a_teacher_adds_its_facet_and_leaves_the_embedding(classifier, fitted, stills, tmp_path):
    result = tercet.pretrain(stills, run := tmp_path / "run", teacher={"kind": classifier}, **OPTIONS)
    assert "Facet kind: its best label is the teacher's" in result["verdict"]["summary"]
    ours, theirs = best_labels(run, stills, facet="kind"), best_labels(classifier, stills)
    assert (ours == theirs).mean() > 0.8 and len(set(theirs)) > 3
    assert_close(*(tercet.load(each).embed(some(stills)) for each in (run, fitted["run"])))
    assert tercet.explain(run, some(stills)[0], tmp_path / "where.png", kind="labels")["kind"] == "labels"
    with pytest.raises(TercetError, match="facet_teachers"):
        tercet.pretrain(stills, run, teacher={"other": classifier}, **OPTIONS)
    tercet.pretrain(stills, tmp_path / "again", recipe=run / "recipe.yaml", **OPTIONS)
    assert (best_labels(tmp_path / "again", stills) == ours).all()
    assert str(classifier).encode() not in (run / "model.safetensors").read_bytes()


def test_a_facet_beside_words_is_chosen_by_name_and_bars_no_file_from_scoring(classifier, pictures, models, tmp_path):
    data, run = pictures / "train", tmp_path / "run"
    tercet.pretrain(data, run, init=models["siglip"], teacher=classifier, **OPTIONS)
    for facet in ("teacher", None):
        [file] = tercet.tag(run, some(data)[0], labels=["fan", "ball"], facet=facet)["files"]
        assert [each["facet"] for each in file["labels"]] == [facet or "words"] * 2
    assert tercet.evaluate(run, data, control=False, workers=0)["top1"] is not None


def test_two_teachers_teach_the_sound_too(classifier, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "CROWDED", {"video": 1, "audio": -1})
    clips = unlabelled(scenes, tmp_path / "clips")
    tercet.pretrain(clips, run := tmp_path / "run", teacher={"a": classifier, "b": classifier}, **OPTIONS)
    heard = best_labels(run, clips, facet="b", modality="audio")
    seen = best_labels(classifier, clips)
    assert (heard == seen).mean() > 0.2 + max(np.unique_counts(seen).counts) / len(seen)


def test_a_model_that_cannot_teach_is_refused_before_any_work(stills, models, tmp_path):
    with pytest.raises(TercetError, match="cannot teach"):
        tercet.pretrain(stills, tmp_path / "run", teacher=models["dinov2"], **OPTIONS)
    assert not (tmp_path / "run").exists()


def test_distil_needs_a_teacher(stills, tmp_path):
    with pytest.raises(TercetError, match="one --teacher"):
        tercet.pretrain(stills, tmp_path / "run", recipe="distil")


def test_a_runs_recipe_file_makes_the_same_model(fitted, stills, tmp_path):
    tercet.pretrain(stills, tmp_path / "run", recipe=f"{fitted['run']}/recipe.yaml", **OPTIONS)
    assert_close(*(load_file(f"{run}/model.safetensors") for run in (tmp_path / "run", fitted["run"])))


def test_two_ranks_fit_what_one_does(models, stills, tmp_path):
    """Ranks are other processes, so the models are named."""
    options = OPTIONS | {"recipe": "distil", "teacher": models["siglip"], "init": models["resnet"]}
    for name, device in (("one", "cpu"), ("two", "cpu,cpu")):
        tercet.pretrain(stills, tmp_path / name, **options | {"device": device})
    rows = [tercet.load(tmp_path / name).embed(some(stills)) for name in ("one", "two")]
    assert torch.cosine_similarity(*rows).min() > 0.999


def test_too_few_files_are_not_fitted_to(stills, tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "FEWEST_FILES", 100)
    assert tercet.pretrain(stills, tmp_path / "run", **OPTIONS)["verdict"]["chosen"] == {"video": "the start"}


def test_a_taught_picture_that_knows_the_sound_is_a_gain_and_keeps_its_start(scenes, models, tmp_path, monkeypatch):
    def only_the_last_agrees(candidates, sound, trial):
        return [torch.full([len(trial.queries)], float(each is candidates[-1])) for each in candidates]

    monkeypatch.setattr(judging, "_agreements", only_the_last_agrees)
    clips = unlabelled(scenes, tmp_path / "clips")
    verdict = tercet.pretrain(clips, tmp_path / "run", steps=3, set={"train.hold_out": 0.25}, **OPTIONS)["verdict"]
    assert verdict["chosen"]["video"] == "taught by the sound" and verdict["learned"]
    pixels, rows = torch.rand(2, 3, 1, 64, 64), []
    for encoder in map(tercet.load, (models["dinov2"], tmp_path / "run")):
        picture = encoder.inputs.picture
        x = (pixels - torch.tensor(picture.mean).view(3, 1, 1, 1)) / torch.tensor(picture.std).view(3, 1, 1, 1)
        rows.append(encoder.backbone("video")(x.expand(-1, -1, picture.frames, -1, -1)))
    assert_close(rows[1][:, :32], functional.normalize(rows[0]), atol=1e-4, rtol=0)
    assert tercet.explain(tmp_path / "run", some(clips)[0], tmp_path / "where.png")["kind"] == "sound"
    tercet.export(tmp_path / "run", tmp_path / "out", format="onnx")


def test_copies_of_test_files_stay_out_of_a_sample_too(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("tercet.api.adapting._FEWEST_FILES", 12)
    data = shutil.copytree(pictures / "val", tmp_path / "data/val").parent
    shutil.copytree(pictures / "val", data / "train")
    shutil.copy(some(pictures / "train/fan")[0], data / "train/fan/new.jpg")
    for seed in range(20):  # until the sample has the one file that is no copy
        with contextlib.suppress(TercetError):
            result = tercet.pretrain(data, tmp_path / str(seed), minutes=1e-3, seed=seed, **OPTIONS)
            break
    assert result["items"] + result["held_out"] == 1


def test_a_run_from_a_run_still_names_the_first_starts(fitted, stills, tmp_path):
    tercet.pretrain(stills, tmp_path / "run", init=fitted["run"], **OPTIONS)
    first, second = (tercet.load(run).model.recipe.method.starts for run in (fitted["run"], tmp_path / "run"))
    assert len(first) == 2 and set(first) < set(second)
