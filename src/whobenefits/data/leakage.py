"""Detection of leakage: post-treatment covariates that reveal the treatment or the outcome.

These checks read every outcome, including held-out ones. They may therefore only reject a study:
if they selected its covariates, held-out outcomes would influence the search.
"""

import numpy as np

from whobenefits.data.association import EXCLUDED_CLASS, encode_column
from whobenefits.data.imbalance import compute_assignment_residuals, detect_imbalance
from whobenefits.data.leakage_criteria import (
    BinaryTarget,
    ContinuousTarget,
    detect_binary_leak,
    detect_continuous_leak,
    find_linear_terms,
)
from whobenefits.data.leakage_records import Leak, LeakCode, LeakTarget
from whobenefits.data.study import StudyData
from whobenefits.io.columns import Column

_MIN_SAMPLE_ROWS = 20_000
_MAX_SAMPLE_ROWS = 200_000
_TARGET_ROWS_PER_CLASS = 100


def find_leaks(study: StudyData, exempt: set[str], has_attrition: bool = False) -> dict[str, Leak]:
    """Find the covariates that appear to have been measured after treatment.

    Args:
        study: The rows to check. A large study is subsampled.
        exempt: Covariates that are not checked.
        has_attrition: Whether rows were dropped after assignment. Balance is then not tested.

    Returns:
        The first leak found for each such covariate, by name.
    """
    study = _subsample_study(study)
    options = study.spec.options
    binary_targets, continuous_targets = _build_targets(study)
    is_balance_expected = options.is_assignment_known and not has_attrition
    assignment = compute_assignment_residuals(study) if is_balance_expected else None
    leaks: dict[str, Leak] = {}
    for name in study.spec.covariates:
        if name in exempt or name in (options.blocks, options.cluster):
            continue
        x = encode_column(study.covariates[name])
        candidates = [detect_binary_leak(x, target) for target in binary_targets]
        candidates += [detect_continuous_leak(x, target) for target in continuous_targets]
        if leak := next(filter(None, candidates), None):
            leaks[name] = leak
        elif assignment and (z_statistic := detect_imbalance(x, assignment)):
            treatment = LeakTarget("treatment", options.treatment)
            leaks[name] = Leak(LeakCode.IMBALANCE, treatment, z_statistic=z_statistic)
    if continuous_targets and (outcome := continuous_targets[-1]).arm is not None:
        remaining = [study.covariates[name] for name in study.spec.covariates if name not in leaks]
        terms = find_linear_terms(outcome.column, remaining)
        if not exempt.intersection(terms):
            for name in terms:
                others = tuple(term for term in terms if term != name)
                leaks[name] = Leak(LeakCode.LINEAR_COMBINATION, outcome.source, other_terms=others)
    return leaks


def _subsample_study(study: StudyData) -> StudyData:
    """A random sample that is large enough to contain the rarest arm or outcome class."""
    if study.row_count <= _MIN_SAMPLE_ROWS:
        return study
    rarest_count = int(np.bincount(study.arm).min())
    if (indicator := study.spec.outcome.get_indicator(study)) is not None:
        rarest_count = min(rarest_count, int((indicator == 0).sum()), int((indicator == 1).sum()))
    required_size = _TARGET_ROWS_PER_CLASS * study.row_count / max(rarest_count, 1)
    sampled_share = np.clip(required_size, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS) / study.row_count
    return study.take(np.random.default_rng(0).random(study.row_count) < sampled_share)


def _build_targets(study: StudyData) -> tuple[list[BinaryTarget], list[ContinuousTarget]]:
    spec, options = study.spec, study.spec.options
    treatment = LeakTarget("treatment", options.treatment)
    unit_size = study.row_count / len(np.unique(study.unit_keys)) if spec.cluster_column else 1.0
    binary: list[BinaryTarget] = []
    continuous: list[ContinuousTarget] = []
    if not spec.treatment.has_arms:
        continuous.append(_build_continuous_target(treatment, study.treatment_basis[:, 1], None))
    else:
        for arm in range(1, len(spec.arms)):
            classes = np.where(study.arm == arm, 1, np.where(study.arm == 0, 0, EXCLUDED_CLASS))
            binary.append(BinaryTarget(treatment, classes, unit_size))
    if options.outcome is None:
        return binary, continuous
    outcome = LeakTarget("outcome", options.outcome)
    if (indicator := spec.outcome.get_indicator(study)) is not None:
        source = LeakTarget("event", options.status_column) if options.status_column else outcome
        classes = np.where(study.is_observed, indicator, EXCLUDED_CLASS).astype(np.intp)
        binary.append(BinaryTarget(source, classes, unit_size))
    if (amount := spec.outcome.get_amount(study)) is not None:
        continuous.append(_build_continuous_target(outcome, amount, study.arm))
    return binary, continuous


def _build_continuous_target(
    source: LeakTarget, values: np.ndarray, arm: np.ndarray | None
) -> ContinuousTarget:
    column = encode_column(Column(source.column, "number", values))
    return ContinuousTarget(source, column, column.ranks, arm)
