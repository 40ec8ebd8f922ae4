"""The stretches of a file that get a row each, and reading their windows."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.data.items import Item
from tercet.data.views import Windows
from tercet.errors import MediaError
from tercet.media.source import open_source
from tercet.recipes.settings import SECTIONS, Recipe

WINDOWS = 10  # the most that one row averages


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


def read_stretches(
    recipe: Recipe, root: Path, job: list[Stretch]
) -> tuple[list[Stretch], dict[str, NDArray[Any]], dict[int, str]]:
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
    return job, {modality: np.stack(each) for modality, each in views.items() if each}, failures
