"""SAHR's linear algebra against brute-force reference implementations."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score

from whobenefits.learners.sahr.holistic import compute_leave_one_out_errors, solve_holistic_ridge
from whobenefits.learners.sahr.mixture import compute_principal_axes, fit_mixture, prune_components
from whobenefits.learners.sahr.pooled import (
    TrainingData,
    build_regressors,
    compute_arm_coefficients,
    compute_leave_one_out_thetas,
    compute_sufficient_statistics,
    fit_pooled,
    get_intercept_mask,
)

GROUPS = (slice(1, 4), slice(4, None))


def draw_ridge_problem(row_count=40, column_count=8):
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(row_count, column_count)),
        rng.normal(size=row_count),
        rng.normal(size=column_count),
    )


def draw_training_data(has_continuous_basis, row_count=80):
    rng = np.random.default_rng(1)
    features = np.column_stack([np.ones(row_count), rng.normal(size=(row_count, 7))])
    treatment = rng.normal(size=row_count)
    treatment_basis = (
        np.column_stack([1 - treatment, treatment])
        if has_continuous_basis
        else np.eye(3)[np.arange(row_count) % 3]
    )
    y = features[:, 1] + treatment_basis[:, 1] * features[:, 5] + rng.normal(size=row_count)
    return features, TrainingData(treatment_basis, y, rng.uniform(0.5, 1.5, row_count))


@pytest.mark.parametrize("row_count", [5, 40])
@pytest.mark.parametrize(("alpha1", "alpha2"), [(0.5, 3.0), (0.0, 1.0), (2.0, 0.0)])
def test_closed_form_minimises_objective(row_count, alpha1, alpha2):
    z, y, theta = draw_ridge_problem(row_count)

    def compute_objective(b):
        return np.sum((y - z @ b) ** 2) + alpha1 * b @ b + alpha2 * np.sum((b - theta) ** 2)

    numerical = minimize(compute_objective, np.zeros(len(theta)), jac="3-point", tol=1e-10).x
    closed = solve_holistic_ridge(z.T @ z, z.T @ y, theta, alpha1, alpha2)
    np.testing.assert_allclose(closed, numerical, atol=1e-6)


def test_zero_alpha2_equals_separate_ridge():
    z, y, theta = draw_ridge_problem()
    separate = Ridge(alpha=2.0, fit_intercept=False).fit(z, y).coef_
    np.testing.assert_allclose(solve_holistic_ridge(z.T @ z, z.T @ y, theta, 2.0, 0.0), separate)


def test_large_alpha2_returns_reference():
    z, y, theta = draw_ridge_problem()
    np.testing.assert_allclose(
        solve_holistic_ridge(z.T @ z, z.T @ y, theta, 2.0, 1e12), theta, atol=1e-8
    )


@pytest.mark.parametrize("has_continuous_basis", [False, True])
def test_merged_sufficient_statistics_equal_full_cross_products(has_continuous_basis):
    features, data = draw_training_data(has_continuous_basis)
    row_mask = np.arange(len(features)) < 30
    statistics = compute_sufficient_statistics(
        features[row_mask], data.take(row_mask)
    ) + compute_sufficient_statistics(features[~row_mask], data.take(~row_mask))
    arm_count = data.treatment_basis.shape[1]
    loadings = np.random.default_rng(2).normal(size=(8, arm_count, arm_count))
    z = build_regressors(features, data.treatment_basis, loadings)
    gram, moment = statistics.apply_loadings(loadings)
    np.testing.assert_allclose(gram, z.T @ (z * data.weights[:, None]))
    np.testing.assert_allclose(moment, z.T @ (data.y * data.weights))
    by_arm = features @ compute_arm_coefficients(moment, loadings).T
    np.testing.assert_allclose((by_arm * data.treatment_basis).sum(axis=1), z @ moment)


@pytest.mark.parametrize("size", [10, 50], ids=["fewer rows than columns", "more"])
def test_leave_one_out_errors_equal_refitting(size):
    features, data = draw_training_data(has_continuous_basis=False)
    pooled = fit_pooled(compute_sufficient_statistics(features, data), GROUPS)
    root_weights = np.sqrt(data.weights)
    z, y = (
        build_regressors(features, data.treatment_basis, pooled.loadings) * root_weights[:, None],
        data.y * root_weights,
    )
    alphas = np.array([[0.0, 1.0], [0.3, 10.0], [2.0, 0.0]])
    actual = compute_leave_one_out_errors(
        z[:size], y[:size], compute_leave_one_out_thetas(pooled, z, y)[:size], alphas
    )
    for row_index in range(size):
        zs, ys = np.delete(z, row_index, axis=0), np.delete(y, row_index)
        theta = np.linalg.solve(
            zs.T @ zs + np.diag(~get_intercept_mask(pooled.loadings)), zs.T @ ys
        )
        zs, ys = zs[: size - 1], ys[: size - 1]
        expected = [
            y[row_index] - z[row_index] @ solve_holistic_ridge(zs.T @ zs, zs.T @ ys, theta, *a)
            for a in alphas
        ]
        np.testing.assert_allclose(actual[row_index], expected, atol=1e-5)


def test_mixture_recovers_clusters_and_prunes_single_arm_component():
    rng = np.random.default_rng(0)
    true_labels = np.repeat([0, 1, 2], [300, 200, 100])
    points = 30 * np.eye(12)[true_labels] + rng.normal(size=(600, 12))
    points -= points.mean(axis=0)
    mixture = fit_mixture(points, compute_principal_axes(points), np.ones(600), 3, rng)
    assert adjusted_rand_score(true_labels, mixture.predict_labels(points)) == 1
    np.testing.assert_allclose(mixture.weights, [1 / 2, 1 / 3, 1 / 6], atol=1e-6)
    arms = np.arange(600) % 2
    assert len(prune_components(mixture, points, arms, 5).weights) == 3
    assert len(prune_components(mixture, points, arms * (true_labels != 2), 5).weights) == 2
