"""Several views of a batch through one network, each with batch-norm statistics of its own."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

# Values in one view of a batch. Below it, a pass's fixed costs (each weight's layout and gradient, each layer's call)
# outweigh joining the views again after every norm.
_SMALL = 1_500_000


def _apart(norm: Callable[[Tensor], Tensor], count: int, x: Tensor) -> Tensor:
    return torch.cat([norm(part) for part in x.chunk(count)])


def per_view(network: nn.Module, views: Tensor) -> Tensor:
    """[V, B, ...] to [V, B, D], as from a pass for each view. Only dropout's draws may differ."""
    norms = [module for module in network.modules() if isinstance(module, _BatchNorm)]
    compiled = "forward" in vars(network)  # for one view, and it would have to be again for other norms
    if norms and (compiled or views[0].numel() > _SMALL):
        return torch.stack([network(view) for view in views])
    with ExitStack() as stack:
        for norm in norms:
            norm.forward = partial(_apart, norm.forward, len(views))  # type: ignore[method-assign]
            stack.callback(delattr, norm, "forward")
        return network(views.flatten(0, 1)).unflatten(0, views.shape[:2])  # type: ignore[no-any-return]
