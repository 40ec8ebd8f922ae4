"""Running a model over files of any length, a few windows at a time, so that memory does not grow with them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet import ranks
from tercet.data.items import Item
from tercet.data.views import Windows
from tercet.data.windows import VALUES_PER_CHUNK, input_pipelines
from tercet.data.workers import in_workers
from tercet.errors import MediaError
from tercet.hardware import to_device
from tercet.inference.features import in_passes, side_by_side
from tercet.media.source import open_source
from tercet.recipes.settings import SECTIONS, Recipe

WINDOWS = 10  # the most that one row averages
_FOOTAGE_PER_JOB = 600_000  # pixels times seconds, which take about a tenth of a second to decode


class Stretch(NamedTuple):
    """What one row describes."""

    item: Item
    modality: str
    start: float
    end: float
    centres: list[float]  # of the model's windows, in seconds


def tracks(item: Item, modalities: Iterable[str]) -> list[str]:
    """Those that a scanned file can be embedded by. A silent track counts, and so does a file of any length."""
    return [m for m in modalities if (item.info.width if m == "video" else item.info.has_track)]


def why_not(item: Item, modalities: Iterable[str]) -> str:
    lacking = " or ".join(SECTIONS[modality] for modality in modalities)
    return item.info.cause if item.info.status == "unreadable" else f"it has no {lacking}"


def cells(item: Item, seconds: float | None) -> list[tuple[float, float]]:
    """The grid that picture and sound share. An ending shorter than half a cell joins the one before."""
    end = min(item.end, item.info.duration)
    count = max(math.floor((end - item.start) / seconds + 0.5), 1) if seconds else 1
    return list(itertools.pairwise([*(item.start + place * (seconds or 0) for place in range(count)), end]))


def stretches(
    recipe: Recipe, item: Item, modalities: Iterable[str], seconds: float | None = None, windows: int = WINDOWS
) -> Iterator[Stretch]:
    """The whole item, as `windows` windows; or its cells of `seconds`, as about one window a second."""
    item = item._replace(end=min(item.end, item.info.duration))
    for modality in modalities:
        # A classifier of picture and sound was fitted and scored on windows of both that share their centres.
        together = recipe.modalities if recipe.method.kind == "supervised" else [modality]
        for start, end in cells(item, seconds):
            plan = Windows.of(recipe, together, 1 if item.info.still else windows)
            if seconds:
                count = min(max(round((end - start) / max(plan.seconds, 1)), 1), windows)
                plan = Windows(plan.picture, plan.sound, count, centred=True)
            yield Stretch(item, modality, start, end, [start + centre for centre in plan.centres(end - start)])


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


def _read(recipe: Recipe, root: Path, job: list[Stretch]) -> tuple[list[Stretch], dict[str, Tensor], dict[int, str]]:
    """The job, its windows by modality, and why any of its stretches could not be read."""
    views, failures = {modality: [] for modality in recipe.modalities}, {}  # type: ignore[var-annotated]
    for (item, modality), group in itertools.groupby(enumerate(job), lambda pair: pair[1][:2]):
        places = [place for place, _ in group]
        centres = [centre - item.start for place in places for centre in job[place].centres]
        try:
            with open_source(root / item.path, item.info, item.frame_rate) as source:
                views[modality] += Windows.of(recipe, [modality]).read_at(source, item, centres)[modality]
        except MediaError as error:
            failures |= dict.fromkeys(places, str(error))
    return job, {modality: torch.from_numpy(np.stack(each)) for modality, each in views.items() if each}, failures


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
    reads = in_workers(
        functools.partial(_read, recipe, root), itertools.chain(ahead, jobs), workers if len(ahead) > 1 else 0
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
                out = side_by_side(functools.partial(through, modality), to_device(x, device))
                rows[modality] = iter(out.split(sizes))
            yield [(each, failures[n] if n in failures else next(rows[each.modality])) for n, each in enumerate(job)]

    for results in ranks.in_turn(outputs()):
        yield from results
