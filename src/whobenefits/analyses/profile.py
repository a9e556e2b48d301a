"""A subgroup's profile: the covariates with the largest standardised differences from the rest."""

import numpy as np

from whobenefits.io.columns import Column, Table
from whobenefits.records.diagnostics import CovariateDifference

_MAX_COVARIATES = 8
_MIN_ROWS = 5  # a mean of fewer rows could disclose an individual's value


def compute_profile(
    covariates: Table, group_mask: np.ndarray, weights: np.ndarray
) -> tuple[CovariateDifference, ...]:
    differences = [
        record
        for column in covariates
        if (record := _compare_covariate(column, group_mask, weights))
    ]
    return tuple(sorted(differences, key=lambda record: -abs(record.difference))[:_MAX_COVARIATES])


def _compare_covariate(
    column: Column, group_mask: np.ndarray, weights: np.ndarray
) -> CovariateDifference | None:
    is_observed = ~column.missing
    values, group_mask, weights = (
        column.values[is_observed],
        group_mask[is_observed],
        weights[is_observed],
    )
    if min(group_mask.sum(), (~group_mask).sum()) < _MIN_ROWS or values.min() == values.max():
        return None
    side_weights = [weights * side / (weights @ side) for side in (group_mask, ~group_mask)]
    if column.kind != "category":
        group_mean, rest_mean = (float(side @ values) for side in side_weights)
        difference = (group_mean - rest_mean) / max(float(values.std()), 1e-300)
        return CovariateDifference(
            column.name, column.kind, None, group_mean, rest_mean, difference
        )
    shares = np.array([np.bincount(values, side) for side in side_weights])
    code = int(np.argmax(shares[0] - shares[1]))
    group_mean, rest_mean = shares[:, code].tolist()
    difference = (group_mean - rest_mean) / max(float(np.std(values == code)), 1e-300)
    return CovariateDifference(
        column.name, column.kind, column.labels[code], group_mean, rest_mean, difference
    )
