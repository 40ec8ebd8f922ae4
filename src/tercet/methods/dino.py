"""MVMA's ViT form: DINO (Caron et al., 2021), with every crop seen through every pipeline."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.methods.base import Clock
from tercet.methods.momentum import MomentumMethod
from tercet.recipes import methods
from tercet.recipes.settings import Recipe
from tercet.runtime import ranks


def dino_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean cross-entropy over pairs of different views, from scaled logits [G + L, B, K] and [G, B, K]."""
    logs, probs = student.float().log_softmax(2), teacher.detach().float().softmax(2)
    # All pairs at once, less those of a view with itself.
    total = (probs.sum(0) * logs.sum(0)).sum() - (probs * logs[: len(probs)]).sum()
    return -total / (len(probs) * (len(logs) - 1) * logs.shape[1])


class DinoHead(nn.Module):
    def __init__(self, inputs: int, settings: methods.Dino) -> None:
        super().__init__()
        hidden, narrow = settings.hidden, settings.bottleneck
        layers = [nn.Linear(inputs, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, narrow)]
        for layer in layers:
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.mlp = nn.Sequential(layers[0], nn.GELU(), layers[1], nn.GELU(), layers[2])
        # A weight-normalised layer: directions, and a gain for each.
        self.directions = nn.Linear(narrow, settings.output, bias=False).weight
        self.gains = nn.Parameter(torch.ones(settings.output))

    def forward(self, x: Tensor) -> Tensor:
        weight = functional.normalize(self.directions) * self.gains[:, None]
        return functional.linear(functional.normalize(self.mlp(x)), weight)


class Dino(MomentumMethod):
    centre: Tensor
    _temperature: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind == "dino"
        self._settings = recipe.method
        self._means: list[Tensor] = []  # of the teacher's logits, in each part of this step's batch
        self.register_buffer("centre", torch.zeros(recipe.method.output))
        self.register_buffer("_temperature", torch.tensor(recipe.method.teacher_temperature[0]), persistent=False)

    def build_projector(self, recipe: Recipe, inputs: int) -> nn.Module:
        assert recipe.method.kind == "dino"
        return DinoHead(inputs, recipe.method)

    def before_step(self, clock: Clock) -> None:
        first, last = self._settings.teacher_temperature
        warmup = min(self._settings.temperature_epochs * clock.steps_per_epoch, 0.3 * clock.steps)
        self._temperature.fill_(first + (last - first) * min(clock.step / max(warmup, 1), 1))

    def loss(self, online: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        self._means.append(targets.float().mean((0, 1)))
        loss = dino_loss(online / self._settings.student_temperature, (targets - self.centre) / self._temperature)
        return loss, {"loss": loss}

    def before_update(self, clock: Clock) -> None:
        super().before_update(clock)
        gradients = [weight.grad for weight in self.backbones.parameters() if weight.grad is not None]
        norms = torch.stack(torch.foreach.norm(gradients))
        torch.foreach.mul_(gradients, list((self._settings.clip / (norms + 1e-6)).clamp(max=1)))
        if clock.step < min(self._settings.freeze_epochs * clock.steps_per_epoch, clock.steps / 10):
            assert isinstance(self.projector, DinoHead)
            self.projector.directions.grad = self.projector.gains.grad = None

    def after_update(self, clock: Clock) -> None:
        super().after_update(clock)
        self.centre.lerp_(ranks.mean(torch.stack(self._means).mean(0)), 1 - self._settings.centre_momentum)
        self._means.clear()
