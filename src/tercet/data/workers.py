"""Running reads in worker processes, in order, and handing their views over as tensors."""

import signal
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tercet.data.items import Skipped
from tercet.data.views import Views
from tercet.parallel import forking

Job = TypeVar("Job")
Read = TypeVar("Read")


class Chunk(NamedTuple):
    """Some samples of a batch. A worker delivers no more at once, however large the batch."""

    views: dict[str, Tensor]  # each [samples, views, ...]
    items: list[int]
    failures: list[Skipped]
    draws: Sequence[Any] = ()  # in training, where each sample came from


def stack(samples: Sequence[Views]) -> dict[str, Tensor]:
    return {
        name: torch.from_numpy(np.stack([view for sample in samples for view in sample[name]])).unflatten(
            0, (len(samples), -1)
        )
        for name in (samples[0] if samples else ())
    }


class _Jobs(Dataset[Any]):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __getitem__(self, job: Any) -> Any:
        return self._read(job)


def _unchanged(chunk: Any) -> Any:
    return chunk


def _ignore_interrupts(worker: int) -> None:
    """Ctrl-C reaches the whole process group, but the parent needs its workers to finish the step."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def in_workers(read: Callable[[Job], Read], jobs: Iterable[Job], workers: int, device: torch.device) -> Iterator[Read]:
    """`read(job)` for each job, in this process if `workers` is 0."""
    with warnings.catch_warnings(), forking():
        warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores is allowed
        loader = DataLoader(
            _Jobs(read),
            batch_size=None,
            sampler=jobs,
            num_workers=workers,
            collate_fn=_unchanged,
            worker_init_fn=_ignore_interrupts,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the caller's
        )
        return iter(loader)


def read_all(read: Callable[[Job], Chunk], jobs: Iterable[Job], workers: int, device: torch.device) -> Iterator[Chunk]:
    """The same for chunks, whose views it moves to the device."""
    for chunk in in_workers(read, jobs, workers, device):
        yield chunk._replace(views={name: x.to(device, non_blocking=True) for name, x in chunk.views.items()})
