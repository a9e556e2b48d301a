"""A rule as a WHERE condition on the user's raw table.

The SQL is TRUE for the rows of the mask, and FALSE or NULL for the others. Negation is applied to
each condition, never to SQL that may be NULL.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from whobenefits.io.columns import Column
from whobenefits.io.schema import ColumnSchema, Schema
from whobenefits.notices import InputError
from whobenefits.rules.conditions import Among, Condition, Missing, Range
from whobenefits.rules.literals import format_value
from whobenefits.rules.sql_cells import Cell
from whobenefits.rules.sql_comparisons import write_comparison
from whobenefits.rules.sql_dialects import Dialect, get_dialect, join_tests
from whobenefits.rules.sql_labels import are_labels_values, get_spellings, write_label_test


class SqlRule(Protocol):
    """The members of `Rule` that the SQL writer reads. The module of `Rule` imports this one."""

    @property
    def conditions(self) -> tuple[Condition, ...]: ...

    @property
    def unless(self) -> tuple[SqlRule, ...]: ...

    @property
    def columns(self) -> list[str]: ...

    def iter_conditions(self) -> Iterator[Condition]: ...

    def collect_schemas(self) -> dict[str, ColumnSchema]: ...

    def build_schema(self) -> Schema: ...


def to_sql(rule: SqlRule, dialect: str) -> str:
    return _reject_nul_characters(_write_rule(rule, _infer_columns(rule), get_dialect(dialect)))


def to_case_sql(cases: Sequence[tuple[SqlRule, str]], default: str, dialect: str) -> str:
    """A CASE expression for the label of the first matching (rule, label), or else `default`."""
    quote = get_dialect(dialect).quote_text
    branches = "".join(f"WHEN {to_sql(rule, dialect)} THEN {quote(x)} " for rule, x in cases)
    return _reject_nul_characters(
        f"CASE {branches}ELSE {quote(default)} END" if cases else quote(default)
    )


def _reject_nul_characters(sql: str) -> str:
    if "\0" in sql:
        raise InputError(
            "A column name or label in the rule contains a NUL character, which SQL cannot "
            "represent. Remove the character."
        )
    return sql


def _infer_columns(rule: SqlRule) -> dict[str, ColumnSchema]:
    """A column with no recorded schema is assumed to be typed, unless compared with labels."""
    categorical = {x.name: x for x in rule.build_schema().columns if x.kind == "category"}
    date_columns = {
        c.column for c in rule.iter_conditions() if not isinstance(c, Missing) and c.date
    }
    typed = {name: ColumnSchema(name, "number", storage="float") for name in rule.columns}
    typed |= {name: replace(typed[name], kind="date", storage="timestamp") for name in date_columns}
    return typed | categorical | rule.collect_schemas()


def _write_rule(
    rule: SqlRule, columns: dict[str, ColumnSchema], dialect: Dialect, negated: bool = False
) -> str:
    tests = [
        _write_condition(c, Cell(columns[c.column], dialect), negated) for c in rule.conditions
    ]
    tests += [_write_rule(other, columns, dialect, not negated) for other in rule.unless]
    return join_tests(tests, not negated)


def _write_condition(condition: Condition, cell: Cell, negated: bool) -> str:
    column = cell.column
    if isinstance(condition, Missing):
        condition = Among(column.name, negated=condition.negated, missing=not condition.negated)
    if column.kind != "category":
        return write_comparison(condition, cell, negated)
    if isinstance(condition, Range) or condition.numbers:
        if column.storage != "boolean" and are_labels_values(column, condition.date):
            return write_comparison(condition, cell, negated)
        condition = _convert_to_labels(condition, column)
    among = Among(
        column.name, condition.labels, condition.negated != negated, condition.missing != negated
    )
    return write_label_test(among, cell)


def _convert_to_labels(condition: Range | Among, column: ColumnSchema) -> Among:
    labels = ("false", "true") if column.storage == "boolean" else tuple(get_spellings(column))
    label_column = Column(column.name, "category", np.arange(len(labels)), labels)
    negated = isinstance(condition, Among) and condition.negated
    listed = [labels[code] for code in np.flatnonzero(condition.mask(label_column) != negated)]
    if isinstance(condition, Among):  # it may list a rare label that the schema omits
        listed += [
            format_value(x, condition.date) for x in condition.numbers if column.has_rare_levels
        ]
    return Among(column.name, tuple(listed), negated, condition.missing)
