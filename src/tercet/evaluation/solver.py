"""Linear SVMs and logistic regressions for all classes at once, warm-started from cost to cost.

Both minimise |W|^2 / 2 + cost * (the summed loss), as liblinear and scikit-learn do. The method is preconditioned
L-BFGS with an exact line search. An iteration reads the features twice, and never copies them. At high costs, where
L-BFGS crawls, an SVM has few support vectors, and exact Newton steps on those alone are cheap.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor

_RANK = 256  # leading directions of the features that the preconditioner flattens
_MEMORY, _MOST_ITERATIONS, _LINE_STEPS = 12, 1000, 8
_TOLERANCE, _WINDOW = 2e-4, 3  # stop when that many iterations, or the last quarter, gain less than this share
_ROWS_PER_CHUNK = 1024
_NEWTON_BUDGET = 12  # what a Newton step may cost, in passes over the features


class Design:
    """Features [N, D] with a column of ones, and `used` [N] of 1 or 0. Standardising happens inside the products."""

    def __init__(self, features: Tensor, used: Tensor, standardise: bool) -> None:
        self.features, self.used = features, used.to(features)[:, None]
        self._shift, self._scale = features.new_zeros(features.shape[1], 1), features.new_ones(features.shape[1], 1)
        if standardise:
            self._shift = features.T @ self.used / self.used.sum()
            variance = sum((x - self._shift.T).square_().T @ used for x, used in self._chunks()) / self.used.sum()
            self._scale = torch.where(variance > 1e-12, variance.rsqrt(), 1.0)
        self._find_directions()

    def _chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.features.split(_ROWS_PER_CHUNK), self.used.split(_ROWS_PER_CHUNK), strict=True)

    def scores(self, weights: Tensor, features: Tensor | None = None) -> Tensor:
        """[N, K] from weights [D + 1, K], for these features or for others."""
        matrix, bias = self.plain(weights)
        return torch.addmm(bias, self.features if features is None else features, matrix)

    def plain(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix [D, K] and the bias [K] that do the same to features that are not standardised."""
        scaled = weights[:-1] * self._scale
        return scaled, weights[-1] - (self._shift.T @ scaled)[0]

    def gradient(self, grad: Tensor) -> Tensor:
        """The transpose of `scores`."""
        total = grad.sum(0, keepdim=True)
        return torch.cat([((grad.T @ self.features).T - self._shift * total) * self._scale, total])

    def rows(self, places: Tensor) -> Tensor:
        """[len(places), D + 1]"""
        rows = self.features.new_ones(len(places), self.features.shape[1] + 1)
        torch.mul(self.features[places].sub_(self._shift.T), self._scale.T, out=rows[:, :-1])
        return rows

    def _find_directions(self) -> None:
        """The largest eigenvectors of X'X, by subspace iteration."""
        size = self.features.shape[1] + 1
        basis = torch.randn(size, min(_RANK, size), generator=torch.Generator().manual_seed(0)).to(self.features)
        for _ in range(2):
            basis = torch.linalg.qr(self.gradient(self.scores(basis).mul_(self.used)).cpu()).Q.to(basis)
        projected = self.scores(basis).mul_(self.used).cpu().double()
        values, vectors = torch.linalg.eigh(projected.T @ projected)
        self._directions, self._sizes = (
            basis @ vectors.float().to(basis),
            values.clamp(min=0).float().to(basis)[:, None],
        )

    def precondition(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        """About (I + curvature X'X)^-1 gradient, with a curvature for each column."""
        factors = (1 + curvature * self._sizes).reciprocal()  # the smallest size stands in for all other directions
        leading = (factors - factors[0]) * (self._directions.T @ gradient)
        return torch.addmm(factors[0] * gradient, self._directions, leading)


class Loss(Protocol):
    joint: bool  # whether the columns make one problem, or one each
    free_bias: bool  # whether the penalty spares the bias

    def values(self, scores: Tensor) -> Tensor: ...

    def derivatives(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient by the scores, and the diagonal of its Hessian."""


class SquaredHinge:
    """One class against the rest. As in liblinear, the bias is penalised like any weight."""

    joint = free_bias = False

    def __init__(self, targets: Tensor) -> None:
        self._signs = 2 * targets.float() - 1

    def _slack(self, scores: Tensor) -> Tensor:
        return (1 - self._signs * scores).relu_()

    def values(self, scores: Tensor) -> Tensor:
        return self._slack(scores).square_()

    def derivatives(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        slack = self._slack(scores).mul_(2)
        return (slack * self._signs).neg_(), slack.sign_().mul_(2)


class CrossEntropy:
    """Over a softmax; or, with several labels per item, over a sigmoid for each class."""

    free_bias = True

    def __init__(self, targets: Tensor, multi_label: bool) -> None:
        self._targets, self.joint = targets.float(), not multi_label

    def values(self, scores: Tensor) -> Tensor:
        if self.joint:
            return -self._targets * scores.log_softmax(1)
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, self._targets, reduction="none")

    def derivatives(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        probs = scores.softmax(1) if self.joint else scores.sigmoid()
        return probs - self._targets, probs if self.joint else probs * (1 - probs)


class _Problem:
    def __init__(self, design: Design, loss: Loss, cost: float) -> None:
        self.design, self.loss, self.row_costs = design, loss, cost * design.used
        self.penalised = design.features.new_ones(design.features.shape[1] + 1, 1)
        self.penalised[-1] = float(not loss.free_bias)

    def total(self, values: Tensor) -> Tensor:
        """Summed within each problem."""
        return values.sum().view(1) if self.loss.joint else values.sum(0)

    def objective(self, weights: Tensor, scores: Tensor) -> Tensor:
        return self.total(self.penalised * weights.square()) / 2 + self.total(self.row_costs * self.loss.values(scores))

    def line_search(self, weights: Tensor, scores: Tensor, step: Tensor, change: Tensor) -> Tensor:
        """The best length for each problem, by Newton's method kept inside a bracket. Scores are linear in it."""
        along, square = self.total(self.penalised * weights * step), self.total(self.penalised * step * step)
        weighted = self.row_costs * change
        length, low, high = torch.ones_like(along), torch.zeros_like(along), torch.full_like(along, torch.inf)
        for _ in range(_LINE_STEPS):
            grad, hessian = self.loss.derivatives(torch.addcmul(scores, change, length))
            bent = hessian * change
            first = along + length * square + self.total(grad * weighted)
            second = square + self.total(bent * weighted)
            if self.loss.joint:  # a softmax's curvature is not diagonal
                second = second - (self.row_costs * bent.sum(1, keepdim=True).square()).sum()
            low, high = torch.where(first < 0, length, low), torch.where(first > 0, length, high)
            newton = length - first / second.clamp(min=1e-30)
            inside = (newton >= low) & (newton <= high.clamp(max=8 * length))
            length, before = (
                torch.where(inside, newton, torch.where(high.isinf(), 4 * length, (low + high) / 2)),
                length,
            )
            if ((length - before).abs() <= 0.1 * length).all():
                break
        return length

    def minimise(self, weights: Tensor) -> Tensor:
        design, scores = self.design, self.design.scores(weights)
        history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_MEMORY)
        objectives = [self.objective(weights, scores)]
        last: tuple[Tensor, Tensor] | None = None
        for _ in range(_MOST_ITERATIONS):
            grad, hessian = self.loss.derivatives(scores)
            gradient = self.penalised * weights + design.gradient(grad * self.row_costs)
            # With every weight penalised, half the gradient's square bounds what is left to gain.
            if not self.loss.free_bias and gradient.square().sum() / 2 <= 2 * _TOLERANCE * objectives[-1].sum():
                break
            if last is not None:
                moved, turned = last[0], gradient - last[1]
                product = self.total(moved * turned)
                history.append((moved, turned, torch.where(product > 1e-30, 1 / product, 0.0)))
            hessian = self.row_costs * hessian
            supports = hessian.sign().sum(0)
            if not self.loss.free_bias and supports.square().mean() <= _NEWTON_BUDGET * len(hessian):
                step = -self._newton(gradient, hessian, objectives[-1])
            else:
                curvature = hessian.sum(0) / design.used.sum()
                step = -self._inverse_hessian(gradient, history, curvature.mean() if self.loss.joint else curvature)
            change = design.scores(step)
            length = self.line_search(weights, scores, step, change)
            objective = self.objective(weights + length * step, scores + length * change)
            length = torch.where(objective <= objectives[-1], length, 0.0)
            weights, scores, last = weights + length * step, scores + length * change, (length * step, gradient)
            objectives.append(torch.fmin(objective, objectives[-1]))
            earlier = objectives[max(0, len(objectives) - 1 - max(_WINDOW, len(objectives) // 4))]
            if len(objectives) > 2 and (earlier - objectives[-1]).sum() <= _TOLERANCE * objectives[-1].sum():
                break
        return weights

    def _newton(self, gradient: Tensor, hessian: Tensor, objectives: Tensor) -> Tensor:
        """(I + X' diag(hessian) X)^-1 gradient for each class, by Woodbury's identity on its support vectors."""
        step = torch.zeros_like(gradient)
        unfinished = gradient.square().sum(0) / 2 > _TOLERANCE * objectives  # that bounds what is left to gain
        for column in unfinished.nonzero()[:, 0].tolist():
            places, slope = hessian[:, column].nonzero()[:, 0], gradient[:, column].contiguous()
            rows = self.design.rows(places)
            # In doubles on the host, since not every GPU has them.
            kernel = (rows @ rows.T).cpu().double() + hessian[places, column].cpu().reciprocal().diag()
            step[:, column] = slope - torch.linalg.solve(kernel, (rows @ slope).cpu().double()).float().to(rows) @ rows
        return step

    def _inverse_hessian(
        self, vector: Tensor, history: deque[tuple[Tensor, Tensor, Tensor]], curvature: Tensor
    ) -> Tensor:
        """L-BFGS's two loops."""
        shares, vector = [], vector.clone()
        for moved, turned, inverse in reversed(history):
            shares.append(inverse * self.total(moved * vector))
            vector.addcmul_(turned, shares[-1], value=-1)
        vector = self.design.precondition(vector, curvature)
        if history:
            _, turned, inverse = history[-1]
            size = inverse * self.total(turned * self.design.precondition(turned, curvature))
            vector *= torch.where(size > 0, 1 / size, 1.0)
        for (moved, turned, inverse), share in zip(history, reversed(shares), strict=True):
            vector.addcmul_(moved, share - inverse * self.total(turned * vector))
        return vector


def solve(design: Design, loss: Loss, classes: int, costs: Sequence[float]) -> Iterator[Tensor]:
    """The weights [D + 1, classes] for each cost. Ascending costs are the quickest."""
    weights = design.features.new_zeros(design.features.shape[1] + 1, classes)
    for cost in costs:
        weights = _Problem(design, loss, cost).minimise(weights)
        yield weights
