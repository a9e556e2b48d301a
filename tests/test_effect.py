"""`effect`: average effects, CATE predictions and overlap violations."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import whobenefits as wb
from benchmarks.designs import simulate_study


def make_observational_study(row_count=3000, seed=0):
    """The table, the CATE and the propensity score, which increases with the CATE."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.uniform(-1, 1, row_count), "z": rng.standard_normal(row_count)})
    table["kind"] = rng.choice(["p", "q", "r"], row_count)
    propensity, effect = expit(1.8 * table.x + 0.3 * table.z), 1 + 3 * table.x
    table["t"] = 1 * (rng.random(row_count) < propensity)
    table["y"] = 2 * table.x + table.z + table.t * effect + rng.standard_normal(row_count)
    return table, effect.to_numpy(), propensity.to_numpy()


TABLE, EFFECT, PROPENSITY = make_observational_study()
STUDY_OPTIONS = {"treatment": "t", "outcome": "y", "covariates": "all"}


@pytest.mark.parametrize("options", [{}, {"method": "sahr"}, {"weighting": "entropy"}], ids=str)
def test_each_estimand_matches_its_target_population_effect(options):
    fit = wb.effect(TABLE, **STUDY_OPTIONS, **options)
    population_weights = {
        "ate": None,
        "att": TABLE.t,
        "atc": 1 - TABLE.t,
        "overlap": PROPENSITY * (1 - PROPENSITY),
    }
    for estimand, weights in population_weights.items():
        estimate = getattr(fit, estimand)
        assert abs(estimate.value - np.average(EFFECT, weights=weights)) < 2.5 * estimate.se < 0.2
    assert fit.att.low > fit.ate.high > fit.ate.low > fit.atc.high
    new_table, effect, _ = make_observational_study(500, seed=1)
    assert np.sqrt(np.mean((fit.predict(new_table[["kind", "z", "x"]]) - effect) ** 2)) < 0.3
    if options.get("method") == "sahr":
        assert fit.averages["att"].plug_in == pytest.approx(fit.att.value, abs=0.1)
    if "weighting" in options:
        assert fit.averages["att"].balance.after.largest_difference < 1e-4


def test_only_att_is_estimated_when_some_rows_are_never_treated():
    treated = TABLE.t * (TABLE.x > -0.2)
    table = TABLE.assign(t=treated, y=TABLE.y - (TABLE.t - treated) * EFFECT)
    fit = wb.effect(table, **STUDY_OPTIONS)
    assert (fit.ate, fit.atc) == (None, None)
    assert "no comparable rows" in fit.averages["ate"].reason
    assert fit.averages["ate"].treated.mean is None
    assert abs(fit.att.value - EFFECT[treated == 1].mean()) < 3 * fit.att.se
    (violation,) = fit.about.gaps
    assert (violation.absent, violation.rule.columns) == ("1", ["x"])
    supported = fit.supported(table)
    assert supported[table.x < -0.3].mean() < 0.05 < 0.95 < supported[table.x > -0.1].mean()


def test_deterministic_assignment_yields_no_ate_att_or_atc():
    fit = wb.effect(TABLE.assign(t=1 * (TABLE.x > 0)), **STUDY_OPTIONS, keep="x")
    assert (fit.ate, fit.att, fit.atc) == (None, None, None)
    assert [violation.rule.columns for violation in fit.about.gaps] == [["x"], ["x"]]


def test_benchmark_bound_approximates_omitted_variable_bias():
    full = wb.effect(TABLE, **STUDY_OPTIONS, benchmark="z").averages["ate"]
    bias = wb.effect(TABLE, **STUDY_OPTIONS, exclude="z").ate.value - full.effect.value
    sensitivity = full.sensitivity
    assert sensitivity.confounder.outcome_share > 0.8
    assert 0.4 * bias < sensitivity.high - full.effect.value < 2.5 * bias
    assert "as strong as z" in str(sensitivity)


def test_randomised_study_has_no_sensitivity_analysis():
    study = simulate_study("plain", row_count=400)
    fit = wb.effect(study.table, **study.options, randomized=True)
    assert fit.averages["ate"].sensitivity is None


def test_binary_effect_measures_match_closed_form():
    rng = np.random.default_rng(0)
    t = np.arange(2000) % 2
    y = 1 * (rng.random(2000) < 0.15 + 0.15 * t)
    table = {"t": t, "y": y, "x": rng.random(2000)}
    average = wb.effect(table, **STUDY_OPTIONS, randomized=True).averages["ate"]
    control, treated = y[t == 0].mean(), y[t == 1].mean()
    assert (average.control.mean.value, average.treated.mean.value) == pytest.approx(
        (control, treated), abs=0.002
    )
    half_width = 1.96 * np.sqrt((1 / control + 1 / treated - 2) / 1000)
    ratio, number_needed = average.risk_ratio, average.number_needed
    assert (ratio.low, ratio.value, ratio.high) == pytest.approx(
        treated / control * np.exp([-half_width, 0, half_width]), rel=0.01
    )
    assert (number_needed.low, number_needed.value) == pytest.approx(
        (1 / average.effect.high, 1 / average.effect.value)
    )


def test_risk_intervals_are_clipped_to_unit_interval():
    t = np.arange(400) % 2
    y = np.where(t, np.arange(400) > 1, np.arange(400) < 3)
    table = {"t": t, "y": y, "x": np.random.default_rng(0).random(400)}
    average = wb.effect(table, **STUDY_OPTIONS, randomized=True).averages["ate"]
    assert average.control.mean.low == 0
    assert average.treated.mean.high == 1 >= average.effect.high


def test_too_few_events_raise_input_error():
    with pytest.raises(wb.InputError, match=r"events|same|only"):
        wb.effect(TABLE.assign(y=1 * (TABLE.index < 6)), **STUDY_OPTIONS)


def test_multi_arm_effects_require_per_arm_access():
    study = simulate_study("three_arms", row_count=1500)
    fit = wb.effect(study.table, **study.options)
    assert fit.predict(study.table).shape == (1500, 2)
    for arm in fit.arms:
        estimate = arm.estimate("ate")
        assert estimate.low < study.compute_true_effect(arm=arm.arm) < estimate.high
    with pytest.raises(wb.InputError, match="several treated arms"):
        _ = fit.ate


@pytest.mark.parametrize(
    ("options", "message_pattern"),
    [
        ({"min_share": 0.1}, "min_share="),
        ({"holdout": 0.5}, "holdout="),
        ({"cost": 1}, "cost="),
        ({"method": "cart"}, "method="),
        ({"weighting": "matching"}, "weighting="),
        ({"benchmark": "age"}, "benchmark="),
        ({"weighting": "entropy", "sample_rows": 1000}, "entropy.*sample_rows="),
        ({"weighting": "entropy", "dose": True}, "entropy.*dose="),
    ],
    ids=str,
)
def test_invalid_option_error_names_the_option(options, message_pattern):
    with pytest.raises(wb.InputError, match=message_pattern):
        wb.effect(TABLE[:1100], **STUDY_OPTIONS, **options)
