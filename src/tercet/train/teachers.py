"""MUFI's teachers, and their outputs, cached for a few windows of every item so that they cost a step nothing."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tercet.catalog.items import Item
from tercet.catalog.names import imagenet_names
from tercet.encoders.encoder import Encoder, weights_digest
from tercet.encoders.tagging import labels_of_words
from tercet.errors import TercetError
from tercet.inference.engine import Engine
from tercet.inference.files import extract
from tercet.inference.stretches import Windows
from tercet.loading.corpus import Corpus, Store
from tercet.loading.metadata import label_columns
from tercet.loading.sampling import Draw
from tercet.recipes.methods import Faceted
from tercet.recipes.settings import Picture
from tercet.runtime import cache, ranks
from tercet.runtime.console import say

_ITEMS_PER_FILE = 4096  # which bounds the memory, and what a killed job loses


class Teacher(NamedTuple):
    labels: tuple[str, ...]
    picture: Picture  # its input
    module: nn.Module
    probs: Callable[[Tensor], Tensor]  # from windows to [B, labels], each row summing to 1
    trained_on: frozenset[int] = frozenset()
    sources: tuple[str | Path, ...] = ()  # the models that it is made of

    @property
    def digest(self) -> str:
        return weights_digest(self.module)


def teacher_of(encoder: Encoder, facet: str, words: Sequence[str] = ()) -> Teacher:
    """A classifier teaches its own labels. A model that is paired with text teaches `words`, or else ImageNet's."""
    labels, picture = encoder.labels, encoder.inputs.picture
    if labels is None and "video" in encoder.worded:
        labels = labels_of_words(encoder, words or sorted(set(imagenet_names().values())), ["video"], None)
    if labels is None or picture is None:
        raise TercetError(
            f"{encoder.name} cannot teach: it is not a classifier of pictures or video, and reads no words. "
            "Make one with `tercet evaluate --protocol finetune --out RUN`."
        )
    if labels.needs_all and "audio" in encoder.modalities:
        raise TercetError(f"{encoder.name} cannot teach: it needs sound too. Make one with --modality video.")
    if len(labels.sets) > 1 and facet not in labels.sets:
        raise TercetError(f"{encoder.name} has the facets {', '.join(labels.sets)}, and none is named {facet}.")
    name = facet if facet in labels.sets else next(iter(labels.sets))

    def probs(x: Tensor) -> Tensor:
        logits = labels.by_set(labels.logits("video", x))[name]
        return (nn.functional.logsigmoid(logits) if labels.multi_label else logits).softmax(1)

    return Teacher(
        tuple(labels.sets[name]), picture, labels.module, probs, encoder.trained_on, encoder.sources + encoder.starts
    )


class TeacherOutputs:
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
        path = cache.entry("lessons", teacher.digest, teacher.labels, plan.key(items), suffix=".npy")
        if not all(ranks.each(path.exists())):
            say(f"Asking the {name} teacher about {len(items)} items of {items[0].facet or 'the data'}.")
            teacher.module.to(device).eval()
            rows = np.zeros((len(items), self._windows, len(teacher.labels)), np.float16)
            found = extract(Engine(plan, store, device, workers), {name: ("video", teacher.probs)}, items)
            rows[:] = found.rows.get(name, 0)
            teacher.module.cpu()
            cache.save_array(path, rows)
        return np.load(path, mmap_mode="r")  # type: ignore[no-any-return]

    def __call__(self, draw: Draw) -> NDArray[np.float32]:
        row, window = np.zeros(self._width, np.float32), min(int(draw.when * self._windows), self._windows - 1)
        for places, columns, outputs in self._parts:
            if draw.item in places:
                file, place = divmod(draw.item - places.start, _ITEMS_PER_FILE)
                np.add.at(row, columns, outputs[file][place, window])  # two of ImageNet's classes may share a name
        return row
