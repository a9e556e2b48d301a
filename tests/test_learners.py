"""Base learners against least squares, and the stacked ensemble against known functions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import BayesianRidge

from whobenefits.io.read import read_table
from whobenefits.learners.crossfit import Task, split_folds
from whobenefits.learners.ensemble import cross_fit_ensemble
from whobenefits.learners.ridge import UNPENALISED, fit_ridge
from whobenefits.learners.stepwise import select_stepwise
from whobenefits.learners.terms import select_terms


def draw_regression(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((300, 10)) + 0.7 * rng.standard_normal((300, 1))
    x *= 10.0 ** rng.integers(-2, 3, 10)
    return x, x[:, [1, 4, 7]] @ (1 / x[:, [1, 4, 7]].std(axis=0)) + rng.standard_normal(300)


def run_stepwise(x, y, costs, start=0):
    matrix = np.column_stack([x, y])
    return select_stepwise(matrix.T @ matrix, costs, start, len(y), 14)


@pytest.mark.parametrize("start", [0, 10], ids=["adding", "dropping"])
@pytest.mark.parametrize("seed", range(3))
def test_stepwise_selects_true_columns_with_least_squares_coefficients(seed, start):
    x, y = draw_regression(seed)
    columns, coefficients = run_stepwise(x, y, np.full(10, 12.0), start)
    assert columns.tolist() == [1, 4, 7]
    assert coefficients == pytest.approx(np.linalg.lstsq(x[:, columns], y)[0])


def test_stepwise_keeps_zero_cost_column_and_drops_duplicate():
    x, y = draw_regression()
    x[:, 9] = 3 * x[:, 1]
    columns, _ = run_stepwise(x, y, np.array([0, *[12.0] * 9]), start=1)
    assert columns.tolist() in ([0, 1, 4, 7], [0, 4, 7, 9])


def test_unpenalised_ridge_equals_weighted_least_squares():
    x, y = draw_regression()
    weights = np.linspace(0.2, 1.8, len(y))
    root_weights, basis = np.sqrt(weights), np.column_stack([np.ones(len(y)), x])
    ridge = fit_ridge(x, np.full(10, UNPENALISED), y, weights, "identity")
    expected = basis @ np.linalg.lstsq(basis * root_weights[:, None], y * root_weights)[0]
    assert ridge.predict(x) == pytest.approx(expected, abs=1e-4)


def test_ridge_penalty_matches_bayesian_ridge():
    x, y = draw_regression()
    x, y = (x / x.std(axis=0))[:60], y[:60]
    ridge = fit_ridge(x, np.ones(10, dtype=int), y, np.ones(60), "identity")
    assert ridge.coefficients[1:] == pytest.approx(BayesianRidge().fit(x, y).coef_, abs=5e-3)


def test_term_selection_recovers_knot_and_weights_add_no_spurious_terms():
    rng, spurious = np.random.default_rng(0), np.zeros(2)
    for _ in range(5):
        x = np.asfortranarray(rng.standard_normal((1000, 8)), dtype=np.float32)
        y, is_upweighted = 2.0 * (x[:, 0] > 0.3) + rng.standard_normal(1000), rng.random(1000) < 0.3
        for index, weights in enumerate([np.ones(1000), 1.0 + 7 * is_upweighted]):
            terms = select_terms(x, 8, y, weights / weights.mean(), 10)
            assert any(term[0].knot == pytest.approx(0.3, abs=0.03) for term in terms)
            spurious[index] += sum(any(factor.column > 0 for factor in term) for term in terms)
    assert spurious[1] <= spurious[0] + 5


def build_task(mean, is_binary=False, row_count=1500):
    """A task with the given mean outcome of (x, arm), and that mean under each arm."""
    rng = np.random.default_rng(0)
    x, t = rng.uniform(-1, 1, (5, row_count)), rng.integers(2, size=row_count)
    y = 1.0 * (rng.random(row_count) < mean(x, t)) if is_binary else rng.normal(mean(x, t), 0.5)
    table = read_table({f"x{index}": column for index, column in enumerate(x)})
    task = Task(
        table, np.eye(2)[t], y, np.ones(row_count), np.arange(row_count) % 3, is_binary, False, 0
    )
    return task, np.column_stack([mean(x, 0), mean(x, 1)])


@pytest.mark.parametrize(
    ("mean", "is_binary"),
    [
        (lambda x, t: x[0] + t * (1 + 2 * x[1]), False),
        (lambda x, t: np.sin(3 * x[0]) + 2 * t * (x[1] > 0.3) * (x[2] < 0), False),
        (lambda x, t: np.where(t, 4 + x[0], np.exp(x[0] + x[1] + x[2])), False),
        (lambda x, t: expit(2 * x[0] + 3 * t * x[1]), True),
    ],
    ids=["linear", "step", "exponential", "risk"],
)
def test_ensemble_recovers_cate(mean, is_binary):
    task, true_means = build_task(mean, is_binary)
    model, out_of_fold = cross_fit_ensemble(task, thorough=True)
    assert (
        np.sqrt(np.mean(np.diff(out_of_fold - true_means) ** 2)) < 0.35 * np.diff(true_means).std()
    )
    for index, (_, test_indices) in enumerate(split_folds(task)):
        predictions = model.get_fold_model(index).predict_arms(task.covariates.take(test_indices))
        assert predictions == pytest.approx(out_of_fold[test_indices], abs=1e-4)


def test_out_of_fold_predictions_do_not_leak_outcome():
    task, _ = build_task(lambda x, t: 0 * x[0])
    y = np.where(np.arange(1500) % 10 == 0, np.nan, task.y)
    _, out_of_fold = cross_fit_ensemble(replace(task, y=y), thorough=True)
    assert np.isfinite(out_of_fold).all()
    assert np.nanmean(
        (y - (out_of_fold * task.treatment_basis).sum(axis=1)) ** 2
    ) > 0.99 * np.nanvar(y)
