"""Projections in closed form. Each gives a matrix [D, width] and an offset [width]."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

STRENGTHS = (0.03, 0.1, 0.3, 1.0, 3.0)  # of a regression's penalty
_SHRINKAGE = 0.05  # of the mean eigenvalue, added to each
_MOST_GAIN = 2.0  # a regression that shrinks more than that is mostly noise


class Projection(NamedTuple):
    matrix: Tensor
    offset: Tensor

    @classmethod
    def about(cls, mean: Tensor, matrix: Tensor) -> Projection:
        return cls(matrix.float(), (-mean @ matrix).float())

    @classmethod
    def side_by_side(cls, parts: Sequence[Projection]) -> Projection:
        return cls(torch.cat([part.matrix for part in parts], 1), torch.cat([part.offset for part in parts]))

    def __call__(self, rows: Tensor) -> Tensor:
        return rows @ self.matrix + self.offset

    @torch.no_grad()
    def into(self, layer: nn.Module) -> None:
        layer.get_parameter("weight").copy_(self.matrix.T)
        layer.get_parameter("bias").copy_(self.offset)


def crowding(rows: Tensor) -> float:
    """The mean cosine of [N, D]. A model that tells such files apart spreads them out, and gives a low one."""
    units = functional.normalize(rows)
    return float((units.sum(0).square().sum() - len(units)) / max(len(units) * (len(units) - 1), 1))


def _level_scales(rows: Tensor, widths: Sequence[int]) -> Tensor:
    """[D], which give every level the same spread."""
    spreads = [level.var(0, correction=0).sum().sqrt().clamp(min=1e-9) for level in rows.split(list(widths), 1)]
    return torch.cat([(1 / spread).expand(width) for spread, width in zip(spreads, widths, strict=True)])


def _leading(centred: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The largest variances of [N, D], and their directions [D, width]."""
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    return variances[-width:].clamp(min=0), directions[:, -width:]


def _whitener(centred: Tensor, shrinkage: float) -> Tensor:
    covariance = (centred.T @ centred / len(centred)).double()
    identity = torch.eye(len(covariance), dtype=torch.float64)
    factor = torch.linalg.cholesky(covariance + (shrinkage * covariance.diagonal().mean() + 1e-12) * identity)
    return torch.linalg.solve_triangular(factor.T, identity, upper=True).to(centred.dtype)  # type: ignore[no-any-return]


def against(rows: Tensor, differences: Tensor, widths: Sequence[int], width: int) -> Projection:
    """Linear discriminant analysis. `differences` are those between rows that should be alike, and must not matter."""
    scales, mean = _level_scales(rows, widths), rows.mean(0)
    whitener = scales[:, None] * _whitener(differences * scales, _SHRINKAGE)
    _, directions = _leading((rows - mean) @ whitener, width)
    return Projection.about(mean, whitener @ directions)


def half_whitened(rows: Tensor, width: int) -> Projection:
    """Eigenvalues to the power -1/4, which evens out the leading directions and does not blow up the noise."""
    mean = rows.double().mean(0)
    variances, directions = _leading(rows - mean, width)
    return Projection.about(mean, directions * (variances + 1e-3 * variances.mean() + 1e-12) ** -0.25)


def ridge(
    rows: Tensor, targets: Tensor, widths: Sequence[int], strengths: Sequence[float] = STRENGTHS
) -> list[Projection]:
    """Least squares, for each strength of penalty. A strength is a share of the mean eigenvalue."""
    scales, mean, goal = _level_scales(rows.double(), widths), rows.double().mean(0), targets.double().mean(0)
    centred = (rows - mean) * scales
    variances, directions = _leading(centred, centred.shape[1])
    moments = directions.T @ (centred.T @ (targets - goal)) / len(rows)
    found = []
    for strength in strengths:
        matrix = scales[:, None] * (directions / (variances + strength * variances.mean() + 1e-12)) @ moments
        found.append(Projection(matrix.float(), (goal - mean @ matrix).float()))
    return found


def stretched(projection: Projection, rows: Tensor, targets: Tensor, centre: Tensor) -> Projection:
    """Least squares shrinks towards `centre`. This undoes that, by the spread of targets that it was not fitted on."""
    gain = (targets - centre).norm() / (projection(rows) - centre).norm().clamp(min=1e-9)
    gain = gain.clamp(1, _MOST_GAIN)
    return Projection(gain * projection.matrix, centre + gain * (projection.offset - centre))


def correlated(one: Tensor, other: Tensor, width: int) -> tuple[Projection, Projection]:
    """Canonical correlation analysis of paired rows, strongly shrunk. A direction counts by its correlation."""
    means = [rows.double().mean(0) for rows in (one, other)]
    a, b = (rows - mean for rows, mean in zip((one, other), means, strict=True))
    whiten_a, whiten_b = _whitener(a, 3.0), _whitener(b, 3.0)
    left, correlations, right = torch.linalg.svd((a @ whiten_a).T @ (b @ whiten_b) / len(a), full_matrices=False)
    return (
        Projection.about(means[0], whiten_a @ (left * correlations)[:, :width]),
        Projection.about(means[1], whiten_b @ (right.T * correlations)[:, :width]),
    )
