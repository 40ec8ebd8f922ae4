"""What the machine offers: devices, precision, memory."""

import numpy as np
import psutil
import torch

from tercet.errors import TercetError
from tercet.parallel import cores


def pick_device(name: str | torch.device | None) -> torch.device:
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    choices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if str(name) not in choices and f"{name}:0" not in choices:
        raise TercetError(f"This machine has no device '{name}'. Choose from: {', '.join(choices)}.")
    return torch.device(name)


def has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only native support counts."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    return psutil.virtual_memory().total


def large_empty(shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """float32. NumPy asks Linux for huge pages, which makes the first write several times faster."""
    return torch.from_numpy(np.empty(shape, np.float32)) if device.type == "cpu" else torch.empty(shape, device=device)


def loader_workers(device: torch.device, asked: int | None) -> int:
    """Loader processes, unless a number is asked for. On a CPU they compete with the model for the same cores."""
    if asked is not None:
        return asked
    return min(cores() - 1, 32) if device.type == "cuda" else cores() // 4


def autocast(device: torch.device, precision: str | None) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")
