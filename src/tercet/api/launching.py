"""Running a command on several ranks: under torchrun, or as processes of its own, one for each device."""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

import tercet
from tercet import errors
from tercet.runtime import plugins, ranks
from tercet.runtime.hardware import explaining_memory_errors
from tercet.runtime.pool import cores, one_pool
from tercet.runtime.signals import deferring_signals

Result = dict[str, Any]

_REPORTED = 2  # the status of a rank that has written down its error
_GRACE = 20  # seconds that the others get to notice that a rank has failed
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
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    with tempfile.TemporaryDirectory() as folder, deferring_signals() as received:
        (Path(folder) / "call.json").write_text(json.dumps([name, arguments, options], default=os.fspath))
        processes = []
        try:
            for rank in range(count):
                place = {name: str(value) for name, value in {**shared, "RANK": rank, "LOCAL_RANK": rank}.items()}
                threads = {"OMP_NUM_THREADS": str(max(cores() // count, 1))}
                command = [sys.executable, "-P", "-m", __name__, folder]
                # In sessions of their own, so that Ctrl-C reaches each of them once, from here.
                processes.append(
                    subprocess.Popen(
                        command, stdin=subprocess.PIPE, env=threads | os.environ | place, start_new_session=True
                    )
                )
            _watch(processes, received)
        finally:
            for process in processes:
                process.kill()
                process.communicate()
        outcomes = [json.loads(path.read_bytes()) for path in sorted(Path(folder).glob("rank-*.json"))]
    if all(process.returncode == -signal.SIGTERM for process in processes):
        raise errors.TercetError("A rank was told to stop, so all did. Run the same command again to resume.")
    for rank, process in enumerate(processes):
        if process.returncode not in (0, _REPORTED) and not any(
            "error" in outcome and outcome["own"] for outcome in outcomes
        ):
            raise errors.TercetError(
                f"Rank {rank} died (status {process.returncode}). Run the same command again to resume."
            )
    for outcome in sorted(
        (outcome for outcome in outcomes if "error" in outcome), key=lambda outcome: not outcome["own"]
    ):
        raise getattr(errors, outcome["kind"], errors.TercetError)(outcome["error"])
    return outcomes[0]["result"]  # type: ignore[no-any-return]


def _watch(processes: Sequence[subprocess.Popen[bytes]], received: list[int]) -> None:
    told, deadline = False, float("inf")
    while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
        if received and not told:
            told = True
            for process in processes:
                # Through its pipe, since a SIGTERM that is sent on Windows kills at once.
                assert process.stdin is not None
                with contextlib.suppress(OSError):
                    os.write(process.stdin.fileno(), b"!")
        if any(process.poll() for process in processes):
            deadline = min(deadline, time.monotonic() + _GRACE)
        time.sleep(0.05)


def _work(folder: Path) -> None:
    def follow_parent() -> None:
        while os.read(0, 1):  # which gives nothing once the parent's end of the pipe closes, however it died
            signal.raise_signal(signal.SIGTERM)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    name, arguments, options = json.loads((folder / "call.json").read_bytes())
    try:
        outcome = {"result": getattr(tercet, name)(*arguments, **options)}
    except (errors.TercetError, OSError) as error:
        outcome = {"error": str(error), "kind": type(error).__name__, "own": not isinstance(error, ranks.RankLostError)}
    (folder / f"rank-{os.environ['RANK']}.json").write_text(json.dumps(outcome))
    sys.exit(_REPORTED if "error" in outcome else 0)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
