import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch
import yaml
from helpers import QUICK, cli, command, counting_frames, same_weights, started, tone, touch, wait_for, write_media
from PIL import Image
from torch import nn
from torch.testing import assert_close

import tercet
from tercet import TercetError, TrainingError
from tercet.methods.base import Clock
from tercet.methods.crisscross import CrissCross
from tercet.recipes.settings import Optimiser as Settings
from tercet.runs.folder import RunFolder
from tercet.train import sizing
from tercet.train.checkpoint import load_checkpoint
from tercet.train.health import effective_rank, spread
from tercet.train.optimiser import Optimiser, apply_trust, learning_rate


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_folder(run, scenes):
    recipe = yaml.safe_load((run / "recipe.yaml").read_text())
    assert (recipe["train"]["steps"], recipe["train"]["precision"] in ("fp32", "bf16")) == (4, True)
    terms = {"intra_video", "intra_audio", "synchronous", "asynchronous", "spread_video", "rank_audio"}
    assert {"step", "loss", "samples_per_s", "data_wait"} | terms <= set(rows(run)[-1])
    assert list(run.glob("tensorboard/events*"))
    plan = RunFolder(run).read_plan()
    assert (len(plan.items), len(plan.held_out)) == (24, 6)
    assert all(item.path.startswith("train/") for item in plan.items + plan.held_out)


def test_the_model_file_alone_loads_and_embeds(run, scenes, tmp_path):
    encoder = tercet.load(shutil.copy(run / "model.safetensors", tmp_path))
    paths = sorted(scenes.glob("val/b*/*.mp4"))
    embedded = encoder.embed(paths)
    assert embedded.shape == (4, 128)
    assert_close(encoder.embed(paths[2]), embedded[2:3], atol=1e-4, rtol=1e-4)
    assert_close(embedded, tercet.load(run).embed(paths, workers=0))
    assert encoder.embed(paths, "audio", "projection").shape == (4, 512)
    assert not encoder.backbone("video").training
    with pytest.raises(tercet.MediaError, match="no sound"):
        encoder.embed(write_media(tmp_path / "mute.mp4", counting_frames(3)), "audio")
    with pytest.raises(TercetError, match="Did you mean 'projection'"):
        encoder.embed(paths, space="project")
    (tmp_path / "model.safetensors").write_bytes(b"nonsense")
    with pytest.raises(TercetError, match="damaged"):
        tercet.load(tmp_path)


SAVING = ["train.save_every=0", "train.log_every=1", "optimiser.larc=0.001", "train.hold_out=0"]


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    tercet.pretrain(scenes, folder := tmp_path_factory.mktemp("unbroken"), steps=10, set=SAVING, **QUICK)
    return folder


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_resumes_to_identical_weights_with_other_workers(unbroken, scenes, tmp_path, how):
    out = tmp_path / "killed"
    options = [
        "--recipe=crisscross",
        "--size=tiny",
        "--batch-size=8",
        "--device=cpu",
        "--steps=10",
        "--workers=2",
        "--no-report",
    ]
    arguments = command("pretrain", scenes, "--out", out, *options, *(f"--set={text}" for text in SAVING))
    with started(arguments) as process:
        wait_for(out / "checkpoint-previous.pt", process)
        os.killpg(process.pid, how)
        process.wait(20)
    assert process.returncode == -how
    saved, taken = load_checkpoint(out)["row"]["step"], []
    tercet.pretrain(scenes, out, steps=10, set=SAVING, workers=0, callback=taken.append, **QUICK)
    assert 0 < saved < 10 and [row["step"] for row in taken] == list(range(saved + 1, 11))  # and no restart
    assert same_weights(out, unbroken)
    assert [row["loss"] for row in rows(out)] == [row["loss"] for row in rows(unbroken)]


def test_a_damaged_checkpoint_falls_back_on_the_one_before(scenes, tmp_path):
    out, options = tmp_path / "run", {"steps": 3, "set": ["train.save_every=0", "train.hold_out=0"], **QUICK}
    tercet.pretrain(scenes, out, **options)
    shutil.copytree(out, tmp_path / "intact")
    (out / "result.json").unlink()
    with (out / "checkpoint.pt").open("rb+") as file:
        file.seek(500_000)
        file.write(b"\x7f" * 64)
    tercet.pretrain(scenes, out, callback=(taken := []).append, **options)
    assert same_weights(out, tmp_path / "intact") and [row["step"] for row in taken] == [3]


def test_another_recipe_or_other_data_is_refused_and_nothing_changes(run, scenes, tmp_path):
    before = snapshot(run)
    with pytest.raises(TercetError, match=r"optimiser\.lr is 0\.0005 there, not 0\.01"):
        tercet.pretrain(scenes, run, steps=4, set=["optimiser.lr=0.01"], **QUICK)
    with pytest.raises(TercetError, match="cannot be shortened"):
        tercet.pretrain(scenes, run, steps=2, **QUICK)
    write_media(tmp_path / "a.mp4", counting_frames(10), tone(1))
    with pytest.raises(TercetError, match="different data"):
        tercet.pretrain(tmp_path, run, steps=4, **QUICK)
    with pytest.raises(TercetError, match="not empty"):
        tercet.pretrain(scenes, tmp_path, steps=4, **QUICK)
    assert tercet.pretrain(scenes, run, recipe=run / "recipe.yaml", report=False)["steps"] == 4
    assert snapshot(run) == before


def test_a_finished_run_trains_further_on_moved_data(run, own_scenes, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    write_media(own_scenes / "train/ball/new.mp4", counting_frames(10), tone(1))
    result = tercet.pretrain(own_scenes, out, steps=7, **QUICK)
    assert (result["steps"], result["items"], rows(out)[-1]["step"]) == (7, 24, 7)
    assert (out / "model-step-4.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()
    assert not same_weights(out, run)


@pytest.mark.parametrize(("fault", "message"), [("nan", "turned NaN by step 8"), ("collapse", "collapsed by step 8")])
def test_a_failing_run_says_so_and_keeps_its_last_good_checkpoint(scenes, tmp_path, monkeypatch, fault, message):
    forward, calls = CrissCross.forward, []

    def failing(self, batch):
        calls.append(len(batch["item"]) == 8)
        if sum(calls) > 3:
            batch = {name: x * (torch.nan if fault == "nan" else 0) for name, x in batch.items()}
        return forward(self, batch)

    monkeypatch.setattr(CrissCross, "forward", failing)
    with pytest.raises(TrainingError, match=f"{message}.*optimiser.lr=.*checkpoint of step 3 is kept"):
        tercet.pretrain(scenes, tmp_path / "run", steps=20, set=["train.save_every=0"], **QUICK)
    assert load_checkpoint(tmp_path / "run")["row"]["step"] == 3
    assert tercet.load(tmp_path / "run").embed(next(scenes.rglob("*.mp4"))).isfinite().all()


def test_at_a_rate_of_zero_it_did_not_learn(scenes, tmp_path):
    verdict = tercet.pretrain(scenes, tmp_path / "run", steps=5, set=["optimiser.lr=0"], **QUICK)["verdict"]
    assert verdict["learned"] is False and len(verdict["scores"]) == 5
    assert all(score["trained"] == pytest.approx(score["untrained"]) for score in verdict["scores"])


def test_a_flat_folder_of_sounds_trains_and_learns(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(80):
        chord = sum(tone(3, hz=hz, level=0.1) for hz in rng.uniform(100, 6000, 3))
        noise = rng.normal(0, 10 ** rng.uniform(-3, -1), 48000).astype(np.float32)
        write_media(tmp_path / "data" / f"{number}.wav", sound=chord + noise)
    options = QUICK | {"batch_size": 32, "set": ["train.hold_out=0.4"]}
    result = tercet.pretrain(tmp_path / "data", tmp_path / "run", steps=120, **options)
    assert (result["modalities"], result["verdict"]["learned"]) == (["audio"], True)


def test_a_few_long_recordings_count_as_many_items(tmp_path):
    for name in "ab":
        write_media(tmp_path / "data" / f"{name}.wav", sound=tone(200, 8000, ord(name)), rate=8000)
    result = tercet.pretrain(tmp_path / "data", tmp_path / "run", steps=1, **QUICK)
    plan = RunFolder(tmp_path / "run").read_plan()
    assert (result["items"], result["held_out"]) == (34, 6)
    assert max(item.end for item in plan.items) <= min(item.start for item in plan.held_out)


def test_unusable_and_reserved_files_are_skipped_and_listed(scenes, tmp_path):
    data = tmp_path / "data"
    for number, name in enumerate(["a.mp4", "b.mp4", "x/Validation/c.mp4", "EVAL/d.mp4"]):
        write_media(data / name, counting_frames(10 + number), tone(1))
    shutil.copy(data / "EVAL/d.mp4", data / "copy.mp4")
    write_media(touch(data, "empty.mp4") / "mute.mp4", counting_frames(10))
    result = tercet.pretrain(data, tmp_path / "run", steps=1, **QUICK)
    assert {entry["path"]: entry["cause"] for entry in result["skipped_files"]} == {
        "empty.mp4": "the file is empty",
        "mute.mp4": "it has no sound",
        "copy.mp4": "it is also a validation or test file, or a copy of one",
    }
    assert (result["items"], result["verdict"]["learned"]) == (2, None)


def test_nothing_usable_is_one_clear_line_and_leaves_no_run(tmp_path):
    Image.new("RGB", (8, 8)).save(touch(tmp_path, "data/empty.mp4") / "data/a.png")
    done = cli("pretrain", tmp_path / "data", "--out", tmp_path / "run", "--recipe=crisscross")
    assert done.returncode == 2 and "Traceback" not in done.stderr and not (tmp_path / "run").exists()
    assert "it is a still picture (1); the file is empty (1)" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("settings", [["train.precision=bf16", "train.accumulate=2"], ["relaxation=extreme"]])
def test_variants_train(scenes, tmp_path, settings):
    result = tercet.pretrain(scenes, tmp_path / "run", steps=12, set=[*settings, "train.hold_out=0"], **QUICK)
    assert result["loss"] < rows(tmp_path / "run")[0]["loss"] - 0.03


def test_paper_size_trains(scenes, tmp_path):
    data = shutil.copytree(scenes / "train/ball", tmp_path / "data")
    tercet.pretrain(data, tmp_path / "run", recipe="crisscross-kinetics400", steps=2, batch_size=2, report=False)
    assert len(rows(tmp_path / "run")) == 2
    assert tercet.load(tmp_path / "run").embed(next(data.iterdir()), windows=1).shape == (1, 512)


def test_minutes_become_steps_once_and_memory_bounds_the_batch(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "memory", lambda device: 60_000_000)
    options = {"recipe": "crisscross", "minutes": 0.02, "device": "cpu"}
    first = tercet.pretrain(scenes, tmp_path / "run", **options)
    assert first["size"] == "tiny" and first["batch_size"] < 24
    assert tercet.pretrain(scenes, tmp_path / "run", **options) == first
    with pytest.raises(TercetError, match=r"train\.accumulate"):
        tercet.pretrain(scenes, tmp_path / "large", batch_size=4096, **options)


def test_the_schedule_matches_pytorchs():
    optimiser = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=0.2)
    warm = torch.optim.lr_scheduler.LinearLR(optimiser, 1e-9, total_iters=10)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 90, eta_min=0.1)
    schedule = torch.optim.lr_scheduler.SequentialLR(optimiser, [warm, cosine], [10])
    for step in range(100):
        ours = learning_rate(Settings(lr=0.2, final_lr=0.5, warmup_epochs=2), Clock(step, 100, 5))
        assert ours == pytest.approx(schedule.get_last_lr()[0], abs=1e-7)
        optimiser.step()
        schedule.step()
    stepped = Settings(lr=1, milestones=(0.3, 0.5), gamma=0.3, warmup_epochs=0)
    assert [learning_rate(stepped, Clock(step, 20, 1)) for step in (5, 6, 10)] == pytest.approx([1, 0.3, 0.09])


def test_adam_decays_by_l2_and_predictors_keep_a_constant_rate():
    ours, theirs = (nn.ModuleDict({"body": nn.Linear(3, 3), "predictors": nn.Linear(3, 1)}) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    settings = Settings(lr=0.01, predictor_lr=10, weight_decay=0.3)
    optimiser = Optimiser(ours, settings, 8)
    plain = torch.optim.Adam([{"params": part.parameters()} for part in theirs.values()], lr=0.1, weight_decay=0.3)
    for step in range(10):
        for model in (ours, theirs):
            model["predictors"](model["body"](torch.ones(3))).square().backward()
        plain.param_groups[0]["lr"] = optimiser.step(Clock(step, 10, 1))
        plain.step()
        plain.zero_grad()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_larc_clips_the_local_rate():
    weights = [nn.Parameter(torch.tensor(values)) for values in ([3.0, 4.0], [3.0, 4.0], [0.0, 0.0])]
    for weight, slope in zip(weights, (99.5, 0.5, 7.0), strict=True):
        weight.grad = torch.tensor([slope, 0.0])
    apply_trust(weights, trust=0.001, decay=0.1, lr=0.001)
    # 0.001 * 5 / (99.5 + 0.5) is a twentieth of the rate; 0.001 * 5 / (0.5 + 0.5) is above it.
    assert_close(torch.stack([w.grad for w in weights]), torch.tensor([[99.8 / 20, 0.4 / 20], [0.8, 0.4], [7.0, 0.0]]))


def test_spread_and_rank():
    axes = torch.cat([torch.eye(16)[:5], -torch.eye(16)[:5]])
    assert (spread(axes), effective_rank(axes)) == pytest.approx((1, 5), abs=1e-3)
    assert (spread(torch.ones(8, 4)), effective_rank(torch.ones(8, 4))) == (0, 0)


def test_time_splits_folds_and_a_run_that_stays_with_its_own(tmp_path):
    data = tmp_path / "data"
    for name in ("a.wav", "test/b.wav"):
        write_media(data / name, sound=tone(9, hz=100 * len(name)))
    rows = [f"{name},x,{fold},{3 * fold},{3 * fold + 3}" for name in ("a.wav", "b.wav") for fold in range(3)]
    (data / "labels.csv").write_text("\n".join(["path,label,fold,start,end", *rows]))
    tercet.pretrain(data, tmp_path / "run", steps=1, split=1, **QUICK)
    assert [(item.path, item.start) for item in RunFolder(tmp_path / "run").read_plan().items] == [
        ("a.wav", 0),
        ("a.wav", 6),
    ]
    with pytest.raises(TercetError, match="--split is '1' there, not '2'"):
        tercet.pretrain(data, tmp_path / "run", steps=1, split=2, **QUICK)


def test_a_run_does_not_go_on_with_files_that_became_test_files(run, own_scenes, tmp_path):
    (own_scenes / "train/fan").rename(own_scenes / "val/fan/moved")
    with pytest.raises(TercetError, match="now a validation or test file"):
        tercet.pretrain(own_scenes, shutil.copytree(run, tmp_path / "run"), steps=5, **QUICK)


def test_a_folder_per_recording_still_gets_a_verdict(tmp_path):
    for number in range(20):
        write_media(tmp_path / "data" / f"site-{number}" / "take.wav", sound=tone(1, hz=100 + number))
    verdict = tercet.pretrain(tmp_path / "data", tmp_path / "run", steps=1, **QUICK)["verdict"]
    assert [score["name"] for score in verdict["scores"]] == ["sound finds another view"]
