"""Confounders with many levels, in clusters, in a subset of rows, or many and weak."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier

import whobenefits as wb
from benchmarks.designs import simulate_study
from whobenefits.learners.fixed_effects import Factors, absorb_factors, cross_fit_level_effects

EFFECT = 0.5


def make_site_study(level_count, row_count, factor_count=1, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.integers(level_count, size=(factor_count, row_count))
    level = sum(rng.normal(size=level_count)[factor_codes] for factor_codes in codes) / np.sqrt(
        factor_count
    )
    table = pd.DataFrame(
        {f"site{k}": [f"s{c}" for c in factor_codes] for k, factor_codes in enumerate(codes)}
    )
    table["x"] = rng.normal(size=row_count)
    table["t"] = 1 * (rng.random(row_count) < expit(level))
    table["y"] = 2 * level + table.x + EFFECT * table.t + rng.normal(size=row_count)
    return table


def assert_unbiased(estimate, max_se):
    assert abs(estimate.value - EFFECT) < 3 * estimate.se < 3 * max_se


@pytest.mark.parametrize(
    ("level_count", "row_count", "factor_count", "max_se"),
    [(150, 1500, 1, 0.08), (1000, 2000, 1, 0.09), (40, 250, 1, 0.22), (60, 1500, 3, 0.09)],
)
def test_categorical_confounders_are_adjusted_for(level_count, row_count, factor_count, max_se):
    table = make_site_study(level_count, row_count, factor_count)
    assert_unbiased(wb.effect(table, "t", "y", "all").ate, max_se)
    assert wb.effect(table, "t", "y", ["x"]).ate.value > 1.5


def test_integer_coded_confounder_is_adjusted_for():
    table = make_site_study(150, 1500)
    table["site0"] = table.site0.str[1:].astype(int)
    assert_unbiased(wb.effect(table, "t", "y", "all").ate, 0.08)


def test_level_effects_are_estimated_in_streamed_rows():
    table = make_site_study(400, 8000)
    assert_unbiased(wb.effect(table, "t", "y", "all", sample_rows=2000).ate, 0.04)


def test_dose_effect_is_estimated_within_levels():
    rng, table = np.random.default_rng(1), make_site_study(150, 1500)
    level = table.groupby("site0").y.transform("mean")
    table["t"] = 0.5 * level + rng.normal(size=1500)
    table["y"] = level + EFFECT * table.t + rng.normal(size=1500)
    assert_unbiased(wb.effect(table, "t", "y", "all", dose=True).ate, 0.05)


@pytest.mark.parametrize("covariates", [["x"], ["x", "site0"], "all"])
def test_cluster_is_adjusted_for_when_treatment_varies_within_it(covariates, tmp_path):
    table = make_site_study(50, 1500)
    result = wb.find(table, "t", "y", covariates, cluster="site0")
    assert_unbiased(result.overall, 0.09)
    assert "site0" not in result.best.rule.columns
    result.save(tmp_path / "study.wb")
    np.testing.assert_array_equal(
        wb.load(tmp_path / "study.wb").predict(table), result.predict(table)
    )


def test_matched_pair_se_equals_paired_difference_se():
    rng, pair = np.random.default_rng(0), np.arange(1000) // 2
    t = np.arange(1000) % 2
    y = 2 * rng.normal(size=500)[pair] + EFFECT * t + rng.normal(size=1000)
    table = {"set": [f"m{code}" for code in pair], "x": rng.normal(size=1000), "t": t, "y": y}
    expected_se = np.std(y[1::2] - y[::2]) / np.sqrt(500)
    assert wb.effect(table, "t", "y", "all").ate.se == pytest.approx(expected_se, rel=0.15)


def test_absorbing_two_factors_equals_least_squares_on_indicators():
    rng = np.random.default_rng(0)
    codes, weights, y = (
        rng.integers(12, size=(2, 200)),
        rng.uniform(1, 3, 200),
        rng.normal(size=200),
    )
    indicators = np.hstack([np.eye(12)[factor_codes] for factor_codes in codes])
    sqrt_weights = np.sqrt(weights)
    expected = (
        y - indicators @ np.linalg.lstsq(indicators * sqrt_weights[:, None], y * sqrt_weights)[0]
    )
    factors = Factors(codes, (False, False), np.zeros(200, dtype=int), weights)
    np.testing.assert_allclose(absorb_factors(factors, y[:, None])[:, 0], expected, atol=1e-3)


def test_level_effect_excludes_the_target_row_outcome():
    factors = Factors(np.array([[0, 0, 0, 1]]), (False,), np.array([0, 1, 2, 0]), np.ones(4))
    predictions, has_peers = cross_fit_level_effects(factors, np.array([1.0, 3.0, 8.0, 5.0]))
    assert predictions[:3] == pytest.approx([5.5, 4.5, 2.0])
    assert has_peers.tolist() == [True, True, True, False]


def test_balance_reports_residual_imbalance_across_levels():
    table = make_site_study(200, 3000).drop(columns="y")

    def get_joint_balance(check):
        return next(
            covariate for covariate in check.balance.covariates if covariate.role == "joint"
        )

    adjusted = get_joint_balance(wb.balance(table, "t", "all"))
    assert adjusted.imbalance("before") > 0.5 > 0.12 > adjusted.imbalance()
    # Entropy weights match the 30 most frequent levels only.
    assert get_joint_balance(wb.balance(table, "t", "all", weighting="entropy")).imbalance() > 0.3


def test_rare_level_is_flagged_by_standardised_mean_difference():
    rng = np.random.default_rng(0)
    t = np.arange(2000) % 2
    kind = np.where((t == 1) & (rng.random(2000) < 0.04), "rare", rng.choice(["a", "b"], 2000))
    check = wb.balance({"kind": kind, "t": t}, "t", "all", propensity_model=DummyClassifier())
    assert check.balance.imbalanced()[0].level == "rare"


@pytest.mark.parametrize("moderator", ["indicator", "threshold", "sign"])
def test_confounding_in_a_row_subset_is_removed(moderator):
    errors = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, group = rng.normal(size=(700, 15)), rng.integers(2, size=700)
        active = {"indicator": group, "threshold": x[:, 0] > 0.3, "sign": 2 * group - 1}[moderator]
        index = active * x.sum(axis=1) / np.sqrt(15)
        table = pd.DataFrame(x).add_prefix("x").assign(group=group)
        table["t"] = 1 * (rng.random(700) < expit(1.2 * index))
        table["y"] = 1.5 * index + EFFECT * table.t + rng.normal(size=700)
        overall = wb.evaluate(table, "everyone", "t", "y", "all").overall
        oracle = np.linalg.lstsq(np.column_stack([table.t, np.ones(700), index]), table.y)[0][0]
        errors.append((overall.value - oracle) / overall.se)
    assert abs(np.mean(errors)) < 0.6


def test_estimate_with_dense_weak_confounders_approximates_ols():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 170))
    index = x.sum(axis=1) / np.sqrt(170)
    t = 1 * (rng.random(1000) < expit(0.8 * index))
    y = 1.5 * index + EFFECT * t + rng.normal(size=1000)
    matrix = np.column_stack([t, np.ones(1000), x])
    coefficients, (residual_sum_of_squares,), *_ = np.linalg.lstsq(matrix, y)
    expected_se = np.sqrt(
        residual_sum_of_squares / (1000 - 172) * np.linalg.inv(matrix.T @ matrix)[0, 0]
    )
    table = pd.DataFrame(x).add_prefix("x").assign(t=t, y=y)
    overall = wb.evaluate(table, "everyone", "t", "y", "all").overall
    assert abs(overall.value - coefficients[0]) < 0.7 * expected_se
    assert expected_se < overall.se < 1.2 * expected_se


@pytest.mark.parametrize("method", ["auto", "cart"])
def test_rule_spanning_an_overlap_violation_is_trimmed(method):
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 4000))
    t = (a > 0.4) * rng.integers(2, size=4000)
    table = {"a": a, "b": b, "t": t, "y": 3 * t * (b > 0.6) + rng.normal(size=4000)}
    result = wb.find(table, "t", "y", "all", method=method)
    assert (result.best.rule.mask(table) == (b > 0.6)).mean() > 0.9
    assert abs(result.best.effect.value - 3) < 3 * result.best.effect.se
    assert result.best.trimmed_share == pytest.approx(0.4, abs=0.05)
    assert "among rows where both arms occur" in str(result)


def test_overlap_is_assessed_at_cluster_level():
    studies = [simulate_study("confounded_clusters", seed=seed) for seed in range(6)]
    assert all(wb.effect(study.table, **study.options).ate for study in studies)
    table = simulate_study("confounded_clusters", row_count=6000).table
    table = table | {"t": table["t"] | (table["funding"] > 0.5)}
    assert wb.effect(table, **studies[0].options).ate is None


def test_dense_confounding_with_a_nonlinear_outcome_has_no_more_bias_than_least_squares():
    differences = []
    for seed in range(3):
        study = simulate_study("dense_confounding", heterogeneous=False, seed=seed)
        columns = [values for name, values in study.table.items() if name.startswith("lab")]
        basis = np.column_stack(
            [study.table["t"], np.ones(1500), study.table["severity"], *columns]
        )
        least_squares = np.linalg.lstsq(basis, study.table["y"])[0][0]
        overall = wb.evaluate(study.table, "everyone", **study.options).overall
        differences.append((overall.value - least_squares) / overall.se)
    assert abs(np.mean(differences)) < 0.5
