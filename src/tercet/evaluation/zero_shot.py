"""`--protocol zero-shot`: each clip takes the class whose embedded name is nearest by cosine. Nothing is trained."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tercet.catalog.items import Catalog, causes, usable
from tercet.catalog.names import readable
from tercet.catalog.roles import ROLE_NAMES
from tercet.catalog.splits import scored_parts
from tercet.errors import TercetError
from tercet.evaluation.control import TRAINED, UNTRAINED
from tercet.evaluation.features import FeatureStore
from tercet.evaluation.leaks import without_leaks
from tercet.evaluation.metrics import classification
from tercet.evaluation.summary import summarise
from tercet.evaluation.task import Split, Task
from tercet.loading.metadata import targets_of
from tercet.models.backbone import BACKBONE
from tercet.recipes.evaluation import Evaluation


def zero_shot_task(
    catalog: Catalog,
    modalities: Sequence[str],
    stills: bool,
    split: str | None,
    trained_on: frozenset[int],
    settings: Evaluation,
) -> Task:
    """The first split's test part, or everything where there is none. No training files are needed."""
    labelled = [item for item in catalog.items if item.labels]
    _, test = next(iter(scored_parts(catalog, split).values()))
    tested = [catalog.items[place] for place in test] if test or split in ROLE_NAMES else labelled
    found, skipped = usable(tested, modalities, stills)
    items = list(found)
    classes = sorted({label for item in labelled for label in item.labels})
    if not items or len(classes) < 2:
        raise TercetError(f"{catalog.root} needs usable test files, and two classes or more. {causes(skipped)}".strip())
    [scored], leaks = without_leaks([([], items)], trained_on, {}, settings.leaks == "keep")
    items = list(itertools.compress(items, scored))
    splits = [Split(split or "1", [], list(range(len(items))))]
    return Task(catalog.root, items, classes, targets_of(items, classes), splits, skipped, [], leaks=leaks)


def zero_shot(store: FeatureStore) -> dict[str, Any]:
    encoder, classes = store.encoders[TRAINED], store.task.classes
    words = {modality: encoder.words(classes, modality, store.settings.facet) for modality in store.modalities}
    first = words[store.modalities[0]]

    def cosines(network: str) -> Tensor:
        means = {modality: rows.mean(1) for modality, rows in store.features(network, space=first.space).items()}
        if first.space != BACKBONE:  # picture and sound share a facet's space
            means = dict.fromkeys(means, torch.stack(list(means.values())).sum(0))
        each = [functional.normalize(rows) @ functional.normalize(words[m].vectors).T for m, rows in means.items()]
        return torch.stack(each).mean(0)

    scores = {network: cosines(network) for network in store.encoders}
    task, test = store.task, store.task.splits[0].test
    outcomes = {name: [classification(x[test], task.targets[test], task.multi_label)] for name, x in scores.items()}
    chance, seen = 100 / len(classes), []
    warning = f"Chance is {chance:.1f}%."
    if encoder.labels:
        known = {readable(label) for labels in encoder.labels.sets.values() for label in labels}
        seen = [label for label in classes if readable(label) in known]
        warning = f"{len(seen)} of the {len(classes)} test labels were also training labels. {warning}"
    task.warnings.insert(0, warning)
    result = summarise(task, outcomes[TRAINED], outcomes.get(UNTRAINED))
    return result | {"facet": first.facet, "seen_labels": seen, "chance": chance}
