"""Rare and long-tailed outcomes, where a t interval undercovers."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

import whobenefits as wb
from whobenefits.inference.intervals import build_t_method
from whobenefits.inference.linearized import LinearizedEstimate

UNADJUSTED = {"randomized": True, "outcome_model": DummyRegressor(), "n_jobs": 1}


def evaluate_top_quintile(t, y):
    table = {"t": t, "y": y, "x": np.arange(len(t)) % 5}
    return wb.evaluate(table, "x >= 4", "t", "y", ["x"], **UNADJUSTED).best


@pytest.mark.parametrize("shape", [{"skewness": 0.5}, {"tail": 1.0}])
def test_skewness_moves_only_the_limit_on_the_side_of_the_tail(shape):
    symmetric, skewed = (
        LinearizedEstimate(0.0, np.ones(1)),
        LinearizedEstimate(0.0, np.ones(1), **shape),
    )
    usual, stretched, mirrored = map(build_t_method(0.95), (symmetric, skewed, skewed * -1.0))
    assert (stretched.value, stretched.low) == (usual.value, usual.low)
    assert stretched.high > usual.high + 0.3
    assert (mirrored.low, mirrored.high) == pytest.approx((-stretched.high, -stretched.low))


def test_an_arm_too_small_to_show_its_tail_is_still_covered():
    rng, corrected, students = np.random.default_rng(0), [], []
    t = 1 * (np.arange(1600) >= 75)  # 15 controls in each fifth
    for _ in range(120):
        effect = evaluate_top_quintile(t, rng.lognormal(0, 1.5, len(t))).effect
        corrected.append(effect.low < 0 < effect.high)
        students.append(abs(effect.value) < 2.14 * effect.se)
    assert np.mean(students) < 0.9 < np.mean(corrected)


def test_risk_ratio_covers_among_the_samples_that_report_one():
    rng, ratios = np.random.default_rng(0), []
    t = 1 * (np.arange(4000) >= 1000)  # two events are expected among a fifth of the controls
    for _ in range(80):
        ratios.append(
            evaluate_top_quintile(t, 1 * (rng.random(len(t)) < 0.01 + 0.04 * t)).risk_ratio
        )
    covered = [ratio.low < 5 < ratio.high for ratio in ratios if ratio]
    assert 50 < len(covered) < 80
    assert np.mean(covered) > 0.9
