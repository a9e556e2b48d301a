"""A test for covariate imbalance between arms that randomisation cannot explain."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from whobenefits.data.association import EncodedColumn
from whobenefits.data.study import StudyData

_FAMILYWISE_ALPHA = 1e-6
_MAX_TESTED_LEVELS = 20
# A smaller standardised mean difference causes little bias, and may be due to unrecorded clusters.
_MIN_STANDARDIZED_DIFFERENCE = 0.1


@dataclass(frozen=True, eq=False)
class AssignmentResiduals:
    """The observed treatment assignment, relative to its distribution under the design."""

    residuals: np.ndarray  # [arm, row]: the arm's indicator minus its propensity
    standard_deviations: np.ndarray  # of `residuals`, under the design
    weights: np.ndarray  # sampling weights, with a mean of 1
    cluster_codes: np.ndarray | None
    is_cluster_randomized: bool
    alpha: float  # the significance level for one covariate and one arm


def compute_assignment_residuals(study: StudyData) -> AssignmentResiduals:
    first_arm = 1 if len(study.spec.arms) == 2 else 0
    indicators = study.treatment_basis[:, first_arm:].T
    weights = study.weights / study.weights.mean()
    if study.propensities is None:
        residuals = indicators - np.average(indicators, axis=1, weights=weights, keepdims=True)
        deviations = np.broadcast_to(residuals.std(axis=1, keepdims=True), residuals.shape)
    else:
        propensities = study.propensities[:, first_arm:].T
        residuals = indicators - propensities
        deviations = np.sqrt(propensities * (1 - propensities))
    cluster_codes, is_cluster_randomized = None, False
    if cluster := study.spec.cluster_column:
        _, first_indices, cluster_codes = np.unique(
            study.unit_keys, return_index=True, return_inverse=True
        )
        is_cluster_randomized = cluster != study.spec.options.blocks and bool(
            (study.arm[first_indices][cluster_codes] == study.arm).all()
        )
    alpha = _FAMILYWISE_ALPHA / len(study.spec.covariates) / len(residuals)
    return AssignmentResiduals(
        residuals, deviations, weights, cluster_codes, is_cluster_randomized, alpha
    )


def detect_imbalance(x: EncodedColumn, assignment: AssignmentResiduals) -> float | None:
    """The largest z statistic of a difference in `x` between arms, or None if not significant."""
    features = _build_features(x)
    if not features:
        return None
    critical_z = -NormalDist().inv_cdf(assignment.alpha / len(features) / 2)
    max_z = max(
        _compute_imbalance_z(feature, residuals, deviations, assignment)
        for feature in features
        for residuals, deviations in zip(
            assignment.residuals, assignment.standard_deviations, strict=True
        )
    )
    return max_z if max_z > critical_z else None


def _build_features(x: EncodedColumn) -> list[np.ndarray]:
    """Centred ranks and indicators. They are bounded, so an outlier causes no false positive."""
    tested_codes = [x.level_count] if x.counts[-1] else []
    if not x.is_ordered:
        tested_codes += np.argsort(-x.counts[:-1], kind="stable")[:_MAX_TESTED_LEVELS].tolist()
    features = [(x.codes == code) - x.counts[code] / len(x.codes) for code in tested_codes]
    return [*features, x.ranks] if x.is_ordered else features


def _compute_imbalance_z(
    feature: np.ndarray,
    residuals: np.ndarray,
    standard_deviations: np.ndarray,
    assignment: AssignmentResiduals,
) -> float:
    feature = feature - np.average(feature, weights=assignment.weights)
    feature_sd = np.sqrt(np.average(feature**2, weights=assignment.weights))
    feature = feature * assignment.weights
    total, expected = abs(feature @ residuals), feature * standard_deviations
    design_variance = expected @ expected
    if total**2 <= 16 * design_variance:  # z is at most 4, as the final variance is no smaller
        return 0.0
    if total / (assignment.weights @ residuals**2) < _MIN_STANDARDIZED_DIFFERENCE * feature_sd:
        return 0.0
    observed = feature * residuals
    if assignment.cluster_codes is not None:
        observed = np.bincount(assignment.cluster_codes, observed)
        if assignment.is_cluster_randomized:
            expected = np.bincount(assignment.cluster_codes, expected)
    # With a rare arm or level, each variance alone is too small in one of the two tails.
    return float(total / np.sqrt(max(design_variance, expected @ expected, observed @ observed)))
