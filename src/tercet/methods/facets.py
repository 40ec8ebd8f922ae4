"""MUFI's parts (Qiu et al., 2021): the frozen label space, a head for each facet, and the two losses."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.loading.loader import Batch
from tercet.recipes.methods import Faceted
from tercet.runtime.hardware import in_full_precision


class Projection(NamedTuple):
    """From a language model's pooled output [N, 2H] to the label space."""

    mean: Tensor  # [2H]
    axes: Tensor  # [2H, dimensions], scaled

    def __call__(self, pooled: Tensor) -> Tensor:
        return (pooled.to(self.mean) - self.mean) @ self.axes


class LabelSpace(nn.Module):
    """S(l) for the labels of all facets, one after another. It is filled in before training, and never learns."""

    table: Tensor  # [labels, dimensions]
    members: Tensor  # [facets, labels], 1 or 0
    only_taught: Tensor  # bool [facets, 1]
    mean: Tensor
    axes: Tensor

    def __init__(self, settings: Faceted) -> None:
        super().__init__()
        counts, language = [len(facet.labels) for facet in settings.facets.values()], settings.language
        self._energy, self._by_distance = language.energy, getattr(settings, "intra", "") == "distance"
        self.register_buffer("members", torch.eye(len(counts)).repeat_interleave(torch.tensor(counts), 1), False)
        self.register_buffer("only_taught", torch.tensor([[not f.videos] for f in settings.facets.values()]), False)
        if settings.has_words:
            self.register_buffer("table", torch.zeros(sum(counts), language.dimensions))
            self.register_buffer("mean", torch.zeros(language.width))
            self.register_buffer("axes", torch.zeros(language.width, language.dimensions))

    @property
    def projection(self) -> Projection:
        return Projection(self.mean, self.axes)

    def fit(self, labels: Tensor, vocabulary: Tensor) -> None:
        """One PCA, centred and not whitened, on a vocabulary that includes the labels. Both are pooled, [N, 2H]."""
        rows = vocabulary.cpu().double()
        axes = torch.linalg.svd(rows - rows.mean(0), full_matrices=False).Vh[: self.axes.shape[1]].T
        self.mean.copy_(rows.mean(0))
        self.axes.zero_()[:, : axes.shape[1]] = axes
        self.axes *= (self._energy / self.projection(labels).square().sum(1).mean()).sqrt()
        self.table.copy_(self.projection(labels))

    def contrastive(self, logits: Tensor, batch: Batch, joint: bool = False) -> Tensor:
        """Eq. 4, or Eq. 1, for each sample: a softmax over its own facet's labels, or over all. 0 if unlabelled."""
        if not joint:
            logits = logits.masked_fill(batch["facet"] @ self.members == 0, -1e9)
        return -(_shares(batch) * logits.log_softmax(1)).sum(1)

    def distance(self, q: Tensor, batch: Batch) -> Tensor:
        """Eq. 3: |q - S(l)|^2, over the mean of |S|^2."""
        return (q - _shares(batch) @ self.table).square().sum(1) * batch["facet"].sum(1) / self._energy

    def inter(self, q: Tensor, batch: Batch) -> Tensor:
        """Eqs. 5 and 6, summed over the other facets that have a teacher. `q` is [B, facets, dimensions]."""
        probs = batch["taught"][:, None] * self.members
        counted = (probs.sum(2) > 0) * (1 - batch["facet"])
        return ((q - probs @ self.table).square().sum(2) * counted).sum(1) / self._energy

    def loss(self, q: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Eq. 8, averaged over the batch, and its two terms."""
        with in_full_precision(q.device):
            own = (q.float() * batch["facet"][..., None]).sum(1)
            intra = self.distance(own, batch) if self._by_distance else self.contrastive(own @ self.table.T, batch)
            terms = {"intra_facet": intra.mean(), "inter_facet": self.inter(q.float(), batch).mean()}
        return terms["intra_facet"] + terms["inter_facet"], terms

    def against(self, q: Tensor, words: Tensor) -> Tensor:
        """The logits of q [..., dimensions] for words [N, dimensions]. They rank them as the loss in use does."""
        return q @ words.T - self._by_distance * words.square().sum(1) / 2

    def logits(self, q: Tensor) -> Tensor:
        """Each label's score by its own facet's head, [B, labels].

        A head that only follows a teacher gives a blend of labels, whose length says nothing, so it goes by cosine.
        """
        cosines = functional.normalize(q, dim=2) @ functional.normalize(self.table).T
        return (torch.where(self.only_taught, self._energy * cosines, self.against(q, self.table)) * self.members).sum(
            1
        )


def _shares(batch: Batch) -> Tensor:
    """A video with several labels counts for each in equal parts."""
    return batch["labels"] / batch["labels"].sum(1, keepdim=True).clamp(min=1)


class AttentionHeads(nn.Module):
    """Eq. 7 for every facet. It starts as average pooling. The score's bias would cancel in the softmax."""

    def __init__(self, facets: int, channels: int, dimensions: int) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.zeros(facets, channels))
        self.embeddings = nn.ModuleList(nn.Linear(channels, dimensions) for _ in range(facets))

    def attention(self, maps: Tensor) -> Tensor:
        """From [B, C, T, H, W] to [B, facets, T * H * W]."""
        return (self.scores @ maps.flatten(2)).softmax(2)

    def forward(self, maps: Tensor) -> Tensor:
        """[B, facets, dimensions]"""
        pooled = self.attention(maps) @ maps.flatten(2).transpose(1, 2)
        return torch.stack([embed(x) for embed, x in zip(self.embeddings, pooled.unbind(1), strict=True)], 1)
