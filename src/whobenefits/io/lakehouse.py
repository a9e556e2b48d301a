"""Delta, Iceberg and Hudi tables, whose directories also hold the files of removed rows."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from whobenefits.io.cells import quote_for_message
from whobenefits.io.database import DatabaseStore, Workspace, quote_identifier, quote_literal
from whobenefits.io.parquet import build_layout, read_file_schema
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions

_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[\w-]+)(\.gz)?\.metadata\.json(\.gz)?")
# Delta reader features under which the live files, read as Parquet, are the table.
# `open_delta_store` checks that the first two are not in use.
_SUPPORTED_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_EXPORT_ADVICE = "Export its current rows to Parquet, or pass them as a dataframe."


def is_delta_table(directory: Path) -> bool:
    return (directory / "_delta_log").is_dir()


def _detect_table_format(directory: Path) -> str | None:
    if is_delta_table(directory):
        return "Delta"
    if (directory / ".hoodie").is_dir():
        return "Hudi"
    if any(_ICEBERG_METADATA.fullmatch(file.name) for file in directory.glob("metadata/*.json*")):
        return "Iceberg"
    return None


def reject_managed_tables(path: Path) -> None:
    """Reject a directory that is, contains or lies within a Delta, Iceberg or Hudi table."""
    if not path.is_dir():
        return
    resolved = path.resolve()
    relations = {resolved: "is"} | dict.fromkeys(resolved.parents, "lies within")
    for directory, subdirectories, _ in resolved.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(("_", "."))]
        relations.setdefault(directory, "contains")
    for directory, relation in relations.items():
        if table_format := _detect_table_format(directory):
            advice = "Pass that table's directory." if table_format == "Delta" else _EXPORT_ADVICE
            raise InputError(
                f"{quote_for_message(str(path))} {relation} the {table_format} table "
                f"{quote_for_message(str(directory))}, whose Parquet files can include removed "
                f"rows. {advice}"
            )


def open_delta_store(
    workspace: Workspace, path: Path, origin: str, options: ReadOptions
) -> DatabaseStore:
    """The latest version of a Delta table. Its live files are scanned in place, oldest first."""
    subject = f"The Delta table {quote_for_message(origin)}"
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(
            f'{subject} requires the deltalake package: pip install "whobenefits[delta]".'
        ) from None
    try:
        table = DeltaTable(path.resolve())
        metadata, actions = table.metadata(), table.get_add_actions()
        names = [field.name for field in table.schema().fields]
        unsupported = sorted(set(table.protocol().reader_features or ()) - _SUPPORTED_FEATURES)
    except DeltaError as error:
        raise InputError(f"{subject} cannot be read: {str(error).splitlines()[0][:300]}") from None
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        unsupported.append("column mapping")
    if not actions.num_rows:
        raise InputError(f"{subject} is empty. It requires rows of data.")

    with workspace.open_cursor(f"{subject} cannot be read") as cursor:
        cursor.execute("SET GLOBAL parquet_metadata_cache = true")
        cursor.register("stream", actions.__arrow_c_stream__())
        cursor.execute("CREATE TEMP TABLE actions AS FROM stream")
        deletion_query = "FROM actions WHERE deletion_vector.cardinality > 0"
        if "deletion_vector" in actions.column_names and cursor.execute(deletion_query).fetchone():
            unsupported.append("deletion vectors")
        if unsupported:
            raise InputError(
                f"{subject} uses {' and '.join(unsupported)}, which is not supported. "
                + _EXPORT_ADVICE
            )
        keys = [f'"partition".{quote_identifier(name)}' for name in metadata.partition_columns]
        key_types = cursor.sql(f"SELECT {', '.join(['path', *keys])} FROM actions").types[1:]
        selected = ", ".join(["path", *(f"{key}::VARCHAR" for key in keys)])
        query = f"SELECT {selected} FROM actions ORDER BY modification_time, path"
        schemas = []
        for file_uri, *values in cursor.execute(query).fetchall():
            schema = read_file_schema(cursor, path / unquote(file_uri.removeprefix("file://")))
            fields = schema.fields | {
                name: f"CAST({'NULL' if value is None else quote_literal(value)} AS {sql_type})"
                for name, value, sql_type in zip(
                    metadata.partition_columns, values, key_types, strict=True
                )
            }
            # Delta names are case-insensitive, and a file lacks the columns added after it.
            fields = {name.lower(): sql for name, sql in fields.items()}
            fields = {name: fields.get(name.lower(), "NULL") for name in names}
            schemas.append(replace(schema, fields=fields, categorical=set()))
    return build_layout(schemas).open_store(workspace, origin, options.decimal)
