"""Detection of undeclared missing-value codes, such as 999 or -99."""

import re

import numpy as np

from whobenefits.data.spec_resolution import get_treatment_type
from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import Table
from whobenefits.io.notation import format_number
from whobenefits.notices import InputError
from whobenefits.options.study import StudyOptions

_CODE_PATTERN = re.compile(r"-?(9+[5-9]|88+|77+|66+)(\.9+)?|9{1,2}(\.9+)?|[78]|-[1-9]")
_PRICE_ENDING = re.compile(r".*(9|\.95)")
_MAX_CODES = 4
_MAX_PRICE_TIERS = 12
_MIN_REPEATS = 2
_MIN_SHORT_CODE_REPEATS = 3
# A code that occurs once, or lies above a few price tiers, must be this many ranges distant.
_MIN_OUTLIER_DISTANCE = 10


def check_missing_codes(table: Table, options: StudyOptions, kept_columns: set[str]) -> None:
    """Reject the first analysed column, outside `kept_columns`, that has an apparent code."""
    exempt = {*kept_columns, options.cluster, options.blocks, options.censor}
    if get_treatment_type(options).has_arms:
        exempt.add(options.treatment)
    for column in table:
        if column.kind != "number" or column.name in exempt:
            continue
        if codes := find_missing_codes(column.values[~column.missing]):
            name, code_text = quote_for_message(column.name), ", ".join(map(format_number, codes))
            flag_value = ",".join(f"{column.name}={format_number(code)}" for code in codes)
            raise InputError(
                f"Column {name} has {code_text} in {np.isin(column.values, codes).sum():,} rows, "
                "far from its other values, like a missing-value code. If it is one, set "
                f"missing={{{name}: [{code_text}]}} (--missing {quote_for_message(flag_value)}). "
                f"If it is a real value, set keep={name} (--keep)."
            )


def find_missing_codes(values: np.ndarray) -> list[float]:
    """The extreme `values` that are written like codes and lie far from all the others."""
    if not len(values) or not any(map(_is_code_like, (values.min(), values.max()))):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    for order in (slice(None, None, -1), slice(None)):
        ordered, ordered_counts = distinct[order], counts[order]
        for code_count in range(1, min(_MAX_CODES, len(distinct) - 2) + 1):
            if not _is_code_like(ordered[code_count - 1]):
                break
            codes, other_values = np.split(ordered, [code_count])
            if _is_outlying(
                codes, int(ordered_counts[:code_count].sum()), other_values, len(values)
            ):
                return sorted(codes.tolist())
    return []


def _is_code_like(value: float) -> bool:
    return bool(_CODE_PATTERN.fullmatch(format_number(float(value))))


def _is_outlying(
    codes: np.ndarray, code_row_count: int, other_values: np.ndarray, row_count: int
) -> bool:
    """Whether `codes`, which occur in `code_row_count` rows, are far from `other_values`.

    Both arrays are distinct and sorted, so that `codes[-1]` is adjacent to `other_values[0]`.
    """
    nearest, distance = codes[-1], abs(codes[-1] - other_values[0]) / np.ptp(other_values)
    magnitudes = np.abs(other_values[other_values != 0])
    if len(other_values) <= _MAX_PRICE_TIERS and np.diff(np.sort(other_values)).max() > 1:
        is_price = [bool(_PRICE_ENDING.fullmatch(format_number(x))) for x in magnitudes.tolist()]
        return bool(2 * sum(is_price) < len(is_price) and distance >= _MIN_OUTLIER_DISTANCE)
    is_short = np.abs(codes).max() < 10
    if code_row_count < (_MIN_SHORT_CODE_REPEATS if is_short else _MIN_REPEATS):
        return bool(distance >= _MIN_OUTLIER_DISTANCE)
    if is_short and codes[0] > 0:  # a count can reach 7, 8 or 9; a scale of 1 to 5 cannot
        return bool(9 in codes and distance >= 0.75 and abs(nearest - other_values[0]) >= 3)
    # If all other values are non-negative, a negative code is an outlier whatever their range.
    is_only_negative = nearest <= -7 and other_values.min() >= 0 and 2 * code_row_count < row_count
    return bool(is_only_negative or (distance > 1 and abs(nearest - other_values[0]) > 2))
