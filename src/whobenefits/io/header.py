"""Validation and normalisation of a table's column names."""

from collections.abc import Sequence
from typing import Any

from whobenefits.io.cells import quote_for_message
from whobenefits.io.limits import MAX_COLUMNS
from whobenefits.notices import InputError


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"The table has {column_count:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Keep the columns that the analysis needs."
        )


def normalize_column_names(header: Sequence[Any]) -> tuple[str, ...]:
    """Strip whitespace, reject duplicates, and name an unnamed third column `column_3`."""
    check_column_count(len(header))
    if not len(header):
        raise InputError("The table is empty: it has no columns.")
    stripped_names = ["" if name is None else str(name).strip() for name in header]
    column_numbers: dict[str, int] = {}
    for column_number, name in enumerate(stripped_names, start=1):
        if name in column_numbers:
            raise InputError(
                f"Duplicate column name {quote_for_message(name)}: columns {column_numbers[name]} "
                f"and {column_number} both have it. Rename or remove one."
            )
        if not name:
            name = f"column_{column_number}"
            while name in stripped_names:
                name += "_"
        column_numbers[name] = column_number
    return tuple(column_numbers)
