"""Tests of the observed treatment assignment against the propensity that the user specified."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from whobenefits.data.grouping import encode_levels
from whobenefits.data.spec import StudySpec
from whobenefits.data.study import StudyData
from whobenefits.notices import InputError

_MISMATCH_ALPHA = 0.001
_MISCALIBRATION_Z = 5.0


@dataclass(frozen=True)
class AssignmentTotals:
    """Weighted sums over rows. They are additive over the chunks of a table."""

    total_weight: float = 0.0
    treated_weight: float = 0.0
    expected_treated_weight: float = 0.0
    variance: float = 0.0  # of `treated_weight`, if rows were assigned independently

    def __add__(self, other: AssignmentTotals) -> AssignmentTotals:
        return AssignmentTotals(*(value + vars(other)[name] for name, value in vars(self).items()))


def sum_assignments(study: StudyData) -> AssignmentTotals:
    if study.spec.options.propensity is None or study.propensities is None:
        return AssignmentTotals()
    weights, propensity = study.weights, study.propensities[:, 1]
    treated = study.treatment_basis[:, 1]
    variance = max(
        weights**2 @ (propensity * (1 - propensity)), _compute_robust_variance(study, weights)
    )
    return AssignmentTotals(weights.sum(), weights @ treated, weights @ propensity, variance)


def check_sample_ratio(spec: StudySpec, totals: AssignmentTotals) -> None:
    """Reject a sample ratio mismatch, which usually means that rows of one arm were lost."""
    if totals.variance == 0:
        return
    treated, expected = totals.treated_weight, totals.expected_treated_weight
    p_value = 2 * ndtr(-abs(treated - expected) / np.sqrt(totals.variance))
    if p_value < _MISMATCH_ALPHA:
        raise InputError(
            f"Sample ratio mismatch: {treated / totals.total_weight:.2%} of the rows had "
            f'"{spec.arms[1]}", and propensity={spec.options.propensity!r} expects '
            f"{expected / totals.total_weight:.2%} (p = {p_value:.1g}). Rows of one arm may have "
            "been lost in logging, a join or a filter, which would bias every estimate. Restore "
            "them, or correct propensity= if the design had another probability of that arm."
        )


def check_propensity_column(study: StudyData) -> None:
    """Reject a propensity column that is miscalibrated, such as that of the other arm."""
    if not isinstance(study.spec.options.propensity, str) or study.propensities is None:
        return
    propensity = study.propensities[:, 1]
    direction = study.weights * (propensity - np.average(propensity, weights=study.weights))
    variance = max(
        direction**2 @ (propensity * (1 - propensity)), _compute_robust_variance(study, direction)
    )
    total = direction @ (study.treatment_basis[:, 1] - propensity)
    if abs(total) > _MISCALIBRATION_Z * np.sqrt(variance) + 1e-6 * study.weights.sum():
        raise InputError(
            f"propensity={study.spec.options.propensity!r} is inconsistent with the treatment. "
            f'It must be the probability of "{study.spec.arms[1]}" among the two arms compared. '
            "Correct it."
        )


def _compute_robust_variance(study: StudyData, weights: np.ndarray) -> float:
    """The cluster-robust variance of the weighted sum of treatment minus propensity."""
    assert study.propensities is not None
    residuals = weights * (study.treatment_basis[:, 1] - study.propensities[:, 1])
    if study.spec.cluster_column and study.row_count:
        residuals = np.bincount(encode_levels(study.unit_keys), residuals)
    return float(residuals @ residuals)
