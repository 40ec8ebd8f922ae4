"""Worker processes: what they cost, and that they behave alike wherever Tercet is called from."""

import itertools
import os
import socket
import subprocess
import sys
from functools import partial

import jobs
import numpy as np
import psutil
import pytest
from helpers import QUICK, cli, gone

import tercet
from tercet import TercetError
from tercet.runtime import worker
from tercet.runtime.pool import one_pool, run_all


@pytest.fixture
def lives(monkeypatch):
    """For each worker that ends: the memory that was its own, and whether it had loaded PyTorch."""
    found, stop = [], worker.Worker.stop

    def noting(self):
        process = psutil.Process(self._process.pid)
        found.append((process.memory_full_info().uss, any("libtorch" in part.path for part in process.memory_maps())))
        return stop(self)

    monkeypatch.setattr(worker.Worker, "stop", noting)
    return found


@pytest.mark.parametrize("kind", ["scenes", "pictures"])
def test_a_command_starts_each_worker_once_and_none_loads_pytorch(kind, lives, cache, tmp_path, request):
    data = request.getfixturevalue(kind)
    lives.clear()
    options = {"size": "tiny", "steps": 12, "batch_size": 8, "workers": 2, "device": "cpu"}
    tercet.pretrain(data, tmp_path / "run", exclude=[data / "val"], **options)
    assert len(lives) == 2
    tercet.embed(tmp_path / "run", data, tmp_path / "index.parquet", workers=2, device="cpu")
    assert len(lives) == 4
    assert all(own < 100e6 and not has_pytorch for own, has_pytorch in lives), lives


def test_no_workers_means_no_processes(scenes, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_start", lambda *_: pytest.fail("a process was started"))
    assert len(next(tercet.batches(scenes, size="tiny", batch_size=4, workers=0))["item"]) == 4
    assert tercet.pretrain(scenes, tmp_path / "run", steps=2, workers=0, **QUICK | {"report": True})["report"]


@pytest.mark.parametrize("source", ["file", "stdin"])
def test_a_script_without_a_main_guard_runs_once(source, scenes, cache, tmp_path):
    script = f"import tercet\nprint('began')\nprint(tercet.check({str(scenes)!r}, workers=2)['usable'])\n"
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, "script.py" if source == "file" else "-"]
    done = subprocess.run(command, input=script, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "began\n42\n"), done.stderr


def test_each_command_has_the_callers_present_folder_and_environment(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("TERCET_TEST", name)
        with one_pool():
            found = [*run_all(jobs.whereabouts, range(4), 2), *run_all(jobs.whereabouts, range(4), 2)]
            processes = [psutil.Process(pid) for pid in {pid for pid, _, _ in found}]
        assert {answer[1:] for answer in found} == {(str(tmp_path / name), name)}
        assert len(processes) == 2 and gone(processes)


def test_arrays_reach_workers_by_memory_map_and_come_back_whole():
    table = np.random.default_rng(0).random((5, 1_000_000))
    rows, writeable = zip(*run_all(partial(jobs.doubled_row, table), range(5), 2), strict=True)
    assert np.array_equal(rows, 2 * table) and all(row.flags.writeable for row in rows)
    assert not any(writeable)  # as a copy would be


def test_results_that_nobody_took_do_not_reach_the_next_borrower():
    with one_pool():
        for first in range(0, 500, 100):
            endless = run_all(jobs.slowly, itertools.count(first), 2)
            assert list(itertools.islice(endless, 3)) == [first, first + 1, first + 2]
            endless.close()


def test_a_jobs_error_is_raised_in_its_turn():
    results = run_all(int, ["1", "2", "three", "4"], 2)
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(ValueError, match="three"):
        next(results)


def test_a_default_timeout_on_sockets_kills_no_worker(capsys):
    socket.setdefaulttimeout(0.001)
    try:
        assert list(run_all(jobs.slowly, range(6), 2)) == list(range(6))
    finally:
        socket.setdefaulttimeout(None)
    assert capsys.readouterr().err == ""


def test_a_file_that_crashes_its_reader_is_given_up_and_endless_deaths_are_an_error():
    assert list(run_all(jobs.crashing, ["a", "bad", "c"], 2)) == ["a", "it crashes the reader", "c"]
    with pytest.raises(TercetError, match="keep dying"):
        list(run_all(os._exit, [1, 1], 2))


def test_a_command_ends_with_its_own_last_line(scenes, tmp_path):
    done = cli("pretrain", scenes, "--out", tmp_path, "--size=tiny", "--steps=1", "--batch-size=4", "--no-report")
    assert done.returncode == 0 and str(tmp_path) in done.stdout
    assert done.stderr.splitlines()[-1].startswith("tercet, tiny: 1 steps of 4")
