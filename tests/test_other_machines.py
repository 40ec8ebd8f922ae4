"""Recipes and commands on a pretend GPU, under Windows' rules, in a container and under SLURM."""

import os
import shutil
import sys
from unittest import mock

import pretend
import pytest
import torch
from helpers import FACETED, QUICK, small_mufi
from test_devices import CASES, loss_on, views_for
from torch.utils._python_dispatch import TorchDispatchMode

import tercet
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
    protocols = {"knn": {}, "svm": pooled, "retrieval": {}, "zero-shot": {}, "linear": {"train.steps": 2}}
    with pretend.gpu(kind):
        for protocol, settings in protocols.items():
            settings = settings | {"windows": 1}
            tercet.evaluate(joint_run, facets["round"], protocol=protocol, set=settings, control=False, **options)
        index = tercet.embed(joint_run, clip.parent, tmp_path / "e.parquet", **options)["out"]
        found = [tercet.search(index, query, device=kind)["results"][0] for query in (clip, "fan")]
        [tagged] = tercet.tag(joint_run, clip, **options)["files"]
        tercet.explain(joint_run, clip, tmp_path / "where.png", seconds=1, device=kind)
    assert found[0]["path"] == clip.name and found[0]["score"] == pytest.approx(1, abs=1e-3)
    assert tagged["labels"][0]["label"] == tercet.tag(joint_run, clip)["files"][0]["labels"][0]["label"]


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
    print(counted.operations, counted.uploads)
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
