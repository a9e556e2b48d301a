"""Raw cell values, as stored before type inference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np

from whobenefits.io.notation import (
    MAX_SAFE_INTEGER,
    convert_to_days,
    format_date,
    format_number,
    widen_float32,
)
from whobenefits.notices import InputError


@dataclass(frozen=True, eq=False)
class EncodedText:
    """A dictionary-encoded text column, so that parsing runs once per distinct value."""

    codes: np.ndarray  # indices into `values`; -1 for an empty cell
    values: list[str]
    # Stata and SPSS: the code stored for each value label.
    stored_codes: list[str] | None = None
    # Where typed numbers are mixed with text: each value's number, or NaN if it is text.
    numbers: np.ndarray | None = None
    is_boolean: bool = False  # whether the values stand for typed true and false

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, selection: np.ndarray | slice) -> EncodedText:
        return replace(self, codes=self.codes[selection])

    def expand_to_rows(self, per_value: np.ndarray, fill_value: Any) -> np.ndarray:
        """Map an array with one entry per distinct value to one entry per row."""
        return np.append(per_value, np.array([fill_value], per_value.dtype))[self.codes]

    def drop_unused_values(self) -> tuple[EncodedText, np.ndarray]:
        """The column without its unused values, and the row count of each remaining value."""
        counts = np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]
        if counts.all():
            return self, counts
        used_indices = np.flatnonzero(counts)
        codes = self.expand_to_rows(np.cumsum(counts > 0, dtype=np.int32) - 1, -1)
        stored_codes = self.stored_codes and [self.stored_codes[i] for i in used_indices]
        numbers = None if self.numbers is None else self.numbers[used_indices]
        values = [self.values[i] for i in used_indices]
        return EncodedText(codes, values, stored_codes, numbers, self.is_boolean), counts[
            used_indices
        ]


# An array holds numbers (NaN for missing) or datetime64.
Cells = np.ndarray | EncodedText
RowSelection = np.ndarray | slice


def convert_objects(items: Sequence[Any]) -> Cells:
    """Convert Python objects to cells, preserving their type. None and NaN are empty cells.

    Numbers, dates and durations (in days) give an array. Any other mixture gives text, in which the
    numbers keep their values and are never parsed.
    """
    types = set(map(type, items)) - {type(None)}
    if types <= {str}:
        return encode_text(items) if types else np.full(len(items), np.nan)
    items = [None if _is_null(item) else item for item in items]
    types = set(map(type, items)) - {type(None)}
    is_missing = np.array([item is None for item in items], dtype=bool)
    if types and types <= {bool, np.bool_}:
        return apply_missing_mask(convert_array(np.array(items, dtype=bool)), is_missing)
    if all(map(_is_number_type, types)):
        if types == {np.float32}:
            return np.array(items, dtype=np.float32)
        integers = [i for i in items if isinstance(i, Integral | Decimal) and _is_integral(i)]
        if any(abs(int(item)) > MAX_SAFE_INTEGER for item in integers):
            return replace(encode_text(items), numbers=None)
        values = np.array(items, dtype=float)
        return values.astype(np.int64) if len(integers) == len(items) else values
    if all(issubclass(each, date) for each in types):
        return np.array([item and _convert_to_utc(item) for item in items], dtype="datetime64[us]")
    if all(issubclass(each, timedelta) for each in types):
        return np.array([None if i is None else i / timedelta(days=1) for i in items], dtype=float)
    return encode_text(items)


def encode_text(items: Iterable[Any]) -> EncodedText:
    """Python objects as text; None is an empty cell."""
    indices: dict[str | tuple[str, float] | None, int] = {None: -1}
    keys = (item if item is None or type(item) is str else _get_key(item) for item in items)
    codes = np.array([indices.setdefault(key, len(indices) - 1) for key in keys], np.int32)
    distinct = [key for key in indices if key is not None]
    values = [key if isinstance(key, str) else key[0] for key in distinct]
    numbers = np.array([np.nan if isinstance(key, str) else key[1] for key in distinct])
    return EncodedText(codes, values, numbers=None if np.isnan(numbers).all() else numbers)


def _get_key(item: Any) -> str | tuple[str, float] | None:
    """The text of `item` and, for a number that a float can hold, its value."""
    if _is_null(item):
        return None
    if isinstance(item, bool | np.bool_):
        return "true" if item else "false"
    if isinstance(item, timedelta):
        item = item / timedelta(days=1)
    if _is_number_type(type(item)):
        if (
            isinstance(item, Integral | Decimal)
            and _is_integral(item)
            and abs(int(item)) > MAX_SAFE_INTEGER
        ):
            return str(int(item))
        value = float(str(item) if isinstance(item, np.float32) else item)
        return format_number(value), value
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return (
        str(_convert_to_utc(item)).removesuffix(" 00:00:00")
        if isinstance(item, date)
        else str(item)
    )


def _is_null(item: Any) -> bool:
    """None, pandas.NA, or a value that differs from itself, as NaN and NaT do."""
    if item is None or type(item).__name__ == "NAType":
        return True
    return isinstance(item, Real | Decimal | date | np.generic) and bool(item != item)


def _is_number_type(item_type: type) -> bool:
    return issubclass(item_type, Real | Decimal) and not issubclass(
        item_type, bool | np.timedelta64
    )


def _is_integral(item: Any) -> bool:
    return not isinstance(item, Decimal) or (item.is_finite() and item == item.to_integral_value())


def _convert_to_utc(value: date) -> date:
    if isinstance(value, datetime) and value.tzinfo is not None:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def convert_array(array: np.ndarray) -> Cells:
    """Convert a one-dimensional array, which may be masked, to cells."""
    if isinstance(array, np.ma.MaskedArray):
        return apply_missing_mask(convert_array(array.data), np.ma.getmaskarray(array))
    kind = array.dtype.kind
    if kind == "b":
        return EncodedText(array.astype(np.int32), ["false", "true"], is_boolean=True)
    if kind in "fiuM":
        return array
    if kind == "m":
        return array / np.timedelta64(1, "D")
    return convert_objects(array.tolist())


def apply_missing_mask(cells: Cells, missing_mask: np.ndarray) -> Cells:
    if not missing_mask.any():
        return cells
    if isinstance(cells, np.ndarray) and has_unsafe_integers(cells[~missing_mask]):
        cells = convert_to_text(cells)
    if isinstance(cells, EncodedText):
        return replace(cells, codes=np.where(missing_mask, -1, cells.codes))
    return np.where(
        missing_mask, np.array("NaT", cells.dtype) if cells.dtype.kind == "M" else np.nan, cells
    )


def has_unsafe_integers(array: np.ndarray) -> bool:
    if array.dtype.kind not in "iu" or not len(array):
        return False
    return int(array.max()) > MAX_SAFE_INTEGER or int(array.min()) < -MAX_SAFE_INTEGER


def convert_to_text(cells: Cells) -> EncodedText:
    if isinstance(cells, EncodedText):
        return cells
    is_date = cells.dtype.kind == "M"
    values = convert_to_days(cells) if is_date else cells
    present_mask = ~np.isnan(values)
    distinct, inverse = np.unique(values[present_mask], return_inverse=True)
    codes = np.full(len(values), -1, np.int32)
    codes[present_mask] = inverse
    if distinct.dtype == np.float32:
        distinct = widen_float32(distinct)
    return EncodedText(
        codes, list(map(format_date if is_date else format_number, distinct.tolist()))
    )


def concatenate_cells(parts: Sequence[Cells]) -> Cells:
    """Concatenate consecutive parts of a column, which may have different dtypes."""
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    kinds = {array.dtype.kind for array in arrays}
    are_compatible = len(kinds) == 1 or not ("M" in kinds or any(map(has_unsafe_integers, arrays)))
    if len(arrays) == len(parts) and are_compatible:
        return np.concatenate(arrays) if arrays else np.empty(0)
    texts = list(map(convert_to_text, parts))
    merged = encode_text(value for part in texts for value in part.values)
    code_maps = np.split(merged.codes, np.cumsum([len(part.values) for part in texts])[:-1])
    codes = [
        part.expand_to_rows(code_map, -1) for part, code_map in zip(texts, code_maps, strict=True)
    ]
    numbers = np.full(len(merged.values), np.nan)
    for original, part, code_map in zip(parts, texts, code_maps, strict=True):
        if part.numbers is not None:
            numbers[code_map] = part.numbers
        elif isinstance(original, np.ndarray) and original.dtype.kind != "M":
            numbers[code_map] = [float(value) for value in part.values]
    is_boolean = all(part.is_boolean for part in texts if part.values)
    typed_numbers = None if np.isnan(numbers).all() else numbers
    return EncodedText(np.concatenate(codes), merged.values, None, typed_numbers, is_boolean)


def require_columns(required_names: Iterable[str], names: Sequence[str]) -> None:
    known_names = set(names)
    for name in required_names:
        if name not in known_names:
            names_by_lowercase = {other.lower(): other for other in names}
            suggestions = [
                names_by_lowercase[match]
                for match in get_close_matches(str(name).lower(), names_by_lowercase)
            ]
            hint = (
                f"Did you mean {' or '.join(map(quote_for_message, suggestions))}?"
                if suggestions
                else f"Its columns are {', '.join(map(quote_for_message, names[:30]))}"
                + (f" and {len(names) - 30:,} more." if len(names) > 30 else ".")
            )
            raise InputError(f"The table has no column {quote_for_message(str(name))}. {hint}")


def quote_for_message(text: str) -> str:
    """Quote user-supplied text for a message, truncating it and escaping control characters."""
    text = text if len(text) <= 100 else text[:97] + "..."
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in text) + '"'
