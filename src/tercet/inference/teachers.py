"""MUFI's teachers, and their outputs, cached for a few windows of every item so that they cost a step nothing."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tercet.data.corpus import Corpus, Store
from tercet.data.facts import label_columns
from tercet.data.items import Item
from tercet.data.sampling import Draw
from tercet.data.views import Windows
from tercet.errors import TercetError
from tercet.inference.features import extract
from tercet.inference.keys import weights_digest, windows_digest
from tercet.models.backbone import as_frames
from tercet.recipes.methods import Faceted
from tercet.recipes.settings import Picture
from tercet.runs.model_file import Model, is_timm, load_model
from tercet.runtime import ranks
from tercet.runtime.console import say
from tercet.runtime.storage import atomic, cache_folder, digest

_ITEMS_PER_FILE = 4096  # which bounds the memory, and what a killed job loses


class Teacher(NamedTuple):
    labels: tuple[str, ...]
    picture: Picture  # its input
    module: nn.Module
    chances: Callable[[Tensor], Tensor]  # from windows to [B, labels], each row summing to 1
    trained_on: frozenset[int] = frozenset()

    @property
    def digest(self) -> str:
        return weights_digest(self.module)


def teacher_of(model: Model, facet: str, name: str) -> Teacher:
    sets, picture = model.recipe.method.label_sets, model.recipe.picture
    if not sets or picture is None:
        raise TercetError(
            f"{name} cannot teach: it is not a classifier of pictures or video. "
            "Make one with `tercet evaluate --protocol finetune --out RUN`."
        )
    if model.recipe.method.kind == "supervised" and model.recipe.sound:
        raise TercetError(f"{name} cannot teach: it needs sound too. Make one with --modality video.")
    if len(sets) > 1 and facet not in sets:
        raise TercetError(f"{name} has the facets {', '.join(sets)}, and none is named {facet}.")
    place = list(sets).index(facet) if facet in sets else 0

    def chances(x: Tensor) -> Tensor:
        logits = model.method.logits("video", x).split([len(labels) for labels in sets.values()], 1)[place]
        several = getattr(model.recipe.method, "multi_label", False)
        return (nn.functional.logsigmoid(logits) if several else logits).softmax(1)

    return Teacher(list(sets.values())[place], picture, model.method, chances, model.trained_on)


def open_teacher(name: str, facet: str) -> Teacher:
    """`name` is a Tercet classifier's run, or timm/NAME."""
    if not is_timm(name):
        return teacher_of(load_model(name), facet, name)
    from tercet.runs.pretrained import timm_classifier, timm_recipe  # timm takes a second to import

    picture, (network, labels) = timm_recipe(name).picture, timm_classifier(name)
    assert picture is not None
    return Teacher(labels, picture, network, lambda x: network(as_frames(x)).softmax(1))


class CachedLessons:
    """For a sample, every other facet's teacher's output on the cached window that is nearest in time."""

    def __init__(
        self,
        settings: Faceted,
        teachers: Mapping[str, Teacher],
        stores: Mapping[str, Store],
        items: Sequence[Item],
        device: torch.device,
        workers: int,
    ) -> None:
        columns, self._windows = label_columns(settings), settings.teacher_windows
        self._width, self._parts = len(columns), list[tuple[range, NDArray[np.int64], list[NDArray[np.float16]]]]()
        for group, places in Corpus(stores, items).facets.items():
            # Teachers see the files themselves: the pack is made for the student's size and frame rate.
            store = {group: Store(stores[group].root)}
            for name, teacher in ((name, teacher) for name, teacher in teachers.items() if name != group):
                parts = [
                    items[first : min(first + _ITEMS_PER_FILE, places.stop)] for first in places[::_ITEMS_PER_FILE]
                ]
                outputs = [self._outputs(name, teacher, store, part, device, workers) for part in parts]
                self._parts.append((places, np.array([columns[name, label] for label in teacher.labels]), outputs))

    def _outputs(
        self,
        name: str,
        teacher: Teacher,
        store: Mapping[str, Store],
        items: Sequence[Item],
        device: torch.device,
        workers: int,
    ) -> NDArray[np.float16]:
        """[items, windows, labels]; zeros, which teach nothing, for an item without a picture."""
        plan = Windows(teacher.picture, None, self._windows, centred=True)
        path = cache_folder("lessons") / f"{digest(teacher.digest, teacher.labels, windows_digest(plan, items))}.npy"
        if not all(ranks.each(path.exists())):
            say(f"Asking the {name} teacher about {len(items)} items of {items[0].facet or 'the data'}.")
            teacher.module.to(device).eval()
            seen = [place for place, item in enumerate(items) if item.info.width]
            rows = np.zeros((len(items), self._windows, len(teacher.labels)), np.float16)
            corpus = Corpus(store, [items[place] for place in seen])
            for found in extract({name: ("video", teacher.chances)}, corpus, plan, device, workers).rows.values():
                rows[seen] = found.numpy()
            teacher.module.cpu()
            with atomic(path) as scratch, scratch.open("wb") as file:
                np.save(file, rows)
        return np.load(path, mmap_mode="r")  # type: ignore[no-any-return]

    def __call__(self, draw: Draw) -> NDArray[np.float32]:
        row, window = np.zeros(self._width, np.float32), min(int(draw.when * self._windows), self._windows - 1)
        for places, columns, outputs in self._parts:
            if draw.item in places:
                file, place = divmod(draw.item - places.start, _ITEMS_PER_FILE)
                np.add.at(row, columns, outputs[file][place, window])  # two of ImageNet's classes may share a name
        return row
