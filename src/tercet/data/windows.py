"""One pass over a corpus, window by window, for scoring and embedding. Each file is decoded once."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import torch

from tercet.augment.pictures import PicturePipeline
from tercet.augment.sounds import SoundPipeline
from tercet.data.chunks import read_windows
from tercet.data.corpus import Corpus
from tercet.data.delivery import Delivery, deliver
from tercet.data.views import Windows
from tercet.runtime.pool import run_all

VALUES_PER_CHUNK = 8_000_000
_PART = 4  # items


def input_pipelines(plan: Windows, device: torch.device) -> dict[str, PicturePipeline | SoundPipeline]:
    """By modality, from what is read to a model's input."""
    pipelines: dict[str, PicturePipeline | SoundPipeline] = {}
    if picture := plan.picture:
        pipelines["video"] = PicturePipeline(picture, plan.pipeline or {}, device)
    if sound := plan.sound:
        pipelines["audio"] = SoundPipeline(sound, sound.augment if plan.random else None, device)
    return pipelines


def window_batches(
    corpus: Corpus, plan: Windows, device: torch.device, workers: int | None, share: slice = slice(None)
) -> Iterator[Delivery]:
    """Chunks whose views are a model's input, [items, windows, ...]; or one rank's `share` of them."""
    pipelines, size = input_pipelines(plan, device), min(max(1, VALUES_PER_CHUNK // plan.values), 64)
    jobs = [range(first, min(first + size, len(corpus))) for first in range(0, len(corpus), size)][share]
    # A chunk's size decides its random draws. It is read in parts, so that a few large files keep every core busy.
    parts = [[job[low : low + _PART] for low in range(0, len(job), _PART)] for job in jobs]
    every = list(itertools.chain.from_iterable(parts))
    reads = run_all(functools.partial(read_windows, corpus, plan), every, workers if len(every) > 2 else 0)
    for job, its_parts in zip(jobs, parts, strict=True):
        chunk = deliver(list(itertools.islice(reads, len(its_parts))), device)
        rng = np.random.default_rng([plan.seed, job.start // size, 1])
        inputs = {
            name: pipelines[name](x.flatten(0, 1), rng).unflatten(0, x.shape[:2]) for name, x in chunk.views.items()
        }
        yield chunk._replace(views=inputs)
