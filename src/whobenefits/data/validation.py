"""Checks that reject a study whose estimates would otherwise be silently wrong."""

from collections import Counter

import numpy as np

from whobenefits.data.identifiers import explain_identifier, explain_uninformative
from whobenefits.data.leakage import find_leaks
from whobenefits.data.leakage_messages import format_leak_error
from whobenefits.data.study import NO_OUTCOME, StudyData
from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import Column, Table
from whobenefits.io.limits import MAX_CELL_CHARACTERS
from whobenefits.notices import InputError
from whobenefits.options.study import StudyOptions

_MIN_ROWS_PER_ARM = 20
_MIN_EVENTS = 10
_MIN_CLUSTERS_PER_ARM = 4
# Boosted trees use single precision, which overflows near 1e38.
_MAX_MAGNITUDE = 1e30
_MIN_SCALE = 1e-30

# If a larger share of rows was dropped for a missing outcome, the arms need not be balanced.
_MAX_ATTRITION_SHARE = 0.02
_MAX_LISTED_COLUMNS = 20


def screen_covariates(
    table: Table, covariates: list[str], kept_columns: set[str]
) -> tuple[list[str], list[str]]:
    """The usable covariates, and notes on the constant and identifier columns that are excluded."""
    usable: list[str] = []
    excluded_by_reason: dict[str, list[str]] = {}
    for name in covariates:
        reason = explain_uninformative(table[name])
        if not reason and name not in kept_columns and (reason := explain_identifier(table[name])):
            reason += " (keep= uses it anyway)"
        (excluded_by_reason.setdefault(reason, []) if reason else usable).append(name)
    notes = [
        f"Set aside {quote_for_message(name)}: {reason}."
        for reason, names in excluded_by_reason.items()
        for name in names[:_MAX_LISTED_COLUMNS]
    ]
    notes += [
        f"Set aside {len(names) - _MAX_LISTED_COLUMNS:,} more columns like "
        f"{quote_for_message(names[0])}."
        for names in excluded_by_reason.values()
        if len(names) > _MAX_LISTED_COLUMNS
    ]
    return usable, notes


def check_covariates_remain(covariates: list[str], notes: list[str]) -> None:
    if not covariates:
        raise InputError(
            " ".join(["No covariate is left.", *notes])
            + " Name at least one column that was measured before treatment with covariates= "
            "(--covariates), and do not exclude it."
        )


def check_column_values(table: Table, options: StudyOptions) -> None:
    """Reject columns that could not be parsed, or whose values could overflow."""
    for column in table:
        # Clusters and blocks are only tested for equality, so any labels and level count are valid.
        is_grouping = column.name in (options.cluster, options.blocks)
        if column.problem and not (
            is_grouping and column.kind == "category" and _has_short_labels(column)
        ):
            raise InputError(column.problem)
        if column.invalid_text_problem and column.name in options.roles.values():
            raise InputError(column.invalid_text_problem)
        if column.kind == "number" and not is_grouping:
            is_too_large = np.abs(column.values) > _MAX_MAGNITUDE
            if is_too_large.any():
                raise InputError(
                    f"Column {quote_for_message(column.name)} has the value "
                    f"{column.values[is_too_large][0]:g}, beyond the limit of "
                    f"{_MAX_MAGNITUDE:g}. Change its unit; or if that is a missing-value code, "
                    "pass it as missing= (--missing)."
                )


def check_study(study: StudyData) -> None:
    """Require enough rows, clusters and events, and a non-constant outcome."""
    spec, options = study.spec, study.spec.options
    for arm in range(len(spec.arms)):
        row_mask = study.is_observed & (study.arm == arm)
        arm_text = f"{spec.treatment.describe_arm(arm)} in {quote_for_message(options.treatment)}"
        if (count := int(np.count_nonzero(row_mask))) < _MIN_ROWS_PER_ARM:
            outcome_text = (
                f" with a value of {quote_for_message(options.outcome)}" if options.outcome else ""
            )
            raise InputError(
                f"Too few rows: {arm_text} has {count}{outcome_text}, and each arm needs at least "
                f"{_MIN_ROWS_PER_ARM}. Use a larger table."
            )
        if (
            spec.cluster_column
            and (count := len(np.unique(study.unit_keys[row_mask]))) < _MIN_CLUSTERS_PER_ARM
        ):
            raise InputError(
                f"Too few clusters: {arm_text} occurs in {count} of "
                f"{quote_for_message(spec.cluster_column)}, and each arm needs at least "
                f"{_MIN_CLUSTERS_PER_ARM}. If rows were assigned individually within these "
                "groups, pass the column as blocks= or as a covariate instead."
            )
    if options.weights and study.weights.max() < _MIN_SCALE:
        raise InputError(
            f"The weights in {quote_for_message(options.weights)} are all below "
            f"{_MIN_SCALE:g}. Multiply them by a constant."
        )
    if options.outcome is not None:
        _check_outcome(study, quote_for_message(options.outcome))


def check_leaks(study: StudyData, kept_columns: set[str], excluded_counts: Counter[str]) -> None:
    """Reject covariates, outside `kept_columns`, that appear to be post-treatment."""
    is_dropping = study.spec.options.missing_outcomes == "drop"
    dropped_count = excluded_counts[NO_OUTCOME] if is_dropping else 0
    has_attrition = dropped_count > _MAX_ATTRITION_SHARE * study.row_count
    if leaks := find_leaks(study, kept_columns, has_attrition):
        raise InputError(format_leak_error(leaks))


def _has_short_labels(column: Column) -> bool:
    return max(map(len, column.labels), default=0) <= MAX_CELL_CHARACTERS


def _check_outcome(study: StudyData, name: str) -> None:
    y = study.y[study.is_observed]
    if y.min() == y.max():
        raise InputError(
            f"The outcome {name} has the same value in every row that is compared, so there is no "
            "effect to estimate. Choose another outcome."
        )
    if np.ptp(y) < _MIN_SCALE:
        raise InputError(f"The outcome {name} varies by less than {_MIN_SCALE:g}. Change its unit.")
    if status_column := study.spec.options.status_column:
        count = np.count_nonzero(study.spec.outcome.get_indicator(study) == 1)
        count_text = f"{quote_for_message(status_column)} marks {count}"
    else:
        # In a nearly constant column, the mode equals the median.
        count = np.count_nonzero(y != np.partition(y, len(y) // 2)[len(y) // 2])
        count_text = f"{name} differs from its median in {count} of {len(y):,} rows"
    if count < _MIN_EVENTS:
        raise InputError(
            f"Too few events: {count_text}, and at least {_MIN_EVENTS} are needed. Use a larger "
            "table, or a more frequent outcome."
        )
