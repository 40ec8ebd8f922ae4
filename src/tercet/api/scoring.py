"""`evaluate`: score an encoder on labelled data, beside the untrained network."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tercet.api.arguments import Classes, Named, PathLike, check_workers
from tercet.api.facets import named
from tercet.api.launching import on_every_device
from tercet.catalog.captions import open_captions
from tercet.catalog.inputs import mostly_stills
from tercet.catalog.items import Catalog, Item, tell_skipped, usable
from tercet.catalog.opening import all_media, existing, open_catalog
from tercet.catalog.scanning import scan
from tercet.catalog.splits import HELD_OUT
from tercet.encoders.encoder import Encoder, Given
from tercet.errors import TercetError, suggest
from tercet.evaluation import frozen, stored
from tercet.evaluation.captioning import caption
from tercet.evaluation.control import TRAINED, UNTRAINED
from tercet.evaluation.detecting import detect
from tercet.evaluation.features import FeatureStore
from tercet.evaluation.metrics import Outcome
from tercet.evaluation.probes import probe_folder
from tercet.evaluation.stored import StoredFeatures, TableStore
from tercet.evaluation.summary import over_facets, summarise
from tercet.evaluation.task import make_task
from tercet.evaluation.trained import classifier
from tercet.evaluation.zero_shot import zero_shot, zero_shot_task
from tercet.inference.stretches import wanted_modalities
from tercet.recipes.evaluation import Evaluation, load_evaluation
from tercet.recipes.loading import Overrides
from tercet.runs.encoder import TrainedEncoder
from tercet.runs.folder import RunFolder, folder_of
from tercet.runs.opening import ModelLike, open_encoder
from tercet.runtime.console import say
from tercet.runtime.hardware import pick_device
from tercet.runtime.plugins import Plugins, allow

_PROTOCOLS = ("knn", "svm", "logistic", "retrieval", "linear", "finetune", "zero-shot", "caption", "detect", "segment")
_TRAINING = ("linear", "finetune", "caption", "detect")
_KEEPING = ("svm", "logistic", *_TRAINING)
_MODALITIES = ("video", "audio", "image", "both")


@on_every_device(by_default=False)
def evaluate(
    run: ModelLike | Sequence[ModelLike],
    data: PathLike | None = None,
    *,
    protocol: str = "knn",
    modality: str | None = None,
    preset: str | None = None,
    facet: Named = (),
    labels: PathLike | None = None,
    split: str | int | None = None,
    classes: Classes | None = None,
    out: PathLike | None = None,
    control: bool | None = None,
    predictions: bool = False,
    set: Overrides = (),
    workers: int | None = None,
    device: str | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """`run` is a MODEL; or several, whose results are then under "models". Accuracies are percentages.

    With `facet` in place of `data`, it scores each of several datasets, and their mean. A MODEL may also be a
    .parquet file of features.
    """
    allow(plugins)
    check_workers(workers)
    if isinstance(run, torch.nn.Module):
        raise TercetError("Give your module as tercet.Encoder.around(module), which says what input it takes.")
    models = [run] if isinstance(run, str | os.PathLike | Encoder) else list(run)
    keep, facets = None if out is None else Path(out).expanduser().absolute(), named(facet, "--facet", "DATA")
    if protocol not in _PROTOCOLS:
        raise TercetError(f"There is no protocol '{protocol}'. {suggest(protocol, _PROTOCOLS)}")
    if modality is not None and modality not in _MODALITIES:
        raise TercetError(f"There is no modality '{modality}'. {suggest(modality, _MODALITIES)}")
    if keep and protocol not in _KEEPING:
        raise TercetError(f"--out keeps the model that a protocol trains, and {protocol} trains none. Try logistic.")
    if (data is None) == (not facets) or (facets and (labels or classes or keep)):
        raise TercetError("Give either DATA, or --facet NAME=DATA without --labels, --classes and --out.")
    if not models or (keep and len(models) > 1):
        raise TercetError("Give at least one MODEL, and with --out only one.")
    settings = load_evaluation(protocol, preset, set)
    if keep and protocol in ("svm", "logistic") and settings.normalise == "unit":
        raise TercetError("A probe on unit vectors cannot be kept. Add --set normalise=standard.")

    wanted = partial(_commonest_modality, data or next(iter(facets.values())), modality, workers)
    encoders = [_open(model, pick_device(device), wanted) for model in models]
    for encoder in encoders:
        if isinstance(encoder, StoredFeatures) and (keep or protocol not in stored.PROTOCOLS or settings.pool):
            raise TercetError(f"Stored features serve {', '.join(stored.PROTOCOLS)}, with no --out and no pooling.")
        if isinstance(encoder, Given) and (keep or protocol in _TRAINING):
            raise TercetError("A model file holds no code, so your own module takes no --out and no training. Try knn.")
        if protocol == "zero-shot" and not encoder.worded:
            encoder.words([], encoder.modalities[0])  # which says why not
        if modality not in (None, "both"):
            encoder.pick(modality)
        settings.applied_to(encoder.inputs)  # a mistyped setting should not wait for the scan
    # Models are compared on the files that none of them has seen.
    seen = frozenset[int]().union(*(encoder.trained_on for encoder in encoders))
    names = [encoder.name for encoder in encoders]
    part, results = None if split is None else str(split), []
    while encoders:  # each is let go once it is scored
        encoder = encoders.pop(0)
        if len(models) > 1:
            say(f"Scoring {encoder.name}.")
        with_control = _has_control(encoder, len(models)) if control is None else control
        scorer = _Scorer(encoder, seen, protocol, settings, modality, part, keep, with_control, workers)
        name = encoder.name if names.count(encoder.name) == 1 else "+".join(map(str, encoder.sources)) or encoder.name
        result: dict[str, Any] = {
            "model": name,
            "protocol": protocol,
            "preset": preset or "default",
            "run": keep and str(keep),
            "start_top1": None,
        }
        if data is None:
            result |= over_facets(
                {name: scorer.for_facet(name).score(path, None, None) for name, path in facets.items()}
            )
        else:
            result |= scorer.score(data, labels, classes)
            if control is not False and len(models) == 1 and (start := _start_of(encoder, protocol)):
                say("Scoring its start. --no-control leaves that out.")
                again = dataclasses.replace(
                    scorer, encoder=start, modality=result["modality"], keep=None, control=False
                )
                result["start_top1"] = again.score(data, labels, classes)["top1"]
        own, brief = folder_of(encoder) if len(models) == 1 else None, _without_predictions(result)
        for folder in filter(None, (own, RunFolder(keep) if keep else None)):
            folder.note_evaluation(brief | {"data": existing(data).name if data else ", ".join(facets), "split": part})
        results.append(result if predictions else brief)
    return results[0] if len(results) == 1 else {"protocol": protocol, "preset": preset or "default", "models": results}


def _open(model: ModelLike, device: torch.device, wanted: Callable[[], Sequence[str]]) -> Encoder:
    if not isinstance(model, Encoder) and os.fspath(model).lower().endswith(".parquet"):
        return StoredFeatures(existing(model), device)
    return open_encoder(model, device, wanted)


def _without_predictions(result: dict[str, Any]) -> dict[str, Any]:
    brief = {key: value for key, value in result.items() if key != "predictions"}
    if "facets" in result:
        brief["facets"] = {name: _without_predictions(each) for name, each in result["facets"].items()}
    return brief


def _has_control(encoder: Encoder, models: int) -> bool:
    """By default. It would double the time of a large download, and in a comparison the others stand beside it."""
    return models == 1 and not any(part.hub or part.parts for part in encoder.inputs.by_modality.values())


def _start_of(encoder: Encoder, protocol: str) -> Encoder | None:
    """What a run began as, if that was not random, and the protocol gives it a top1."""
    run = folder_of(encoder)
    if not (run and run.start.is_file() and isinstance(encoder, TrainedEncoder) and encoder.model.recipe.init):
        return None
    return None if protocol in ("caption", "detect", "segment") else open_encoder(run.start, encoder.device)


def _commonest_modality(data: PathLike, asked: str | None, workers: int | None) -> list[str]:
    def scanned() -> list[Item]:
        catalog = all_media(data) if existing(data).is_dir() else open_catalog(data)
        items = scan(catalog.root, catalog.items, workers)
        seen, heard = [item for item in items if item.info.width], [item for item in items if item.info.sound_end]
        return seen if len(seen) >= len(heard) else [item for item in heard if not item.info.width]

    return wanted_modalities(asked, scanned)[: 2 if asked else 1]


@dataclasses.dataclass(frozen=True)
class _Scorer:
    encoder: Encoder
    seen: frozenset[int]
    protocol: str
    settings: Evaluation
    modality: str | None
    split: str | None
    keep: Path | None
    control: bool
    workers: int | None

    def for_facet(self, name: str) -> _Scorer:
        if name not in self.settings.uncapped:
            return self
        return dataclasses.replace(self, settings=self.settings.model_copy(update={"per_class": 0}))

    def score(self, data: PathLike, labels: PathLike | None, classes: Classes | None) -> dict[str, Any]:
        if self.protocol in ("detect", "segment"):
            return {"modality": "image"} | self._dense(existing(data), bool(labels or classes))
        if self.protocol == "caption":
            if classes or self.modality not in (None, "image", "video"):
                raise TercetError("caption scores the picture encoder, and has no classes.")
            catalog = open_captions(existing(data), existing(labels) if labels else None)
        else:
            catalog = open_catalog(data, labels, classes)
        if not (labelled := [item for item in catalog.items if item.labels]):
            raise TercetError(f"{data} has no labels. Sort it into a folder per class, or give --labels a table.")
        if self.keep and self.protocol in ("svm", "logistic"):
            with probe_folder(self.keep, self.encoder, catalog.root):
                pass  # a folder that is taken should not wait for the features
        asked = self._asked_modalities()

        # Unlabelled files matter only as copies, which join the sources of a held-out split.
        wanted = catalog.items if (self.split or "").lower().endswith(HELD_OUT) else labelled
        found = iter(scan(catalog.root, wanted, self.workers, ranges=self.encoder.ranges))
        items = [next(found) if item.labels or wanted is catalog.items else item for item in catalog.items]
        catalog, scanned = dataclasses.replace(catalog, items=items), [item for item in items if item.labels]
        # Pictures among videos are their thumbnails, which must not be scored as items of their own.
        stills = self.modality == "image" or mostly_stills(scanned)
        modalities = asked or self._fitting_modalities(scanned, stills)
        return {
            "modality": "both" if len(modalities) == 2 else "image" if stills else modalities[0],
            "layout": catalog.layout,
            "missing": len(catalog.missing),
            **self._labelled(catalog, modalities, stills),
        }

    def _asked_modalities(self) -> list[str]:
        if self.modality == "both":
            return [self.encoder.pick("video"), self.encoder.pick("audio")]
        name = self.modality or ("video" if self.protocol == "caption" else None)
        return [self.encoder.pick(name)] if name else []

    def _fitting_modalities(self, items: Sequence[Item], stills: bool) -> list[str]:
        """Those that the preset is for; or else the one that most files have. Retrieval takes both if all files do."""
        own = self.encoder.worded if self.protocol == "zero-shot" else self.encoder.modalities
        if pooled := [str(modality) for modality in own if modality in self.settings.pool]:
            return pooled
        counts = {modality: len(usable(items, [modality], stills)[0]) for modality in own}
        best = max(counts, key=counts.__getitem__)
        both = self.protocol == "retrieval" and len(usable(items, own, stills)[0]) == counts[best]
        return list(own) if both else [best]

    def _labelled(self, catalog: Catalog, modalities: list[str], stills: bool) -> dict[str, Any]:
        if self.protocol == "zero-shot":
            task = zero_shot_task(catalog, modalities, stills, self.split, self.seen, self.settings)
        else:
            task = make_task(catalog, modalities, stills, self.split, self.seen, self.settings, self.workers)
        tell_skipped([entry for entry in task.skipped if entry.cause != "it has no label" or not self.keep])
        kind = TableStore if isinstance(self.encoder, StoredFeatures) else FeatureStore
        store = kind(self.encoder, task, modalities, self.settings, self.workers, self.control)
        return self._result(store) | {"seconds_per_file": store.seconds_per_file}

    def _result(self, store: FeatureStore) -> dict[str, Any]:
        if self.protocol == "zero-shot":
            return zero_shot(store)
        if self.protocol == "caption":
            return caption(store, self.keep)
        protocols: dict[str, Callable[[FeatureStore, str], list[Outcome]]] = {
            "knn": frozen.knn,
            "svm": partial(frozen.linear_probe, logistic=False, out=self.keep),
            "logistic": partial(frozen.linear_probe, logistic=True, out=self.keep),
            "retrieval": frozen.retrieval,
            "linear": partial(classifier, frozen=True, out=self.keep),
            "finetune": partial(classifier, frozen=False, out=self.keep),
        }
        outcomes = {network: protocols[self.protocol](store, network) for network in store.encoders}
        return summarise(store.task, outcomes[TRAINED], outcomes.get(UNTRAINED))

    def _dense(self, root: Path, selected: bool) -> dict[str, Any]:
        if selected or (self.split and self.protocol == "detect") or self.modality not in (None, "image", "video"):
            raise TercetError(
                f"{self.protocol} scores the picture encoder, and takes its labels and split from DATA's own files."
            )
        self.encoder.pick("image")
        if self.protocol == "detect":
            return detect(self.encoder, root, self.settings, self.keep, self.control, self.workers)
        from tercet.evaluation.segmenting import segment  # SciPy takes a while to import

        return segment(self.encoder, root, self.settings, self.split, self.control)
