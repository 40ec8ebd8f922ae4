"""Bad days."""

import os
import pickle
import resource
import shutil
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from helpers import QUICK, cli, command, gone, same_weights, started, wait_for
from safetensors.torch import save_file

import tercet
from tercet import TercetError
from tercet.methods.crisscross import CrissCross
from tercet.recipes.loading import load_recipe
from tercet.runs import folder
from tercet.train import checkpoint
from tercet.train.checkpoint import load_checkpoint

ENDLESS = ["--recipe=crisscross", "--size=tiny", "--batch-size=8", "--device=cpu", "--steps=99999", "--workers=2"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_the_whole_group_saves_and_leaves_no_orphans(scenes, tmp_path, how):
    with started(command("pretrain", scenes, "--out", tmp_path, *ENDLESS)) as process:
        wait_for(tmp_path / "metrics.jsonl", process, size=1)
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, how)
        assert process.wait(20) != 0 and "Traceback" not in (said := process.stderr.read())
    assert f"saved up to step {load_checkpoint(tmp_path)['row']['step']}" in said and len(family) >= 2 and gone(family)


def test_a_kill_while_packing_loses_nothing_and_leaves_no_orphans(scenes, cache):
    with started(command("pack", scenes, "--recipe=crisscross", "--size=tiny", "--workers=2")) as process:
        while not list(cache.glob("packs/*/*.arrow")):
            time.sleep(0.005)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert gone(family)
    first = set(cache.glob("packs/*/*.arrow"))
    tercet.pack(scenes, recipe="crisscross", size="tiny")
    assert first <= set(cache.glob("packs/*/*.arrow"))
    assert next(tercet.batches(scenes, size="tiny", batch_size=30))["item"].unique().numel() == 30


def test_a_kill_in_the_middle_of_a_save(scenes, tmp_path, monkeypatch):
    """At its worst moment: the latest checkpoint has become the previous one, and the new one has no name yet."""
    options, replace, saves = {"steps": 4, "set": ["train.save_every=0", "train.hold_out=0"], **QUICK}, Path.replace, []

    def dying(path, target):
        saves.append(target.name)
        if saves.count("checkpoint.pt") == 3:
            raise SystemExit
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", dying)
        tercet.pretrain(scenes, tmp_path / "run", **options)
    assert not (tmp_path / "run/checkpoint.pt").exists()
    tercet.pretrain(scenes, tmp_path / "run", **options)
    tercet.pretrain(scenes, tmp_path / "whole", **options)
    assert same_weights(tmp_path / "run", tmp_path / "whole")


def samples(data, count, **options):
    batches = tercet.batches(data, size="tiny", batch_size=8, **options)
    return batches, [next(batches) for _ in range(count)]


def test_a_dead_worker_is_replaced_and_the_samples_stay_the_same(scenes, capsys):
    _, expected = samples(scenes, 12)
    before = set(psutil.Process().children())
    batches, found = samples(scenes, 1, workers=2)
    (set(psutil.Process().children()) - before).pop().kill()
    found += [next(batches) for _ in range(11)]
    assert all(torch.equal(a["video"], b["video"]) for a, b in zip(found, expected, strict=True))
    assert "A worker process died" in capsys.readouterr().err


@pytest.mark.parametrize("count", [0, 1])
def test_files_that_hang_vanish_or_change_are_named_and_replaced(own_scenes, monkeypatch, capsys, count):
    monkeypatch.setenv("TERCET_DEADLINE", "0.4")
    batches, _ = samples(own_scenes, 0, pack=False, workers=count)
    for name in ("ball/ball-000.mp4", "fan/fan-001.mp4"):
        (own_scenes / "train" / name).unlink()
    os.mkfifo(own_scenes / "train/ball/ball-000.mp4")  # opening it never returns
    (own_scenes / "train/tram/tram-002.mp4").write_bytes(b"something else")
    assert all(next(batches)["video"].isfinite().all() for _ in range(4))
    said = capsys.readouterr().err
    assert (
        "ball-000.mp4 any more: its reader gave nothing for 0.4 s" in said and "fan-001" in said and "tram-002" in said
    )


def test_one_nan_batch_is_skipped(scenes, tmp_path, monkeypatch, capsys):
    forward, calls = CrissCross.forward, []

    def poisoned(self, batch):
        calls.append(len(batch["item"]) == 8)
        return forward(self, batch | {"audio": batch["audio"] * (torch.nan if sum(calls) == 2 else 1)})

    monkeypatch.setattr(CrissCross, "forward", poisoned)
    assert tercet.pretrain(scenes, tmp_path, steps=4, **QUICK)["loss"] < 1
    assert "Skipped 1 of the steps" in capsys.readouterr().err
    assert all(x.isfinite().all() for x in load_checkpoint(tmp_path)["weights"].values())


def test_a_full_disk_keeps_the_last_checkpoint(run, scenes, tmp_path):
    out, limits = shutil.copytree(run, tmp_path / "run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((out / "checkpoint.pt").stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(TercetError, match=r"no room to write .*checkpoint\.pt"):
            tercet.pretrain(scenes, out, steps=5, **QUICK)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load_checkpoint(out)["row"]["step"] == 4 and not list(out.glob(".*unfinished"))
    assert tercet.pretrain(scenes, out, steps=5, **QUICK)["steps"] == 5


def test_sources_are_only_read(own_scenes, tmp_path):
    def state():
        return {path: path.stat().st_ctime_ns for path in [own_scenes, *own_scenes.rglob("*")]}

    for path in state():
        path.chmod(0o555)
    before = state()
    tercet.pretrain(own_scenes, tmp_path / "run", steps=9, **QUICK)
    tercet.embed(tmp_path / "run", own_scenes / "val", tmp_path / "e.parquet", workers=0)
    assert state() == before


def test_a_second_command_on_one_folder_is_refused(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_LOCK_WAIT", 0.1)
    with folder.RunFolder(tmp_path).claimed(), pytest.raises(TercetError, match="Another command is using"):
        tercet.pretrain(scenes, tmp_path, steps=1, **QUICK)


def test_jobs_that_pack_at_once_share_one_cache(scenes, cache):
    expected = samples(scenes, 0)[0]
    shutil.rmtree(cache / "packs")
    options = {"recipe": "crisscross", "size": "tiny", "workers": 0}
    threads = [threading.Thread(target=tercet.pack, args=[scenes], kwargs=options) for _ in range(2)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert torch.equal(samples(scenes, 1)[1][0]["video"], next(expected)["video"])


def test_running_out_of_memory_names_the_setting(scenes, tmp_path, monkeypatch):
    forward = CrissCross.forward
    monkeypatch.setattr(
        CrissCross, "forward", lambda self, b: torch.empty(1 << 50) if len(b["item"]) == 8 else forward(self, b)
    )
    with pytest.raises(TercetError, match=r"out of memory.*--batch-size"):
        tercet.pretrain(scenes, tmp_path, steps=1, **QUICK)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_never_runs_code(tmp_path):
    proof = tmp_path / "ran"
    torch.save({"format_version": checkpoint.FORMAT, "row": Payload(proof)}, tmp_path / "checkpoint.pt")
    (tmp_path / "model.safetensors").write_bytes(pickle.dumps(Payload(proof)))
    (tmp_path / "recipe.yaml").write_text(f"base: !!python/object/apply:os.mkdir ['{proof}']")
    recipe = load_recipe("mvma", "tiny", {"picture.backbone": f"timm/local-dir:{tmp_path}"}).model_dump_json()
    save_file({}, tmp_path / "other.safetensors", {"format_version": "1", "recipe": recipe})
    policy = {
        "picture.augment": ["fast"],
        "pipelines.fast.fast_auto_augment.policy": str(tmp_path / "model.safetensors"),
    }
    for load in (
        lambda: load_checkpoint(tmp_path),
        lambda: tercet.load(tmp_path),
        lambda: tercet.load(tmp_path / "other.safetensors"),
        lambda: load_recipe(tmp_path / "recipe.yaml"),
        lambda: load_recipe("mvma", "tiny", policy),
    ):
        with pytest.raises(TercetError):
            load()
    assert not proof.exists()


def test_a_recipe_that_expands_without_end_is_refused_at_once(tmp_path):
    lines = ["base: mvma", "a0: &a0 {x: 1}", *(f"a{n + 1}: &a{n + 1} {{x: *a{n}, y: *a{n}}}" for n in range(40))]
    (tmp_path / "huge.yaml").write_text("\n".join([*lines, "pipelines: *a40"]))
    done = cli("check", Path(__file__), "--recipe", tmp_path / "huge.yaml", timeout=20)
    assert done.returncode == 2 and "past the limit" in done.stderr
