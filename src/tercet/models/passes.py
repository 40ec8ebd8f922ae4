"""Several views of a batch through one network, each with batch-norm statistics of its own."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tercet.models.sharing import SharedNorms
from tercet.runtime import ranks


def per_view(network: nn.Module, views: Tensor) -> Tensor:
    """[V, B, ...] to [V, B, D]. Without batch norm, one pass serves them all."""
    norms = [module for module in network.modules() if isinstance(module, _BatchNorm)]
    keeps_more = any(len(list(norm.buffers())) > 3 for norm in norms)  # than a mean, a variance and a count
    if norms and (ranks.count() == 1 or keeps_more):
        return torch.stack([network(view) for view in views])
    # One pass also lets several ranks exchange a layer's statistics once, and not once for each view.
    with SharedNorms(len(views)) if norms else nullcontext():
        outputs: Tensor = network(views.flatten(0, 1))
    if counts := [n.num_batches_tracked for n in norms if n.training and n.num_batches_tracked is not None]:
        torch.foreach.add_(counts, len(views) - 1)
    return outputs.unflatten(0, views.shape[:2])  # type: ignore[no-any-return]
