"""The closed-form fits, against scikit-learn and against what each is meant to do."""

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

from tercet.adapting import fits


def mixed(count, width, seed=0):
    """Rows whose columns are correlated, and off centre."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(count, width, generator=generator) @ torch.randn(width, width, generator=generator) + 3


def gram(rows):
    """Which neither the order nor the signs of the directions change."""
    return np.asarray(rows, float) @ np.asarray(rows, float).T


def test_crowding_is_the_mean_cosine_of_different_rows():
    rows = mixed(20, 6)
    assert fits.crowding(rows) == pytest.approx(cosine_similarity(rows)[np.triu_indices(20, 1)].mean(), abs=1e-5)


def test_half_whitening_is_pca_with_eigenvalues_to_the_minus_quarter():
    rows = mixed(400, 12)
    pca = PCA(5).fit(rows.double())
    expected = pca.transform(rows.double()) * pca.explained_variance_**-0.25
    np.testing.assert_allclose(gram(fits.half_whitened(rows, 5)(rows)), gram(expected), rtol=0.01, atol=0.1)


def test_the_fit_against_views_solves_the_discriminant_eigenproblem():
    plain = mixed(300, 10)
    differences = mixed(300, 10, seed=1) - 3
    centred, within = (plain - plain.mean(0)).double().numpy(), gram(differences.T) / 300
    within += 0.05 * np.trace(within) / 10 * np.eye(10)
    _, directions = scipy.linalg.eigh(centred.T @ centred, within)
    found = fits.against(plain, differences, [10], 4)(plain)
    np.testing.assert_allclose(gram(found), gram(centred @ directions[:, -4:]), rtol=1e-3, atol=0.01)


def test_the_size_of_a_level_does_not_matter():
    plain, views = mixed(100, 10), mixed(100, 10, seed=1)
    sizes = torch.tensor([1000.0] * 4 + [1.0] * 6)
    one, other = (fits.against(plain * s, views * s, [4, 6], 3)(plain * s) for s in (sizes, 1))
    np.testing.assert_allclose(gram(one), gram(other), atol=1e-3)


def test_ridge_is_scikit_learns():
    rows, targets = mixed(60, 8), mixed(60, 3, seed=1)
    for strength, found in zip((0.01, 1), fits.ridge(rows, targets, [8], (0.01, 1)), strict=True):
        alpha = strength * 60 * rows.var(0, correction=0).mean().item()
        np.testing.assert_allclose(found(rows), Ridge(alpha).fit(rows, targets).predict(rows), atol=1e-3)


def test_stretching_gives_unseen_rows_the_targets_spread():
    rows = mixed(200, 8)
    targets = rows[:, :3] + mixed(200, 3, seed=1)
    centre, [shrunk] = targets[:100].mean(0), fits.ridge(rows[:100], targets[:100], [8], [0.3])
    found = fits.stretched(shrunk, rows[100:], targets[100:], centre)(rows[100:]) - centre
    assert (shrunk(rows[100:]) - centre).norm() < 0.9 * found.norm()
    assert float(found.norm()) == pytest.approx(float((targets[100:] - centre).norm()), rel=1e-4)
    assert torch.cosine_similarity(found, shrunk(rows[100:]) - centre).min() > 0.9999


def test_the_first_correlated_direction_is_the_one_that_both_share():
    shared = torch.randn(2000, 1, generator=torch.Generator().manual_seed(5))
    one, other = (torch.randn(2000, 6, generator=torch.Generator().manual_seed(seed)) for seed in (1, 2))
    one[:, :2] += shared
    other[:, 3:] -= shared
    found = [fit(rows)[:, 0] for fit, rows in zip(fits.correlated(one, other, 2), (one, other), strict=True)]
    assert np.corrcoef(*found)[0, 1] > 0.6
    for mine, theirs in zip(found, CCA(1).fit_transform(one, other), strict=True):
        assert abs(np.corrcoef(mine, theirs[:, 0])[0, 1]) > 0.99


@pytest.mark.parametrize("rows", [torch.ones(1, 6), torch.ones(5, 6), mixed(2, 6)])
def test_too_few_or_equal_rows_give_finite_projections(rows):
    for fit in (fits.half_whitened(rows, 4), fits.against(rows, 0 * rows, [6], 4), *fits.ridge(rows, rows, [6], [1])):
        assert fit(mixed(3, 6)).isfinite().all()
