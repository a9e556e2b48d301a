"""Conversion of a result's tables to dataframes."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import narwhals as nw

from whobenefits.notices import InputError
from whobenefits.records.results import ResultRecord
from whobenefits.report.summary import build_summary

_LIBRARIES = ("pandas", "polars", "pyarrow")


def build_dataframe(result: ResultRecord, name: str | None = None, kind: str | None = None) -> Any:
    """Convert one table of a result to a dataframe.

    Args:
        result: Any result.
        name: The table's name. The default is the main table.
        kind: "pandas", "polars", "pyarrow", or "dict" for a list of values per column. The default
            is the library of the analysed table, or else the first of those that is installed.

    Returns:
        The table, with unrounded values on the outcome's own scale.
    """
    summary = build_summary(result)
    table = summary.main_table if name is None else summary.tables.get(name)
    if table is None:
        raise InputError(
            f"This result has no table {name!r}. Choose from: {', '.join(summary.tables)}."
        )
    if kind is None:
        preferred_libraries = filter(None, (result.about.table_kind, *_LIBRARIES))
        kind = next((library for library in preferred_libraries if find_spec(library)), "dict")
    column_names = dict.fromkeys(column for row in table.rows for column in row.values)
    columns = {column: [row.values.get(column) for row in table.rows] for column in column_names}
    if kind == "dict":
        return columns
    if kind not in _LIBRARIES:
        raise InputError(f'kind= must be "pandas", "polars", "pyarrow" or "dict", not {kind!r}.')
    if not find_spec(kind):
        raise InputError(f'{kind} is not installed. Run "pip install {kind}", or use kind="dict".')
    return nw.from_dict(columns, backend=import_module(kind)).to_native()
