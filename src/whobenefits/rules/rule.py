"""The `Rule` class: one record that yields a subgroup's text, row mask, JSON and SQL."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from whobenefits.io.cells import require_columns
from whobenefits.io.columns import Table, get_key_function, normalize_label
from whobenefits.io.notation import is_code
from whobenefits.io.schema import ColumnSchema, Schema
from whobenefits.notices import InputError
from whobenefits.rules.conditions import Among, Condition, Missing, Range, parse_labels
from whobenefits.rules.literals import format_value
from whobenefits.rules.merge import merge_conditions
from whobenefits.rules.provenance import Provenance
lazy from whobenefits.io.read import read_table
lazy from whobenefits.rules.parse import parse_rule
lazy from whobenefits.rules.sql import to_sql


@dataclass(frozen=True)
class UnmatchedRowCounts:
    """Counts of the rows that a rule classifies by its defaults.

    Attributes:
        missing: Rows with a missing value in at least one of the rule's columns.
        unseen: Rows with a label that the analysed table did not contain.
    """

    missing: int
    unseen: int


@dataclass(frozen=True)
class Rule:
    """A subgroup definition in the table's own column names, units and labels.

    A row is in the subgroup if it satisfies every condition and none of the `unless` rules.
    Take a rule from a result, or create one with `Rule.parse`. `str(rule)` gives its text. The
    text, mask, JSON and SQL all select the same rows. Rules are immutable and hashable.

    Attributes:
        conditions: Single-column conditions, all of which a row must satisfy.
        unless: Rules whose rows are excluded: the parts of the text under `not`.
    """

    conditions: tuple[Condition, ...] = ()
    unless: tuple[Rule, ...] = ()
    # The schemas of the columns in the analysed table, set by `attach_schemas`. They are excluded
    # from comparison, so rules with equal text are equal.
    column_schemas: tuple[ColumnSchema, ...] = field(default=(), compare=False, repr=False)
    # Set on a rule that a search found, so that `evaluate` can reject its discovery rows.
    provenance: Provenance | None = field(default=None, compare=False, repr=False)

    @staticmethod
    def parse(text: str) -> Rule:
        """Parse rule text. The text is never executed as code.

        Args:
            text: A rule such as `age > 65 and region in (north, west)`.

        Returns:
            The rule. `Rule.parse(str(rule)) == rule`.

        Raises:
            InputError: `text` has a syntax error or exceeds a size limit.
        """
        return parse_rule(text, Rule)

    @property
    def columns(self) -> list[str]:
        """The columns that the rule refers to.

        Returns:
            The distinct column names, in order of first appearance.
        """
        return list(dict.fromkeys(condition.column for condition in self.iter_conditions()))

    @property
    def alternatives(self) -> tuple[Rule, ...]:
        """The rules a, b, ... if this is `not a and not b ...`, the negation of `a or b ...`."""
        return self.unless if len(self.unless) > 1 and not self.conditions else ()

    def iter_conditions(self) -> Iterator[Condition]:
        """Iterate over the rule's conditions.

        Returns:
            Every condition, including those of the `unless` rules.
        """
        yield from self.conditions
        for rule in self.unless:
            yield from rule.iter_conditions()

    def collect_schemas(self) -> dict[str, ColumnSchema]:
        """Collect how the analysed table held the rule's columns.

        Returns:
            The recorded schemas by column name, including those of the `unless` rules.
        """
        inner = {
            name: schema for rule in self.unless for name, schema in rule.collect_schemas().items()
        }
        return inner | {schema.name: schema for schema in self.column_schemas}

    def build_schema(self) -> Schema:
        """Build the schema with which to read the rule's columns.

        Returns:
            Each column's schema as recorded, or else as implied by the conditions.
        """
        implied: dict[str, ColumnSchema] = {}
        labels: dict[str, dict[str, str]] = {}
        for condition in self.iter_conditions():
            name = condition.column
            if isinstance(condition, Range):
                implied[name] = ColumnSchema(name, "date" if condition.date else "number")
            elif isinstance(condition, Among) and condition.labels:
                labels.setdefault(name, {}).update(
                    {normalize_label(x): x for x in condition.labels}
                )
        for name, labels_by_key in labels.items():
            # The reader maps 501 to a known label 00501, but here 501 may be a distinct label.
            non_code_labels = tuple(label for label in labels_by_key.values() if not is_code(label))
            implied[name] = ColumnSchema(name, "category", non_code_labels)
        known = implied | self.collect_schemas()
        return Schema(tuple(known[name] for name in self.columns if name in known))

    def mask(self, table: Any) -> np.ndarray:
        """Compute subgroup membership for each row.

        Args:
            table: A path or an in-memory table. Columns are matched by name.

        Returns:
            A Boolean array with one element per row, true for the rows in the subgroup.

        Raises:
            InputError: A column is absent, or its type does not match its condition.
        """
        table = self.read_columns(table)
        row_mask = np.ones(table.row_count, dtype=bool)
        for condition in self.conditions:
            row_mask &= condition.mask(table[condition.column])
        for rule in self.unless:
            row_mask &= ~rule.mask(table)
        return row_mask

    def find_unknown_rows(self, table: Table) -> np.ndarray:
        """Find the rows that are outside the rule only because of a missing value.

        Args:
            table: The result of `read_columns`.

        Returns:
            The mask of excluded rows that could be included if their values were known.
        """
        if not any(table[name].missing.any() for name in self.columns):
            return np.zeros(table.row_count, dtype=bool)
        return self._compute_mask_bounds(table)[1] & ~self.mask(table)

    def _compute_mask_bounds(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """The masks of rows that are certainly, and possibly, included in three-valued logic."""
        certain, possible = np.ones((2, table.row_count), dtype=bool)
        for condition in self.conditions:
            column = table[condition.column]
            certain &= (row_mask := condition.mask(column))
            possible &= row_mask if isinstance(condition, Missing) else row_mask | column.missing
        for rule in self.unless:
            certainly_excluded, possibly_excluded = rule._compute_mask_bounds(table)
            certain &= ~possibly_excluded
            possible &= ~certainly_excluded
        return certain, possible

    def gaps(self, table: Any) -> UnmatchedRowCounts:
        """Count the rows with missing values or unseen labels in the rule's columns.

        Args:
            table: A path or an in-memory table. Columns are matched by name.

        Returns:
            A record with the row counts `missing` and `unseen`. A label is unseen if the analysed
            table did not contain it, so `unseen` is 0 for a rule parsed from text.
        """
        table = self.read_columns(table)
        missing, unseen = np.zeros((2, table.row_count), dtype=bool)
        schemas = self.collect_schemas()
        for column in table.select(self.columns):
            missing |= column.missing
            if column.kind == "category" and column.name in schemas and schemas[column.name].labels:
                known = set(map(normalize_label, schemas[column.name].labels))
                is_unseen = [normalize_label(label) not in known for label in column.labels]
                unseen |= np.array([*is_unseen, False])[column.values]
        return UnmatchedRowCounts(int(missing.sum()), int(unseen.sum()))

    def unknown_labels(self, table: Any) -> list[tuple[str, str]]:
        """List the labels that the rule names and no row has, which are often typing errors.

        Args:
            table: A path or an in-memory table. Columns are matched by name.

        Returns:
            A `(column, label)` pair for each such label.
        """
        table = self.read_columns(table)
        unknown = []
        for condition in self.iter_conditions():
            column = table[condition.column]
            if isinstance(condition, Among) and column.kind == "category":
                labels = tuple(column.labels[c] for c in np.unique(column.values[~column.missing]))
                get_key = get_key_function(column.labels)
                keys, numbers = set(map(get_key, labels)), parse_labels(labels, condition.date)
                absent = [x for x in condition.labels if get_key(x) not in keys]
                absent += [
                    format_value(x, condition.date) for x in condition.numbers if x not in numbers
                ]
                unknown += [(column.name, label) for label in absent]
        return unknown

    def to_sql(self, dialect: str = "postgres") -> str:
        """Write the rule as a condition for a SQL `WHERE` clause.

        Args:
            dialect: `"postgres"`, `"duckdb"`, `"sqlite"`, `"spark"`, `"bigquery"` or `"snowflake"`.

        Returns:
            An expression that is TRUE for the rows of `mask`, and FALSE or NULL for the others.

        Raises:
            InputError: `dialect` is unknown, or cannot express a name, label or date format.
        """
        return to_sql(self, dialect)

    def to_dict(self) -> dict[str, Any]:
        """Convert the rule to JSON-compatible values.

        Returns:
            A dict with the keys `text`, `columns`, `conditions` (one dict per condition) and
            `unless` (one dict like this for each part under `not`).
        """
        conditions = [
            {"text": str(condition), **msgspec.json.decode(msgspec.json.encode(condition))}
            for condition in self.conditions
        ]
        return {
            "text": str(self),
            "columns": self.columns,
            "conditions": conditions,
            "unless": [rule.to_dict() for rule in self.unless],
        }

    def __str__(self) -> str:
        parts = [str(condition) for condition in self.conditions]
        parts += [rule._format_negation() for rule in self.unless]
        return " and ".join(parts) or "everyone"

    def _format_negation(self) -> str:
        if self.alternatives:
            return f"({' or '.join(map(str, self.alternatives))})"
        text = str(self)
        is_parenthesized = text.startswith("(") and len(self.conditions) + len(self.unless) == 1
        return f"not {text}" if is_parenthesized else f"not ({text})"

    def read_columns(self, source: Any) -> Table:
        """Read the rule's columns from a path or a table, with the types of `build_schema`.

        Args:
            source: A path or a table.

        Returns:
            The typed columns.
        """
        table = source
        if not isinstance(source, Table):
            table = read_table(source, columns=self.columns, like=self.build_schema())
        for name in self.columns:
            if name not in table.columns:
                require_columns([name], list(table.columns))
            if problem := table[name].problem:
                raise InputError(problem)
        return table


def unite_rules(rules: Sequence[Rule]) -> Rule:
    """The disjunction of `rules`."""
    return rules[0] if len(rules) == 1 else Rule((), (Rule((), tuple(rules)),))


def conjoin_conditions(conditions: Iterable[Condition], table: Table | None = None) -> Rule:
    """The conjunction of `conditions`, merged per column and sorted by column name.

    `table` determines which columns have case-sensitive labels.
    """
    by_column: dict[str, list[Condition]] = {}
    for condition in conditions:
        by_column.setdefault(condition.column, []).append(condition)
    merged: list[Condition] = []
    for name in sorted(by_column):
        merged += merge_conditions(
            by_column[name], get_key_function(table[name].labels if table else ())
        )
    return Rule(tuple(merged))
