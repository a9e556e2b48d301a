"""Detection of distribution drift between new rows and the analysed table."""

import math

import numpy as np

from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import MIN_ROWS_TO_NAME, Column, Table, ValueProfile
from whobenefits.io.schema import ColumnSchema, Schema
from whobenefits.notices import InputError

_MAX_PROFILED_ROWS = 5_000
_MAX_DISCRETE_VALUES = 12
# Minimum row counts for the range checks and for the frequency checks.
_MIN_ROWS = 5
_MIN_ROWS_FOR_SHARES = 20
_MAX_OUTSIDE_SHARE = 0.5
_SHRINKAGE_FACTOR = 3


def build_profile(values: np.ndarray) -> ValueProfile | None:
    values = values[np.isfinite(values)]
    if len(values) < _MIN_ROWS_FOR_SHARES:
        return None
    low, high = float(values.min()), float(values.max())
    sample = np.sort(values[:: -(-len(values) // _MAX_PROFILED_ROWS)])
    magnitudes = np.abs(sample[sample != 0])
    small_magnitude = float(f"{np.quantile(magnitudes, 0.05):.1g}") if len(magnitudes) else 0.0
    starts = np.flatnonzero(np.append(True, sample[1:] != sample[:-1]))
    counts, shares = np.diff(starts, append=len(sample)), []
    if len(starts) <= _MAX_DISCRETE_VALUES:
        is_common = counts >= MIN_ROWS_TO_NAME
        pairs = (sample[starts[is_common]], (counts[is_common] / len(sample)).round(2))
        shares = list(zip(*(each.tolist() for each in pairs), strict=True))
    if 1e-300 < high - low < math.inf:
        step = 10.0 ** (math.floor(math.log10(high - low)) - 1)
        low, high = math.floor(low / step) * step, math.ceil(high / step) * step
    return ValueProfile(low, high, small_magnitude, tuple(shares))


def check_drift(table: Table, schema: Schema) -> None:
    """Raise InputError if a column appears recoded, or in another unit than `schema` records."""
    for column_schema in schema.columns:
        column = table[column_schema.name]
        describe_drift = (
            _describe_label_drift if column.kind == "category" else _describe_value_drift
        )
        if description := describe_drift(column, column_schema):
            raise InputError(
                f"Column {quote_for_message(column_schema.name)} no longer matches the table that "
                f"was analysed: {description}. Convert it to the same unit, notation or codes; or, "
                "if the difference is expected, set allow_drift=True (--allow-drift)."
            )


def _describe_label_drift(column: Column, column_schema: ColumnSchema) -> str | None:
    codes = column.values[~column.missing]
    is_closed_set = (
        column_schema.spellings and 0 < len(column_schema.labels) <= _MAX_DISCRETE_VALUES
    )
    if not is_closed_set or column_schema.has_rare_levels or len(codes) < _MIN_ROWS_FOR_SHARES:
        return None
    counts = np.bincount(codes, minlength=len(column_schema.labels))
    unseen_share = counts[len(column_schema.labels) :].sum() / len(codes)
    present_count = np.count_nonzero(counts[: len(column_schema.labels)])
    is_relabelled = unseen_share > 0.1 and 2 * present_count <= len(column_schema.labels)
    if not is_relabelled:
        return None
    label_list = ", ".join(map(quote_for_message, column_schema.labels))
    return f"{unseen_share:.0%} of its labels are new, and half or more of {label_list} are absent"


def _describe_value_drift(column: Column, column_schema: ColumnSchema) -> str | None:
    profile, values = column_schema.profile, column.values[~column.missing]
    currencies = [set(each.characters) & set("$€£¥₹") for each in (column, column_schema)]
    if all(currencies) and currencies[0] != currencies[1]:
        return f"it is in {min(currencies[0])}, and was in {min(currencies[1])}"
    if profile is None or len(values) < _MIN_ROWS:
        return None
    margin = 1e-9 * max(abs(profile.low), abs(profile.high))
    outside_share = np.mean((values < profile.low - margin) | (values > profile.high + margin))
    description = (
        f"its values range from {values.min():g} to {values.max():g}, and ranged from about "
        f"{profile.low:g} to {profile.high:g}"
    )
    if outside_share == 1:
        return description
    if len(values) < _MIN_ROWS_FOR_SHARES:
        return None
    magnitudes = np.abs(values[values != 0])
    is_shrunk = len(magnitudes) >= _MIN_ROWS and (
        _SHRINKAGE_FACTOR * np.quantile(magnitudes, 0.9) < profile.small_magnitude
    )
    # The column is recoded if new codes appear and a formerly common code is absent.
    is_recoded = False
    if profile.shares and np.isin(values, [value for value, _ in profile.shares]).mean() < 0.98:
        is_recoded = any(
            share * len(values) >= _MIN_ROWS and value not in values
            for value, share in profile.shares
        )
    return description if outside_share > _MAX_OUTSIDE_SHARE or is_shrunk or is_recoded else None
