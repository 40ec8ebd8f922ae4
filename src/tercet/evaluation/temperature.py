"""Making a classifier's scores mean what they say, by Platt's scaling on items that it was not fitted on."""

import torch
from torch import Tensor
from torch.nn import functional

_SCALES = torch.logspace(-3, 3, 241)  # of scores whose spread is 1


def _softened(targets: Tensor, multi_label: bool) -> Tensor:
    """Platt's targets: n right answers out of n justify (n + 1) / (n + 2), and not certainty."""
    if multi_label:
        positives, negatives = targets.sum(0), (~targets).sum(0)
        return torch.where(targets, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    doubt = 1 / (len(targets) + 2)
    shares = functional.normalize(targets.float(), p=1)
    return shares * (1 - doubt) + doubt / targets.shape[1]


def best_scale(logits: Tensor, targets: Tensor, multi_label: bool = False) -> float:
    """The factor for `logits` [items, classes] under which the bool `targets` are likeliest: 1 / temperature."""
    wanted = _softened(targets, multi_label)
    loss = functional.binary_cross_entropy_with_logits if multi_label else functional.cross_entropy
    spread = float((logits if multi_label else logits - logits.mean(1, keepdim=True)).square().mean().sqrt()) or 1.0
    losses = torch.stack([loss(logits * (scale / spread), wanted) for scale in _SCALES])
    return float(_SCALES[losses.argmin()]) / spread


def scale_and_shift(scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """With several labels to an item, each class gets a sigmoid of its own. Both results are [classes]."""
    wanted, mean = _softened(targets, True).double(), scores.double().mean(0)
    spread = scores.double().std(0, correction=0).clamp(min=1e-12)
    x = torch.stack([(scores - mean) / spread, torch.ones_like(wanted)], 2).transpose(0, 1)  # [classes, items, 2]
    weights = x.new_zeros(len(x), 2, 1)
    for _ in range(25):  # Newton's method, with a trace of a penalty in case a class's scores are all alike
        probs = (x @ weights).sigmoid()
        hessian = x.mT @ (x * probs * (1 - probs)) + 1e-3 * torch.eye(2)
        weights -= torch.linalg.solve(hessian, x.mT @ (probs - wanted.T[..., None]) + 1e-3 * weights)
    scale = weights[:, 0, 0] / spread
    return scale.float(), (weights[:, 1, 0] - scale * mean).float()
