"""Running a command on several ranks: under torchrun, or as processes of its own, one for each device."""

import contextlib
import functools
import json
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
import torch

import tercet
from tercet import errors
from tercet.runtime import plugins, ranks
from tercet.runtime.hardware import explaining_memory_errors
from tercet.runtime.pool import cores, one_pool
from tercet.runtime.signals import deferring_signals, keeping_handlers
from tercet.runtime.storage import write_text

Result = dict[str, Any]

_REPORTED = 2  # the status of a rank that has written down its error
_LESS_MEMORY = "Lower --workers or the batch size, or choose a smaller model or input."


def on_every_device[**Arguments](
    by_default: bool,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """A list of devices gets a rank each. With `by_default`, so do all of a machine's GPUs if none is named."""

    def decorate(command: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(command)
        def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            device = str(options.get("device") or "auto")
            count = torch.cuda.device_count() if by_default and device in ("auto", "cuda") else device.count(",") + 1
            if count > 1 and "RANK" not in os.environ:
                return _launch(command.__name__, arguments, options, count)
            with one_pool(), ranks.joined(), explaining_memory_errors(_LESS_MEMORY):
                return command(*arguments, **options)

        return wrapped

    return decorate


def _launch(name: str, arguments: Sequence[object], options: dict[str, Any], count: int) -> Result:
    if options.get("callback"):
        raise errors.TercetError("A callback cannot follow into other processes. Give one device, or use torchrun.")
    plugins.allow(options.get("plugins", ()))
    options = options | {"plugins": plugins.for_another_process()}
    with tempfile.TemporaryDirectory() as place, deferring_signals() as received:
        folder = Path(place)
        (folder / "call.json").write_text(json.dumps([name, arguments, options], default=os.fspath))
        with _started(folder, count) as processes:
            while (ending := processes.wait(0.1, period=0.05)) is None:
                if received:  # through a file, since a SIGTERM that is sent on Windows kills at once
                    (folder / "stop").touch()
        outcomes = [json.loads(path.read_bytes()) for path in sorted(folder.glob("rank-*.json"))]
    return _result_of(outcomes, {rank: failure.exitcode for rank, failure in ending.failures.items()})


@contextlib.contextmanager
def _started(folder: Path, count: int) -> Iterator[Any]:
    """The ranks, under torchrun's own watcher, which stops them all when one fails."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, api, start_processes

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    shared["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", max(cores() // count, 1))
    places = {rank: shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(count)}
    variables = {rank: {name: str(value) for name, value in place.items()} for rank, place in places.items()}
    arguments = dict.fromkeys(places, ("-P", "-m", __name__, folder, os.getpid()))
    with contextlib.ExitStack() as stack:
        logger = logging.getLogger(api.__name__)  # whose account of a failure would come before ours
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        with keeping_handlers():
            processes = start_processes("tercet", sys.executable, arguments, variables, DefaultLogsSpecs(str(folder)))
        stack.callback(processes.close, timeout=0)
        yield processes


def _result_of(outcomes: Sequence[Result], statuses: dict[int, int]) -> Result:
    """From what the ranks wrote down, and the exit statuses of those that failed."""
    failures = sorted((outcome for outcome in outcomes if "error" in outcome), key=lambda outcome: not outcome["own"])
    if not (failures and failures[0]["own"]):  # the others only saw that a rank was lost
        for rank, status in statuses.items():
            if status not in (_REPORTED, -signal.SIGTERM):
                raise errors.TercetError(f"Rank {rank} died (status {status}). Run the same command again to resume.")
        if -signal.SIGTERM in statuses.values():
            raise errors.TercetError("A rank was told to stop, so all did. Run the same command again to resume.")
    for failure in failures:
        raise getattr(errors, failure["kind"], errors.TercetError)(failure["error"])
    return outcomes[0]["result"]  # type: ignore[no-any-return]


def _follow(launcher: psutil.Process, stop: Path) -> None:
    """Stop when the launcher asks, and leave at once when it has gone, however it died."""
    is_told = False
    with contextlib.suppress(psutil.NoSuchProcess):
        while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
            if not is_told and (is_told := stop.exists()):
                signal.raise_signal(signal.SIGTERM)
            time.sleep(0.2)
    os._exit(1)


def _work(folder: Path, launcher: int) -> None:
    threading.Thread(target=_follow, args=(psutil.Process(launcher), folder / "stop"), daemon=True).start()
    name, arguments, options = json.loads((folder / "call.json").read_bytes())
    try:
        outcome = {"result": getattr(tercet, name)(*arguments, **options)}
    except (errors.TercetError, OSError) as error:
        outcome = {"error": str(error), "kind": type(error).__name__, "own": not isinstance(error, ranks.RankLostError)}
    write_text(folder / f"rank-{os.environ['RANK']}.json", json.dumps(outcome))
    sys.exit(_REPORTED if "error" in outcome else 0)


if __name__ == "__main__":
    _work(Path(sys.argv[1]), int(sys.argv[2]))
