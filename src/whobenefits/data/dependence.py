"""Checks that rows are independent: no repeated subjects, undeclared clusters or duplicates."""

import numpy as np

from whobenefits.data import hashing
from whobenefits.data.grouping import compute_clustering_z, encode_levels, is_integer_valued
from whobenefits.data.identifiers import describe_repeated_person, is_identifier_name
from whobenefits.data.spec_resolution import get_treatment_type
from whobenefits.data.study import StudyData
from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import Column, Table
from whobenefits.io.source import Source
from whobenefits.notices import InputError
from whobenefits.options.study import StudyOptions

_MAX_SAMPLE_ROWS = 50_000
_MIN_SAMPLE_ROWS = 2_000
_MAX_SAMPLE_CELLS = 10_000_000
_SCREENING_ROWS = 2_000
# Independent assignment would be expected to split at least this many pairs of rows.
_MIN_EXPECTED_SPLITS = 20
_MIN_GROUPS_PER_ARM = 3
_OUTCOME_CLUSTERING_Z = 3.0
_MIN_DUPLICATES = 20
_MIN_DUPLICATE_SHARE = 0.05
_DUPLICATES_PER_NEAR_MATCH = 5
_DUPLICATE_ODDS_RATIO = 10


def check_clustering(
    table: Table, options: StudyOptions, source: Source, kept_columns: set[str]
) -> None:
    """Reject a table in which any column marks dependent rows and is not given as `cluster`.

    Args:
        table: The analysed columns, of all rows or of a sample.
        options: The study's options.
        source: The whole table, whose other columns are read too.
        kept_columns: Columns that the user has exempted.
    """
    exempt = kept_columns | set(options.roles.values())
    unread_names = [name for name in sorted(source.names) if name not in {*table.columns, *exempt}]
    role_columns = [name for name in (options.treatment, options.outcome, options.cluster) if name]
    samples = [
        table
        if table.row_count <= _MAX_SAMPLE_ROWS
        else table.take(_sample_row_indices(table.row_count, _MAX_SAMPLE_ROWS))
    ]
    if unread_names:
        row_count = int(
            np.clip(_MAX_SAMPLE_CELLS // len(unread_names), _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
        )
        sample_indices = (
            _sample_row_indices(source.row_count, row_count)
            if source.row_count > row_count
            else None
        )
        samples += _take_readable_columns(source, sample_indices, unread_names, role_columns)
    reasons = {}
    for sample in samples:
        sampled_share = sample.row_count / source.row_count
        row_indices = np.flatnonzero(
            ~np.any([sample[name].missing for name in role_columns], axis=0)
        )
        if options.cluster:
            clusters = sample[options.cluster].values[row_indices]
            row_indices = row_indices[np.unique(clusters, return_index=True)[1]]
        sample = sample if len(row_indices) == sample.row_count else sample.take(row_indices)
        treatment = encode_levels(sample[options.treatment].values)
        outcome = sample[options.outcome].values if options.outcome else None
        for column in sample:
            if column.name in exempt:
                continue
            if reason := describe_dependence(column, treatment, outcome, sampled_share, options):
                prefix = "In a sample, " if sampled_share < 1 else ""
                reasons[column] = f"{prefix}{quote_for_message(column.name)} {reason}"
    if not reasons:
        return
    # A cluster's attributes are constant within it too. Prefer to suggest its identifier.
    column = max(
        reasons,
        key=lambda c: (is_identifier_name(c.name), c.kind == "category", is_integer_valued(c)),
    )
    name = quote_for_message(column.name)
    units = f"clusters of {quote_for_message(options.cluster)}" if options.cluster else "rows"
    raise InputError(
        f"{reasons[column]}, so the {units} appear dependent and confidence intervals would be "
        f"too narrow. Set cluster={name} (--cluster), or keep one row for each value. If they are "
        f"independent, set keep={name} (--keep)."
    )


def _take_readable_columns(
    source: Source, row_indices: np.ndarray | None, names: list[str], role_columns: list[str]
) -> list[Table]:
    """Tables of `roles` and the readable columns of `names`. Unreadable columns are skipped."""
    try:
        return [source.read_rows(row_indices, [*names, *role_columns])]
    except InputError:
        halves = [names[: len(names) // 2], names[len(names) // 2 :]] if names[1:] else []
        return [
            part
            for half in halves
            for part in _take_readable_columns(source, row_indices, half, role_columns)
        ]


def describe_dependence(
    column: Column,
    treatment: np.ndarray,
    outcome: np.ndarray | None,
    sampled_share: float,
    options: StudyOptions,
) -> str | None:
    """Why `column` shows that rows are not independent, or None. `treatment` holds codes."""
    if not options.cluster and (reason := describe_repeated_person(column, sampled_share)):
        return reason
    is_present = ~column.missing
    values, treatment = column.values[is_present], treatment[is_present]
    if _has_split_group(values[:_SCREENING_ROWS], treatment[:_SCREENING_ROWS]):
        return None
    distinct, first_indices, codes = np.unique(values, return_index=True, return_inverse=True)
    shares = np.bincount(treatment) / max(len(treatment), 1)
    expected_splits = (len(values) - len(distinct)) * (1 - shares @ shares)
    arms = treatment[first_indices]  # in order of the column's values
    if expected_splits < _MIN_EXPECTED_SPLITS or (arms[codes] != treatment).any():
        return None
    treatment_type = get_treatment_type(options)
    group_counts = np.bincount(arms)[shares > 0]
    # With fewer groups in an arm, the column is a recoding of the treatment.
    if treatment_type.count_groups_per_arm(group_counts) < _MIN_GROUPS_PER_ARM:
        return None
    is_monotone = treatment_type.is_threshold_function(arms, len(group_counts))
    if is_monotone and column.kind != "category" and not is_identifier_name(column.name):
        # A measurement of the treatment itself, such as tablets taken, separates the arms too.
        is_consecutive = is_integer_valued(column) and np.ptp(distinct) < 2 * len(distinct)
        is_numbering = is_consecutive and len(arms) > len(group_counts)
        if not is_numbering and not _has_clustered_outcome(codes, treatment, outcome, is_present):
            return None
    return (
        f"has {len(distinct):,} different values in {len(values):,} rows, and rows with the same "
        "value always have the same treatment"
    )


def check_duplicates(study: StudyData, sampled_share: float) -> None:
    """Reject a study with far more identical rows than the columns' discreteness explains."""
    options = study.spec.options
    if options.cluster or options.outcome is None:
        return
    covariate_keys = hashing.hash_rows(study.covariates, study.row_count)
    # Fast path: in most tables, few rows have identical covariates.
    repeat_count = study.row_count - _count_distinct_values(covariate_keys)
    min_count = max(_MIN_DUPLICATES, _MIN_DUPLICATE_SHARE * study.row_count * sampled_share)
    if repeat_count < min_count:
        return
    treatment = study.treatment_basis @ np.arange(len(study.spec.arms))
    arm = encode_levels(treatment).astype(np.uint64)
    outcome = encode_levels(study.y).astype(np.uint64)
    prefix = hashing.combine_keys(covariate_keys, arm)
    row_keys = prefix + outcome  # so that adjacent outcomes have adjacent keys
    distinct, counts = np.unique(row_keys, return_counts=True)
    duplicate_count = study.row_count - len(distinct)
    is_replicated = len(distinct) >= _MIN_DUPLICATES and np.gcd.reduce(counts) > 1
    # Without duplication, rows with adjacent outcomes are about as frequent as identical rows.
    near_match_count = np.count_nonzero(np.diff(distinct) == 1)
    order = np.random.default_rng(0).permutation(study.row_count)
    shuffled_keys = hashing.combine_keys(covariate_keys, arm[order]) + outcome[order]
    odds, null_odds = (
        (count + 1) / (repeat_count - count + 1)
        for count in (duplicate_count, study.row_count - _count_distinct_values(shuffled_keys))
    )
    if is_replicated or (
        duplicate_count >= max(min_count, _DUPLICATES_PER_NEAR_MATCH * int(near_match_count))
        and odds > _DUPLICATE_ODDS_RATIO * null_odds
    ):
        raise InputError(
            f"{duplicate_count:,} of {study.row_count:,} rows duplicate another row in the "
            "treatment, the outcome and every covariate, far more than expected of independent "
            "rows. A repeated export or a join may have copied them, and confidence intervals "
            "would be too narrow. Remove the duplicates, or pass the column that identifies each "
            "unit as cluster= (--cluster)."
        )


def _count_distinct_values(values: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(values))))


def _has_split_group(values: np.ndarray, treatment: np.ndarray) -> bool:
    order = np.argsort(values)
    return bool(((np.diff(values[order]) == 0) & (np.diff(treatment[order]) != 0)).any())


def _has_clustered_outcome(
    codes: np.ndarray, treatment: np.ndarray, outcome: np.ndarray | None, row_mask: np.ndarray
) -> bool:
    if outcome is None:
        return False
    y = outcome[row_mask].astype(float)
    residual = y - (np.bincount(treatment, y) / np.bincount(treatment).clip(min=1))[treatment]
    return compute_clustering_z(codes, residual) > _OUTCOME_CLUSTERING_Z


def _sample_row_indices(row_count: int, sample_size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(row_count, sample_size, replace=False))
