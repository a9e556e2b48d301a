"""Tables stored in or scanned by DuckDB, which spills to disk to bound its memory use."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import duckdb
import numpy as np

from whobenefits.io.cells import Cells, EncodedText, RowSelection, convert_array, quote_for_message
from whobenefits.io.limits import NUMERIC_MISSING_MARKERS
from whobenefits.io.notation import AMBIGUOUS_DECIMAL
from whobenefits.notices import InputError
from whobenefits.parallel import get_job_count

MEMORY_LIMIT_MB = 700
_MB_PER_COLUMN = 0.35  # DuckDB reserves buffers for each column, which it cannot spill
# Up to this row count, a query per text column costs more than a Python object per cell.
MAX_PYTHON_ENCODING_ROWS = 5_000
COLUMNS_PER_QUERY = 100
_EXACT_DIGITS = 15  # in a float64

_NUMPY_COMPATIBLE_TYPES = {"boolean", "float", "double", "date", "timestamp", "interval"} | {
    sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_path(path: Path) -> str:
    """A SQL literal for `path`, with DuckDB's glob characters * ? [ escaped."""
    return quote_literal("".join(f"[{c}]" if c in "*?[" else c for c in str(path.absolute())))


def increase_memory_limit(cursor: duckdb.DuckDBPyConnection, column_count: int) -> None:
    """Increase the memory limit if storing `column_count` columns requires it."""
    if column_count * _MB_PER_COLUMN > MEMORY_LIMIT_MB:
        cursor.execute(f"SET memory_limit = '{round(column_count * _MB_PER_COLUMN)}MB'")


class Workspace:
    """A private database with a temporary directory. It never installs or loads an extension."""

    def __init__(self) -> None:
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="whobenefits-")
        self.directory = Path(self._temporary_directory.name)
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "enable_external_file_cache": False,
                "memory_limit": f"{MEMORY_LIMIT_MB}MB",
                "temp_directory": str(self.directory / "spill"),
                "threads": get_job_count(),
            }
        )

    @contextmanager
    def open_cursor(self, error_prefix: str) -> Iterator[duckdb.DuckDBPyConnection]:
        """A cursor for one thread. DuckDB errors become InputErrors that start with the prefix."""
        try:
            with self.connection.cursor() as cursor:
                cursor.execute("SET enable_progress_bar = false")
                try:
                    yield cursor
                except BaseException:
                    cursor.interrupt()  # otherwise closing it would wait for the query to end
                    raise
        except (duckdb.Error, RuntimeError) as error:
            if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            if isinstance(error, RuntimeError):
                raise
            raise InputError(f"{error_prefix}: {str(error).splitlines()[0][:300]}") from None

    def close(self) -> None:
        self.connection.close()
        self._temporary_directory.cleanup()


@dataclass
class DatabaseStore:
    workspace: Workspace
    origin: str
    header: tuple[str, ...]  # the names exactly as the file has them
    names: tuple[str, ...]
    row_count: int
    # Returns SQL for the rows from start to stop, in order, as columns `row_index`, `c0`, `c1`...
    build_query: Callable[[int, int], str]
    notes: tuple[str, ...] = ()
    decimal: str | None = None
    separator: str | None = None
    categorical_names: tuple[str, ...] = ()
    variable_labels: dict[str, str] = field(default_factory=dict)
    parsed_characters: dict[str, str] = field(default_factory=dict)
    # Text columns that are known not to be plain numbers.
    _non_numeric_fields: set[str] = field(default_factory=set)

    @property
    def is_delimited(self) -> bool:
        return self.separator is not None

    def fetch_cells(
        self, selection: RowSelection, names: Sequence[str], text_names: Collection[str]
    ) -> dict[str, Cells]:
        fields = {name: f"c{index}" for index, name in enumerate(self.names)}
        text_fields = {fields[name] for name in text_names}
        cells: dict[str, Cells] = {}
        with self.workspace.open_cursor(
            f"{quote_for_message(self.origin)} cannot be read"
        ) as cursor:
            for start in range(0, len(names), COLUMNS_PER_QUERY):
                batch = [fields[name] for name in names[start : start + COLUMNS_PER_QUERY]]
                if isinstance(selection, slice):
                    row_count, relation = (
                        selection.stop - selection.start,
                        f"({self.build_query(selection.start, selection.stop)})",
                    )
                else:
                    row_count, relation = (
                        len(selection),
                        self._materialize_rows(cursor, selection, batch),
                    )
                cells |= self._fetch_batch(cursor, relation, row_count, batch, text_fields)
        return {name: cells[fields[name]] for name in names}

    def _materialize_rows(
        self, cursor: duckdb.DuckDBPyConnection, row_indices: np.ndarray, fields: list[str]
    ) -> str:
        cursor.register(
            "requested_rows", {"row_index": np.ascontiguousarray(row_indices, np.int64)}
        )
        cursor.execute(
            f"CREATE OR REPLACE TEMP TABLE selected_rows AS SELECT {', '.join(fields)} "
            f"FROM ({self.build_query(0, self.row_count)}) "
            "SEMI JOIN requested_rows USING (row_index) ORDER BY row_index"
        )
        return "selected_rows"

    def _fetch_batch(
        self,
        cursor: duckdb.DuckDBPyConnection,
        relation: str,
        row_count: int,
        fields: list[str],
        text_fields: set[str],
    ) -> dict[str, Cells]:
        def fetch_arrays(expressions: dict[str, str]) -> dict[str, np.ndarray]:
            if not expressions:
                return {}
            select_list = ", ".join(f"{sql} AS {name}" for name, sql in expressions.items())
            return cursor.execute(f"SELECT {select_list} FROM {relation}").fetchnumpy()

        sql_types = cursor.sql(f"SELECT {', '.join(fields)} FROM {relation}").types
        types = dict(zip(fields, sql_types, strict=True))
        typed_expressions = {f: sql for f in fields if (sql := _build_typed_sql(f, types[f]))}
        cells = {f: convert_array(array) for f, array in fetch_arrays(typed_expressions).items()}

        skipped_fields = {*typed_expressions, *text_fields, *self._non_numeric_fields}
        number_expressions = {
            f: _build_number_sql(f, self.decimal) for f in fields if f not in skipped_fields
        }
        for name, array in fetch_arrays(number_expressions).items():
            numbers = np.ma.filled(array, np.nan)
            if np.isposinf(numbers).any():
                self._non_numeric_fields.add(name)
                continue
            is_marker = np.isneginf(numbers)
            has_commas = self.decimal == "," and bool((numbers[~is_marker] % 1 > 0).any())
            if is_marker.any() or has_commas or not self.is_delimited:
                self.parsed_characters[self.names[int(name[1:])]] = ",-" if has_commas else "-."
            cells[name] = np.where(is_marker, np.nan, numbers) if is_marker.any() else numbers

        texts = {f: f"{f}::VARCHAR" for f in fields if f not in cells}
        if row_count <= MAX_PYTHON_ENCODING_ROWS:
            return cells | {f: convert_array(array) for f, array in fetch_arrays(texts).items()}
        distinct_counts = fetch_arrays(
            {f: f"approx_count_distinct({sql})" for f, sql in texts.items()}
        )
        for name, sql in texts.items():
            if distinct_counts[name][0] > row_count / 4:  # dictionary encoding would be slower
                cells[name] = convert_array(fetch_arrays({name: sql})[name])
                continue
            cursor.execute(
                f"CREATE OR REPLACE TEMP TYPE labels AS ENUM "
                f"(SELECT DISTINCT coalesce({sql}, '') FROM {relation})"
            )
            values = cursor.execute("SELECT enum_range(NULL::labels)").fetchall()[0][0]
            codes = fetch_arrays({name: f"coalesce(enum_code({sql}::labels)::INTEGER, -1)"})[name]
            cells[name] = EncodedText(codes, values)
        return cells

    def close(self) -> None:
        self.workspace.close()


def _build_typed_sql(name: str, sql_type: duckdb.sqltypes.DuckDBPyType) -> str | None:
    """SQL for a column that is not text, in a type that NumPy has."""
    if sql_type.id in _NUMPY_COMPATIBLE_TYPES or sql_type.id.startswith("timestamp"):
        return name
    # High-precision integer decimals are read as text, so that identifiers keep all their digits.
    if sql_type.id != "decimal":
        return None
    precision, scale = (value for _, value in sql_type.children)
    if cast(int, precision) <= _EXACT_DIGITS:
        return f"{name}::{'DOUBLE' if scale else 'BIGINT'}"
    return f"{name}::VARCHAR::DOUBLE" if scale else None


def _build_number_sql(name: str, decimal: str | None) -> str:
    """SQL that parses text in an unambiguous number notation.

    An empty cell gives NaN, a missing-value marker minus infinity, and any other text infinity.
    """
    text = f"trim({name}::VARCHAR)"
    mark = "," if decimal == "," else r"\."
    fraction = "" if decimal == AMBIGUOUS_DECIMAL else rf"({mark}\d+)?"
    pattern = rf" *-?(0|[1-9]\d{{0,14}}){fraction}([eE][-+]?\d+)? *"
    number = f"replace({text}, ',', '.')" if decimal == "," else f"{name}::VARCHAR"
    markers = ", ".join(map(quote_literal, NUMERIC_MISSING_MARKERS))
    return (
        f"CASE WHEN regexp_full_match({name}::VARCHAR, '{pattern}') THEN ({number})::DOUBLE "
        f"WHEN {name} IS NULL OR {text} = '' THEN 'nan'::DOUBLE "
        f"WHEN lower({text}) IN ({markers}) THEN '-inf'::DOUBLE "
        "ELSE 'inf'::DOUBLE END"
    )
