"""Selection of the grouping columns that get one fixed effect per level."""

import numpy as np

from whobenefits.data.grouping import (
    compute_clustering_z,
    compute_roughness_z,
    encode_levels,
    is_integer_valued,
)
from whobenefits.data.study import StudyData
from whobenefits.io.columns import Column

# The models give a column's most frequent levels an indicator each, up to this many.
MAX_INDICATOR_LEVELS = 30
# With fewer rows per level, a level may be absent from a training fold.
_MIN_ROWS_PER_INDICATOR = 30
_MIN_LEVELS = 8
_CLUSTERING_Z = 2.0
_STRONG_Z = 4.0
_MAX_SINGLETON_SHARE = 0.2
_MAX_TESTED_ROWS = 100_000
# Matched sets: levels this small, and this many of them, are treated as clusters.
_SMALL_LEVEL_SIZE = 8
_MIN_SMALL_LEVEL_COUNT = 40


def select_confounding_factors(study: StudyData, outcome: np.ndarray) -> tuple[str, ...]:
    """The grouping columns that predict the treatment, outcome missingness or `outcome`.

    This is double selection (Belloni, Chernozhukov and Hansen 2014) on whole columns. The
    candidates are categorical covariates with many levels, integer covariates that behave as
    codes, and the cluster column where the treatment varies within clusters.
    """
    spec = study.spec
    row_indices = np.arange(0, study.row_count, -(-study.row_count // _MAX_TESTED_ROWS))
    study, outcome = study.take(row_indices), outcome[row_indices]
    units = encode_levels(study.unit_keys) if spec.is_assigned_by_cluster else None
    indicators = [] if spec.options.is_assignment_known else list(study.treatment_basis[:, 1:].T)
    indicators = [values - values.mean() for values in (*indicators, 1.0 * study.is_observed)]
    residual = _remove_arm_means(study, outcome)

    def is_confounder(column: Column) -> bool:
        if column.kind == "category" or column.name == spec.cluster_column:
            codes = encode_levels(column.group_values)
            if column.name != spec.cluster_column and not _has_many_levels(codes):
                return False
            z_statistics = [compute_clustering_z(codes, values, units) for values in indicators]
            if max(z_statistics) > _CLUSTERING_Z:
                return True
            if column.name == spec.cluster_column and min(z_statistics) < -_STRONG_Z:
                return False  # matched sets: their effects cancel, and the variance is clustered
            # Fixed effects discard singletons, which the outcome alone does not justify.
            singleton_share = np.mean(np.bincount(codes)[codes] == 1)
            return bool(
                singleton_share < _MAX_SINGLETON_SHARE
                and compute_clustering_z(codes, residual, units) > _CLUSTERING_Z
            )
        if spec.cluster_column or not is_integer_valued(column):
            return False
        codes = encode_levels(column.values)
        if codes.max() < _MIN_LEVELS:
            return False
        selection_z = max(compute_roughness_z(codes, values) for values in indicators)
        outcome_z = compute_roughness_z(codes, residual)
        return max(selection_z, outcome_z) > _STRONG_Z and selection_z > _CLUSTERING_Z

    candidates = (c for c in study.covariates if c.name != spec.options.blocks)
    return tuple(column.name for column in candidates if is_confounder(column))


def find_matched_set_column(study: StudyData, sampled_share: float) -> str | None:
    """A categorical covariate with small levels within which treatments are dependent.

    Such levels' scores are correlated, so they must be treated as clusters. No outcome is read.
    """
    treatments = [values - values.mean() for values in study.treatment_basis[:, 1:].T]
    level_counts = {}
    for column in study.covariates:
        if column.kind != "category" or len(column.labels) < _MIN_SMALL_LEVEL_COUNT:
            continue
        if column.missing.any():
            continue
        codes = encode_levels(column.values)
        sizes = np.bincount(codes)
        peer_count = (np.median(sizes[codes]) - 1) / sampled_share
        effective_count = sizes.sum() ** 2 / (sizes @ sizes)
        is_small = peer_count < _SMALL_LEVEL_SIZE and effective_count >= _MIN_SMALL_LEVEL_COUNT
        if is_small and max(abs(compute_clustering_z(codes, t)) for t in treatments) > _STRONG_Z:
            level_counts[column.name] = len(sizes)
    return max(level_counts, key=level_counts.__getitem__, default=None)


def _has_many_levels(codes: np.ndarray) -> bool:
    level_count = codes.max() + 1
    is_sparse = level_count >= _MIN_LEVELS and len(codes) < _MIN_ROWS_PER_INDICATOR * level_count
    return bool(level_count > MAX_INDICATOR_LEVELS or is_sparse)


def _remove_arm_means(study: StudyData, outcome: np.ndarray) -> np.ndarray:
    is_observed, residual = ~np.isnan(outcome), np.zeros(study.row_count)
    basis = study.treatment_basis[is_observed]
    residual[is_observed] = (
        outcome[is_observed] - basis @ np.linalg.lstsq(basis, outcome[is_observed])[0]
    )
    return residual
