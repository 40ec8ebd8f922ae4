"""Which item goes where in a step's batch, and reading it. A function of the seed, the step and the place alone."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.catalog.items import Skipped, offered
from tercet.errors import MediaError
from tercet.loading.chunks import Chunk
from tercet.loading.corpus import Corpus
from tercet.loading.views import TrainingViews, Views
from tercet.recipes.settings import Recipe

ORDER, READING, AUGMENTING = range(3)  # independent streams of random numbers
TRIES = 50
_SEARCHES = 1000  # for an item that has what another lacks; at least one in twenty does


class Draw(NamedTuple):
    """Where a sample came from."""

    item: int
    origins: dict[str, int]  # by modality: the item itself, or the one that stood in for what it lacks
    when: float  # the first view's place in the item, from 0 to 1


@functools.lru_cache(maxsize=32)
def _latest_order(seed: int, count: int) -> dict[int, NDArray[np.int32]]:
    """By sweep. It keeps only one, since that of two million items takes 8 MB in every worker."""
    return {}


def _order(seed: int, count: int, sweep: int) -> NDArray[np.int32]:
    latest = _latest_order(seed, count)
    if (order := latest.get(sweep)) is None:
        order = np.arange(count, dtype=np.int32)
        np.random.default_rng([seed, ORDER, sweep]).shuffle(order)
        latest.clear()
        latest[sweep] = order
    return order


def item_at(recipe: Recipe, facets: Sequence[range], step: int, place: int) -> int:
    """Facets take turns, whatever their sizes. Within one, every item comes once before any comes again."""
    assert recipe.train.batch_size is not None
    number = step * recipe.train.batch_size + place
    if getattr(recipe.method, "in_sequence", False):
        turn = step // -(-(recipe.train.steps or 1) // len(facets)) % len(facets)
    else:
        number, turn = divmod(number, len(facets))
    sweep, position = divmod(number, len(facets[turn]))
    return facets[turn][int(_order(recipe.seed, len(facets[turn]), sweep)[position])]


def read_chunk(recipe: Recipe, corpus: Corpus, job: tuple[int, range]) -> Chunk:
    """The workers' whole share of some places in a step's batch."""
    (step, places), facets = job, list(corpus.facets.values())
    samples, draws, failures = [], [], list[Skipped]()
    for place in places:
        index = item_at(recipe, facets, step, place)
        rng = np.random.default_rng([recipe.seed, READING, step, place])
        for _ in range(TRIES):
            if sample := _read_sample(recipe, corpus, index, rng, failures):
                samples.append(sample[0])
                draws.append(sample[1])
                break
            alike = corpus.facets[corpus[index].facet]
            index = alike[rng.integers(len(alike))]
    return Chunk(samples, [draw.item for draw in draws], failures, draws)


def _read_sample(
    recipe: Recipe, corpus: Corpus, index: int, rng: np.random.Generator, failures: list[Skipped]
) -> tuple[Views, Draw] | None:
    """A missing picture or sound comes from another item, so that batches keep their shape and no pass is wasted."""

    def has(index: int) -> tuple[str, ...]:
        modalities = recipe.modalities
        return offered(corpus[index], modalities, recipe.takes_stills) if recipe.method.takes_either else modalities

    origins, own = dict.fromkeys(recipe.modalities, index), has(index)
    for lacking in (modality for modality in recipe.modalities if modality not in own):
        others = (int(rng.integers(len(corpus))) for _ in range(_SEARCHES))
        origins[lacking] = next((other for other in others if lacking in has(other)), index)
    views: Views = {}
    when = {}
    for origin in dict.fromkeys(origins.values()):
        item = corpus[origin]
        try:
            with corpus.open(item) as source:
                wanted = [modality for modality in origins if origins[modality] == origin]
                found, when[origin] = TrainingViews(recipe).read(source, item, rng, wanted)
        except MediaError as error:
            failures.append(Skipped(item.path, str(error)))
            return None
        views |= found
    return views, Draw(index, origins, when[index])
