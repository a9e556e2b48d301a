"""Conversion of text to numbers or dates, and detection of ambiguous notations."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whobenefits.io import notation
from whobenefits.io.cells import quote_for_message
from whobenefits.io.column_context import ColumnContext
from whobenefits.io.columns import Column

# A column such as "0, 1, 2, 3+" or "$5, $10" is categorical up to this many distinct values.
MAX_NUMERIC_LABELS = 12
_UNIT_OR_GROUPING = re.compile(r"[,\s'’$€£¥₹%]")
_WITH_NAMED_UNIT = re.compile(
    r"[\d.,]+ ?(kg|g|mg|mcg|lb|oz|cm|mm|m|km|in|ft|mi|ml|mg/dl|mmol/l|sec|min|hr|hour|day|week|"
    r"month|year|usd|eur|gbp|°[cf])s?",
    re.IGNORECASE,
)
# Identifiers are usually zero-padded. A smaller padded fraction suggests mistyped numbers.
_MIN_PADDED_SHARE = 0.05
_MIN_CODE_WIDTH = 4


def read_numbers(strings: list[str], counts: np.ndarray, context: ColumnContext) -> Column | None:
    """Parse each distinct text as a number. Returns None if the texts are identifiers."""
    if not context.schema and any(map(notation.is_code, strings)):
        return None
    has_unit_or_grouping, raw_strings = any(map(_UNIT_OR_GROUPING.search, strings)), strings
    if context.schema or np.count_nonzero(counts) > MAX_NUMERIC_LABELS:
        strings = list(map(notation.strip_unit, strings))
    decimal = context.options.decimal or notation.infer_decimal_mark(strings) or context.decimal
    values = notation.parse_numbers(strings, decimal or ".")
    problem = _find_mixed_units(raw_strings, values, context.name) if has_unit_or_grouping else None
    if not decimal:
        marks = {",", "."} if context.file_decimal == notation.AMBIGUOUS_DECIMAL else {","}
        ambiguous_strings = (
            text
            for text, value in zip(strings, values, strict=True)
            if marks & {*text} and not math.isnan(value)
        )
        if example := next(ambiguous_strings, None):
            problem = (
                f"Column {quote_for_message(context.name)} has numbers such as "
                f"{quote_for_message(example)}, whose mark could be a decimal or a thousands "
                'separator. Set `decimal` to "." or ",".'
            )
    recorded_decimal = (decimal or ".") if has_unit_or_grouping else None
    return Column(context.name, "number", values, problem=problem, decimal=recorded_decimal)


def read_dates(strings: list[str], counts: np.ndarray, context: ColumnContext) -> Column | None:
    """Parse each distinct text as a date. Returns None if none has the shape of a date."""
    explicit_format = context.options.date_format or (context.schema and context.schema.date_format)
    if not (explicit_format or context.schema or any(map(notation.DATE_SHAPE.match, strings))):
        return None
    if not (context.schema or any(strings)):
        return None
    formats: Sequence[str | None] = (
        [explicit_format] if explicit_format else notation.find_candidate_formats(sorted(strings))
    )
    candidates = [
        (pattern, notation.parse_dates(strings, pattern)) for pattern in formats or [None]
    ]
    min_failure_count = min(counts[np.isnan(days)].sum() for _, days in candidates)
    best_candidates = [
        (pattern, days)
        for pattern, days in candidates
        if counts[np.isnan(days)].sum() == min_failure_count
    ]
    date_format, days = best_candidates[0]
    if explicit_format and not context.schema and np.isnan(days).all():
        # `date_format` applies to another column, so infer the format of this one.
        options = replace(context.options, date_format=None)
        return read_dates(strings, counts, replace(context, options=options))
    problem = None
    for other_format, other_days in best_candidates[1:]:
        is_different = np.nan_to_num(days) != np.nan_to_num(other_days)
        if is_different.any():
            problem = (
                f"Column {quote_for_message(context.name)} has dates such as "
                f"{quote_for_message(strings[np.argmax(is_different)])}, which could be day first "
                f'or month first. Set `date_format` to "{date_format}" or "{other_format}".'
            )
    column = Column(context.name, "date", days, problem=problem, date_format=date_format)
    return _resolve_century(column, strings, context) if "%y" in (date_format or "") else column


def _resolve_century(column: Column, strings: list[str], context: ColumnContext) -> Column:
    """Resolve two-digit years by `max_year`, or as strptime does unless a date is in the future."""
    schema = context.schema
    max_year = context.options.max_year or (schema.max_year if schema else None)
    has_two_digit_year = np.array(
        [not notation.ISO_SHAPE.match(string) for string in strings], dtype=bool
    )
    has_two_digit_year &= ~np.isnan(column.values)
    if max_year:
        days = column.values.copy()
        days[has_two_digit_year] = [
            notation.move_to_century(day, max_year) for day in days[has_two_digit_year].tolist()
        ]
        return replace(column, values=days, max_year=max_year)
    is_future = has_two_digit_year & (column.values > time.time() / notation.SECONDS_PER_DAY + 1)
    if not is_future.any():
        return column
    index = int(np.argmax(np.where(is_future, column.values, -np.inf)))
    problem = (
        f"Column {quote_for_message(column.name)} has two-digit years, and "
        f"{quote_for_message(strings[index])} would be in the future "
        f"({notation.format_date(column.values[index])}), so its century is unclear. Write "
        "four-digit years, or set `max_year` to the latest year that the column can hold."
    )
    return replace(column, problem=column.problem or problem)


def _find_mixed_units(strings: list[str], values: np.ndarray, name: str) -> str | None:
    """A number without a unit is compatible with one currency, but with "%" only if it is 0."""
    examples = {
        notation.get_unit(string): string
        for string, value in zip(strings, values.tolist(), strict=True)
        if value and not math.isnan(value)
    }
    if "%" not in examples:
        examples.pop("", None)
    return _describe_mixed_units(name, list(examples.values()))


def _describe_mixed_units(name: str, examples: list[str]) -> str | None:
    if len(examples) < 2:
        return None
    return (
        f"Column {quote_for_message(name)} mixes units, as in {quote_for_message(examples[0])} and "
        f"{quote_for_message(examples[1])}. Convert it to one unit, or list the column in "
        "`categorical`."
    )


def find_ambiguous_labels(
    strings: list[str], counts: np.ndarray, context: ColumnContext
) -> str | None:
    """The problem to report if a column inferred as categorical may be numeric, or None."""
    strings, counts = [string for string in strings if string], counts[counts > 0]
    if len(strings) <= MAX_NUMERIC_LABELS or not all(
        string[0].isdigit() or string[0] in "-." for string in strings
    ):
        return None
    matches = list(map(_WITH_NAMED_UNIT.fullmatch, strings))
    if all(matches):
        examples = {match[1].lower(): match[0] for match in matches if match}
        return _describe_mixed_units(context.name, list(examples.values()))
    is_padded = np.array([string[0] == "0" and notation.is_code(string) for string in strings])
    widths = set(map(len, strings))
    is_code = len(widths) == 1 and min(widths) >= _MIN_CODE_WIDTH
    if is_code or not 0 < counts @ is_padded < _MIN_PADDED_SHARE * counts.sum():
        return None
    if np.isnan(notation.parse_numbers(strings, context.decimal or ".")).any():
        return None
    return (
        f"Column {quote_for_message(context.name)} contains plain numbers, but also "
        f"{quote_for_message(strings[int(is_padded.argmax())])}, whose leading zero marks a code. "
        "Remove the zero, or list the column in `categorical`."
    )
