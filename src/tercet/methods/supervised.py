"""A linear classifier on the backbones: the supervised baseline, fine-tuning, and the linear probe."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from tercet.loading.loader import Batch
from tercet.methods.base import Clock, Method, Output
from tercet.models.pooling import pooled
from tercet.recipes.settings import Recipe


class Supervised(Method):
    """With picture and sound, their logits add up, which equals one layer on both sets of features."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind == "supervised"
        self._settings = settings = recipe.method
        self.multi_label = settings.multi_label
        self._pools: dict[Any, Any] = settings.pool
        self.backbones.requires_grad_(not settings.frozen).eval()
        self.classifiers = nn.ModuleDict()
        for modality in recipe.modalities:
            with torch.no_grad():
                width = self._features(modality, torch.zeros(1, *recipe.input_shape(modality))).shape[1]
            norm = nn.BatchNorm1d(width, affine=False) if settings.standardise else nn.Identity()
            layer = nn.Linear(width, max(len(settings.labels), 1))
            nn.init.normal_(
                layer.weight, std=0.01 / width**0.5
            )  # small, so that the first steps do not upset the backbone
            self.classifiers[modality] = nn.Sequential(norm, nn.Dropout(settings.dropout), layer)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbones.train(mode and not self._settings.frozen)  # a frozen backbone keeps its statistics too
        return self

    def before_step(self, clock: Clock) -> None:
        for module in self.backbones.modules() if self._settings.slow_norms else ():
            if isinstance(module, _BatchNorm):
                module.momentum = min(10 / clock.steps_per_epoch, 0.1)

    def _features(self, modality: str, x: Tensor) -> Tensor:
        return pooled(self.backbone(modality), self._pools.get(modality), x)

    def logits(self, modality: str, x: Tensor) -> Tensor:
        return self.classifiers[modality](self._features(modality, x))  # type: ignore[no-any-return]

    def probabilities(self, logits: Sequence[Tensor]) -> Tensor:
        """From each modality's [items, windows, classes] to [items, classes]. A picture may have several crops."""
        windows = max(part.shape[1] for part in logits)
        if self._settings.averages == "logits" or any(windows % part.shape[1] for part in logits):
            logits, windows = [part.mean(1, keepdim=True) for part in logits], 1
        total = torch.stack([part.repeat_interleave(windows // part.shape[1], 1) for part in logits]).sum(0)
        return (total.sigmoid() if self._settings.multi_label else total.softmax(2)).mean(1)

    def logits_of(self, probs: Tensor) -> Tensor:
        """Those that would give a file's mean `probabilities`."""
        return probs.logit(1e-7) if self.multi_label else probs.clamp(min=1e-30).log()

    def fuse(self, logits: Sequence[Tensor]) -> Tensor:
        """From each modality's [windows, classes] to one file's logits."""
        return self.logits_of(self.probabilities([part[None] for part in logits])[0])

    def forward(self, batch: Batch) -> Output:
        parts = [self.logits(modality, batch[modality].flatten(0, 1)) for modality in self.backbones]
        logits = torch.stack([part.unflatten(0, (-1, len(batch["targets"]))).mean(0) for part in parts]).sum(0).float()
        targets = batch["targets"].float()
        if self._settings.multi_label:
            loss = functional.binary_cross_entropy_with_logits(logits, targets)
        else:
            loss = functional.cross_entropy(logits, targets)
        return Output(loss, {"accuracy": 100 * targets.gather(1, logits.argmax(1, keepdim=True)).mean()}, {})
