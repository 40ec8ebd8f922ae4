"""Optimisers and their schedules. Rates are a function of the step, so a schedule has no state to save."""

import torch
from torch import Tensor, nn

from tercet.methods.base import Clock, cosine
from tercet.recipes.settings import Optimiser as Settings
from tercet.runtime.collector import without_collecting

_LARS_TRUST = 0.001


def learning_rate(settings: Settings, clock: Clock) -> float:
    """A linear warm-up, then a cosine or steps down."""
    if settings.cycles > 1:
        length = -(-clock.steps // settings.cycles)
        clock = clock._replace(step=clock.step % length, steps=length)
    warmup = min(settings.warmup_epochs * clock.steps_per_epoch, clock.steps / 5)
    if clock.step < warmup:
        return settings.lr * (settings.start_lr + (1 - settings.start_lr) * clock.step / warmup)
    if settings.milestones:
        return settings.lr * settings.gamma ** sum(clock.step / clock.steps >= share for share in settings.milestones)
    return settings.lr * cosine(1, settings.final_lr, (clock.step - warmup) / (clock.steps - warmup))


def _norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack(torch.foreach.norm(tensors))


@torch.no_grad()
def apply_trust(weights: list[Tensor], trust: float, decay: float, lr: float | None = None) -> None:
    """Add the decay to each gradient, and scale it by trust |w| / (|g| + decay |w|).

    That is LARS. Given `lr` it is LARC's clipping: the factor is divided by `lr`, and capped at 1.
    """
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    sizes, grad_norms = _norms(weights), _norms(gradients)
    factors = trust * sizes / (grad_norms + decay * sizes + 1e-8)
    if lr is not None:
        factors = (factors / lr).clamp(max=1)
    torch.foreach.add_(gradients, weights, alpha=decay)
    torch.foreach.mul_(gradients, list(factors.where((sizes > 0) & (grad_norms > 0), 1.0)))


class Optimiser:
    @without_collecting()  # PyTorch's first optimiser imports its compiler
    def __init__(self, model: nn.Module, settings: Settings, batch_size: int) -> None:
        self._settings = settings.model_copy(
            update={"lr": settings.lr * batch_size / (settings.lr_batch or batch_size)}
        )
        # Adam and SGD decay everything, as the papers' code does. AdamW and LARS spare biases and norms.
        spare = settings.name in ("adamw", "lars")
        sorted_weights: dict[tuple[str, bool], list[Tensor]] = {}
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                part = next((part for part in ("backbones", "predictor") if name.startswith(part)), "head")
                sorted_weights.setdefault((part, spare and weight.ndim < 2), []).append(weight)
        groups = [
            {"params": weights, "part": part, "spared": spared} for (part, spared), weights in sorted_weights.items()
        ]
        self.inner: torch.optim.Optimizer
        if settings.name.startswith("adam"):
            decoupled = settings.name == "adamw"
            self.inner = torch.optim.Adam(groups, betas=settings.betas, decoupled_weight_decay=decoupled, fused=True)
        else:
            nesterov = settings.nesterov and settings.momentum > 0
            self.inner = torch.optim.SGD(groups, momentum=settings.momentum, nesterov=nesterov, fused=True)
            for weight in (weight for group in groups for weight in group["params"] if settings.momentum):  # type: ignore[attr-defined]
                # Or a first step that is skipped would leave the momentum as it was allocated, unset.
                self.inner.state[weight]["momentum_buffer"] = torch.zeros_like(weight)

    def step(self, clock: Clock, skip: Tensor | None = None) -> float:
        """Update the weights, unless `skip` is true, and clear their gradients. Returns the learning rate."""
        settings, rate = self._settings, learning_rate(self._settings, clock)
        everything = [weight for group in self.inner.param_groups for weight in group["params"]]
        if settings.clip:
            nn.utils.clip_grad_norm_(everything, settings.clip)
        if settings.clip_values:
            nn.utils.clip_grad_value_(everything, settings.clip_values)
        final_decay = settings.weight_decay if settings.final_weight_decay is None else settings.final_weight_decay
        decay = cosine(settings.weight_decay, final_decay, clock.step / clock.steps)
        for group in self.inner.param_groups:
            group["lr"] = rate if group["part"] == "backbones" else rate * settings.head_lr
            if group["part"] == "predictor" and settings.predictor_lr is not None:
                group["lr"] = settings.lr * settings.predictor_lr
            group["weight_decay"] = 0.0 if group["spared"] else decay
            lars = settings.name == "lars" and not group["spared"]
            if (lars or settings.larc) and (weights := [w for w in group["params"] if w.grad is not None]):
                apply_trust(weights, settings.larc or _LARS_TRUST, group["weight_decay"], None if lars else group["lr"])
                group["weight_decay"] = 0.0
        self.inner.found_inf = None if skip is None else skip.float()  # type: ignore[attr-defined]
        self.inner.step()
        self.inner.zero_grad()
        return rate
