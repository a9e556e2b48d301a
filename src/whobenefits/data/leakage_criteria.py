"""The statistical criteria by which a covariate counts as a leak of one target."""

from dataclasses import dataclass

import numpy as np

from whobenefits.data.association import (
    EncodedColumn,
    compute_binary_unexplained_share,
    compute_linear_unexplained_share,
    compute_residuals,
    count_classes,
)
from whobenefits.data.leakage_records import Leak, LeakCode, LeakTarget
from whobenefits.io.columns import Column

# A covariate is a leak if it leaves at most this share of the target's variance unexplained. The
# limits for outcomes are stricter, because a baseline value can predict the outcome closely.
_MAX_UNEXPLAINED_TREATMENT = 0.22
_MAX_UNEXPLAINED_BINARY = 0.1
_MAX_UNEXPLAINED_BINARY_BY_LEVELS = 0.05
_MAX_UNEXPLAINED_CONTINUOUS = 0.0125
_EXACT_TOLERANCE = 1e-9

_MIN_COMPLETE_ROWS = 30
_MAX_REGRESSORS = 200


@dataclass(frozen=True, eq=False)
class BinaryTarget:
    source: LeakTarget
    classes: np.ndarray  # 0, 1 or EXCLUDED_CLASS for each row
    rows_per_unit: float

    @property
    def is_treatment(self) -> bool:
        return self.source.role == "treatment"


@dataclass(frozen=True, eq=False)
class ContinuousTarget:
    source: LeakTarget
    column: EncodedColumn
    ranks: np.ndarray
    arm: np.ndarray | None  # each row's arm, if the target is an outcome


def detect_binary_leak(x: EncodedColumn, target: BinaryTarget) -> Leak | None:
    counts = count_classes(x, target.classes)
    if _is_missingness_predictive(counts, target):
        return Leak(LeakCode.MISSINGNESS, target.source)
    limit = _MAX_UNEXPLAINED_BINARY_BY_LEVELS if x.is_discrete else _MAX_UNEXPLAINED_BINARY
    unexplained_share = compute_binary_unexplained_share(x, counts, target.rows_per_unit)
    if unexplained_share <= (_MAX_UNEXPLAINED_TREATMENT if target.is_treatment else limit):
        return _build_copy_leak(target.source, unexplained_share)
    return None


def detect_continuous_leak(x: EncodedColumn, target: ContinuousTarget) -> Leak | None:
    y = target.column
    if x.counts[-1] and _is_binned_copy(x.is_present.astype(np.intp), y):
        return Leak(LeakCode.MISSINGNESS, target.source)
    if x.is_discrete and _is_binned_copy(np.where(x.is_present, x.codes, -1), y):
        return Leak(LeakCode.BINNED_COPY, target.source)
    is_complete = x.is_present & y.is_present
    min_row_count = max(_MIN_COMPLETE_ROWS, y.counts[:-1].sum() / 5)
    if not x.is_ordered or np.count_nonzero(is_complete) < min_row_count:
        return None
    # Two well-separated groups always fit a line, so a binary predictor is only tested for binning.
    if x.level_count <= 2:
        return None
    x_ranks, y_ranks = x.ranks, target.ranks
    if not is_complete.all():  # ranks over different rows would not agree even for a copy
        x_ranks = x.restrict_counts(is_complete).ranks
        y_ranks = y.restrict_counts(is_complete).ranks
    # The tails are trimmed: a few outliers can make any two measures of size correlate perfectly.
    is_inlier = is_complete & (np.abs(y_ranks) < 0.49)
    unexplained_share = min(
        compute_linear_unexplained_share(x_ranks[is_complete], y_ranks[is_complete]),
        compute_linear_unexplained_share(x.values[is_inlier], y.values[is_inlier]),
    )
    if unexplained_share > _MAX_UNEXPLAINED_CONTINUOUS:
        return None
    arm = target.arm if unexplained_share > _EXACT_TOLERANCE else None
    if arm is not None and _is_baseline_measurement(
        x.values[is_complete], y.values[is_complete], arm[is_complete]
    ):
        return None
    return _build_copy_leak(target.source, unexplained_share)


def find_linear_terms(y: EncodedColumn, columns: list[Column]) -> list[str]:
    """The two or three `columns` of which `y` is an exact linear function, as a change score is."""
    row_indices = np.flatnonzero(y.is_present)[: 10 * _MAX_REGRESSORS]
    regressors = [
        column
        for column in columns
        if column.kind != "category" and not np.isnan(column.values[row_indices]).any()
    ]
    if not 2 <= len(regressors) <= min(_MAX_REGRESSORS, len(row_indices) - _MIN_COMPLETE_ROWS):
        return []
    matrix = np.array([*(c.values[row_indices] for c in regressors), y.values[row_indices]])
    matrix -= matrix.mean(axis=1, keepdims=True)
    matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-100)
    gram = matrix @ matrix.T
    slopes = np.linalg.solve(gram[:-1, :-1] + 1e-12 * np.eye(len(regressors)), gram[:-1, -1])
    terms = [
        column.name for column, slope in zip(regressors, slopes, strict=True) if abs(slope) > 1e-3
    ]
    is_exact = 1 - slopes @ gram[:-1, -1] < _EXACT_TOLERANCE
    return terms if is_exact and 2 <= len(terms) <= 3 else []


def _build_copy_leak(target: LeakTarget, unexplained_share: float) -> Leak:
    if unexplained_share <= _EXACT_TOLERANCE:
        return Leak(LeakCode.EXACT_COPY, target)
    return Leak(LeakCode.NEAR_COPY, target, explained_share=1 - unexplained_share)


def _is_missingness_predictive(counts: np.ndarray, target: BinaryTarget) -> bool:
    """Whether the rows with a value, or those without, lack a class that is expected in them."""
    totals, missing_counts = counts.sum(axis=1), counts[:, -1]
    if not missing_counts.any() or not totals.all():
        return False
    for observed in (missing_counts, totals - missing_counts):
        expected = observed.sum() * totals / totals.sum()
        rare_class = int(np.argmin(observed / totals))
        other_class = 1 - rare_class
        # A pattern in under half of one arm is a positivity violation, which the estimates handle.
        is_widespread = not target.is_treatment or observed[other_class] >= totals[other_class] / 2
        has_power = expected[rare_class] >= 25 * target.rows_per_unit
        if is_widespread and has_power and observed[rare_class] <= 0.01 * expected[rare_class]:
            return True
    return False


def _is_baseline_measurement(x: np.ndarray, y: np.ndarray, arm: np.ndarray) -> bool:
    """Whether the residuals of `x` on `y` differ by arm, so that `x` lacks the treatment effect."""
    residuals = compute_residuals(x, y)
    sums, sizes = np.bincount(arm, residuals), np.maximum(np.bincount(arm), 1)
    return bool((sums**2 / sizes).sum() > (12 + 2 * len(sizes)) * residuals.var())


def _is_binned_copy(groups: np.ndarray, y: EncodedColumn) -> bool:
    """Whether `groups` (-1 for missing) are intervals of `y`, as "responder" is of a score."""
    row_mask = (groups >= 0) & y.is_present
    groups, codes = groups[row_mask], y.codes[row_mask]
    if len(groups) < 2 * _MIN_COMPLETE_ROWS:
        return False
    min_codes, max_codes = np.full(groups.max() + 1, y.level_count), np.full(groups.max() + 1, -1)
    np.minimum.at(min_codes, groups, codes)
    np.maximum.at(max_codes, groups, codes)
    order = np.argsort(min_codes)[: np.count_nonzero(max_codes >= 0)]
    if len(order) < 2 or (max_codes[order][:-1] >= min_codes[order][1:]).any():
        return False
    # A strong predictor also separates the outcomes, but with a gap. A threshold leaves no gap.
    values = np.sort(y.values[row_mask])
    gaps = np.diff(values)
    for boundary in np.cumsum(np.bincount(groups)[order])[:-1]:
        if min(boundary, len(values) - boundary) < 15:
            continue
        max_iqr = max(
            np.subtract(*np.quantile(side, [0.75, 0.25])) for side in np.split(values, [boundary])
        )
        is_minimal_gap = gaps[boundary - 1] <= 1.001 * gaps[gaps > 0].min()
        if is_minimal_gap or values[boundary + 9] - values[boundary - 10] <= max_iqr / 2:
            return True
    return False
