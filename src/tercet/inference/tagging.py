"""Which labels a model gives a file: its own, or the user's words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tercet.data.names import readable
from tercet.errors import TercetError, suggest
from tercet.inference.words import embed_words, facet_for
from tercet.methods.supervised import Supervised
from tercet.runs.model_file import Model


class Tagger:
    def __init__(self, model: Model, words: Sequence[str] = (), facet: str | None = None) -> None:
        self._method, settings = model.method, model.recipe.method
        self.sets, self._words = dict(settings.label_sets), None
        self._temperatures, self._multi_label = model.temperatures, getattr(settings, "multi_label", False)
        if not self.sets:
            raise TercetError(
                "This model has no labels. Make a classifier from a few examples with "
                "`tercet evaluate RUN DATA --protocol logistic --out PROBE`, or train with --facet."
            )
        self._shown = {name: list(range(len(labels))) for name, labels in self.sets.items()}
        if words and getattr(settings, "facet_spaces", ()):
            self._words = embed_words(model, words)
            name = facet_for(model, self._words, facet)
            self.sets, self._shown = {name: tuple(words)}, {name: list(range(len(words)))}
            return
        if facet is not None:
            if facet.lower() not in self.sets:
                raise TercetError(f"This model has no facet '{facet}'. {suggest(facet, self.sets)}")
            self._shown = {facet.lower(): self._shown[facet.lower()]}
        if words:
            self._keep_only(words)

    def _keep_only(self, words: Sequence[str]) -> None:
        """A classifier cannot read new words, but it can choose among some of its own."""
        known = [label for name in self._shown for label in self.sets[name]]
        for word in (word for word in words if readable(word) not in set(map(readable, known))):
            raise TercetError(
                f"This model knows only its own classes, and '{word}' is none of them. {suggest(word, known)}"
            )
        wanted = set(map(readable, words))
        self._shown = {
            name: [p for p in places if readable(self.sets[name][p]) in wanted] for name, places in self._shown.items()
        }

    def logits(self, modality: str, x: Tensor) -> Tensor:
        """[B, the labels of `sets`]"""
        if self._words is None:
            return self._method.logits(modality, x)
        [q] = self._method.encode(modality, x, [f"facet_{name}" for name in self.sets])
        return self._method.words.against(q, self._words.to(q.device))

    def ranked(self, logits: Sequence[Tensor], top: int) -> list[dict[str, Any]]:
        """From each modality's [windows, labels] to each facet's `top` labels, with their probabilities, best first."""
        if isinstance(self._method, Supervised):
            parts = [self._method.logits_of(self._method.probabilities([each[None] for each in logits])[0])]
        else:
            mean = torch.stack([each.mean(0) for each in logits]).mean(0)
            parts = list(mean.split([len(labels) for labels in self.sets.values()]))
        parts = [part / self._temperatures.get(name, 1) for name, part in zip(self.sets, parts, strict=True)]
        parts = [part.sigmoid() if self._multi_label else part.softmax(0) for part in parts]
        found = []
        for (name, labels), chances in zip(self.sets.items(), map(Tensor.tolist, parts), strict=True):
            best = sorted(self._shown.get(name, ()), key=chances.__getitem__, reverse=True)[:top]
            found += [{"facet": name, "label": labels[place], "score": chances[place]} for place in best]
        return sorted(found, key=lambda entry: -entry["score"])
