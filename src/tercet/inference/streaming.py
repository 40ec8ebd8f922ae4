"""Running a model over files of any length, a few windows at a time, so that memory does not grow with them."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tercet.data.views import Windows
from tercet.data.windows import VALUES_PER_CHUNK, input_pipelines
from tercet.inference.features import in_passes, side_by_side
from tercet.inference.stretches import Stretch, read_stretches
from tercet.recipes.settings import Recipe
from tercet.runtime import ranks
from tercet.runtime.hardware import upload
from tercet.runtime.pool import run_all

_FOOTAGE_PER_JOB = 600_000  # pixels times seconds, which take about a tenth of a second to decode


def _jobs(recipe: Recipe, wanted: Iterable[Stretch]) -> Iterator[list[Stretch]]:
    """Small enough in memory, and in decoding to share out a few large files. One file's cells stay together."""
    job, values, footage = list[Stretch](), 0, 0.0
    for stretch in wanted:
        if footage >= _FOOTAGE_PER_JOB and stretch.item.path != job[-1].item.path:
            yield job
            job, values, footage = [], 0, 0.0
        job.append(stretch)
        footage += max(stretch.end - stretch.start, 0.1) * stretch.item.info.width * stretch.item.info.height
        values += Windows.of(recipe, [stretch.modality], len(stretch.centres)).values
        if values >= VALUES_PER_CHUNK / 4 or len(job) >= 64:
            yield job
            job, values, footage = [], 0, 0.0
    if job:
        yield job


@torch.no_grad()
def stream(
    recipe: Recipe,
    networks: Mapping[str, Callable[[Tensor], Tensor]],
    root: Path,
    wanted: Iterable[Stretch],
    device: torch.device,
    workers: int | None,
) -> Iterator[tuple[Stretch, Tensor | str]]:
    """Each stretch in order, with its network's output [windows, D] on the CPU, or the reason why it has none."""
    pipelines, rng = input_pipelines(Windows.of(recipe, list(networks)), device), np.random.default_rng(0)
    jobs = itertools.islice(_jobs(recipe, wanted), ranks.rank(), None, ranks.count())
    ahead = list(itertools.islice(jobs, 2))  # starting workers does not pay for one job
    reads = run_all(
        functools.partial(read_stretches, recipe, root), itertools.chain(ahead, jobs), workers if len(ahead) > 1 else 0
    )

    def through(modality: str, x: Tensor) -> Tensor:
        return in_passes(networks[modality], pipelines[modality](x, rng))

    def outputs() -> Iterator[list[tuple[Stretch, Tensor | str]]]:
        for job, views, failures in reads:
            rows = {}
            for modality, x in views.items():
                sizes = [
                    len(each.centres) for n, each in enumerate(job) if each.modality == modality and n not in failures
                ]
                out = side_by_side(functools.partial(through, modality), upload([x], device))
                rows[modality] = iter(out.split(sizes))
            yield [(each, failures[n] if n in failures else next(rows[each.modality])) for n, each in enumerate(job)]

    for results in ranks.in_turn(outputs()):
        yield from results
