"""`--protocol caption`: train a captioner on the frozen encoder's features, and score its captions."""

import itertools
from collections import Counter
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tercet.catalog.items import Item, skips
from tercet.evaluation.caption_metrics import caption_statistics
from tercet.evaluation.control import TRAINED, UNTRAINED
from tercet.evaluation.features import FeatureStore
from tercet.evaluation.intervals import interval
from tercet.evaluation.summary import without_top1
from tercet.loading.loader import Batch, my_parts
from tercet.loading.sampling import item_at
from tercet.methods import build_method
from tercet.methods.captioner import Captioner
from tercet.recipes.settings import Recipe
from tercet.train.downstream import train_from


class _Pairs:
    """Batches of (video, caption) pairs."""

    waited = 0.0

    def __init__(
        self, recipe: Recipe, features: Tensor, owners: list[int], tokens: Tensor, device: torch.device
    ) -> None:
        self._recipe, self._features, self._device = recipe, features, device
        self._owners, self._tokens = torch.tensor(owners), tokens

    def batches(self, first_step: int = 0) -> Generator[Batch]:
        for step in itertools.count(first_step):
            for part in my_parts(self._recipe.train):
                chosen = [item_at(self._recipe, [range(len(self._owners))], step, place) for place in part]
                tokens = self._tokens[chosen]
                batch = {
                    "features": self._features[self._owners[chosen]],
                    "tokens": tokens[:, : int(tokens.any(0).sum())],
                }
                yield {name: x.to(self._device, non_blocking=True) for name, x in batch.items()}


def _train(store: FeatureStore, network: str, features: Tensor, out: Path | None) -> Captioner:
    settings, places = store.settings, store.task.splits[0].train
    pairs = [(place, text) for place in places for text in store.task.items[place].labels]
    counts = Counter(word for _, text in pairs for word in text.split())
    words = tuple(sorted(word for word, count in counts.items() if count >= settings.captioner.rarest))
    facts = {
        "words": words,
        "start": store.encoders[network].start_digest(store.modalities),
        "windows": features.shape[1],
    }
    recipe = settings.for_picture_head(store.inputs, settings.captioner.model_copy(update=facts))
    blank = build_method(recipe)
    assert isinstance(blank, Captioner)
    owners, tokens = [place for place, _ in pairs], blank.tokens([text for _, text in pairs])
    feed = partial(_Pairs, features=features, owners=owners, tokens=tokens, device=store.device)
    items: list[Item] = [store.task.items[place]._replace(labels=(text,)) for place, text in pairs]
    model = train_from(
        lambda: store.encoders[network], recipe, store.task.root, items, lambda _: (feed, False), out, store.device
    )
    assert isinstance(model.method, Captioner)
    return model.method.to(store.device).eval()


def caption(store: FeatureStore, out: Path | None) -> dict[str, Any]:
    features = {network: store.features(network)["video"] for network in store.encoders}
    test, guesses = store.task.splits[0].test, {}
    items = store.task.pick(test)
    for network, rows in features.items():
        captioner = _train(store, network, rows, out if network == TRAINED else None)
        guesses[network] = [text for part in rows[test].split(32) for text in captioner.describe(part.to(store.device))]
    found = {network: caption_statistics(texts, [item.labels for item in items]) for network, texts in guesses.items()}
    intervals = {key: interval(f, [item.source for item in items]) for key, f in found[TRAINED].items()}
    result = without_top1(found[TRAINED], found.get(UNTRAINED, {}), intervals, "CIDEr-D", len(test)) | {
        "captions": [{"path": item.path, "caption": text} for item, text in zip(items, guesses[TRAINED], strict=True)],
        "warnings": store.task.warnings,
        **skips(store.task.skipped),
    }
    return store.task.leaks.applied_to(result)
