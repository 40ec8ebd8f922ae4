"""Did it learn? The trained network against its own untrained self, on sources that it never saw."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tercet.catalog.items import Item, obstacle
from tercet.catalog.splits import FEWEST, MOST_HELD
from tercet.evaluation.calibration import calibrate, calibration_sample, some
from tercet.evaluation.intervals import interval, mean_of, score_interval
from tercet.evaluation.metrics import confusion, hits
from tercet.evaluation.neighbours import knn_scores
from tercet.evaluation.temperature import best_scale
from tercet.inference.engine import Engine
from tercet.inference.files import extract
from tercet.inference.stretches import Windows
from tercet.loading.corpus import Store
from tercet.loading.metadata import targets_of
from tercet.methods.supervised import Supervised
from tercet.models.convnet import Whitening
from tercet.recipes.settings import SECTIONS
from tercet.runs.encoder import TrainedEncoder
from tercet.runs.model_file import Model

_MOST_NEIGHBOURS, _MOST_CLASSES = 2000, 200
_WINDOWS = 4
_LEVEL, _LEAST_GAIN = 0.98, 1.0  # a stricter level than usual, since several scores get their chance


class Score(NamedTuple):
    name: str
    results: list[Tensor]  # of the trained network and of its start, for each item
    sources: list[str]
    more: Mapping[str, Any] = {}


class Embedded(NamedTuple):
    rows: list[Tensor]  # for each network, [items, windows, D]
    items: list[Item]  # those that could be read


class Examination:
    """Scores a trained network on held-out files, beside its start."""

    def __init__(
        self, model: Model, start: Model | None, stores: Mapping[str, Store], device: torch.device, workers: int | None
    ) -> None:
        self._recipe, self._stores, self._device, self._workers = model.recipe, stores, device, workers
        self._encoders = [TrainedEncoder(each, device) for each in (model, start) if each]
        self._methods = [encoder.model.method for encoder in self._encoders]

    def _engine(self, plan: Windows) -> Engine:
        return Engine(plan, self._stores, self._device, self._workers)

    def _having(self, items: Sequence[Item], modality: str) -> list[Item]:
        return [item for item in items if not obstacle(item, [modality], item.info.still)]

    @contextmanager
    def _calibrated(self, trained_on: Sequence[Item], is_compared: bool) -> Iterator[None]:
        """Both networks get batch-norm statistics from the same plain windows, so that only their weights differ.

        The trained one then gets its own back, unless it ends in a whitening, which is meant to be fitted so.
        """
        method = self._methods[0]
        whitens = any(isinstance(module, Whitening) for module in method.modules())
        own = {name: x.clone() for name, x in method.named_buffers() if not whitens}
        for modality in self._recipe.modalities if whitens or is_compared else ():
            items, plan = calibration_sample(self._recipe, modality, self._having(some(trained_on, 50_000), modality))
            calibrate(self._encoders, self._stores, items, plan, self._workers)
        yield
        method.load_state_dict(own, strict=False)

    def scores_so_far(self, trained_on: Sequence[Item], held: Sequence[Item]) -> dict[str, float]:
        """It changes nothing in the network."""
        results = self._scores(trained_on, some(held, MOST_HELD)) if held else ()
        return {result.name: 100 * float(result.results[0].mean()) for result in results}

    def verdict(self, trained_on: Sequence[Item], held: Sequence[Item]) -> dict[str, Any]:
        with self._calibrated(trained_on, bool(held)):
            results = self._scores(trained_on, some(held, MOST_HELD)) if held else ()
            scores = [compare(*result) for result in results if len(set(result.sources)) >= FEWEST]
        if not scores:
            cause = (
                f"that takes at least {3 * FEWEST} recordings" if self._recipe.train.hold_out else "none was held out"
            )
            return {"learned": None, "summary": f"Too few files to tell whether it learned: {cause}.", "scores": []}
        if not self._recipe.init:
            return _verdict(scores, scores, "the untrained network")
        # Training raises the other scores by construction, even while it spoils a start that was good.
        if labelled := [score for score in scores if score["name"].endswith("k-NN")]:
            return _verdict(scores, labelled, "the network that it started from")
        summary = "Without labels it cannot tell whether it beats the network that it started from."
        return {"learned": None, "summary": summary, "scores": scores}

    def temperatures(self, held: Sequence[Item]) -> dict[str, float]:
        """For each facet with labelled items among those held out, the one that calibrates what `tag` gives."""
        method, sets, found = self._methods[0], self._recipe.method.label_sets, {}
        if not (items := [item for item in some(held, MOST_HELD) if item.labels] if sets else []):
            return {}
        total, counts = torch.zeros(len(items), sum(map(len, sets.values()))), torch.zeros(len(items), 1)
        for modality in self._recipe.modalities:
            places = [place for place, item in enumerate(items) if not obstacle(item, [modality], item.info.still)]
            plan = Windows.of(self._recipe, [modality], 1 if all(item.info.still for item in items) else _WINDOWS)
            networks = {modality: (modality, partial(method.logits, modality))}
            rows, read, _ = extract(self._engine(plan), networks, [items[place] for place in places])
            for logits in rows.values():
                total[places] += logits.mean(1)
                counts[places] += read[:, None]
        parts = (total if isinstance(method, Supervised) else total / counts).split([*map(len, sets.values())], 1)
        for (name, labels), logits in zip(sets.items(), parts, strict=True):
            targets = targets_of(items, labels)
            own = torch.tensor([item.facet == name or isinstance(method, Supervised) for item in items])
            if (own := own & targets.any(1) & (counts[:, 0] > 0)).any():
                found[name] = 1 / best_scale(logits[own], targets[own], getattr(method, "multi_label", False))
        return found

    def _embed(self, items: Sequence[Item], modality: str, augmented: bool = False) -> Embedded:
        recipe, items = self._recipe, self._having(items, modality)
        plan = Windows.of(recipe, [modality], 1 if all(item.info.still for item in items) else _WINDOWS)
        if augmented:
            pipeline = recipe.pipelines[recipe.picture.augment[0]] if recipe.picture else None
            plan = dataclasses.replace(plan, count=2 * _WINDOWS, random=True, pipeline=pipeline)
        networks = {number: (modality, method.backbone(modality)) for number, method in enumerate(self._methods)}
        rows, read, _ = extract(self._engine(plan), networks, items)
        return Embedded([each[read] for each in rows.values()], list(itertools.compress(items, read.tolist())))

    def _scores(self, trained_on: Sequence[Item], held: Sequence[Item]) -> Iterator[Score]:
        tests = {modality: self._embed(held, modality) for modality in self._recipe.modalities}
        # Labels are compared only within their own dataset.
        labelled = [
            _within_facet(item) for item in some([item for item in trained_on if item.labels], _MOST_NEIGHBOURS)
        ]
        classes, voted = {item.labels for item in labelled}, False
        for modality, (rows, read) in tests.items():
            read = [_within_facet(item) for item in read]
            comparable = len(classes) > 1 and any(item.labels in classes for item in read)
            if comparable and (banks := self._embed(labelled, modality)).items:
                voted = True
                yield _knn(f"{SECTIONS[modality]} k-NN", Embedded(rows, read), banks)
        if "cross" in self._methods[0].spaces():
            yield from self._crossed(tests["video"], tests["audio"])
        if voted and self._recipe.method.kind in ("mufi", "supervised"):
            return  # these are meant to tell classes apart, and may rightly forget what tells recordings apart
        for modality in self._recipe.modalities:
            # Plain windows would be no test: their colours alone tell recordings apart.
            rows, read = self._embed(held, modality, augmented=True)
            matches = [matching(each[:, :_WINDOWS], each[:, _WINDOWS:], read) for each in rows]
            yield Score(f"{SECTIONS[modality]} finds another view", matches, [item.source for item in read])

    @torch.no_grad()
    def _crossed(self, pictures: Embedded, sounds: Embedded) -> Iterator[Score]:
        heard = {item: place for place, item in enumerate(sounds.items)}
        if not (seen := {item: place for place, item in enumerate(pictures.items) if item in heard}):
            return
        matches = []
        for method, *sides in zip(self._methods, pictures.rows, sounds.rows, strict=True):
            rows = {"video": sides[0][list(seen.values())], "audio": sides[1][[heard[item] for item in seen]]}
            video, audio = (
                method.project(name, "cross", x.flatten(0, 1).to(self._device)).cpu().unflatten(0, x.shape[:2])
                for name, x in rows.items()
            )
            matches.append(matching(video.mean(1, keepdim=True), audio.mean(1, keepdim=True), list(seen)))
        yield Score("picture finds its sound", matches, [item.source for item in seen])


def _verdict(scores: list[dict[str, Any]], counted: list[dict[str, Any]], control: str) -> dict[str, Any]:
    better, worse = (sum(score["outcome"] == outcome for score in counted) for outcome in ("better", "worse"))
    if better > worse:
        summary = f"It learned: it beats {control} in {better} of {len(counted)} held-out scores."
    else:
        summary = (
            f"It did not learn: on held-out files it is {'worse' if worse > better else 'not clearly better'} than "
            f"{control}. Train for longer, add files, or try another optimiser.lr."
        )
    return {"learned": better > worse, "worse": worse > better, "summary": summary, "scores": scores}


def _within_facet(item: Item) -> Item:
    return item._replace(labels=tuple(f"{item.facet}: {label}" for label in item.labels)) if item.facet else item


def _knn(name: str, tests: Embedded, banks: Embedded) -> Score:
    """With the trained network's confusion matrix, if there are not too many classes."""
    classes = sorted({label for item in (*banks.items, *tests.items) for label in item.labels})
    known, truth = (targets_of(side.items, classes) for side in (banks, tests))
    labelled = truth.any(1)
    votes = [knn_scores(a.mean(1), b.mean(1), known)[labelled] for a, b in zip(tests.rows, banks.rows, strict=True)]
    more = (
        {"classes": classes, "confusion": confusion(votes[0], truth[labelled]).tolist()}
        if len(classes) <= _MOST_CLASSES
        else {}
    )
    return Score(
        name,
        [hits(each, truth[labelled]) / 100 for each in votes],
        [item.source for item in tests.items if item.labels],
        more,
    )


def matching(queries: Tensor, keys: Tensor, items: Sequence[Item]) -> Tensor:
    """From [items, windows, D] twice: how often an item's own key beats another source's. Chance is a half."""
    numbers = {item.source: number for number, item in enumerate(items)}
    source = torch.tensor([numbers[item.source] for item in items])
    others = source[:, None] != source
    cosines = torch.einsum("iwd,jwd->wij", functional.normalize(queries, dim=2), functional.normalize(keys, dim=2))
    wins = ((cosines.diagonal(dim1=1, dim2=2)[..., None] - cosines).sign() + 1) / 2
    return (wins.mean(0) * others).sum(1) / others.sum(1)


def compare(name: str, results: list[Tensor], sources: list[str], more: Mapping[str, Any]) -> dict[str, Any]:
    trained, untrained = (100 * values.double() for values in results)
    low, high = interval(mean_of(trained - untrained), sources, _LEVEL)
    gain = float((trained - untrained).mean())
    outcome = (
        "better" if low > 0 and gain >= _LEAST_GAIN else "worse" if high < 0 and gain <= -_LEAST_GAIN else "unclear"
    )
    return {
        "name": name,
        "trained": float(trained.mean()),
        "untrained": float(untrained.mean()),
        "interval": score_interval(mean_of(trained), sources),
        "gain_interval": [low, high],
        "outcome": outcome,
        "items": len(sources),
        **more,
    }
