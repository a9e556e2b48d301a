"""Typed columns and tables, the data model of the other packages."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Kind = Literal["number", "date", "category"]
# How the analysed table held a column, which decides the SQL that reads it:
#   integer, float, float32: typed numbers. A text file's plain numbers and empty cells count as
#       typed, as any database load types them. A float32 means its shortest decimal.
#   timestamp: typed dates or times, or a text file's ISO dates without a zone.
#   boolean: typed true and false.
#   text: anything that had to be parsed, markers such as NA among numbers included.
#   unknown: not recorded, as in a file of format 1.
Storage = Literal["integer", "float", "float32", "timestamp", "boolean", "text", "unknown"]

MISSING_CODE = -1
# No output names a level with fewer rows. Such levels are pooled under the last code and label.
MIN_ROWS_TO_NAME = 5
POOLED_LABEL = "(rare levels)"


def normalize_label(label: str) -> str:
    """The case-insensitive comparison key of a label: "Yes" and "yes " have the same key."""
    return normalize_exact_label(label.lower())


def get_key_function(labels: Iterable[str]) -> Callable[[str], str]:
    """The function that gives the comparison key in a column with these `labels`.

    The key is case-sensitive if two of `labels` differ only by case.
    """
    labels = set(map(normalize_exact_label, labels))
    return (
        normalize_exact_label if len(set(map(str.lower, labels))) < len(labels) else normalize_label
    )


def normalize_exact_label(label: str) -> str:
    key = label.strip()
    # Accented letters can be decomposed (macOS) or precomposed (Windows).
    return key if key.isascii() else unicodedata.normalize("NFC", key).replace("\u00a0", " ")


@dataclass(frozen=True)
class ValueProfile:
    """A summary of a numeric column's distribution, rounded so that it discloses no row."""

    low: float  # rounded outward
    high: float
    small_magnitude: float  # the 5th percentile of the absolute values that are not zero
    shares: tuple[tuple[float, float], ...] = ()  # each value and its share, if there are few


@dataclass(frozen=True, eq=False)
class Column:
    """One column, in the units and labels of the input.

    Numbers are float64 with NaN for missing. Dates are the same, in days since 1970-01-01.
    Categories are int32 indices into `labels`, with MISSING_CODE for missing. `labels` is sorted by
    comparison key, so the codes do not depend on row order or on the input format.
    """

    name: str
    kind: Kind
    values: np.ndarray
    labels: tuple[str, ...] = ()
    # Why the column cannot be analysed, such as invalid text among numbers. It is raised as an
    # InputError only if the column is used.
    problem: str | None = None
    # The raw values of each label: "Yes" and "yes ", or the stored code of a value label.
    spellings: tuple[tuple[str, ...], ...] = ()
    # The notation of numbers or dates parsed from text, if not "1.5" or "2024-01-31". `decimal` is
    # set whenever a cell has a unit or a thousands separator, as in "$5".
    decimal: str | None = None
    date_format: str | None = None
    # Missing-value markers in addition to the defaults.
    markers: tuple[str, ...] = ()
    # A note on how the column was parsed. `Table.notes` includes it.
    note: str | None = None
    storage: Storage = "unknown"
    # For parsed numbers or dates: their characters other than ASCII digits.
    characters: str = ""
    has_missing: bool = False  # in all rows that were read; `take` does not update it
    # Describes rare invalid text that was read as missing. It is an error except in a covariate.
    invalid_text_problem: str | None = None
    has_invalid_text: bool = False
    max_year: int | None = None  # the latest year that a two-digit year stands for, if given
    profile: ValueProfile | None = None
    unpooled_values: np.ndarray | None = None  # the codes before rare levels were pooled

    @property
    def missing(self) -> np.ndarray:
        return self.values == MISSING_CODE if self.kind == "category" else np.isnan(self.values)

    def take(self, selection: np.ndarray | slice) -> Column:
        unpooled = None if self.unpooled_values is None else self.unpooled_values[selection]
        return replace(self, values=self.values[selection], unpooled_values=unpooled)

    @property
    def group_values(self) -> np.ndarray:
        """Values that distinguish all levels, including the pooled rare ones."""
        return self.values if self.unpooled_values is None else self.unpooled_values

    @property
    def has_rare_levels(self) -> bool:
        return self.labels[-1:] == (POOLED_LABEL,)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by name, with notes on how they were read."""

    columns: dict[str, Column]
    row_count: int
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns.values())

    def select(self, names: Iterable[str]) -> Table:
        return replace(self, columns={name: self.columns[name] for name in names})

    def take(self, selection: np.ndarray) -> Table:
        """The rows selected by an index array or a boolean mask."""
        row_indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        columns = {name: column.take(row_indices) for name, column in self.columns.items()}
        return replace(self, columns=columns, row_count=len(row_indices))
