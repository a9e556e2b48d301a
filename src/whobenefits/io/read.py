"""The entry point for reading any supported table."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from whobenefits.io.cells import RowSelection, require_columns
from whobenefits.io.column_context import ColumnContext
from whobenefits.io.columns import Table
from whobenefits.io.memory import open_memory_store
from whobenefits.io.schema import Schema
from whobenefits.io.store import Store
from whobenefits.io.type_inference import infer_column
from whobenefits.notices import InputError
from whobenefits.options.read import DEFAULT_READ_OPTIONS, ReadOptions
lazy from whobenefits.io.files import open_file_store


def read_table(
    source: Any,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    columns: Sequence[str] | None = None,
    like: Schema | None = None,
) -> Table:
    """Read a table and infer its column types.

    Args:
        source: A path, "-" for standard input, a dataframe, a dict of columns or an array.
        options: How the cells are parsed.
        columns: Names of the columns to read. By default those of `like`, or else all.
        like: Schema of an earlier table, whose column kinds and label codes are reused. Unseen
            labels are appended, and an incompatible cell raises InputError.
    """
    if isinstance(source, Table) and not (like or options.named_columns or options.missing):
        if columns is None:
            return source
        require_columns(columns, list(source.columns))
        return source.select(columns)
    with closing(open_store(source, options)) as store:
        if not like:
            require_columns(options.named_columns, store.names)
        return read_typed_rows(store, slice(0, store.row_count), options, columns, like)


def open_store(source: Any, options: ReadOptions) -> Store:
    if isinstance(source, str | os.PathLike):
        return open_file_store(os.fspath(source), options)
    return open_memory_store(source)


def read_typed_rows(
    store: Store,
    selection: RowSelection,
    options: ReadOptions,
    columns: Sequence[str] | None,
    schema: Schema | None,
) -> Table:
    """Fetch the selected rows of `store` and convert them to typed columns."""
    if columns is None:
        columns = schema.names if schema else store.names
    names = list(dict.fromkeys(columns))
    require_columns(names, store.names)
    if store.categorical_names:
        options = replace(options, categorical=(*options.categorical, *store.categorical_names))
    row_indices = (
        np.arange(selection.start, selection.stop) if isinstance(selection, slice) else selection
    )
    column_schemas = schema.by_name if schema else {}
    contexts = [
        ColumnContext(
            name, options, column_schemas.get(name), store.decimal, row_indices, store.is_delimited
        )
        for name in names
    ]
    text_names = {context.name for context in contexts if context.is_categorical}
    cells = store.fetch_cells(selection, names, text_names)
    typed_columns = {
        context.name: infer_column(
            cells.pop(context.name),
            replace(context, parsed_characters=store.parsed_characters.get(context.name)),
        )
        for context in contexts
    }
    for name, column in typed_columns.items():
        if column.problem and name in column_schemas:
            raise InputError(column.problem)
    notes = (*store.notes, *(column.note for column in typed_columns.values() if column.note))
    return Table(typed_columns, len(row_indices), notes)
