"""Watching a run for collapse and NaN."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from tercet.errors import TrainingError
from tercet.models.sharing import gathered
from tercet.recipes.settings import Recipe

_COLLAPSED_SPREAD, _COLLAPSED_RANK = 0.02, 1.25
_NARROW_SPREAD = 0.1  # not enough to stop a run for, but too little to end with
_LEAST_STEPS = 10  # before which a narrow spread is that of the random start
_PATIENCE = 5  # logged steps; a run can dip early on and recover


def spread(z: Tensor) -> float:
    """How far the unit vectors of [B, D] lie from their mean: 1 when evenly spread, 0 when all alike."""
    return float(functional.normalize(z.float()).var(0, correction=0).sum().sqrt())


def effective_rank(z: Tensor) -> float:
    """How many directions [B, D] really uses: the exponential of its singular values' entropy."""
    if not z.isfinite().all():
        return math.nan
    z = z.cpu().double()
    z = z - z.mean(0)
    values = torch.linalg.eigvalsh(z @ z.T if len(z) < z.shape[1] else z.T @ z).clamp(min=0).sqrt()
    return math.exp(torch.special.entr(values / values.sum()).sum()) if values.sum() > 0 else 0.0


def _remedy(recipe: Recipe) -> str:
    return f"Start a new run with a lower rate (--set optimiser.lr={recipe.optimiser.lr / 4:.2g})"


def near_collapse(row: Mapping[str, float], recipe: Recipe) -> str:
    """What to say of a finished run whose last logged embeddings all lay close together, if they did."""
    spreads = {modality: row.get(f"spread_{modality}", 1.0) for modality in recipe.modalities}
    narrow = [f"{modality} (spread {value:.2f})" for modality, value in spreads.items() if value < _NARROW_SPREAD]
    if not narrow or row["step"] < _LEAST_STEPS:
        return ""
    return (
        f"It collapsed: every input gives nearly the same embedding of {' and '.join(narrow)}, and more training "
        f"will not help. {_remedy(recipe)} or a larger batch, and check that the files are not all alike."
    )


class Health:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._strikes = recipe, 0

    @property
    def good(self) -> bool:
        return self._strikes == 0

    def check(self, row: dict[str, float], embeddings: Mapping[str, Tensor], finite: bool) -> None:
        """Add the embeddings' figures to `row`. Raises TrainingError when training cannot go on."""
        collapsed = []
        for modality, mine in embeddings.items():
            z = gathered(mine)  # so that every rank comes to the same conclusion
            width, rank = row[f"spread_{modality}"], row[f"rank_{modality}"] = spread(z), effective_rank(z)
            if len(z) >= 8 and (width < _COLLAPSED_SPREAD or rank < _COLLAPSED_RANK):
                collapsed.append(f"{modality} (spread {width:.3f}, effective rank {rank:.1f})")
        self._strikes = self._strikes + 1 if collapsed else 0
        if not finite:
            precision = " or --set train.precision=fp32" if self._recipe.train.precision == "bf16" else ""
            raise TrainingError(f"Training turned NaN by step {row['step']}. {_remedy(self._recipe)}{precision}.")
        if self._strikes >= _PATIENCE:
            raise TrainingError(
                f"Training collapsed by step {row['step']}: every input gives nearly the same embedding of "
                f"{' and '.join(collapsed)}. {_remedy(self._recipe)} or a larger batch, "
                "and check that the files are not all alike."
            )
