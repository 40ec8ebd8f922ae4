"""MVMA's ConvNet form (Tran et al., 2023): BYOL, with every crop seen through every pipeline."""

from torch import Tensor, nn
from torch.nn import functional

from tercet.methods.momentum import MomentumMethod
from tercet.models.heads import mlp
from tercet.models.passes import per_view
from tercet.recipes.settings import Recipe
from tercet.runtime.hardware import in_full_precision


def crossed_view_loss(p: Tensor, z: Tensor, alpha: float) -> tuple[Tensor, dict[str, Tensor]]:
    """From predictions [G + L, B, D] and targets [G, B, D]: alpha L_global + (1 - alpha) L_mixed.

    Both are sums of d = 2 - 2 cos over pairs of views, as LARS's unscaled biases need. The log has means per pair.
    """
    p, z = functional.normalize(p.float(), dim=2), functional.normalize(z.detach().float(), dim=2)
    with in_full_precision(p.device):
        d = 2 - 2 * (z.flatten(1) @ p.flatten(1).T) / p.shape[1]  # [target, prediction], averaged over the batch
    count = len(z)
    both_global, mixed = d[:, :count].sum() - d.diagonal().sum(), d[:, count:]
    terms = {"global": both_global / (count * (count - 1))}
    if mixed.numel() == 0:
        return both_global, terms | {"loss": terms["global"]}
    terms |= {"mixed": mixed.mean(), "loss": alpha * terms["global"] + (1 - alpha) * mixed.mean()}
    return alpha * both_global + (1 - alpha) * mixed.sum(), terms


class Mvma(MomentumMethod):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind == "mvma"
        self._alpha = recipe.method.alpha
        self.predictor = self.build_projector(recipe, recipe.method.output)

    def build_projector(self, recipe: Recipe, inputs: int) -> nn.Module:
        assert recipe.method.kind == "mvma"
        return mlp(inputs, recipe.method.hidden, recipe.method.output)

    def loss(self, online: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return crossed_view_loss(per_view(self.predictor, online), targets, self._alpha)

    def spaces(self) -> tuple[str, ...]:
        return ("projection",)

    def project(self, modality: str, space: str, features: Tensor) -> Tensor:
        return self.projector(features)  # type: ignore[no-any-return]
