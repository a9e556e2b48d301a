"""SQL for conditions on numbers and dates. A typed column is not cast, so an index applies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta

import numpy as np

from whobenefits.io.notation import widen_float32
from whobenefits.rules.conditions import Among, Range
from whobenefits.rules.literals import format_value, parse_date, parse_number, to_datetime, to_days
from whobenefits.rules.sql_cells import Cell
from whobenefits.rules.sql_dates import write_parsed_date, write_timestamp
from whobenefits.rules.sql_dialects import join_and, join_or, join_tests, write_in

NUMERIC_STORAGES = ("integer", "float", "float32")
_COMPLEMENTS = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}
# Packed dates in these formats sort as numbers do.
_SORTABLE_FORMATS = ("%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")


def write_comparison(condition: Range | Among, cell: Cell, negated: bool) -> str:
    """True for the rows in `condition` or, if `negated`, for all other rows."""
    operand = Operand(cell, condition.date or cell.column.kind == "date")
    if isinstance(condition, Among):
        numbers, is_excluded = condition.to_numbers(operand.date), condition.negated != negated
        test = operand.write_in(numbers, is_excluded)
        includes_nan = is_excluded
    else:
        bounds = [
            (">=" if condition.low_inclusive else ">", condition.above),
            ("<=" if condition.high_inclusive else "<", condition.up_to),
        ]
        tests = [operand.write_inequality(o, x, negated) for o, x in bounds if x is not None]
        test = join_tests(tests, not negated)
        includes_nan = (condition.up_to is None) != negated  # NaN sorts above every number
    return operand.guard_missing(test, condition.missing != negated, includes_nan)


@dataclass(frozen=True)
class Operand:
    """A column as a number or, if `date`, as a date."""

    cell: Cell
    date: bool

    @property
    def is_typed(self) -> bool:
        column = self.cell.column
        if column.storage == "timestamp":
            return not any(map(parse_date, column.markers))
        return column.storage in NUMERIC_STORAGES

    @property
    def packed_format(self) -> str | None:
        """The format of dates that are stored as numbers, if those numbers can be compared."""
        column = self.cell.column
        is_packed = column.storage in NUMERIC_STORAGES and column.date_format in _SORTABLE_FORMATS
        return column.date_format if is_packed else None

    def write_inequality(self, operator: str, bound: float, negated: bool) -> str:
        if self.date and operator in (">=", "<") and self._can_truncate(bound):
            # With > and <=, truncating the bound does not change the result.
            operator = ">" if operator == ">=" else "<="
            bound = to_days(to_datetime(bound) - timedelta(microseconds=1))
        elif self.cell.column.storage == "float32" and not self.date:
            bound = _adjust_float32_bound(operator, bound)
        operator = _COMPLEMENTS[operator] if negated else operator
        return f"{self._write_value([bound])} {operator} {self._write_literal(bound)}"

    def write_in(self, values: Sequence[float], negated: bool) -> str:
        intervals = [x for x in values if self.date and self._can_truncate(x)]
        values = [x for x in values if x not in intervals]
        if self.cell.column.storage == "float32" and not self.date:
            forms = [_list_float32_forms(_round_to_float32(x)) for x in values]
            values = [
                y for x, pair in zip(values, forms, strict=True) if x == pair[0] for y in pair
            ]
        tests = []
        if values:
            tests.append(
                write_in(self._write_value(values), map(self._write_literal, values), negated)
            )
        for x in intervals:
            bound_tests = [self.write_inequality(operator, x, negated) for operator in (">=", "<=")]
            tests.append(join_tests(bound_tests, not negated))
        return join_tests(tests, negated)

    def guard_missing(self, test: str, includes_missing: bool, includes_nan: bool) -> str:
        """Extend `test`, which is correct for present values, to NULL, NaN and missing markers."""
        cell, column, dialect = self.cell, self.cell.column, self.cell.dialect
        excludes_missing = not includes_missing
        codes = [x for x in map(parse_number, column.markers) if x is not None]
        tests = [test]
        if not self.date:
            tests.append(self.write_in(codes, excludes_missing))
        if not self.is_typed:
            markers = cell.write_keys(x for x in column.markers if any(map(str.isdigit, x)))
            is_marker_free = write_in(f"LOWER({cell.write_trimmed()})", markers, negated=True)
            is_present = join_and([cell.write_has_digit(), is_marker_free])
            test, default = join_tests(tests, excludes_missing), str(includes_missing).upper()
            return f"CASE WHEN {is_present} THEN {test} ELSE {default} END"

        missing_tests = []
        if self.date and column.storage in NUMERIC_STORAGES:
            missing_tests.append(write_in(cell.name, map(_write_number, codes), excludes_missing))
        is_parsed = self.date and column.storage in NUMERIC_STORAGES and not self.packed_format
        if column.has_missing and column.storage in ("float", "float32"):
            if dialect.name == "bigquery":  # where NaN is unordered
                missing_tests.append(f"{'NOT ' * excludes_missing}IS_NAN({cell.name})")
            elif dialect.name != "sqlite" and (is_parsed or includes_nan == excludes_missing):
                nan = f"CAST('NaN' AS {dialect.double_type})"
                missing_tests.append(write_in(cell.name, [nan], excludes_missing))
        if is_parsed or includes_missing or test == "TRUE":
            missing_tests.insert(0, f"{cell.name} IS {'NOT ' * excludes_missing}NULL")
        if is_parsed:  # only CASE guarantees that a missing value is not parsed
            branches = (test, "FALSE") if excludes_missing else ("TRUE", test)
            return "CASE WHEN {} THEN {} ELSE {} END".format(
                join_tests(missing_tests, excludes_missing), *branches
            )
        return (join_and if excludes_missing else join_or)([*tests, *missing_tests])

    @property
    def _has_untyped_literals(self) -> bool:
        """Whether literals take the column's type: date, or timestamp with or without zone."""
        is_timestamp = self.is_typed and self.cell.column.storage == "timestamp"
        return is_timestamp and self.cell.dialect.name != "sqlite"

    def _can_truncate(self, days: float) -> bool:
        """Whether the literal may lose its time of day on conversion to the column's type."""
        timestamp = to_datetime(days)
        if packed_format := self.packed_format:
            return datetime.strptime(timestamp.strftime(packed_format), packed_format) != timestamp
        return self._has_untyped_literals and timestamp.time() != time()

    def _write_value(self, bounds: Sequence[float]) -> str:
        cell, dialect = self.cell, self.cell.dialect.name
        if not self.date:
            return cell.name if self.is_typed else cell.write_number()
        if self.packed_format:
            return cell.name
        if not self.is_typed or cell.column.storage != "timestamp":
            return write_parsed_date(cell)
        # BigQuery does not convert a literal with a time of day to DATE.
        if dialect == "sqlite" or (dialect == "bigquery" and any(map(self._can_truncate, bounds))):
            return write_timestamp(cell.name, dialect)
        return cell.name

    def _write_literal(self, value: float) -> str:
        if not self.date:
            return _write_number(value)
        timestamp, dialect = to_datetime(value), self.cell.dialect.name
        if packed_format := self.packed_format:
            return timestamp.strftime(packed_format)
        if not self._has_untyped_literals:
            return write_timestamp(f"'{format_value(value, date=True)}'", dialect)
        if dialect in ("bigquery", "snowflake"):
            return f"'{format_value(value, date=True)}'"
        return f"'{timestamp}+00'"


def _write_number(value: float) -> str:
    digits = format_value(value)
    # With an exponent a long fraction is read as a double, not as a decimal to be rounded again.
    is_exact = len(digits) < 16 or "e" in digits or (value % 1 == 0 and abs(value) < 2**63)
    return digits if is_exact else digits + "e0"


def _round_to_float32(value: float) -> np.float32:
    largest = float(np.finfo(np.float32).max)
    return np.float32(min(max(value, -largest), largest))


def _list_float32_forms(value: np.float32) -> tuple[float, float]:
    """The shortest decimal, which the mask compares, and the value widened to a double."""
    return float(widen_float32(np.array([value]))[0]), float(value)


def _adjust_float32_bound(operator: str, bound: float) -> float:
    """A bound that compares with both forms of each float32 as `bound` does with its decimal."""
    sign = 1 if operator in (">", "<=") else -1
    nearest = _round_to_float32(sign * bound)
    if _list_float32_forms(nearest)[0] > sign * bound:
        with np.errstate(over="ignore"):
            nearest = np.nextafter(nearest, np.float32(-math.inf))
    return sign * max(_list_float32_forms(nearest)) + 0.0 if np.isfinite(nearest) else bound
