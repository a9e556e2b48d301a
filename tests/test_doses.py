"""Continuous treatments whose conditional variance is heterogeneous or zero."""

import pytest

import whobenefits as wb
from benchmarks.designs import RULE, simulate_population, simulate_study

FIXED_DOSE_STUDY = simulate_study("fixed_dose")
FIXED_DOSE_MASK = FIXED_DOSE_STUDY.table["age"] < 30


@pytest.fixture(scope="module")
def fit():
    return wb.effect(FIXED_DOSE_STUDY.table, **FIXED_DOSE_STUDY.options)


def test_slope_is_not_estimated_where_dose_is_constant():
    result = wb.evaluate(FIXED_DOSE_STUDY.table, "age < 30", **FIXED_DOSE_STUDY.options)
    assert result.best.effect is None
    assert "no comparable rows with another dose" in result.best.reason
    assert result.lead.trimmed
    assert "age" in str(result)


def test_overlap_slope_is_estimated_when_ate_is_not_identified(fit):
    assert fit.arms[0].averages["ate"].effect is None
    assert fit.arms[0].supported.estimand == "overlap"
    population = simulate_population("fixed_dose", row_count=40_000)
    truth = population.compute_true_effect(population.table["age"] >= 30)
    assert abs(fit.overlap.value - truth) < 3 * fit.overlap.se


def test_fixed_dose_rows_are_unsupported_before_and_after_saving(fit, tmp_path):
    supported = fit.supported(FIXED_DOSE_STUDY.table)
    assert not supported[FIXED_DOSE_MASK].any()
    assert supported[~FIXED_DOSE_MASK].mean() > 0.95
    fit.save(tmp_path / "with_model.wb")
    assert (
        wb.load(tmp_path / "with_model.wb").supported(FIXED_DOSE_STUDY.table) == supported
    ).all()
    fit.save(tmp_path / "without_model.wb", model=False)
    assert wb.load(tmp_path / "without_model.wb").to_dict() == fit.to_dict()


def test_slope_interval_covers_in_subgroup_with_low_dose_variance():
    # Scaled by the variance of all doses, this slope would shrink towards the model's.
    population = simulate_population("uneven_dose", row_count=40_000)
    slope = population.compute_true_effect(population.subgroups[1])
    studies = [simulate_study("uneven_dose", seed=seed) for seed in range(6)]
    effects = [wb.evaluate(study.table, RULE, **study.options).best.effect for study in studies]
    assert sum(effect.low < slope < effect.high for effect in effects) >= 5
    assert max(effect.se for effect in effects) < 0.15
