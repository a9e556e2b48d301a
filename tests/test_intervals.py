"""Selective and simultaneous confidence intervals, by simulation."""

import numpy as np
import pytest
from scipy import stats

from whobenefits import Estimate
from whobenefits.inference.intervals import build_t_method
from whobenefits.inference.linearized import LinearizedEstimate
from whobenefits.inference.multiplicity import adjust_level_max_t, build_selective_method

RUN_COUNT = 1000  # a coverage of 95% is then measured to 0.7 points


def build_window_influences(count, width):
    """The influences of means over windows of independent cells, each a cell on from the last."""
    cells = np.arange(count + width - 1)
    return np.array([(cells >= k) & (cells < k + width) for k in range(count)]) / np.sqrt(width)


def simulate_selections(influences, truths):
    rng = np.random.default_rng(0)
    for noise in rng.standard_normal((RUN_COUNT, influences.shape[1])):
        values = truths + influences @ noise
        benefits = [LinearizedEstimate(*pair) for pair in zip(values, influences, strict=True)]
        yield benefits, int(values.argmax())


def contains_truth(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize(
    ("influences", "truths"),
    [
        (np.eye(8), np.zeros(8)),
        (np.eye(20), np.zeros(20)),
        (build_window_influences(20, 3), np.zeros(20)),
        (np.tril(np.ones((8, 8))) / np.arange(1, 9)[:, None], np.zeros(8)),
        (np.diag(np.linspace(0.5, 3, 8)), np.linspace(1, 0, 8)),
    ],
    ids=["8 equal", "20 equal", "overlapping", "nested", "the worst are noisiest"],
)
def test_selective_interval_covers_where_a_t_interval_does_not(influences, truths):
    runs = []
    for benefits, winner in simulate_selections(influences, truths):
        selective = build_selective_method(0.95, benefits, winner)(benefits[winner])
        naive, truth = build_t_method(0.95)(benefits[winner]), truths[winner]
        length = (selective.high - selective.low) / (naive.high - naive.low)
        runs.append(
            (
                contains_truth(selective, truth),
                contains_truth(naive, truth),
                selective.value > truth,
                length,
            )
        )
    selective, naive, too_high, length = np.mean(runs, axis=0)
    assert naive < 0.935 <= selective <= 0.975
    assert too_high == pytest.approx(0.5, abs=0.05)
    assert length < 1.5


def test_selective_interval_covers_the_contrast_with_other_candidates():
    covered = []
    for benefits, winner in simulate_selections(np.eye(8), np.zeros(8)):
        others = benefits[:winner] + benefits[winner + 1 :]
        lead = benefits[winner] - sum(others[1:], others[0]) * (1 / 7)
        covered.append(contains_truth(build_selective_method(0.95, benefits, winner)(lead), 0))
    assert 0.935 <= np.mean(covered) <= 0.975


def test_selective_interval_is_nominal_when_selection_is_certain():
    benefits = [LinearizedEstimate(*pair) for pair in zip([12.0, 0.0, 1.0], np.eye(3), strict=True)]
    found = build_selective_method(0.95, benefits, 0)(benefits[0])
    assert (found.value, found.low, found.high) == pytest.approx((12, 10.04, 13.96), abs=0.03)


def test_selective_interval_of_a_tie_is_within_the_simultaneous_band():
    benefits = [LinearizedEstimate(1.0, influence) for influence in np.eye(2)]
    found = build_selective_method(0.95, benefits, 0)(benefits[0])
    assert 1 - stats.norm.isf(0.005 / 4) - 1e-6 <= found.low <= found.value <= found.high


def test_t_interval_matches_scipy():
    found = build_t_method(0.9)(LinearizedEstimate(2.0, np.array([0.3, 0.4]), degrees_of_freedom=7))
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.9, 7, 2.0, 0.5))


def test_a_difference_has_welchs_degrees_of_freedom():
    a, b = np.random.default_rng(0).normal(0, [[1], [3]], (2, 12))
    first = LinearizedEstimate(a.mean(), np.array([stats.sem(a), 0]), 11)
    second = LinearizedEstimate(b.mean(), np.array([0, stats.sem(b)]), 11)
    found, welch = build_t_method(0.95)(first - second), stats.ttest_ind(a, b, equal_var=False)
    assert (found.low, found.high) == pytest.approx(tuple(welch.confidence_interval()))


def test_max_t_level_is_sidaks_if_independent_and_unchanged_for_copies():
    independent = adjust_level_max_t(0.95, [LinearizedEstimate(0.0, row) for row in np.eye(6)])
    assert independent == pytest.approx(0.95 ** (1 / 6), abs=6e-4)
    assert adjust_level_max_t(0.95, [LinearizedEstimate(0.0, np.ones(3))] * 6) == pytest.approx(
        0.95, abs=3e-3
    )


def test_max_t_intervals_cover_simultaneously_and_are_shorter_than_bonferronis():
    influences = build_window_influences(10, 6)
    level = adjust_level_max_t(0.95, [LinearizedEstimate(0.0, row) for row in influences])
    errors = np.random.default_rng(1).standard_normal((40_000, 15)) @ influences.T
    together = np.mean(np.abs(errors).max(axis=1) <= stats.norm.ppf((1 + level) / 2))
    assert together == pytest.approx(0.95, abs=0.006)
    assert level < 1 - 0.05 / 10 - 0.002


def test_estimate_prints_without_an_exponent():
    assert str(Estimate(18280.4, 1.0, 0.0000123456, 1.5)) == "18,280 (0.00001235 to 1.5)"
