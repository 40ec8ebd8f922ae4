"""What an encoder can say in words: its own labels, or any text that it can place among its embeddings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tercet.catalog.names import readable
from tercet.errors import TercetError, suggest


class Words(NamedTuple):
    """Some texts, in one of an encoder's spaces."""

    space: str
    facet: str  # the name of their set
    vectors: Tensor  # [N, D]
    logits: Callable[[Tensor], Tensor]  # from embeddings [B, D] to [B, N]
    shared: Tensor | float = 0.0  # what all texts have in common, and a search must take away


def mean_logits(logits: Sequence[Tensor]) -> Tensor:
    return torch.stack([each.mean(0) for each in logits]).mean(0)


@dataclass(frozen=True)
class Labels:
    sets: Mapping[str, Sequence[str]]  # by facet
    logits: Callable[[str, Tensor], Tensor]  # from a modality's windows to [B, labels], one set after another
    module: nn.Module  # with all the weights behind them
    fuse: Callable[[Sequence[Tensor]], Tensor] = mean_logits  # from each modality's [windows, labels] to [labels]
    needs_all: bool = False  # the modalities' logits mean something only when added up
    multi_label: bool = False
    temperatures: Mapping[str, float] = field(default_factory=dict)
    shown: Callable[[str, str], bool] = lambda facet, label: True

    def only(self, facet: str | None, words: Sequence[str]) -> Labels:
        """A classifier cannot read new words, but it can choose among some of its own."""
        if facet is not None and facet.lower() not in self.sets:
            raise TercetError(f"This model has no facet '{facet}'. {suggest(facet, self.sets)}")
        facets = list(self.sets) if facet is None else [facet.lower()]
        known = {readable(label): label for name in facets for label in self.sets[name]}
        for word in words:
            if readable(word) not in known:
                hint = suggest(word, known.values())
                raise TercetError(f"This model knows only its own classes, and '{word}' is none of them. {hint}")
        wanted = {(name, label) for name in facets for label in self.sets[name]}
        if words:
            wanted = {(name, label) for name, label in wanted if readable(label) in set(map(readable, words))}
        return replace(self, shown=lambda facet, label: (facet, label) in wanted)

    def by_set(self, logits: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.sets, logits.split([len(labels) for labels in self.sets.values()], -1), strict=True))

    def ranked(self, logits: Sequence[Tensor], top: int) -> list[dict[str, Any]]:
        """From each modality's [windows, labels] to each facet's `top` labels, with their probabilities, best first."""
        found = []
        for facet, part in self.by_set(self.fuse(logits)).items():
            part = part / self.temperatures.get(facet, 1)
            probs = part.sigmoid() if self.multi_label else part.softmax(0)
            scored = [pair for pair in zip(self.sets[facet], probs.tolist(), strict=True) if self.shown(facet, pair[0])]
            best = sorted(scored, key=lambda pair: -pair[1])[:top]
            found += [{"facet": facet, "label": label, "score": score} for label, score in best]
        return sorted(found, key=lambda entry: -entry["score"])
