"""Machines that are not here: a GPU that computes on the CPU, and Windows' rules for files that are in use.

A tensor is on the pretend GPU if its storage is tagged. It cannot see kernels, streams or the inside of backward.
"""

import contextlib
import os
import sys
import threading
from collections import Counter
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo  # which lists PyTorch's functions on import, and must not meet the stand-ins
from torch.overrides import TorchFunctionMode

_MOVES = {"to", "cpu", "cuda"}
_WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique", "equal"}
_ANYWHERE = {"copy_", "data", "grad", "_has_compatible_shallow_copy_type", "__deepcopy__", "backward"}
_NOT_ON_APPLE = {"special_ndtri", "adaptive_max_pool3d"}

with torch.device("cpu"):  # which also lists functions, once, when it is first used
    torch.empty(0)


def _tensors(tree):
    """PyTorch's `tree_leaves` would take longer than most operations do."""
    if isinstance(tree, tuple | list | dict):
        return [x for each in (tree.values() if isinstance(tree, dict) else tree) for x in _tensors(each)]
    return [tree] if isinstance(tree, torch.Tensor) else []


def _is_there(tensor):
    return getattr(tensor.untyped_storage(), "pretend", False)


class Gpu(TorchFunctionMode):
    """`counts` has the "waits" for the device, and the "uploads"."""

    def __init__(self, kind, counts):
        super().__init__()
        self.device, self.counts = torch.device(kind, 0), counts

    def _names_it(self, value):
        return isinstance(value, str | torch.device) and str(value).partition(":")[0] == self.device.type

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        name = func.__self__.__name__ if name in ("__get__", "__set__") else name
        if name == "_parse_to" or func is torch.device:
            return func(*args, **kwargs)
        given = _tensors((args, kwargs))
        was_there = is_there = any(map(_is_there, given))
        if was_there and name in ("device", "is_cpu", f"is_{self.device.type}"):
            return self.device if name == "device" else name != "is_cpu"
        if was_there:
            self._check(name, args, given)
        if name in _MOVES:
            return self._move(func, name, args, kwargs)
        if kwargs.get("device") is not None:
            is_there = self._names_it(kwargs["device"])
            kwargs["device"] = "cpu" if is_there else kwargs["device"]
        if is_there and name in ("tensor", "new_tensor", "as_tensor"):
            self.counts.update(["uploads", "waits"])
        result = func(*args, **kwargs)
        for tensor in _tensors(result) if is_there and name != "copy_" else ():
            self._place(tensor)
        return result

    def _check(self, name, args, given):
        self.counts["waits"] += name in _WAITS
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the GPU cannot become an array.")
        if self.device.type == "mps" and name in _NOT_ON_APPLE:
            raise NotImplementedError(f"Apple's GPUs lack {name}.")
        # Single numbers may stay on the host, and so may indices.
        is_indexing = name in ("__getitem__", "__setitem__") and _is_there(args[0])
        if not (name in _ANYWHERE | _MOVES or is_indexing) and any(x.ndim and not _is_there(x) for x in given):
            raise RuntimeError(f"{name} got tensors on two devices.")

    def _move(self, func, name, args, kwargs):
        source, others = args[0], [*args[1:], *kwargs.values()]
        places = [each for each in others if isinstance(each, str | torch.device | torch.Tensor)]
        goes_there = any(_is_there(each) if torch.is_tensor(each) else self._names_it(each) for each in places)
        goes_there = name == "cuda" or goes_there or (name == "to" and not places and _is_there(source))
        args = ["cpu" if self._names_it(each) else each for each in args]
        result = func(*args, **{key: "cpu" if self._names_it(each) else each for key, each in kwargs.items()})
        if goes_there != _is_there(source):
            self.counts.update(uploads=goes_there, waits=not kwargs.get("non_blocking"))
            result = result.clone()
        return self._place(result) if goes_there else result

    def _place(self, tensor):
        if self.device.type == "mps" and tensor.dtype == torch.float64:
            raise TypeError("Apple's GPUs have no float64.")
        tensor.untyped_storage().pretend = True
        return tensor


@contextlib.contextmanager
def gpu(kind):
    """`kind` is "cuda" or "mps". Gives the counts."""
    counts, anything = Counter(), mock.MagicMock()
    empty, begin, cast = torch.empty, threading.Thread._bootstrap_inner, torch.autocast.__init__

    def in_a_thread(thread):
        with Gpu(kind, counts):
            begin(thread)

    stand_ins = {
        "torch.accelerator.current_accelerator": lambda check_available=False: (
            torch.device(kind) if check_available else None
        ),
        "torch.accelerator.current_stream": lambda: mock.Mock(is_capturing=lambda: False),
        "torch.accelerator.device_count": lambda: 1,
        "torch.accelerator.device_index": contextlib.nullcontext,
        "torch.accelerator.get_memory_info": lambda device: (8 << 30, 16 << 30),
        "torch.accelerator.memory_reserved": lambda device: 0,
        "torch.mps.recommended_max_memory": lambda: 8 << 30,
        "torch.cuda.get_device_capability": lambda device: (7, 0),  # so fp32, since bf16 is slow to imitate
        **{f"torch.cuda.{name}": anything for name in ("Stream", "stream", "device", "current_stream")},
        f"torch.{kind}.manual_seed": lambda seed: torch.default_generator.manual_seed(seed),
        f"torch.{kind}.get_rng_state": lambda device: torch.get_rng_state(),
        f"torch.{kind}.set_rng_state": lambda state, device: torch.set_rng_state(state),
        "torch.Tensor.record_stream": lambda tensor, stream: None,
        "torch.empty": lambda *sizes, pin_memory=False, **options: empty(*sizes, **options),
        "torch.autocast.__init__": lambda self, device_type, *more, **options: cast(self, "cpu", *more, **options),
        "threading.Thread._bootstrap_inner": in_a_thread,
    }
    with contextlib.ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(name, stand_in))
        stack.enter_context(Gpu(kind, counts))
        yield counts


_watching = []


def _in_use(path):
    path = os.path.realpath(path)
    opened = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
    return path in opened or f" {path}\n" in Path("/proc/self/maps").read_text()


def _audit(event, arguments):
    paths = {"os.rename": arguments[:2], "os.remove": arguments[:1]}.get(event, ()) if _watching else ()
    for path in paths:
        if isinstance(path, str | os.PathLike) and not os.fspath(path).endswith(".lock") and _in_use(path):
            _watching[0].append(os.fspath(path))


sys.addaudithook(_audit)


@contextlib.contextmanager
def windows():
    """Gives the files that this process renamed, replaced or deleted while it had them open or mapped."""
    _watching.append(refused := [])
    try:
        yield refused
    finally:
        _watching.clear()
