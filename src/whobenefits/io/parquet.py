"""A Parquet file, or a directory of them, scanned without copying."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import duckdb

from whobenefits.io.arrow_schema import ArrowField, parse_arrow_schema
from whobenefits.io.cells import quote_for_message
from whobenefits.io.database import DatabaseStore, Workspace, quote_literal, quote_path
from whobenefits.io.header import normalize_column_names
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions

# The names under which pyarrow and Dask store an index level that has no name of its own.
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_UNITS_PER_DAY = {
    "D": 1,
    "h": 24,
    "min": 1_440,
    "s": 86_400,
    "ms": 86_400 * 10**3,
    "us": 86_400 * 10**6,
    "ns": 86_400 * 10**9,
}
# Period frequencies as pandas named them before version 2.2.
_LEGACY_UNITS = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


@dataclass(frozen=True)
class ParquetPart:
    file: Path
    start: int
    stop: int
    fields: tuple[str, ...]  # SQL for each column, in terms of the stored columns s0, s1...
    stored_count: int


@dataclass(frozen=True)
class ParquetLayout:
    """The row range of each file. It contains no data, so it is cheap to send to a worker."""

    header: tuple[str, ...]
    parts: tuple[ParquetPart, ...]
    categorical_names: tuple[str, ...] = ()

    def select_parts(self, start: int, stop: int) -> ParquetLayout:
        parts = tuple(part for part in self.parts if part.start < stop and part.stop > start)
        return replace(self, parts=parts or self.parts[:1])

    def __call__(self, start: int, stop: int) -> str:
        """The `build_query` of a DatabaseStore."""
        return " UNION ALL ".join(
            f"SELECT file_row_number + {part.start} AS row_index, "
            + ", ".join(f"{sql} AS c{index}" for index, sql in enumerate(part.fields))
            # The aliases keep a stored column from shadowing the virtual `file_row_number`.
            + f" FROM {_build_scan_sql(part.file)}"
            + f" AS stored({', '.join(f's{index}' for index in range(part.stored_count))})"
            + f" WHERE file_row_number >= {start - part.start}"
            + f" AND file_row_number < {stop - part.start}"
            for part in self.select_parts(start, stop).parts
        )

    def open_store(self, workspace: Workspace, origin: str, decimal: str | None) -> DatabaseStore:
        names, row_count = normalize_column_names(self.header), self.parts[-1].stop
        return DatabaseStore(
            workspace,
            origin,
            self.header,
            names,
            row_count,
            self,
            (),
            decimal,
            categorical_names=self.categorical_names,
        )


def _build_scan_sql(file: Path) -> str:
    return f"read_parquet({quote_path(file)}, hive_partitioning = false)"


def list_parquet_files(path: Path) -> list[Path]:
    """The Parquet files at `path` in natural sort order: part.2 before part.10."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in (".parquet", ".parq", ".pq")
        and file.is_file()
        and not any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(
            f"The directory {quote_for_message(str(path))} contains no Parquet file. Pass the path "
            "of a file in it."
        )
    return sorted(files, key=lambda f: re.sub(r"\d+", lambda m: m[0].zfill(30), str(f)))


def _parse_partition_columns(file: Path, root: Path) -> dict[str, str]:
    """SQL for the Hive partition columns, from directories named like `arm=drug`."""
    pairs = (part.split("=", 1) for part in file.relative_to(root).parts[:-1] if "=" in part)
    return {
        unquote(name): "NULL"
        if value == "__HIVE_DEFAULT_PARTITION__"
        else quote_literal(unquote(value))
        for name, value in pairs
    }


@dataclass(frozen=True)
class FileSchema:
    file: Path
    row_count: int
    stored_count: int
    fields: dict[str, str]  # SQL for each column, by name
    range_index: dict[str, str]  # the same for a named RangeIndex, which is only in the metadata
    categorical: set[str]


def read_file_schema(cursor: duckdb.DuckDBPyConnection, file: Path) -> FileSchema:
    """The columns of one file, with the types that its Arrow and pandas metadata give them."""
    path = quote_path(file)
    row_count = cursor.execute(f"SELECT count(*) FROM {_build_scan_sql(file)}").fetchall()[0][0]
    metadata = dict(
        cursor.execute(f"SELECT key, value FROM parquet_kv_metadata({path})").fetchall()
    )
    names = _read_stored_names(cursor, path)
    normalize_column_names(names)
    types = cursor.sql(f"FROM {_build_scan_sql(file)}").types
    try:
        encoded = metadata.get(b"ARROW:schema")
        arrow_fields = parse_arrow_schema(encoded) if encoded else {}
        pandas_metadata = json.loads(metadata.get(b"pandas", b"{}"))
        fields = {
            name: _convert_field(f"s{index}", sql_type.id, arrow_fields.get(name, ArrowField()))
            for index, (name, sql_type) in enumerate(zip(names, types, strict=True))
            if not UNNAMED_INDEX.fullmatch(name)
        }
        range_index = {
            str(level["name"]): f"({level['start']:d} + {level['step']:d} * file_row_number)"
            for level in pandas_metadata.get("index_columns", ())
            if isinstance(level, dict)
            and level["name"] is not None
            and str(level["name"]) not in fields
            # A file that holds part of a dataframe can carry the range of the whole.
            and len(range(level["start"], level["stop"], level["step"])) == row_count
        }
        categorical = {name for name, field in arrow_fields.items() if field.is_dictionary} | {
            str(column["name"])
            for column in pandas_metadata.get("columns", ())
            if column["pandas_type"] == "categorical"
        }
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The column types in the metadata of {quote_for_message(str(file))} cannot be read: "
            f"{error}. Write the file again."
        ) from None
    return FileSchema(file.absolute(), row_count, len(names), fields, range_index, categorical)


def _read_stored_names(cursor: duckdb.DuckDBPyConnection, path: str) -> list[str]:
    """The top-level column names. A scan would rename those that differ only in case."""
    query = f"SELECT name, coalesce(num_children, 0) FROM parquet_schema({path}) OFFSET 1"
    names, descendant_count = [], 0
    for name, child_count in cursor.execute(query).fetchall():
        if descendant_count:
            descendant_count -= 1
        else:
            names.append(name)
        descendant_count += child_count
    return names


def _convert_field(column: str, type_id: str, field: ArrowField) -> str:
    """SQL for the value of a column that Parquet stores as a bare integer or as bytes."""
    if type_id == "bigint" and field.duration_unit:
        return f"({column}::DOUBLE / {_UNITS_PER_DAY[field.duration_unit]})"
    if type_id == "bigint" and field.period_frequency:
        return _convert_period(column, field.period_frequency)
    if type_id == "blob" and field.wide_integer_type:  # little-endian
        digits = f"array_to_string(list_reverse(regexp_extract_all(hex({column}), '..')), '')"
        return f"unhex({digits})::BIT::{field.wide_integer_type}"
    return column


def _convert_period(ordinal: str, frequency: str) -> str:
    """SQL for the start of a pandas period. Its anchor is the last month or weekday in it."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    unit = _LEGACY_UNITS.get(unit, unit)
    if month_count := {"Y": 12, "Q": 3, "M": 1}.get(unit):
        months = f"{ordinal} * {month_count} + {_MONTHS.index(anchor or 'DEC') - 11}"
        return f"(DATE '1970-01-01' + to_months(({months})::INTEGER))::DATE"
    days = {
        "W": f"{ordinal} * 7 + {_WEEKDAYS.index(anchor or 'SUN') - 10}",
        "B": f"{ordinal} + 2 * floor(({ordinal} + 3) / 5)",
        "D": ordinal,
    }
    if unit in days:
        return f"(DATE '1970-01-01' + ({days[unit]})::INTEGER)"
    if unit == "ns":
        return f"make_timestamp_ns({ordinal})"
    return f"make_timestamp({ordinal} * {_UNITS_PER_DAY['us'] // _UNITS_PER_DAY[unit]})"


def build_layout(schemas: Sequence[FileSchema]) -> ParquetLayout:
    """The files in the given order as one table. Their columns must have the same names."""
    header = tuple(schemas[0].fields)
    for schema in schemas:
        if differing := schema.fields.keys() ^ set(header):
            raise InputError(
                f"Column {quote_for_message(min(differing))} is in only one of "
                f"{quote_for_message(str(schemas[0].file))} and "
                f"{quote_for_message(str(schema.file))}. Keep only the parts of one table in the "
                "directory."
            )
    starts = [0, *accumulate(schema.row_count for schema in schemas)]
    parts = (
        ParquetPart(
            each.file, start, stop, tuple(each.fields[name] for name in header), each.stored_count
        )
        for each, start, stop in zip(schemas, starts, starts[1:], strict=False)
    )
    categorical = set().union(*(schema.categorical for schema in schemas))
    names = zip(normalize_column_names(header), header, strict=True)
    return ParquetLayout(
        header,
        tuple(parts),
        tuple(name for name, original_name in names if original_name in categorical),
    )


def open_parquet_store(
    workspace: Workspace, path: Path, origin: str, options: ReadOptions
) -> DatabaseStore:
    files = list_parquet_files(path)
    with workspace.open_cursor(f"{quote_for_message(origin)} cannot be read as Parquet") as cursor:
        cursor.execute("SET GLOBAL parquet_metadata_cache = true")
        schemas = [read_file_schema(cursor, file) for file in files]
    common_names = set.intersection(*({*each.fields, *each.range_index} for each in schemas))
    for index, (file, schema) in enumerate(zip(files, schemas, strict=True)):
        range_index = {
            name: sql for name, sql in schema.range_index.items() if name in common_names
        }
        fields = _parse_partition_columns(file, path) | schema.fields | range_index
        schemas[index] = replace(schema, fields=fields)
    return build_layout(schemas).open_store(workspace, origin, options.decimal)
