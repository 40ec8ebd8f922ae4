"""Recipes and commands on a pretend GPU, under Windows' rules, in a container and under SLURM."""

import os
import shutil
import sys
import time
from pathlib import Path
from unittest import mock

import hub_models
import pretend
import pytest
import torch
from helpers import FACETED, QUICK, small_mufi
from test_dense import SMALL, coco, untrained, write_moving_box  # noqa: F401 (a fixture)
from test_devices import CASES, loss_on, views_for
from torch.utils._python_dispatch import TorchDispatchMode

import tercet
from tercet.catalog import scanning
from tercet.inference import engine
from tercet.loading.loader import Augmenter
from tercet.recipes.loading import load_recipe
from tercet.runtime import hardware, limits, pool, ranks
from tercet.train.step import Stepper

KINDS = pytest.mark.parametrize("kind", ["cuda", "mps"])
RECIPES = ["tercet", "crisscross", "supervised", "mvma", "byol", "simsiam", "mvma-vit", "mufi"]


def test_the_pretend_gpus_catch_planted_bugs():
    with pretend.gpu("mps") as counts:
        x = torch.ones(3, device="mps")
        for bug in (lambda: x + torch.ones(3), x.numpy, x.double, lambda: torch.special.ndtri(x)):
            with pytest.raises((RuntimeError, TypeError)):
                bug()
        assert float((x + torch.ones(3).to("mps", non_blocking=True)).sum()) == 6 and x.cpu().is_cpu
    assert (counts["waits"], counts["uploads"]) == (2, 1)


@pytest.mark.parametrize(("name", "settings"), CASES[:3])
def test_a_pretend_gpu_gives_the_cpus_loss(name, settings):
    with pretend.gpu("mps"):
        loss = float(loss_on("mps", name, settings))
    assert loss == pytest.approx(float(loss_on("cpu", name, settings)), abs=0.01)


@KINDS
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_and_no_step_waits(kind, name, scenes, pictures, facets, language, tmp_path, monkeypatch):
    options = {"data": scenes if name in RECIPES[:3] else pictures, "set": {"train.hold_out": 0.2 * (name == "tercet")}}
    if name == "mufi":
        options = {"facet": facets, "set": small_mufi(language, **{"train.hold_out": 0})}
    step, waits = Stepper.__call__, []

    def counted(self, batches, clock):
        before = counts["waits"]
        output = step(self, batches, clock)
        waits.append(counts["waits"] - before)
        return output

    monkeypatch.setattr(Stepper, "__call__", counted)
    with pretend.gpu(kind) as counts:
        tercet.pretrain(out=tmp_path, recipe=name, steps=2, **FACETED | options | {"device": kind})
    assert waits[-1] == 0 or kind == "mps"  # whose memory is the host's, so that its uploads may block


@KINDS
def test_commands_run_on_it(kind, joint_run, facets, scenes, cache, tmp_path):
    clip, options = scenes / "val/fan/fan-005.mp4", {"device": kind, "workers": 0}
    pooled = {"pool.video": {"kind": "max", "grid": [1, 2, 2]}, "train_windows": 1, "sweep": [0.1, 1]}
    protocols = {"knn": {}, "svm": pooled, "retrieval": {}, "zero-shot": {}, "logistic": {}}
    protocols |= {name: {"train.steps": 2} for name in ("linear", "finetune")}
    with pretend.gpu(kind):
        for protocol, settings in protocols.items():
            settings = settings | {"windows": 1}
            tercet.evaluate(joint_run, facets["round"], protocol=protocol, set=settings, control=False, **options)
        index = tercet.embed(joint_run, clip.parent, tmp_path / "e.parquet", **options)["out"]
        found = [tercet.search(index, query, device=kind)["results"][0] for query in (clip, "fan")]
        (marks := tmp_path / "marks.csv").write_text(f"path,label\n{clip.name},fan\n")
        assert tercet.events(index, examples=marks, top=1, device=kind)["events"]
        [tagged] = tercet.tag(joint_run, clip, **options)["files"]
        tercet.explain(joint_run, clip, tmp_path / "where.png", seconds=1, device=kind)
    assert found[0]["path"] == clip.name and found[0]["score"] == pytest.approx(1, abs=1e-3)
    assert tagged["labels"][0]["label"] == tercet.tag(joint_run, clip)["files"][0]["labels"][0]["label"]


@KINDS
def test_detection_segmentation_and_captions_run_on_it(kind, coco, run, own_scenes, cache, tmp_path):  # noqa: F811
    model, options = untrained(tmp_path, "mvma", backbone="timm/resnet10t", width=8), {"device": kind, "workers": 0}
    write_moving_box(tmp_path / "davis")
    rows = [f"{path.relative_to(own_scenes)},a {path.parent.name}" for path in own_scenes.glob("*/[bf]a*/*")]
    (own_scenes / "captions.csv").write_text("\n".join(["file,caption", *rows]))
    captioner = {"train.steps": 2, "captioner": {"width": 8, "layers": 1}, "windows": 1}
    trials = {
        "detect": (model, coco, [*SMALL, "train.steps=2"]),
        "segment": (model, tmp_path / "davis", ["propagation.short_side=128"]),
    }
    with pretend.gpu(kind):
        for protocol, (its_model, data, settings) in trials.items():
            assert tercet.evaluate(its_model, data, protocol=protocol, set=settings, control=False, **options)[
                "metrics"
            ]
        out = tmp_path / "captioner"
        tercet.evaluate(run, own_scenes, protocol="caption", out=out, set=captioner, control=False, **options)
        assert len(tercet.caption(out, own_scenes / "val/fan", **options)["files"]) == 2


@KINDS
def test_a_download_is_adapted_and_distilled_on_it(kind, scenes, cache, tmp_path, monkeypatch):
    folders = [hub_models.save(family, tmp_path / family) for family in ("dinov2", "whisper", "resnet")]
    hub_models.stand_in(monkeypatch, *folders)
    monkeypatch.setattr("tercet.adapting.judging.FEWEST_FILES", 8)
    options = {"device": kind, "workers": 0, "classes": "ball,fan"}
    with pretend.gpu(kind):
        adapted = tercet.pretrain(scenes, tmp_path / "run", steps=2, **options)
        tercet.pretrain(scenes, tmp_path / "student", recipe="distil", teacher=folders[0], report=False, **options)
    assert adapted["steps"] == 2 and adapted["report"]
    assert tercet.load(tmp_path / "student").embed(scenes / "val/fan/fan-005.mp4").isfinite().all()


@KINDS
def test_policies_are_searched_and_studies_run_on_it(kind, pictures, tmp_path):
    options = {"size": "tiny", "device": kind, "workers": 0}
    (design := tmp_path / "study.yaml").write_text("recipe: byol")
    with pretend.gpu(kind):
        search = {"folds": 1, "trials": 2, "keep": 1, "set": ["train.steps=2"]}
        assert Path(tercet.find_policy(pictures, tmp_path / "policy.json", **search, **options)["out"]).exists()
        assert tercet.study(design, pictures, tmp_path / "study", steps=2, **options)["rows"][0]["scores"]


def test_the_gpu_has_its_next_batch_before_the_last_ones_results_are_awaited(run, scenes, monkeypatch):
    events, download = [], engine.download

    def noted(x):
        events.append("begun")
        arrived = download(x)
        return lambda: events.append("awaited") or arrived()

    monkeypatch.setattr(engine, "download", noted)
    monkeypatch.setitem(engine._VALUES_PER_PASS, "cuda", 200_000)
    paths = sorted(scenes.rglob("*.mp4"))
    with pretend.gpu("cuda"):
        rows = tercet.load(run, "cuda").embed(paths, "video", workers=0)
    assert events[:4] == ["begun", "begun", "awaited", "begun"]
    torch.testing.assert_close(rows, tercet.load(run).embed(paths, "video", workers=0), atol=1e-4, rtol=1e-4)


def test_more_ranks_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(ranks, "_place", ranks._Place(1, 2, 1, 2))
    with pretend.gpu("cuda"), pytest.raises(tercet.TercetError, match="2 ranks and 1 GPUs"):
        hardware.pick_device(None)


def test_windows_way_to_a_stamp_sees_a_change_that_kept_the_size_and_the_date(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_stat", scanning._stat_on_windows)
    (path := tmp_path / "a.wav").write_text("one")
    before, stat = scanning.stamp_of(path), path.stat()
    time.sleep(0.02)
    path.write_text("two")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert before not in ("", scanning.stamp_of(path)) and scanning.stamp_of(tmp_path) and not scanning.stamp_of("no")


class Launches(TorchDispatchMode):
    """Operations that make or change a tensor off the host, and those of them that are uploads."""

    operations = uploads = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_meta and not func.is_view:
            self.operations += 1
            self.uploads += any(isinstance(x, torch.Tensor) and x.is_cpu and x.ndim > 0 for x in args)
        return result


@pytest.mark.parametrize("name", RECIPES)
def test_a_steps_augmentation_takes_few_launches(name):
    recipe = load_recipe(name, "paper", {"train.batch_size": 128})
    views, augment = views_for(recipe, 128, "meta"), Augmenter(recipe, torch.device("meta"))
    with Launches() as counted:
        augment(views, 0)
    assert counted.operations <= 1500 and counted.uploads <= 20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the open files from /proc")
def test_no_file_is_renamed_or_deleted_while_it_is_in_use(own_scenes, cache, tmp_path):
    with pretend.windows() as refused, (tmp_path / "open").open("w"):
        (tmp_path / "open").rename(tmp_path / "renamed")
    assert refused == [str(tmp_path / "open")]

    run, index, options = tmp_path / "run", tmp_path / "e.parquet", QUICK | {"workers": 0, "set": ["train.hold_out=0"]}
    with pretend.windows() as refused:
        tercet.pack(own_scenes, recipe="crisscross", workers=0)
        tercet.pretrain(own_scenes, run, steps=2, **options)
        held = tercet.load(run)
        tercet.evaluate(held, own_scenes, classes="ball,fan", set={"windows": 1}, workers=0)
        tercet.embed(held, own_scenes / "val/fan", index, workers=0)
        shutil.copy(own_scenes / "val/ball/ball-005.mp4", own_scenes / "val/fan")
        tercet.embed(held, own_scenes / "val/fan", index, workers=0)
        for path in own_scenes.glob("train/ball/*"):
            os.utime(path)  # which makes their shards stale
        tercet.pretrain(own_scenes, run, steps=3, **options)
    assert refused == []


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "1000000"},
        {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "1000000"},
    ],
)
def test_a_containers_limits_count(files, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_CGROUP", tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (pool.cores(), hardware.memory(torch.device("cpu"))) == (1, 1_000_000)
    (tmp_path / next(iter(files))).write_text("max 100000" if "cpu.max" in files else "-1")
    assert pool.cores() == os.process_cpu_count()


def test_sruns_tasks_become_ranks():
    slurm = {"STEP_NUM_TASKS": "20", "STEP_TASKS_PER_NODE": "8(x2),4", "PROCID": "17", "LOCALID": "1", "NODEID": "2"}
    given = {f"SLURM_{key}": text for key, text in (slurm | {"JOB_ID": "7", "STEP_ID": "0"}).items()}
    with mock.patch.dict(os.environ, given | {"MASTER_ADDR": "127.0.0.1"}):
        ranks.join_slurm_tasks()
        found = [os.environ[key] for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
        assert ranks.launched() and found == ["17", "20", "1", "4"]
