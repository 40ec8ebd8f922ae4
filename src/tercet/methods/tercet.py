"""The `tercet` recipe: CrissCross's pairs with negatives, MVMA's extra views, and MUFI's facets if there are labels."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.loading.loader import Batch
from tercet.methods.base import Method, Output
from tercet.methods.crisscross import PAIRS, View
from tercet.methods.facets import LabelSpace
from tercet.models.heads import mlp
from tercet.models.sharing import gathered
from tercet.recipes.settings import Recipe
from tercet.runtime import ranks
from tercet.runtime.hardware import in_full_precision

_LOCAL = {"video": "local", "audio": "local_audio"}


def strangers(mine: Tensor, everyone: Tensor, far: float) -> Tensor:
    """Which windows may be each other's negatives, [B, N], from rows of (source, file, start, end).

    Those of one file must be `far` apart. Two files of one source may overlap, so they never are.
    """
    (source, file, start, end), (other_source, other_file, other_start, other_end) = mine.T[..., None], everyone.T
    gap = torch.maximum(start - other_end, other_start - end)
    return torch.where(file == other_file, gap >= far, source != other_source)


def contrast(queries: Tensor, keys: Tensor, own: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """InfoNCE for every query view [V, B, D] against every key view [W, N, D], as [V, W, B].

    `own` [B, N] marks each query's own sample among the keys, and `negatives` those that it is told from.
    """
    logits = (queries / temperature)[:, None] @ keys.transpose(1, 2)
    return -(logits.masked_fill(~(own | negatives), -1e9).log_softmax(3) * own).sum(3)


class Tercet(Method):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind == "tercet"
        self._settings = settings = recipe.method
        self._terms = settings.terms(recipe.modalities)
        widths = {modality: self.backbone(modality).dim for modality in recipe.modalities}
        self.projectors = nn.ModuleDict(
            {m: mlp(width, settings.hidden, settings.output) for m, width in widths.items()}
        )
        self.dropout = nn.Dropout(settings.dropout)
        if settings.facets:
            self.label_space = LabelSpace(settings)
            outputs = len(settings.facets) * settings.language.dimensions
            self.heads = nn.ModuleDict({modality: nn.Linear(width, outputs) for modality, width in widths.items()})

    def _facets(self, modality: str, features: Tensor) -> Tensor:
        """[B, facets, dimensions]"""
        return self.heads[modality](features).unflatten(1, (len(self._settings.facets), -1))  # type: ignore[no-any-return]

    def forward(self, batch: Batch) -> Output:
        features, z = {}, {}
        for modality, backbone in self.backbones.items():
            sizes = [batch[name] for name in (modality, _LOCAL[modality]) if name in batch]
            features[modality] = torch.cat([backbone(views.flatten(0, 1)) for views in sizes])
            projected = self.projectors[modality](self.dropout(features[modality])).float()
            z[modality] = functional.normalize(projected).unflatten(0, (-1, len(batch["item"])))
        with in_full_precision(batch["item"].device):
            loss, terms = self._pairs(z, batch)
        for modality in features if self._settings.facets else ():
            # A window that stands in for a missing picture or sound has none of this item's labels.
            present = batch[f"has_{modality}"][:, None]
            facts = {name: batch[name] * present for name in ("facet", "labels", "taught")}
            views = features[modality].split(len(present))[: len(batch[modality])]
            more, parts = self.label_space.loss(
                self._facets(modality, torch.cat(views)), {name: x.repeat(len(views), 1) for name, x in facts.items()}
            )
            loss = loss + self._settings.facet_weight * more / len(features)
            terms |= {f"{name}_{modality}": value for name, value in parts.items()}
        return Output(loss, terms, {modality: rows[0] for modality, rows in z.items()})

    def _pairs(self, z: dict[str, Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """`z` has each modality's unit vectors [views, B, D]: its first window's, its second's, local ones."""
        settings, size = self._settings, len(batch["item"])
        counts = {modality: len(batch[modality]) for modality in z}
        places = torch.arange(size * ranks.count(), device=batch["item"].device)
        own = places[:size, None] + size * ranks.rank() == places
        keys = {m: gathered(z[m][: counts[m]].transpose(0, 1)).transpose(0, 1) for m in z}
        origins = {m: gathered(batch[f"origin_{m}"]) for m in z}
        paired = torch.stack([batch[f"has_{m}"] for m in z]).prod(0)
        losses = {}
        for a, b in itertools.product(z, z):
            negatives = strangers(batch[f"origin_{a}"], origins[b], round(1000 * settings.far))
            each = contrast(z[a], keys[b], own, negatives, settings.temperature)
            losses[a, b] = (each if a == b else each * paired).mean(2)

        def between(a: View, b: View) -> Tensor:
            """The mean over every pipeline's view of the two windows."""
            rows, columns = (slice(n * counts[m] // 2, (n + 1) * counts[m] // 2) for m, n in (a, b))
            return losses[a[0], b[0]][rows, columns].mean()

        pairs = {term: [(between(a, b) + between(b, a)) / 2 for a, b in PAIRS[term]] for term in self._terms}
        pairs |= {f"local_{m}": [losses[m, m][counts[m] :].mean()] for m in z if len(z[m]) > counts[m]}
        loss = torch.stack([value for values in pairs.values() for value in values]).mean()
        return loss, {term: torch.stack(values).mean() for term, values in pairs.items()}

    def spaces(self) -> tuple[str, ...]:
        crossed = "synchronous" in self._terms or "asynchronous" in self._terms
        return ("cross" if crossed else "projection", *self._settings.facet_spaces)

    def project(self, modality: str, space: str, features: Tensor) -> Tensor:
        if space in self._settings.facet_spaces:
            return self._facets(modality, features)[:, self._settings.facet_spaces.index(space)]
        return functional.normalize(self.projectors[modality](features))

    def logits(self, modality: str, x: Tensor) -> Tensor:
        return self.label_space.logits(self._facets(modality, self.backbone(modality)(x)))
