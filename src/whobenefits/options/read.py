"""The options that control how a table is read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from whobenefits.notices import InputError
from whobenefits.options import syntax
from whobenefits.options.definition import Bounds, Option, Section
from whobenefits.options.study import ColumnNames
from whobenefits.options.validation import is_iterable, validate_fields

ALL_COLUMNS = "*"  # as a key of `missing`

MissingCodes = str | float | Collection[str | float]

_DETECTED = "If omitted, it is detected from the file."


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How a file is parsed. `missing` and the column lists are stored as tuples of strings."""

    sheet: Annotated[
        str | None,
        Option(
            Section.READING,
            syntax.TEXT,
            "A sheet of a workbook, or a file in a zip archive.",
            _DETECTED,
        ),
    ] = None
    separator: Annotated[
        str | None,
        Option(
            Section.READING,
            syntax.TEXT,
            'The field delimiter: one character, or "tab".',
            _DETECTED,
            metavar="CHAR",
        ),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        Option(Section.READING, syntax.TEXT, "The decimal mark.", _DETECTED, metavar="CHAR"),
    ] = None
    encoding: Annotated[
        str | None,
        Option(
            Section.READING,
            syntax.TEXT,
            'The text encoding, such as "cp1250" or "shift_jis".',
            _DETECTED,
        ),
    ] = None
    skip: Annotated[
        int | None,
        Option(
            Section.READING,
            syntax.INTEGER,
            "The number of rows above the header, blank ones included.",
            _DETECTED,
            metavar="ROWS",
            bounds=Bounds(0),
        ),
    ] = None
    date_format: Annotated[
        str | None,
        Option(
            Section.READING,
            syntax.TEXT,
            'The strptime pattern of dates, such as "%d/%m/%Y".',
            _DETECTED,
            metavar="PATTERN",
        ),
    ] = None
    max_year: Annotated[
        int | None,
        Option(
            Section.READING,
            syntax.INTEGER,
            "The latest year that a two-digit year can denote.",
            metavar="YEAR",
            bounds=Bounds(100, 9999),
        ),
    ] = None
    missing: Annotated[
        MissingCodes | Mapping[str, MissingCodes],
        Option(
            Section.READING,
            syntax.CODE_LIST,
            "Additional missing-value codes.",
            'A list applies to every column. A dict of lists, such as `{"age": [999]}`, applies '
            'by column, and its key `"*"` to every column.',
        ),
    ] = ()
    categorical: Annotated[
        ColumnNames,
        Option(
            Section.READING,
            syntax.COLUMN_LIST,
            "Columns whose numbers are category labels.",
            "One name or a list.",
        ),
    ] = ()
    case_sensitive: Annotated[
        ColumnNames,
        Option(
            Section.READING,
            syntax.COLUMN_LIST,
            "Columns whose labels are case-sensitive.",
            "One name or a list.",
        ),
    ] = ()

    def __post_init__(self) -> None:
        for name in ("missing", "categorical", "case_sensitive"):
            value = getattr(self, name)
            if name == "missing" and isinstance(value, Mapping):
                value = {str(key).strip(): _convert_to_strings(value[key]) for key in value}
            else:
                value = _convert_to_strings(value)
            object.__setattr__(self, name, value)
        validate_fields(self)
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and len(self.separator) != 1:
            raise InputError(f'separator= must be one character or "tab", not {self.separator!r}.')

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The columns that these options name, and that the table must therefore have."""
        keys = self.missing if isinstance(self.missing, Mapping) else ()
        coded_columns = (str(key) for key in keys if key != ALL_COLUMNS)
        return (*self.categorical, *self.case_sensitive, *coded_columns)

    def get_missing_codes(self, column: str) -> tuple[str, ...]:
        missing: Any = self.missing  # normalised by __post_init__
        if isinstance(missing, Mapping):
            return (*missing.get(ALL_COLUMNS, ()), *missing.get(column, ()))
        return missing


def _convert_to_strings(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(map(str, value if is_iterable(value) and not isinstance(value, str) else [value]))


DEFAULT_READ_OPTIONS = ReadOptions()
