"""What MVMA's two forms share: a target network that trails the online one, and a probe that watches it learn."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from tercet.loading.loader import Batch
from tercet.methods.base import Clock, Method, Output, cosine
from tercet.models.passes import per_view
from tercet.recipes.settings import Recipe
from tercet.runtime import ranks


class MomentumMethod(Method):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind in ("mvma", "dino")
        self._tau, self._probe_lr = recipe.method.tau, recipe.method.probe_lr
        backbone = self.backbone("video")
        self.projector = self.build_projector(recipe, backbone.dim)
        self.target = copy.deepcopy(nn.Sequential(backbone, self.projector)).requires_grad_(False)
        self.probe = nn.Linear(backbone.dim, len(recipe.method.labels)) if recipe.method.labels else None

    def build_projector(self, recipe: Recipe, inputs: int) -> nn.Module:
        raise NotImplementedError

    def loss(self, online: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """From the projections [G + L, B, D] of all views, global ones first, and the target's [G, B, D]."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> MomentumMethod:
        super().train(mode)
        for module in self.target.modules():  # the target has statistics of its own, but no dropout of any kind
            module.training = mode and isinstance(module, _BatchNorm)
        return self

    def networks(self) -> list[nn.Module]:
        return [*super().networks(), self.target]

    def backbones_changed(self) -> None:
        self.target[0].load_state_dict(self.backbone("video").state_dict())

    def forward(self, batch: Batch) -> Output:
        sizes = [batch[name] for name in ("video", "local") if name in batch]
        features = torch.cat([per_view(self.backbone("video"), views) for views in sizes])
        with torch.no_grad():
            targets = per_view(self.target, batch["video"])
        loss, terms = self.loss(per_view(self.projector, features), targets)
        if self.probe is not None:
            logits, wanted = self.probe(features[: len(targets)].detach()).float(), batch["targets"].float()
            labelled = ranks.mean(wanted.sum()).clamp(min=1e-6) * len(logits)
            probe_loss = -(wanted * logits.log_softmax(2)).sum() / labelled
            right = functional.one_hot(logits.argmax(2), wanted.shape[1]) * wanted
            loss, terms = loss + probe_loss, terms | {"probe_accuracy": 100 * right.sum() / labelled}
        return Output(loss, terms, {"video": features[0]})

    @torch.no_grad()
    def before_update(self, clock: Clock) -> None:
        """The probe takes a plain step of its own, which keeps it out of the optimiser and of its clipping."""
        for weight in self.probe.parameters() if self.probe else ():
            assert weight.grad is not None
            weight.sub_(weight.grad.nan_to_num(0, 0, 0), alpha=cosine(self._probe_lr, 0, clock.step / clock.steps))
            weight.grad = None

    @torch.no_grad()
    def after_update(self, clock: Clock) -> None:
        online: list[Tensor] = [*self.backbone("video").parameters(), *self.projector.parameters()]
        tau = cosine(self._tau, 1, clock.step / clock.steps)
        torch.foreach.lerp_(list(self.target.parameters()), online, 1 - tau)
