"""Pooling of rare levels, before any computation whose output could disclose them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from whobenefits.io.columns import MIN_ROWS_TO_NAME, MISSING_CODE, POOLED_LABEL, Column, Table
from whobenefits.rules.conditions import Among, Condition, Missing


def find_named_levels(
    covariates: Table, user_conditions: Sequence[Condition]
) -> dict[str, np.ndarray]:
    """For each column that has rare levels, the codes of the levels that may be named.

    Those are the frequent levels, and any that `user_conditions` refer to.
    """
    named_levels = {}
    for column in covariates:
        if column.kind != "category":
            continue
        counts = np.bincount(column.values[~column.missing], minlength=len(column.labels))
        is_named = counts >= MIN_ROWS_TO_NAME
        for condition in user_conditions:
            if condition.column == column.name and not isinstance(condition, Missing):
                is_named |= (
                    condition.match_labels(column.labels) if isinstance(condition, Among) else True
                )
        if not is_named.all():
            named_levels[column.name] = np.flatnonzero(is_named)
    return named_levels


def pool_rare_levels(covariates: Table, named_levels: Mapping[str, np.ndarray]) -> Table:
    pooled = {
        name: _pool_column(covariates[name], codes)
        for name, codes in named_levels.items()
        if name in covariates.columns
    }
    return replace(covariates, columns=covariates.columns | pooled)


def _pool_column(column: Column, named_codes: np.ndarray) -> Column:
    new_codes = np.full(len(column.labels) + 1, len(named_codes), dtype=np.int32)
    new_codes[named_codes], new_codes[MISSING_CODE] = np.arange(len(named_codes)), MISSING_CODE
    spellings = column.spellings or ((),) * len(column.labels)
    return replace(
        column,
        values=new_codes[column.values],
        labels=(*(column.labels[code] for code in named_codes), POOLED_LABEL),
        spellings=(*(spellings[code] for code in named_codes), ()),
        unpooled_values=column.values,
    )
