"""`--protocol zero-shot`: each clip takes the class whose embedded name is nearest by cosine. Nothing is trained."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tercet.data.corpus import Corpus
from tercet.data.facts import targets_of
from tercet.data.items import Catalog, causes, tell_skipped, usable
from tercet.data.names import readable
from tercet.data.roles import ROLE_NAMES
from tercet.data.splits import scored_parts
from tercet.data.views import Windows
from tercet.errors import TercetError
from tercet.evaluation.control import control_of
from tercet.evaluation.leaks import without_leaks
from tercet.evaluation.metrics import classification
from tercet.evaluation.summary import summarise
from tercet.evaluation.task import Split, Task
from tercet.inference.features import extract
from tercet.inference.words import embed_words, facet_for
from tercet.methods.base import Method
from tercet.recipes.evaluation import Evaluation
from tercet.runs.model_file import Model


def _task(
    catalog: Catalog, modalities: Sequence[str], stills: bool, split: str | None, model: Model, settings: Evaluation
) -> Task:
    """The first split's test part, or everything where there is none. No training files are needed."""
    labelled = [item for item in catalog.items if item.labels]
    _, test = next(iter(scored_parts(catalog, split).values()))
    tested = [catalog.items[place] for place in test] if test or split in ROLE_NAMES else labelled
    items, skipped = usable(tested, modalities, stills)
    classes = sorted({label for item in labelled for label in item.labels})
    if not items or len(classes) < 2:
        raise TercetError(f"{catalog.root} needs usable test files, and two classes or more. {causes(skipped)}".strip())
    [scored], leaks = without_leaks([([], items)], model.trained_on, {}, settings.leaks == "keep")
    items = list(itertools.compress(items, scored))
    splits = [Split(split or "1", [], list(range(len(items))))]
    return Task(catalog.root, items, classes, targets_of(items, classes), splits, skipped, [], leaks=leaks)


def zero_shot(
    model: Model,
    catalog: Catalog,
    modalities: Sequence[str],
    stills: bool,
    split: str | None,
    settings: Evaluation,
    control: bool,
    device: torch.device,
    workers: int | None,
) -> dict[str, Any]:
    task, fed = _task(catalog, modalities, stills, split, model, settings), settings.applied_to(model.recipe)
    tell_skipped(task.skipped)
    words = embed_words(model, task.classes)
    facet, methods = facet_for(model, words, settings.facet), [model.method]
    if control:
        methods.append(control_of(model.recipe, fed, modalities, task.root, task.items, device, workers).method)

    def network(method: Method, modality: str) -> Any:
        return lambda x: method.encode(modality, x, [f"facet_{facet}"])[0]

    networks = {
        (n, m): (m, network(method.to(device).eval(), m)) for n, method in enumerate(methods) for m in modalities
    }
    plan = Windows.of(fed, modalities, 1 if stills else settings.windows)
    rows, read, failures = extract(networks, Corpus(task.root, task.items), plan, device, workers)
    if not read.any():
        raise TercetError(f"No file could be read: {causes(failures)}.")
    task.splits[0].test[:] = read.nonzero()[:, 0].tolist()
    task.skipped.extend(failures)

    def scores(number: int) -> Tensor:
        clips = torch.stack([rows[number, modality][read].mean(1) for modality in modalities]).sum(0)
        return functional.normalize(clips) @ functional.normalize(words.cpu()).T

    outcomes = [[classification(scores(n), task.targets[read], task.multi_label)] for n in range(len(methods))]
    known = {readable(label) for labels in model.recipe.method.label_sets.values() for label in labels}
    seen = [label for label in task.classes if readable(label) in known]
    task.warnings.insert(
        0,
        f"{len(seen)} of the {len(task.classes)} test labels were also training labels. "
        f"Chance is {100 / len(task.classes):.1f}%.",
    )
    result = summarise(task, outcomes[0], outcomes[1] if control else None)
    return result | {"facet": facet, "seen_labels": seen, "chance": 100 / len(task.classes)}
