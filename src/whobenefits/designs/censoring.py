"""Doubly robust pseudo-outcomes of censored times: right if the censoring or the event model is.

Rows are stratified by arm and by a cross-fitted risk score, and each stratum has its own
Kaplan-Meier curves. A pseudo-outcome is then a few table look-ups, whatever the number of times.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.learners.crossfit import is_predictive

Process = Literal["event", "censoring"]
PROCESSES: tuple[Process, Process] = ("event", "censoring")
RiskScores = dict[Process, np.ndarray]

MIN_FOLLOW_UP_PROBABILITY = 0.05
_MAX_TIMES = 400
_ROWS_PER_STRATUM = 120
_MAX_STRATA = 8


@dataclass(frozen=True, eq=False)
class CensoringModel:
    """Kaplan-Meier tables by stratum.

    Attributes:
        times: The grid of censoring times, all before `horizon`.
        cut_points: For each process and arm, the risk scores that bound its strata.
        follow_up: [censoring stratum, k]: the probability of follow-up past the first k times.
        expected: [outcome, event stratum, k]: the expected outcome given survival past time k.
    """

    horizon: float
    times: np.ndarray
    cut_points: dict[Process, list[np.ndarray]]
    follow_up: np.ndarray
    expected: np.ndarray

    def compute_pseudo_outcomes(self, study: StudyData, risks: RiskScores) -> list[np.ndarray]:
        """Pseudo-outcomes of the time survived up to the horizon, and of survival at it."""
        assert study.event is not None
        exits, is_censored = _find_exit_indices(study, self.horizon, self.times)
        event_strata, censoring_strata = (
            _assign_strata(study, risks[process], self.cut_points[process]) for process in PROCESSES
        )
        stratum_count = len(self.follow_up)
        pairs, pair_indices = np.unique(
            censoring_strata * stratum_count + event_strata, return_inverse=True
        )
        pair_censoring, pair_event = np.divmod(pairs, stratum_count)
        # 1/G(t) - 1/G(t-) is the censoring hazard over G(t), and stays consistent under the floor.
        steps = np.diff(1 / self.follow_up[pair_censoring], axis=1)
        observed = (np.minimum(study.y, self.horizon), ~study.event | (study.y > self.horizon))
        pseudo_outcomes = []
        for expected, values in zip(self.expected, observed, strict=True):
            augmentation = np.pad(np.cumsum(steps * expected[pair_event], axis=1), ((0, 0), (1, 0)))
            imputed = np.pad(expected, ((0, 0), (1, 0)))[event_strata, exits]
            values = (
                np.where(is_censored, imputed, values) / self.follow_up[censoring_strata, exits]
            )
            values -= augmentation[pair_indices, exits]
            pseudo_outcomes.append(np.where(study.is_observed, values, np.nan))
        return pseudo_outcomes


def fit_censoring_model(study: StudyData, horizon: float, risks: RiskScores) -> CensoringModel:
    """`risks` holds each row's out-of-fold risk score for each process."""
    assert study.event is not None
    censoring_times = study.y[~study.event & (study.y < horizon)]
    times = np.unique(censoring_times)
    if len(times) > _MAX_TIMES:
        quantiles = np.linspace(0, 1, _MAX_TIMES)
        times = np.unique(np.quantile(censoring_times, quantiles, method="nearest"))
    cut_points = {
        process: _choose_cut_points(
            study, risk, compute_martingale_residuals(study, horizon, process)
        )
        for process, risk in risks.items()
    }
    exits, is_censored = _find_exit_indices(study, horizon, times)
    strata = _assign_strata(study, risks["censoring"], cut_points["censoring"])
    follow_up = np.ones((len(study.spec.arms) * _MAX_STRATA, len(times) + 1))
    for stratum in np.unique(strata):
        row_mask = (strata == stratum) & study.is_observed
        exiting, censored = (
            np.bincount(exits[row_mask], weights[row_mask], len(times) + 1)
            for weights in (study.weights, study.weights * is_censored)
        )
        at_risk = np.cumsum(exiting[::-1])[::-1]
        follow_up[stratum, 1:] = np.cumprod(1 - censored[1:] / np.maximum(at_risk[1:], 1e-300))
    strata = _assign_strata(study, risks["event"], cut_points["event"])
    expected = np.zeros((2, len(follow_up), len(times)))
    for stratum in np.unique(strata):
        members = study.take((strata == stratum) & study.is_observed)
        expected[:, stratum] = _compute_expected_outcomes(members, horizon, times)
    follow_up = np.maximum(follow_up, MIN_FOLLOW_UP_PROBABILITY)
    return CensoringModel(horizon, times, cut_points, follow_up, expected)


def compute_hazard(study: StudyData, process: Process) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the weighted hazard of `process` at each."""
    times, indices = np.unique(study.y, return_inverse=True)
    exiting = np.bincount(indices, study.weights)
    events = np.bincount(indices, study.weights * study.event)
    at_risk = np.cumsum(exiting[::-1])[::-1]
    if process == "censoring":
        return times, (exiting - events) / np.maximum(at_risk - events, 1e-300)
    return times, events / at_risk


def compute_kaplan_meier(study: StudyData, times: np.ndarray) -> np.ndarray:
    """The weighted Kaplan-Meier estimate at `times`."""
    event_times, hazard = compute_hazard(study, "event")
    return np.append(1.0, np.cumprod(1 - hazard))[np.searchsorted(event_times, times, side="right")]


def compute_martingale_residuals(study: StudyData, horizon: float, process: Process) -> np.ndarray:
    """Observed minus expected occurrences within each arm, which is what a risk score predicts."""
    residuals = np.full(study.row_count, np.nan)
    for arm in range(len(study.spec.arms)):
        row_mask = study.is_observed & (study.arm == arm)
        members = study.take(row_mask)
        times, hazard = compute_hazard(members, process)
        expected = np.cumsum(hazard * (times < horizon))[np.searchsorted(times, members.y)]
        has_occurred = (members.event == (process == "event")) & (members.y < horizon)
        residuals[row_mask] = has_occurred - expected
    return residuals


def _find_exit_indices(
    study: StudyData, horizon: float, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """At how many of `times` each row was at risk of censoring, and whether it was at the last."""
    assert study.event is not None
    is_censored = ~study.event & (study.y < horizon) & (len(times) > 0)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, study.y)
    # Events come before censorings at the same time.
    return np.where(is_censored, nearest + 1, np.searchsorted(times, study.y)), is_censored


def _compute_expected_outcomes(study: StudyData, horizon: float, times: np.ndarray) -> np.ndarray:
    knots = np.unique(np.concatenate([[0.0, horizon], times, study.y[study.y < horizon]]))
    survival = compute_kaplan_meier(study, knots)
    remaining_area = np.cumsum((survival[:-1] * np.diff(knots))[::-1])[::-1]
    indices = np.searchsorted(knots, times)
    survived = np.maximum(survival[indices], 1e-12)
    return np.array([times + remaining_area[indices] / survived, survival[-1] / survived])


def _choose_cut_points(
    study: StudyData, risk: np.ndarray, residuals: np.ndarray
) -> list[np.ndarray]:
    """Quantiles of the risk score in each arm; none where the score is not predictive."""
    cut_points = []
    for arm in range(len(study.spec.arms)):
        row_mask, count = study.is_observed & (study.arm == arm), 1
        if is_predictive(risk[row_mask], residuals[row_mask]):
            count = int(np.clip(row_mask.sum() // _ROWS_PER_STRATUM, 2, _MAX_STRATA))
        quantiles = np.quantile(risk[row_mask], np.arange(1, count) / count, method="lower")
        cut_points.append(np.unique(quantiles[quantiles < risk[row_mask].max()]))
    return cut_points


def _assign_strata(study: StudyData, risk: np.ndarray, cut_points: list[np.ndarray]) -> np.ndarray:
    strata = study.arm.astype(np.intp) * _MAX_STRATA
    for arm, bounds in enumerate(cut_points):
        strata[study.arm == arm] += np.searchsorted(bounds, risk[study.arm == arm])
    return strata
