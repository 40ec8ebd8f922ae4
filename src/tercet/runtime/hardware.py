"""What the machine offers: devices, precision, memory."""

import ctypes
import functools
import os
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from tercet.errors import TercetError
from tercet.runtime import limits, ranks
from tercet.runtime.pool import cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h
_setting_threads = threading.Lock()


def pick_device(name: str | torch.device | None) -> torch.device:
    """Each rank of a machine takes a GPU of its own; from a list such as "cuda:2,cuda:3", its own entry."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    kind, count = (accelerator.type, torch.accelerator.device_count()) if accelerator else ("", 0)
    if name is None or name == "auto":
        name = "cuda" if kind == "cuda" else "cpu"
    if name == kind and ranks.count() > 1:
        if ranks.local_count() > count and "SLURM_LOCALID" not in os.environ:  # which may show a task only its own
            raise TercetError(
                f"This machine has {ranks.local_count()} ranks and {count} GPUs. Start a rank for each GPU."
            )
        name = f"{kind}:{ranks.local_rank() % count}"
    names = str(name).split(",")
    name = names[ranks.local_rank() % len(names)].strip()
    choices = ["cpu", *(f"{kind}:{index}" for index in range(count))]
    if name not in choices and f"{name}:0" not in choices:
        raise TercetError(f"This machine has no device '{name}'. Choose from: {', '.join(choices)}.")
    if name != "cpu" and ranks.count() > 1:
        torch.accelerator.set_device_index(name)
    if torch.get_num_threads() > (allowed := limits.most_cores()):  # PyTorch counts the whole machine's
        torch.set_num_threads(int(allowed))
    return torch.device(name)


def has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only native support counts."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def memory(device: torch.device) -> int:
    """What this rank can have. Other programs may hold a part of a GPU."""
    if device.type == "cpu":
        return int(min(psutil.virtual_memory().total, limits.most_memory())) // ranks.local_count()
    if device.type == "mps":  # which shares the machine's
        return torch.mps.recommended_max_memory()
    return torch.accelerator.get_memory_info(device)[0] + torch.accelerator.memory_reserved(device)


def seed_device(device: torch.device, seed: int) -> None:
    """Its own generator alone."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
        return
    with torch.accelerator.device_index(device.index):
        torch.get_device_module(device).manual_seed(seed)


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device], device_type=device.type)


@contextmanager
def choosing_kernels() -> Iterator[None]:
    """Let cuDNN time its convolutions, which pays where the same shapes come again and again."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def large_empty(shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """float32. NumPy asks Linux for huge pages, which makes the first write several times faster."""
    return torch.from_numpy(np.empty(shape, np.float32)) if device.type == "cpu" else torch.empty(shape, device=device)


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(arrays: Sequence[NDArray[Any]], device: torch.device) -> torch.Tensor:
    """Join arrays along their first axis. To a GPU they go on a stream of their own, beside the model's work."""
    parts = [torch.from_numpy(array) for array in arrays]
    if device.type != "cuda":
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).to(device)
    pinned = torch.empty(sum(map(len, parts)), *parts[0].shape[1:], dtype=parts[0].dtype, pin_memory=True)
    torch.cat(parts, out=pinned)
    with torch.cuda.device(device):
        with torch.cuda.stream(_copy_stream(device)):
            x = pinned.to(device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(_copy_stream(device))
        x.record_stream(torch.cuda.current_stream())
    return x


def download(x: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Begins a copy to the CPU. Calling the result waits for that, and not for the device's later work."""
    if x.device.type != "cuda":
        return x.cpu
    pinned = x.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(x.device).record_event()

    def arrived() -> torch.Tensor:
        copied.synchronize()
        return pinned.clone()  # since pinned memory is scarce

    return arrived


@contextmanager
def explaining_memory_errors(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in str(error)):
            raise
        raise TercetError(f"The device ran out of memory. {remedy}") from error


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """Keep glibc from handing large blocks back to the system, only to fault them in again at the next step.

    That costs a CPU's training step a tenth to a third of its time. Afterwards the memory is given back.
    """
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # setting any option stops glibc from raising it by itself
    libc.mallopt(_M_MMAP_MAX, 0)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.malloc_trim(0)


def own_threads() -> int:
    """How many threads PyTorch uses for this one. It takes the number last set by any when it first needs one."""
    with _setting_threads:
        return torch.get_num_threads()


@contextmanager
def thread_pool(count: int, share: int) -> Iterator[ThreadPoolExecutor]:
    """`count` threads, for each of which PyTorch uses `share` threads of its own."""
    threads, together = own_threads(), threading.Barrier(count)

    def prepare(_: int) -> None:
        torch.get_num_threads()
        torch.set_num_threads(share)
        together.wait()

    with ThreadPoolExecutor(count) as pool:
        with _setting_threads:
            try:
                list(pool.map(prepare, range(count)))
            finally:
                together.abort()  # an interrupt must leave none waiting
                torch.set_num_threads(threads)
        yield pool


def loader_workers(device: torch.device, asked: int | None) -> int:
    """Loader processes, unless a number is asked for. On a CPU they compete with the model for the same cores."""
    if asked is not None:
        return asked
    return cores() // 4 if device.type == "cpu" else min(cores() - 1, 32)


def autocast(device: torch.device, precision: str | None) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def in_full_precision(device: torch.device) -> AbstractContextManager[object]:
    return autocast(device, None) if torch.amp.is_autocast_available(device.type) else nullcontext()
