"""The tercet recipe, and starting from other weights."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from helpers import FACETED, counting_frames, from_hub, small_mufi, tone, write_media
from torch.nn import functional
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.api.arguments import requested_recipe
from tercet.catalog.items import Item
from tercet.methods import build_method
from tercet.methods.tercet import strangers
from tercet.recipes.loading import load_recipe
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import load_model
from tercet.runs.starting import starting_model

BRIEF = FACETED | {"steps": 2}


def test_the_loss_is_the_mean_of_twelve_cross_entropies_less_near_windows_and_stand_ins():
    method, size = build_method(load_recipe("tercet", "tiny")), 6
    torch.manual_seed(0)
    z = {name: functional.normalize(torch.randn(2, size, 8), dim=2) for name in ("video", "audio")}
    origins = torch.arange(size, dtype=torch.float64)[:, None].repeat(1, 4)
    origins[1, 0] = 0  # another clip of the first one's source
    heard = torch.tensor([1.0, 1, 1, 0, 1, 1])
    batch = {"item": torch.arange(size), **z, "has_video": torch.ones(size), "has_audio": heard}
    losses = []
    for (a, i), (b, j) in itertools.permutations(itertools.product(z, range(2)), 2):
        logits = z[a][i] @ z[b][j].T / 0.25
        logits[0, 1] = logits[1, 0] = -torch.inf
        each = functional.cross_entropy(logits, torch.arange(size), reduction="none")
        losses.append((each if a == b else each * heard).mean())
    loss, terms = method._pairs(z, batch | {"origin_video": origins, "origin_audio": origins})
    assert_close(loss, torch.stack(losses).mean())
    assert list(terms) == ["intra_video", "intra_audio", "synchronous", "asynchronous"]


def test_windows_of_one_recording_are_negatives_only_when_far_apart():
    rows = torch.tensor([[1.0, 1, 0, 10], [1, 1, 20, 30], [1, 1, 45, 55], [1, 2, 900, 910], [3, 3, 0, 10]])
    assert strangers(rows[:1], rows, 30).tolist() == [[False, False, True, False, True]]


def test_files_without_sound_or_picture_train_the_side_that_they_have(own_scenes, capsys):
    for number in range(6):
        write_media(own_scenes / f"train/mute/{number}.mp4", counting_frames(20 + number))
        write_media(own_scenes / f"train/blind/{number}.wav", sound=tone(2, hz=200 + number))
    batch = next(tercet.batches(own_scenes, "tercet", "tiny", batch_size=42))
    assert "30 files have both, 6 only a picture, and 6 only sound" in capsys.readouterr().err
    assert (batch["has_video"].sum(), batch["has_audio"].sum(), len(batch["item"].unique())) == (36, 36, 42)
    assert (batch["audio"].flatten(2).std(2) > 0).all()


@pytest.mark.parametrize("kind", ["pictures", "sounds", "mute"])
def test_it_uses_whatever_the_folder_holds(pictures, tmp_path, kind):
    for number in range(8):
        write_media(tmp_path / f"sounds/{number}.wav", sound=tone(1, hz=200 + 50 * number))
        write_media(tmp_path / f"mute/{number}.mp4", counting_frames(10 + number))
    result = tercet.pretrain(pictures if kind == "pictures" else tmp_path / kind, tmp_path / "run", **BRIEF)
    assert (result["recipe"], result["modalities"]) == ("tercet", ["audio" if kind == "sounds" else "video"])
    assert load_model(tmp_path / "run").recipe.takes_stills == (kind == "pictures")


def test_local_crops_and_several_pipelines_of_both_kinds(scenes):
    settings = {"picture": {"local": {"count": 3, "size": 24}, "augment": ["tercet", "rand"]}}
    settings["sound"] = {"local": {"count": 2, "share": 0.5}, "more_augment": [{}]}
    batch = next(tercet.batches(scenes, "tercet", "tiny", batch_size=4, set=settings))
    assert [len(batch[name]) for name in ("video", "local", "audio", "local_audio")] == [4, 6, 4, 2]
    stretches = batch["audio"][0, 0, 0].unfold(1, 32, 1).transpose(0, 1)
    assert any(torch.equal(stretch, batch["local_audio"][0, 0, 0]) for stretch in stretches)
    assert {"local_video", "local_audio"} < set(build_method(load_recipe("tercet", "tiny", settings))(batch).terms)


def test_picture_and_sound_land_in_one_space_and_in_the_label_space(joint_run, facets):
    encoder, paths = tercet.load(joint_run), sorted(facets["round"].glob("train/*/*"))
    seen, heard = (encoder.embed(paths, modality, "cross", workers=0) for modality in ("video", "audio"))
    right = [paths[n].parent == path.parent for n, path in zip((seen @ heard.T).argmax(1), paths, strict=True)]
    assert np.mean(right) >= 0.6  # chance is 0.25
    for part, least in (("train", 0.8), ("val", 0.7)):
        files = tercet.tag(joint_run, facets["round"] / part, modality="audio", workers=0)["files"]
        assert np.mean([file["path"].startswith(file["labels"][0]["label"]) for file in files]) >= least


def test_init_from_a_run_takes_its_networks_and_outlives_it(run, scenes, tmp_path):
    earlier = shutil.copytree(run, tmp_path / "earlier")
    options = BRIEF | {"init": earlier, "set": {"optimiser.lr": 0}}
    result = tercet.pretrain(scenes, tmp_path / "run", **options)
    old, new = load_model(run), load_model(tmp_path / "run")
    assert new.recipe.picture.backbone == "r2plus1d" and "started from" in result["verdict"]["summary"]
    assert_close(dict(new.method.backbones.named_parameters()), dict(old.method.backbones.named_parameters()))
    shutil.rmtree(earlier)
    assert tercet.pretrain(scenes, tmp_path / "run", **options | {"steps": 3})["steps"] == 3
    with pytest.raises(TercetError, match="do not fit the video encoder"):
        tercet.pretrain(scenes, tmp_path / "other", **options | {"init": run, "set": {"picture.width": 8}})


def test_init_from_timm_is_inflated_for_video_and_summed_for_sound():
    import timm

    name = "timm/resnet18.a1_in1k"
    recipe = requested_recipe("tercet", "tiny", (), "tiny", [Item("a.mp4")], {"init": name})
    method = from_hub(lambda: starting_model(recipe)).method.eval()
    resnet, x = timm.create_model(name.removeprefix("timm/"), True, num_classes=0).eval(), torch.randn(2, 3, 64, 64)
    close = {"atol": 1e-4, "rtol": 1e-4}
    assert_close(method.backbone("video")(x[:, :, None].repeat(1, 1, 2, 1, 1)), resnet(x), **close)
    assert_close(method.backbone("audio")(x[:, :1]), resnet(x[:, :1].repeat(1, 3, 1, 1)), **close)
    byol = starting_model(requested_recipe("byol", "tiny", (), "tiny", [Item("a.jpg")], {"init": name})).method.eval()
    assert_close(byol.target[0](x), resnet(x), **close)


def test_a_share_of_the_sources(scenes, tmp_path):
    tercet.pretrain(scenes, tmp_path / "run", set={"train.share": 0.4, "train.hold_out": 0}, **BRIEF)
    assert len(RunFolder(tmp_path / "run").read_plan().items) == 12


def test_a_facets_test_files_are_not_trained_on_through_other_data_and_its_sounds_need_no_teacher(
    own_scenes, language, tmp_path
):
    data = own_scenes / "train"
    for number in range(4):
        write_media(tmp_path / f"sounds/{'ab'[number % 2]}/{number}.wav", sound=tone(1, hz=300 + 100 * number))
    rows = [f"{kind}-00{n}.mp4,{kind},{'val' if n else 'train'}" for kind in ("ball", "fan") for n in (0, 1)]
    (data / "few.csv").write_text("\n".join(["path,label,split", *rows]))
    settings = {"method.language": small_mufi(language)["method.language"], "train.hold_out": 0}
    tercet.pretrain(
        data, tmp_path / "run", facet={"few": data / "few.csv", "heard": tmp_path / "sounds"}, set=settings, **BRIEF
    )
    plan = RunFolder(tmp_path / "run").read_plan()
    assert len(plan.items) == 28 + 2 + 4 and not any(
        item.path in ("ball/ball-001.mp4", "fan/fan-001.mp4") for item in plan.items
    )
    assert [facet.teacher for facet in plan.recipe.method.facets.values()] == ["trained", ""]
