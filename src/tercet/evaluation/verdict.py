"""Did it learn? The trained network against its own untrained self, on sources that it never saw."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tercet.data.corpus import Corpus
from tercet.data.items import Item
from tercet.data.loader import targets_of
from tercet.data.splitting import held_out, held_out_endings, pieces
from tercet.data.views import Windows
from tercet.evaluation.intervals import interval, mean_of
from tercet.evaluation.neighbours import knn_scores
from tercet.inference.calibration import calibrate, calibration_items, some
from tercet.inference.features import extract
from tercet.methods import build_method
from tercet.methods.base import Method
from tercet.recipes.settings import Recipe
from tercet.runs.model_file import Model

FEWEST = 6  # held-out sources; with fewer, no gain can be told from luck
_MOST_HELD, _MOST_NEIGHBOURS = 1000, 2000
_WINDOWS = 4
_LEVEL, _LEAST_GAIN = 0.98, 1.0  # a stricter level than usual, since several scores get their chance
_NAMES = {"video": "picture", "audio": "sound"}

Score = tuple[str, list[Tensor], list[str]]  # a name, the trained and untrained results per item, and their sources


def set_aside(items: Sequence[Item], recipe: Recipe) -> tuple[list[Item], list[Item]]:
    """The pieces to train on, and those kept back for the verdict."""
    parts = pieces(items, recipe)
    share = min(recipe.train.hold_out, _MOST_HELD / len(parts))
    if not share:
        return parts, []
    if (sources := len({item.source for item in items})) >= 3 * FEWEST:
        share = max(share, FEWEST / sources)
        held = held_out(parts, share)
        if _sources(parts, held) < FEWEST:  # folders of one recording each are no classes to keep in balance
            held = held_out([part._replace(labels=()) for part in parts], share)
    else:  # few recordings: each of their pieces has to count as a source
        parts = [part._replace(group=f"{part.path}@{part.start}") for part in parts]
        held = held_out_endings(parts, max(share, FEWEST / len(parts)))
    if len(parts) < 3 * FEWEST or _sources(parts, held) < FEWEST:
        return parts, []
    return [p for p, out in zip(parts, held, strict=True) if not out], [
        p for p, out in zip(parts, held, strict=True) if out
    ]


def _sources(items: Sequence[Item], chosen: Sequence[bool]) -> int:
    return len({item.source for item in itertools.compress(items, chosen)})


class Examination:
    """Calibrates the trained network's batch norm exactly as the control's, so that only their weights differ."""

    def __init__(
        self, model: Model, corpus: Callable[[Sequence[Item]], Corpus], device: torch.device, workers: int
    ) -> None:
        self._recipe, self._corpus, self._device, self._workers = model.recipe, corpus, device, workers
        self._methods = [model.method, build_method(model.recipe)]

    def verdict(self, trained_on: Sequence[Item], held: Sequence[Item]) -> dict[str, Any]:
        plan = Windows.of(self._recipe, self._recipe.modalities)
        calibrate(self._methods, self._corpus(calibration_items(trained_on)), plan, self._device, self._workers)
        results = self._scores(trained_on, some(held, _MOST_HELD)) if held else ()
        scores = [_compare(*result) for result in results if len(set(result[2])) >= FEWEST]
        if not scores:
            cause = (
                f"that takes at least {3 * FEWEST} recordings" if self._recipe.train.hold_out else "none was held out"
            )
            return {"learned": None, "summary": f"Too few files to tell whether it learned: {cause}.", "scores": []}
        better, worse = ([s["name"] for s in scores if s["outcome"] == outcome] for outcome in ("better", "worse"))
        learned = len(better) > len(worse)
        if learned:
            summary = f"It learned: it beats the untrained network in {len(better)} of {len(scores)} held-out scores."
        else:
            summary = (
                "It did not learn: on held-out files it is not clearly better than the untrained network. "
                "Train for longer, add files, or try another optimiser.lr."
            )
        return {"learned": learned, "summary": summary, "scores": scores}

    def _embed(self, items: Sequence[Item], plan: Windows) -> tuple[list[dict[str, Tensor]], list[Item]]:
        """For each network, [items, windows, D] by modality; and the items that could be read."""
        modalities = self._recipe.modalities
        networks = {(n, m): (m, method.backbone(m)) for n, method in enumerate(self._methods) for m in modalities}
        rows, read, _ = extract(networks, self._corpus(items), plan, self._device, self._workers)
        kept = [item for item, ok in zip(items, read.tolist(), strict=True) if ok]
        return [{m: rows[n, m][read] for m in modalities} for n in range(2)] if kept else [], kept

    def _scores(self, trained_on: Sequence[Item], held: Sequence[Item]) -> Iterator[Score]:
        recipe = self._recipe
        plan = Windows.of(recipe, recipe.modalities, 1 if all(item.info.still for item in held) else _WINDOWS)
        tests, read = self._embed(held, plan)
        if not read:
            return
        labelled = some([item for item in trained_on if item.labels], _MOST_NEIGHBOURS)
        classes = {item.labels for item in labelled}
        if len(classes) > 1 and any(item.labels in classes for item in read):
            banks, known = self._embed(labelled, plan)
            for modality in recipe.modalities if known else ():
                hits = [_knn(t[modality], read, b[modality], known) for t, b in zip(tests, banks, strict=True)]
                yield f"{_NAMES[modality]} k-NN", hits, [item.source for item in read if item.labels]
        if "cross" in self._methods[0].spaces():
            pairs = [self._crossed(method, rows) for method, rows in zip(self._methods, tests, strict=True)]
            yield "picture finds its sound", [_matching(*pair, read) for pair in pairs], [item.source for item in read]
        # Plain windows would be no test: their colours alone tell recordings apart.
        pipeline = recipe.pipelines[recipe.picture.augment[0]] if recipe.picture else None
        tests, read = self._embed(held, dataclasses.replace(plan, count=2 * _WINDOWS, random=True, pipeline=pipeline))
        for modality in recipe.modalities if read else ():
            matches = [_matching(rows[modality][:, :_WINDOWS], rows[modality][:, _WINDOWS:], read) for rows in tests]
            yield f"{_NAMES[modality]} finds another view", matches, [item.source for item in read]

    @torch.no_grad()
    def _crossed(self, method: Method, rows: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        video, audio = (
            method.project(name, "cross", x.flatten(0, 1).to(self._device)).cpu().unflatten(0, x.shape[:2])
            for name, x in rows.items()
        )
        return video.mean(1, keepdim=True), audio.mean(1, keepdim=True)


def _knn(rows: Tensor, items: Sequence[Item], bank: Tensor, known: Sequence[Item]) -> Tensor:
    classes = sorted({label for item in known for label in item.labels})
    targets = targets_of(known, classes)
    guesses = knn_scores(rows.mean(1), bank.mean(1), targets).argmax(1).tolist()
    return torch.tensor(
        [classes[guess] in item.labels for guess, item in zip(guesses, items, strict=True) if item.labels]
    )


def _matching(queries: Tensor, keys: Tensor, items: Sequence[Item]) -> Tensor:
    """From [items, windows, D] twice: how often an item's own key beats another source's. Chance is a half."""
    numbers = {item.source: number for number, item in enumerate(items)}
    source = torch.tensor([numbers[item.source] for item in items])
    others = source[:, None] != source
    cosines = torch.einsum("iwd,jwd->wij", functional.normalize(queries, dim=2), functional.normalize(keys, dim=2))
    wins = ((cosines.diagonal(dim1=1, dim2=2)[..., None] - cosines).sign() + 1) / 2
    return (wins.mean(0) * others).sum(1) / others.sum(1)


def _compare(name: str, results: list[Tensor], sources: list[str]) -> dict[str, Any]:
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
        "gain_interval": [low, high],
        "outcome": outcome,
        "items": len(sources),
    }
