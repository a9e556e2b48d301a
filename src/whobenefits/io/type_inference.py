"""Inference of a column's kind (number, date or category), and conversion to that kind.

Typed cells keep their type and value. Only text is parsed.
"""

import math
import re
from dataclasses import replace
from itertools import compress

import numpy as np

from whobenefits.io import notation
from whobenefits.io.categories import read_categories
from whobenefits.io.cells import (
    Cells,
    EncodedText,
    convert_to_text,
    has_unsafe_integers,
    quote_for_message,
)
from whobenefits.io.column_context import ColumnContext
from whobenefits.io.columns import Column, Storage, get_key_function, normalize_label
from whobenefits.io.drift import build_profile
from whobenefits.io.limits import MISSING_MARKERS, NUMERIC_MISSING_MARKERS
from whobenefits.io.quantities import (
    MAX_NUMERIC_LABELS,
    find_ambiguous_labels,
    read_dates,
    read_numbers,
)

# Invalid text this rare has a negligible effect on estimates, so a covariate reads it as missing.
MIN_CELLS_PER_INVALID_CELL = 5_000
_OPEN_INTERVAL = re.compile(r"\d+ ?(\+|or more)|[<>≤≥]=? ?\d+")
_PLAIN_TEXT = {
    "number": re.compile(r"([-+]?[0-9.]+([eE][-+]?[0-9]+)?)?"),
    "date": re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2}( [0-9:.]+)?)?"),
}


def infer_column(cells: Cells, context: ColumnContext) -> Column:
    if isinstance(cells, EncodedText):
        column = _infer_from_text(cells, context)
    elif context.is_categorical or (not context.schema and has_unsafe_integers(cells)):
        column = read_categories(*convert_to_text(cells).drop_unused_values(), context)
    else:
        column = _infer_from_array(cells, context)
    column = replace(column, markers=context.markers)
    if column.kind == "number":
        column = _validate_numbers(column, context)
    if context.schema:
        return column
    notes = [column.note, _describe_masked_cells(cells, column, context)]
    if get_key_function(column.labels) is not normalize_label:
        notes.append(
            f"Labels of {quote_for_message(column.name)} that differ only by case were kept apart."
        )
    if column.kind == "number" and context.parsed_characters is not None:
        decimal = "," if "," in context.parsed_characters else None
        column = replace(column, characters=context.parsed_characters, decimal=decimal)
    return replace(
        column,
        note=" ".join(filter(None, notes)) or None,
        storage=_get_storage(cells, column, context),
        has_missing=bool(column.missing.any()),
        profile=build_profile(column.values) if column.kind == "number" else None,
    )


def _get_storage(cells: Cells, column: Column, context: ColumnContext) -> Storage:
    if not isinstance(cells, EncodedText):
        if context.parsed_characters is not None:
            return "text"
        if cells.dtype.kind == "M":
            return "timestamp"
        if context.is_delimited:
            return "float" if (cells[np.isfinite(cells)] % 1).any() else "integer"
        if cells.dtype == np.float32:
            return "float32"
        return "float" if cells.dtype.kind == "f" else "integer"
    if cells.is_boolean:
        return "boolean"
    pattern = _PLAIN_TEXT.get(column.kind)
    is_typed_on_load = (
        pattern and context.is_delimited and not (column.decimal or column.date_format)
    )
    if (
        pattern
        and is_typed_on_load
        and all(v != "." and pattern.fullmatch(v) for v in cells.values)
    ):
        return "timestamp" if column.kind == "date" else "float"
    return "text"


def _describe_masked_cells(cells: Cells, column: Column, context: ColumnContext) -> str | None:
    """A note on the number of cells that the `missing` option set to missing."""
    if not context.markers:
        return None
    if isinstance(cells, EncodedText):
        default_markers = MISSING_MARKERS if column.kind == "category" else NUMERIC_MISSING_MARKERS
        is_default_marker = np.array(
            [normalize_label(value) in default_markers for value in cells.values], dtype=bool
        )
        was_missing = cells.expand_to_rows(is_default_marker, True)
    else:
        was_missing = np.isnan(cells)
    count = np.count_nonzero(column.missing & ~was_missing)
    if not count:
        return None
    return (
        f"`missing` blanked {count:,} of {len(cells):,} cells in {quote_for_message(column.name)}."
    )


def _infer_from_array(cells: np.ndarray, context: ColumnContext) -> Column:
    is_date = cells.dtype.kind == "M"
    if is_date:
        values = notation.convert_to_days(cells)
    else:
        values = notation.widen_float32(cells) if cells.dtype == np.float32 else cells.astype(float)
    column = Column(context.name, "date" if is_date else "number", values)
    if context.schema and context.schema.kind != column.kind:
        if context.schema.kind == "date" and context.schema.date_format:
            return _infer_from_text(convert_to_text(cells), context)
        problem = (
            f"Column {quote_for_message(context.name)} contains {column.kind}s, but contained "
            f"{context.schema.kind}s in the table that was analysed. Convert it to "
            f"{context.schema.kind}s."
        )
        is_empty = column.missing.all()
        return replace(column, kind=context.schema.kind, problem=None if is_empty else problem)
    if not is_date and context.options.date_format and _is_integer_date_column(values, context):
        return _infer_from_text(convert_to_text(cells), context)
    return column


def _is_integer_date_column(values: np.ndarray, context: ColumnContext) -> bool:
    """Whether `values` are integers such as 20240131 that match the `date_format` option."""
    present = values[~np.isnan(values)]
    if context.schema or not len(present) or present.min() < 10_000_000:
        return False
    return all(
        not math.isnan(notation.parse_date(notation.format_number(v), context.options.date_format))
        for v in np.unique(present).tolist()
    )


def _validate_numbers(column: Column, context: ColumnContext) -> Column:
    if context.markers:  # so that "-99" also covers -99.0
        codes = notation.parse_numbers(context.markers, ".")
        column = replace(
            column, values=np.where(np.isin(column.values, codes), np.nan, column.values)
        )
    is_infinite = np.isinf(column.values)
    if column.problem or not is_infinite.any():
        return column
    problem = (
        f"Column {quote_for_message(column.name)} has infinite values ({is_infinite.sum():,}, the "
        f"first in {context.format_first_row(is_infinite)}). Correct them, or set `missing` to "
        f'"{column.values[is_infinite][0]}" to read them as missing.'
    )
    return replace(column, problem=problem)


def _infer_from_text(texts: EncodedText, context: ColumnContext) -> Column:
    texts, counts = texts.drop_unused_values()
    if context.is_categorical or (texts.stored_codes and not context.schema):
        return read_categories(texts, counts, context)
    markers = {*NUMERIC_MISSING_MARKERS, *context.markers}
    strings = [value.strip() for value in texts.stored_codes or texts.values]
    strings = ["" if string.lower() in markers else string for string in strings]
    non_missing_counts = counts * np.array([string != "" for string in strings], dtype=bool)
    if not context.schema and _is_mostly_alphabetic(strings, non_missing_counts):
        return read_categories(texts, counts, context)
    numbers = np.full(len(strings), np.nan) if texts.numbers is None else texts.numbers
    if texts.stored_codes:
        numbers = notation.parse_numbers(strings, ".")
    elif texts.is_boolean and context.schema and context.schema.kind == "number":
        numbers = np.array([string == "true" for string in strings], dtype=float)
    untyped_strings = [
        string if math.isnan(number) else ""
        for string, number in zip(strings, numbers.tolist(), strict=True)
    ]
    for kind in [context.schema.kind] if context.schema else ["date", "number"]:
        if kind == "date":
            candidate = read_dates(strings, non_missing_counts, context)
        elif candidate := read_numbers(untyped_strings, non_missing_counts, context):
            candidate = replace(
                candidate, values=np.where(np.isnan(numbers), candidate.values, numbers)
            )
        if candidate is None:
            continue
        is_invalid = np.isnan(candidate.values) & (non_missing_counts > 0)
        if context.schema or _is_invalid_text_rare(strings, is_invalid, non_missing_counts):
            parsed_text = "".join(compress(strings, ~np.isnan(candidate.values)))
            characters = "".join(sorted(set(parsed_text) - set("0123456789")))
            column = replace(
                candidate,
                values=texts.expand_to_rows(candidate.values, np.nan),
                characters=characters,
            )
            if is_invalid.any():
                return _record_invalid_text(column, texts, is_invalid, context)
            return column
    column = read_categories(texts, counts, context)
    return replace(
        column,
        problem=column.problem or find_ambiguous_labels(strings, non_missing_counts, context),
    )


def _is_mostly_alphabetic(strings: list[str], counts: np.ndarray) -> bool:
    """A fast check that avoids parsing every value of most text columns."""
    is_alphabetic = [
        s[:1].isalpha() and not notation.DATE_SHAPE.match(s) and s != "inf" for s in strings
    ]
    return len(strings) > 1_000 and not _is_invalid_text_rare(
        strings, np.array(is_alphabetic), counts
    )


def _is_invalid_text_rare(strings: list[str], is_invalid: np.ndarray, counts: np.ndarray) -> bool:
    """Whether unparsable values are rare enough to be errors, not a sign of a categorical."""
    invalid_count, cell_count = counts[is_invalid].sum(), counts.sum()
    parsed_value_count = np.count_nonzero(counts[~is_invalid])
    interval_matches = (
        _OPEN_INTERVAL.fullmatch(strings[index]) for index in np.flatnonzero(is_invalid)
    )
    if invalid_count and parsed_value_count <= MAX_NUMERIC_LABELS and all(interval_matches):
        return False
    return bool(
        invalid_count <= 0.1 * cell_count
        or (invalid_count <= 2 and 2 * invalid_count < cell_count)
        or parsed_value_count > max(MAX_NUMERIC_LABELS, is_invalid.sum())
    )


def _record_invalid_text(
    column: Column, texts: EncodedText, is_invalid: np.ndarray, context: ColumnContext
) -> Column:
    row_mask = texts.expand_to_rows(is_invalid, False)
    kind, value = column.kind, quote_for_message(texts.values[texts.codes[np.argmax(row_mask)]])
    invalid_count = row_mask.sum()
    others = f", and {invalid_count - 1:,} more cells are not {kind}s" if invalid_count > 1 else ""
    description = (
        f"Column {quote_for_message(column.name)} contains {kind}s, but "
        f"{context.format_first_row(row_mask)} has {value}{others}."
    )
    advice = f" Correct it, or set `missing` to {value} to read it as missing"
    if kind == "date":
        advice += ", or set `date_format`"
    elif not context.schema:
        advice += ", or list the column in `categorical`"
    problem = f"{description}{advice}."
    # Text with a digit, such as ">1000", may be an extreme value and not a typing error.
    has_digits = any(map(str.isdigit, "".join(compress(texts.values, is_invalid))))
    if context.schema:
        is_tolerated = context.schema.has_invalid_text
    else:
        is_tolerated = bool(invalid_count * MIN_CELLS_PER_INVALID_CELL <= len(row_mask))
    if has_digits or not is_tolerated:
        return replace(column, problem=column.problem or problem)
    note = (
        f"Words among the {kind}s of {quote_for_message(column.name)} are read as missing "
        f"({invalid_count:,}, the first in {context.format_first_row(row_mask)})."
    )
    return replace(column, invalid_text_problem=problem, has_invalid_text=True, note=note)
