"""Export of a table's original cells and new columns, written by DuckDB in one streaming pass."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from whobenefits.io.cells import Cells, EncodedText, quote_for_message
from whobenefits.io.database import DatabaseStore, Workspace, quote_identifier, quote_literal
from whobenefits.io.excel import WorkbookStore
from whobenefits.io.memory import MemoryStore, PandasFrame
from whobenefits.io.notation import MAX_SAFE_INTEGER
from whobenefits.io.store import PartitionedStore, Store
from whobenefits.notices import InputError

_FORMULA_PREFIXES = "=+-@\t\r"


@dataclass(frozen=True)
class OutputFormat:
    separator: str | None  # None for Parquet
    is_gzipped: bool = False


def get_output_format(path: Path) -> OutputFormat:
    name = path.name.lower()
    separators = {".csv": ",", ".tsv": "\t"}
    if name.endswith(".parquet"):
        return OutputFormat(None)
    if separator := separators.get(Path(name.removesuffix(".gz")).suffix):
        return OutputFormat(separator, name.endswith(".gz"))
    raise InputError(
        f"{quote_for_message(str(path))} cannot be written. Use the extension .csv, .tsv, .csv.gz "
        "or .parquet."
    )


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + text if text.lstrip(" ").startswith(tuple(_FORMULA_PREFIXES)) else text


class Export:
    """Collects new columns chunk by chunk, then writes them after the columns of `store`."""

    def __init__(
        self, store: Store, file_format: OutputFormat, output_path: str | os.PathLike[str]
    ) -> None:
        self.store, self.names, self.file_format = store, store.names, file_format
        self.workspace = store.workspace if isinstance(store, DatabaseStore) else Workspace()
        self.error_prefix = f"{quote_for_message(os.fspath(output_path))} cannot be written"
        self.added_names: list[str] = []
        self.has_added_table = False

    def append_chunk(self, columns: Mapping[str, np.ndarray]) -> None:
        existing_names = {name.lower() for name in self.names}
        for name in columns:
            if name.lower() in existing_names:
                raise InputError(
                    f"The table already has a column {quote_for_message(name)}, which would be "
                    "added. Rename or remove it."
                )
        self.added_names = list(columns)
        arrays = {f"a{index}": values for index, values in enumerate(columns.values())}
        with self.workspace.open_cursor(self.error_prefix) as cursor:
            _insert_batch(cursor, "added", arrays, create=not self.has_added_table)
        self.has_added_table = True

    def write(self, path: Path) -> None:
        store = self.store
        with self.workspace.open_cursor(self.error_prefix) as cursor:
            input_query = self._build_input_query(cursor)
            header = (
                store.header if isinstance(store, DatabaseStore | WorkbookStore) else self.names
            )
            input_fields = [f"c{index}" for index in range(len(header))]
            added_fields = [f"a{index}" for index in range(len(self.added_names))]
            tables = f"({input_query}) POSITIONAL JOIN added"
            if self.file_format.separator is None:
                names = map(quote_identifier, [*self.names, *self.added_names])
                expressions = (
                    f"{f} AS {name}"
                    for f, name in zip(input_fields + added_fields, names, strict=True)
                )
                query, settings = f"SELECT {', '.join(expressions)} FROM {tables}", "FORMAT parquet"
            else:
                separator, decimal = self._choose_dialect(self.file_format.separator)
                added_types = cursor.sql("FROM added").types
                input_types = cursor.sql(
                    f"SELECT {', '.join(input_fields)} FROM ({input_query})"
                ).types
                cells = [
                    _build_input_text_sql(f, t.id)
                    for f, t in zip(input_fields, input_types, strict=True)
                ]
                cells += [
                    _build_added_text_sql(f, t.id, decimal)
                    for f, t in zip(added_fields, added_types, strict=True)
                ]
                # The header is written as a row, because DuckDB would rename "" or "Age" and "age".
                header_row = [*header, *map(escape_formula, self.added_names)]
                query = (
                    f"SELECT {', '.join(quote_literal(t) if t else 'NULL' for t in header_row)} "
                    f"UNION ALL SELECT {', '.join(cells)} FROM {tables}"
                )
                settings = (
                    f"FORMAT csv, HEADER false, DELIMITER {quote_literal(separator)}, "
                    f"COMPRESSION {'gzip' if self.file_format.is_gzipped else 'none'}"
                )
            cursor.execute(
                f"COPY ({query}) TO {quote_literal(str(path))} ({settings}, USE_TMP_FILE false)"
            )

    def _choose_dialect(self, separator: str) -> tuple[str, str | None]:
        """The separator and decimal mark. A CSV keeps the input's, so the same program opens it."""
        if not isinstance(self.store, DatabaseStore):
            return separator, None
        if separator == "," and self.store.separator and self.store.separator in (";", "|"):
            separator = self.store.separator
        return separator, self.store.decimal

    def _build_input_query(self, cursor: duckdb.DuckDBPyConnection) -> str:
        """SQL for the input's cells, as columns c0, c1..."""
        if isinstance(self.store, DatabaseStore):
            return self.store.build_query(0, self.store.row_count)
        fields = [f"c{index}" for index in range(len(self.names))]
        if isinstance(self.store, WorkbookStore):
            columns = dict(zip(fields, self.store.verbatim_columns, strict=True))
            arrays = {field: _convert_to_array(cells) for field, cells in columns.items()}
            _insert_batch(cursor, "input_rows", arrays, create=True)
            casts = (f"{f}::{_choose_sql_type(cells)} AS {f}" for f, cells in columns.items())
            return f"SELECT {', '.join(casts)} FROM input_rows"
        for index, batch in enumerate(self._iterate_batches(fields)):
            _insert_batch(cursor, "input_rows", batch, create=index == 0)
        return f"FROM input_rows AS t({', '.join(fields)})"

    def _iterate_batches(self, fields: list[str]) -> Iterator[Any]:
        store = self.store
        if isinstance(store, PartitionedStore):
            yield from store.iterate_partitions()
        elif isinstance(store, MemoryStore) and store.get_original:
            yield store.get_original()
        else:
            cells = store.fetch_cells(slice(0, store.row_count), self.names, ())
            yield {
                f: _convert_to_array(cells[name])
                for f, name in zip(fields, self.names, strict=True)
            }

    def close(self) -> None:
        if not isinstance(self.store, DatabaseStore):
            self.workspace.close()


def _convert_to_array(cells: Cells) -> np.ndarray:
    if isinstance(cells, EncodedText):
        return cells.expand_to_rows(np.array(cells.values, dtype=object), None)
    return cells.astype("datetime64[us]") if cells.dtype.kind == "M" else cells


def _choose_sql_type(cells: Cells) -> str:
    """The narrowest type that holds a workbook's column, which has no declared type."""
    if isinstance(cells, EncodedText):
        return "BOOLEAN" if cells.is_boolean else "VARCHAR"
    values = cells[~np.isnan(cells)]
    if cells.dtype.kind == "M":
        return "DATE" if (values == values.astype("datetime64[D]")).all() else "TIMESTAMP"
    is_integral = (values == np.round(values)) & (np.abs(values) <= MAX_SAFE_INTEGER)
    return "BIGINT" if is_integral.all() else "DOUBLE"


def _insert_batch(cursor: duckdb.DuckDBPyConnection, table: str, batch: Any, create: bool) -> None:
    expressions = "*"
    if isinstance(batch, dict):
        # Without the cast, DuckDB would infer the type of a text column from this batch alone.
        batch = {name: np.ascontiguousarray(array) for name, array in batch.items()}
        expressions = ", ".join(
            f"{name}::VARCHAR AS {name}" if array.dtype.kind in "OU" else name
            for name, array in batch.items()
        )
        cursor.register("batch", batch)
    elif isinstance(batch, PandasFrame):
        cursor.register("batch", batch)
    else:
        cursor.register("batch", batch.__arrow_c_stream__())
    statement = f"CREATE OR REPLACE TABLE {table} AS" if create else f"INSERT INTO {table}"
    cursor.execute(f"{statement} SELECT {expressions} FROM batch")
    cursor.unregister("batch")


def _build_input_text_sql(field: str, type_id: str) -> str:
    # Stata, SPSS and pandas store integers as doubles; an identifier must not gain a ".0".
    if type_id == "double":
        return rf"regexp_replace({field}::VARCHAR, '\.0$', '')"
    return f"{field}::VARCHAR"


def _build_added_text_sql(field: str, type_id: str, decimal: str | None) -> str:
    if type_id == "varchar":
        starts = ", ".join(map(quote_literal, _FORMULA_PREFIXES))
        return f"CASE WHEN ltrim({field})[1] IN ({starts}) THEN '''' || {field} ELSE {field} END"
    if type_id in ("double", "float") and decimal == ",":
        return f"replace({field}::VARCHAR, '.', ',')"
    return f"{field}::VARCHAR"
