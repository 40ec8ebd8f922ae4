"""Running a network in bf16, where the hardware has it and the answers stay the same."""

import os
from functools import partial

import torch
from torch import Tensor, nn

from tercet.errors import TercetError
from tercet.inference.engine import Network
from tercet.runtime.hardware import autocast, has_fast_bf16

_LEAST_WEIGHTS = 3_000_000  # a lighter network costs less than decoding its input
_LEAST_COSINE, _TRIED = 0.995, 4  # to fp32, on so many windows


def allows_bf16(device: torch.device) -> bool:
    wanted = os.environ.get("TERCET_PRECISION", "").lower() or "auto"
    if wanted not in ("auto", "fp32"):
        raise TercetError("TERCET_PRECISION must be auto or fp32.")
    return wanted == "auto" and has_fast_bf16(device)


class Precision:
    """The first windows go through in both precisions, and settle which one a backbone runs in."""

    def __init__(self, backbone: nn.Module, device: torch.device) -> None:
        is_heavy = sum(weight.numel() for weight in backbone.parameters()) >= _LEAST_WEIGHTS
        self._backbone, self._device = backbone, device
        self.chosen = None if is_heavy and allows_bf16(device) else "fp32"

    def applied_to(self, network: Network) -> Network:
        return partial(self._run, network)

    def _run(self, network: Network, x: Tensor) -> Tensor:
        self.chosen = self.chosen or self._choose(x[:_TRIED])
        with autocast(self._device, self.chosen):
            return network(x)

    def _choose(self, x: Tensor) -> str:
        exact = self._backbone(x)
        with autocast(self._device, "bf16"):
            rough = self._backbone(x).float()
        return "bf16" if torch.cosine_similarity(exact, rough).min() >= _LEAST_COSINE else "fp32"
