"""Several ranks, over gloo on this machine."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import ranks_script
import torch
from helpers import QUICK, command, gone, same_weights, started, wait_for
from pyarrow import parquet
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.methods import build_method
from tercet.packing.shards import read_shard
from tercet.recipes.loading import load_recipe

SETTINGS = ["train.log_every=1", "train.save_every=0", "train.precision=fp32"]  # bf16 rounds more than tests allow
EIGHT_STEPS = ["--recipe=crisscross", "--size=tiny", "--batch-size=8", "--steps=8", "--no-report", "--workers=0"]
EIGHT_STEPS += ["--device=cpu", *(f"--set={each}" for each in SETTINGS)]
TWO_RANKS = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
TWO_RANKS += ["--nproc-per-node=2"]


def two_nodes(*arguments, caches):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", *map(str, arguments)],
            env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "TERCET_CACHE": str(cache)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for node, cache in enumerate(caches)
    ]
    outputs = [node.communicate(timeout=300)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0]
    return outputs


@contextmanager
def training_on_two_ranks(scenes, run):
    """The launcher of a run that has saved once, and is far from its end."""
    options = ["--recipe=crisscross", "--size=tiny", "--batch-size=8", "--steps=9999", "--set=train.save_every=0"]
    with started(command("pretrain", scenes, "--out", run, *options, "--device=cpu,cpu")) as process:
        wait_for(run / "checkpoint.pt", process)
        yield process


@pytest.fixture(scope="module")
def script_results(scenes, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    shutil.copytree(scenes / "train", folder / "clips")
    for number, path in zip(range(101), sorted(scenes.rglob("*.mp4")) * 3, strict=False):
        (target := folder / "copies" / path.relative_to(scenes)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target.with_stem(f"copy-{number}"))
    script = [Path(__file__).with_name("ranks_script.py"), scenes, run, folder]
    subprocess.run([*TWO_RANKS, *script], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True, timeout=400)
    return folder


@pytest.fixture(scope="module")
def steps(scenes, script_results):
    return ranks_script.results(scenes), *(torch.load(script_results / f"{rank}.pt") for rank in range(2))


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    """A folder with a run of two nodes and the cache of each; and what they printed."""
    folder = tmp_path_factory.mktemp("nodes")
    arguments = ["-m", "tercet", "pretrain", scenes, "--out", folder / "run", *EIGHT_STEPS, "--json"]
    return folder, two_nodes(*arguments, caches=(folder / "a", folder / "b"))


@pytest.mark.parametrize("name", ranks_script.CASES)
def test_two_ranks_give_one_ranks_loss_gradients_and_statistics(steps, name):
    alone, first, second = (each[name] for each in steps)
    assert_close(first, second, atol=0, rtol=0)
    assert_close(first["loss"], alone["loss"], atol=1e-5, rtol=1e-5)
    # In fp32, rounding decides which of two near-equal values a max pooling passes its gradient to.
    tolerance = {"crisscross": 3e-2, "mvma on a resnet": 3e-2, "crisscross in doubles": 1e-5}.get(name, 5e-4)
    for gradients in (True, False):
        keys = [key for key in alone if key.startswith("gradient") == gradients]
        ours, theirs = (torch.cat([each[key].flatten().float() for key in keys]) for each in (first, alone))
        assert (ours - theirs).norm() < (tolerance if gradients else 1e-5) * theirs.norm()


def test_on_two_ranks_no_step_waits_for_the_device_and_views_share_their_exchanges(steps):
    traffic = steps[1]["traffic"]
    assert {name: int(waits) for name, (waits, _) in traffic.items()} == dict.fromkeys(traffic, 0)
    assert traffic["mvma on a resnet"][1] <= 2  # for the large views, and for the small; there are eight


def test_a_nan_on_one_rank_makes_every_rank_skip_the_step(steps):
    untouched = build_method(load_recipe("mvma", "tiny", {"method.labels": list("abcdef")})).state_dict()
    for weights in (each["poisoned"] for each in steps[1:]):
        assert all(torch.equal(x, untouched[key]) for key, x in weights.items() if x.is_floating_point())


def test_a_run_on_two_nodes_with_their_own_caches_goes_on_with_one_rank(unbroken, scenes, tmp_path):
    folder, printed = unbroken
    assert (json.loads(printed[0])["steps"], printed[1]) == (8, "")
    assert len(list(folder.glob("run/tensorboard/*"))) == 2  # of the steps, and of the verdict
    for node in "ab":
        assert sum(len(read_shard(path)) for path in folder.glob(f"{node}/packs/*/*.arrow")) == 30
    shutil.copytree(folder / "run", tmp_path / "run")
    tercet.pretrain(scenes, tmp_path / "run", steps=10, set=SETTINGS, **QUICK)
    tercet.pretrain(scenes, tmp_path / "one", steps=1, set=SETTINGS, **QUICK)
    two, one = (
        [json.loads(line) for line in (tmp_path / n / "metrics.jsonl").read_text().splitlines()] for n in ("run", "one")
    )
    assert [row["step"] for row in two] == list(range(1, 11)) and two[0]["loss"] == pytest.approx(
        one[0]["loss"], abs=1e-4
    )


def test_evaluation_is_the_same_on_one_and_two_ranks_and_work_is_counted_once(script_results, run, cache):
    alone = tercet.evaluate(run, script_results / "copies", modality="audio", control=False, workers=0)
    results = [json.loads(json.dumps(alone)), json.loads((script_results / "scores-0.json").read_text())]
    assert all(result.pop("seconds_per_file") > 0 for result in results)
    assert results[0] == results[1] and results[0]["splits"][0]["train"] + results[0]["items"] == 101


def test_an_index_of_two_ranks_is_one_ranks_and_one_rank_goes_on_with_it(script_results, run, scenes, tmp_path):
    clips = script_results / "clips"
    shutil.copytree(scenes / "val", clips / "more")
    assert tercet.embed(run, clips, script_results / "two.parquet", workers=0)["embedded"] == 12
    tercet.embed(run, clips, tmp_path / "one.parquet", workers=0)
    paths, order = (
        (tmp_path / "one.parquet", script_results / "two.parquet"),
        [("path", "ascending"), ("modality", "ascending")],
    )
    tables = [parquet.read_table(path).sort_by(order) for path in paths]
    assert tables[0]["path"] == tables[1]["path"] and len(tables[0]) == 84
    np.testing.assert_allclose(*(table["embedding"].to_pylist() for table in tables), atol=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the threads' names from /proc")
def test_no_thread_that_carried_a_commands_tensors_outlives_it(script_results):
    """One that frees a tensor while Python exits aborts the process, too rarely for a test to wait for."""
    for rank in range(2):
        left = json.loads((script_results / f"left-{rank}.json").read_text())
        assert left["of a group"] > 0 and left["uses of the default group"] == 0
        assert left["threads"] == dict.fromkeys(("pretrain", "evaluate", "refused", "diverged"), left["of a group"])


def test_ranks_that_share_a_cache_pack_each_file_once_and_a_dead_one_stops_them_all(scenes, tmp_path, cache):
    with training_on_two_ranks(scenes, tmp_path / "run") as process:
        family = psutil.Process(process.pid).children(recursive=True)
        next(child for child in family if child.environ().get("RANK") == "1").kill()
        assert process.wait(60) == 2 and "Rank 1 died" in process.stderr.read()
    assert gone(family) and sum(len(read_shard(path)) for path in cache.glob("packs/*/*.arrow")) == 30


def test_a_rank_killed_under_torchrun_is_restarted_and_ends_in_the_same_weights(unbroken, scenes, tmp_path):
    torchrun = [*TWO_RANKS, "--max-restarts=1", "-m", "tercet", "pretrain", scenes, *EIGHT_STEPS, "--out"]
    with started([*torchrun, tmp_path / "run"]) as process:
        wait_for(tmp_path / "run/checkpoint.pt", process)
        next(child for child in psutil.Process(process.pid).children() if child.environ().get("RANK") == "1").kill()
        said = process.communicate(timeout=200)[1]
    assert "Resuming from step" in said and "unused parameters" not in said and process.returncode == 0
    assert same_weights(tmp_path / "run", unbroken[0] / "run")


def test_a_signal_to_one_rank_stops_them_all_and_is_no_death(scenes, tmp_path):
    with training_on_two_ranks(scenes, tmp_path / "run") as process:
        next(child for child in psutil.Process(process.pid).children() if child.environ()["RANK"] == "1").terminate()
        assert process.wait(60) == 2
        assert "told to stop" in (said := process.stderr.read()) and "saved up to" in said and "died" not in said


def test_a_batch_that_the_ranks_cannot_share_is_refused(monkeypatch):
    from tercet.train.sizing import check_batch

    monkeypatch.setattr(tercet.runtime.ranks, "count", lambda: 3)
    with pytest.raises(TercetError, match="cannot be split into 3 equal parts"):
        check_batch(load_recipe("crisscross", "tiny", {"train.batch_size": 8}).train)
