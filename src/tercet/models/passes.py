"""Several views of a batch through one network, each with batch-norm statistics of its own."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def per_view(network: nn.Module, views: Tensor) -> Tensor:
    """[V, B, ...] to [V, B, D]. Without batch norm, one pass serves them all."""
    if any(isinstance(module, _BatchNorm) for module in network.modules()):
        return torch.stack([network(view) for view in views])
    return network(views.flatten(0, 1)).unflatten(0, views.shape[:2])  # type: ignore[no-any-return]
