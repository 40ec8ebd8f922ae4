"""Working as one of several processes. Every rank runs the same code, and these are the places where they meet.

Outside `joined` there is one rank, and nothing here imports PyTorch.
"""

import gc
import itertools
import os
import re
import subprocess
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from tercet.errors import TercetError

if TYPE_CHECKING:
    from torch import Tensor


# Within a step, a rank that does not answer is frozen. Between steps it may be packing, for hours.
_STEP_PATIENCE, _PATIENCE = timedelta(minutes=30), timedelta(days=2)


class RankLostError(TercetError):
    """What the other ranks see when one has failed."""


class _Place(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_count: int = 1
    groups: Any = None  # a dict, so that `_leave` can let go: "step" carries tensors, and "patient" Python objects


_place = _Place()


def rank() -> int:
    return _place.rank


def count() -> int:
    return _place.size


def local_rank() -> int:
    return _place.local_rank


def local_count() -> int:
    return _place.local_count


def group() -> Any:
    """The process group for tensors. The default one stays idle, since it outlives a command."""
    return _place.groups["step"]


def launched() -> bool:
    """Whether this process was started as one of several, as by torchrun."""
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and "RANK" in os.environ


def join_slurm_tasks() -> None:
    """Give the tasks of a plain `srun` the variables that torchrun would have."""
    found = os.environ
    if "RANK" in found or int(found.get("SLURM_STEP_NUM_TASKS", "1")) == 1:
        return
    # Such as "8(x2),4", for three machines.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", found["SLURM_STEP_TASKS_PER_NODE"])
    counts = [tasks for tasks, times in runs for _ in range(int(times or 1))]
    found.update(RANK=found["SLURM_PROCID"], WORLD_SIZE=found["SLURM_STEP_NUM_TASKS"])
    found.update(LOCAL_RANK=found["SLURM_LOCALID"], LOCAL_WORLD_SIZE=counts[int(found["SLURM_NODEID"])])
    if "MASTER_ADDR" not in found:
        command = ["scontrol", "show", "hostnames", found["SLURM_STEP_NODELIST"]]
        found["MASTER_ADDR"] = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    found.setdefault(
        "MASTER_PORT", str(20_000 + (100 * int(found["SLURM_JOB_ID"]) + int(found["SLURM_STEP_ID"])) % 9973)
    )


@contextmanager
def _placed(place: _Place) -> Iterator[None]:
    global _place
    before, _place = _place, place
    try:
        yield
    finally:
        _place = before


def _leave(groups: dict[str, Any], error: BaseException | None) -> None:
    """End the groups' threads. One that is still freeing a tensor when Python exits aborts the process."""
    from torch import distributed

    # After an error, ending an NCCL group would wait for ranks that are waiting for this one.
    stuck = error is not None and "nccl" in distributed.get_backend_config(groups["step"])
    # The model that was trained holds its group, and a traceback or a cycle may hold the model.
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()
    for name in ("patient",) if stuck else ("patient", "step"):
        distributed.destroy_process_group(groups.pop(name))


@contextmanager
def joined() -> Iterator[None]:
    """Work with the other ranks, if the process was launched with any."""
    if not launched():
        yield
        return
    import torch
    from torch import distributed
    from torch.distributed.rendezvous import rendezvous

    local = int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if not distributed.is_initialized():
        gpus = torch.cuda.device_count()
        backend = "cpu:gloo,cuda:nccl" if gpus and distributed.is_nccl_available() else "gloo"  # Windows has no NCCL
        store, own, size = next(rendezvous("env://", timeout=_STEP_PATIENCE))
        # torchrun's store outlives a restart, with the addresses of the ranks that died.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = distributed.PrefixStore(attempt, store)  # type: ignore[attr-defined]
        distributed.init_process_group(backend, store=store, rank=own, world_size=size, timeout=_STEP_PATIENCE)
        if gpus:
            torch.cuda.set_device(local[0] % gpus)
    try:
        groups = {"patient": distributed.new_group(backend="gloo", timeout=_PATIENCE)}
        groups["step"] = distributed.new_group(timeout=_STEP_PATIENCE)
        try:
            with _placed(_Place(distributed.get_rank(), distributed.get_world_size(), *local, groups)):
                yield
        except BaseException as error:
            _leave(groups, error)
            raise
        _leave(groups, None)
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
            raise
        raise RankLostError("Another rank has stopped. Run the same command again to resume.") from error


def first[Value](work: Callable[[], Value]) -> Value:
    """Do `work` on the first rank alone. Every rank gets its result, or its error."""
    if count() == 1:
        return work()
    from torch import distributed

    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            with _placed(_Place()):
                outcome[0] = work()
        except (TercetError, OSError) as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome, group=_place.groups["patient"])
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]  # type: ignore[no-any-return]


def each[Value](value: Value) -> list[Value]:
    """Every rank's value, in rank order."""
    if count() == 1:
        return [value]
    from torch import distributed

    values = [value] * count()
    distributed.all_gather_object(values, value, _place.groups["patient"])
    return values


def in_turn[Value](mine: Iterator[Value]) -> Iterator[Value]:
    """Where each rank does `jobs[rank() :: count()]`: the results of all the jobs, in order."""
    while any(turn := each(list(itertools.islice(mine, 1)))):
        yield from itertools.chain.from_iterable(turn)


def either(*flags: bool) -> list[bool]:
    """For each flag, whether any rank has it set. It does not wait for a GPU."""
    if count() == 1:
        return list(flags)
    import torch

    total = torch.tensor(flags, dtype=torch.uint8)
    torch.distributed.all_reduce(total, torch.distributed.ReduceOp.MAX, group())
    return [bool(flag) for flag in total]


def mean(x: Tensor) -> Tensor:
    """Over the ranks, with no gradient."""
    if count() == 1:
        return x
    from torch import distributed

    x = x.detach() / count()
    distributed.all_reduce(x, group=group())
    return x
