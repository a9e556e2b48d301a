"""Column types and label codes, recorded so that new rows are parsed like the analysed table."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

from whobenefits.io.columns import Column, Kind, Storage, Table, ValueProfile


@dataclass(frozen=True)
class ColumnSchema:
    """A `Column` without its values."""

    name: str
    kind: Kind
    labels: tuple[str, ...] = ()
    spellings: tuple[tuple[str, ...], ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    markers: tuple[str, ...] = ()
    storage: Storage = "unknown"
    characters: str = ""
    has_missing: bool = False
    has_invalid_text: bool = False
    max_year: int | None = None
    profile: ValueProfile | None = None
    has_rare_levels: bool = False  # whether `labels` omits pooled rare levels


@dataclass(frozen=True)
class Schema:
    """The metadata required to parse new rows consistently with an earlier table."""

    columns: tuple[ColumnSchema, ...]

    @cached_property
    def by_name(self) -> dict[str, ColumnSchema]:
        return {column.name: column for column in self.columns}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.by_name)

    def __getitem__(self, name: str) -> ColumnSchema:
        return self.by_name[name]


def build_schema(table: Table) -> Schema:
    return Schema(tuple(map(_describe_column, table)))


def _describe_column(column: Column) -> ColumnSchema:
    """The pooled label is omitted, so rare levels are unseen labels in new rows."""
    schema = ColumnSchema(*(getattr(column, field.name) for field in fields(ColumnSchema)))
    if column.has_rare_levels:
        return replace(schema, labels=column.labels[:-1], spellings=column.spellings[:-1])
    return schema
