"""Nearest neighbours: the weighted k-NN vote, and retrieval."""

import torch
from torch import Tensor
from torch.nn import functional

_TEMPERATURE = 0.07
_PAIRS_PER_CHUNK = 1 << 25


def nearest(queries: Tensor, bank: Tensor, k: int, metric: str = "cosine") -> tuple[Tensor, Tensor]:
    """For [Q, D] and [N, D]: the k best cosines or distances [Q, k], best first, and their rows in `bank`."""
    if metric == "cosine":
        queries, bank = functional.normalize(queries), functional.normalize(bank)
    else:  # centring keeps the matrix-product form of the distance accurate
        queries, bank = queries - bank.mean(0), bank - bank.mean(0)
    parts = [
        (chunk @ bank.T).topk(min(k, len(bank)))
        if metric == "cosine"
        else torch.cdist(chunk, bank).topk(min(k, len(bank)), largest=False)
        for chunk in queries.split(max(1, _PAIRS_PER_CHUNK // len(bank)))
    ]
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])


def knn_scores(queries: Tensor, bank: Tensor, targets: Tensor, k: int = 20, metric: str = "cosine") -> Tensor:
    """Each class's share of the vote, [Q, classes]. `targets` is bool [N, classes]."""
    closeness, rows = nearest(queries, bank, k, metric)
    weights = (closeness / _TEMPERATURE).exp() if metric == "cosine" else 1 / closeness.clamp(min=1e-12)
    weights = weights / weights.sum(1, keepdim=True)
    scores = queries.new_zeros(len(queries), targets.shape[1])
    for weight, row in zip(weights.T, rows.T, strict=True):
        scores += weight[:, None] * targets[row]
    return scores
