"""Running reads in worker processes, in order, and handing their views over as tensors."""

import pickle
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from tercet import ranks
from tercet.data.items import Skipped
from tercet.data.views import Views
from tercet.hardware import to_device
from tercet.parallel import cores, run_all

Job = TypeVar("Job")
Read = TypeVar("Read")

_SHARED, _SHARED_PER_WORKER = Path("/dev/shm"), 256 << 20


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


def joined(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    read = [chunk.views for chunk in chunks if chunk.views]
    return Chunk(
        {name: torch.cat([views[name] for views in read]) for name in (read[0] if read else ())},
        [item for chunk in chunks for item in chunk.items],
        [failure for chunk in chunks for failure in chunk.failures],
        [draw for chunk in chunks for draw in chunk.draws],
    )


def _by_value(read: Callable[[Job], Read], job: Job) -> bytes:
    return pickle.dumps(read(job))


def in_workers(read: Callable[[Job], Read], jobs: Iterable[Job], workers: int | None) -> Iterator[Read]:
    """`read(job)` for each job, in this process if `workers` is 0, and on every core if it is None.

    Tensors come through shared memory. A container may have as little as 64 MB of it, and then they are copied instead.
    """
    workers = cores() if workers is None else workers
    if (
        workers
        and _SHARED.is_dir()
        and shutil.disk_usage(_SHARED).free < _SHARED_PER_WORKER * workers * ranks.local_count()
    ):
        yield from map(pickle.loads, run_all(partial(_by_value, read), iter(jobs), workers))
    else:
        yield from run_all(read, iter(jobs), workers)


def read_all(
    read: Callable[[Job], Chunk], jobs: Iterable[Job], workers: int | None, device: torch.device
) -> Iterator[Chunk]:
    """The same for chunks, whose views it moves to the device."""
    for chunk in in_workers(read, jobs, workers):
        yield chunk._replace(views={name: to_device(x, device) for name, x in chunk.views.items()})
