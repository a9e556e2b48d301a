"""Quoting, types and functions of each SQL dialect, and Boolean operators on SQL text.

Users' text enters SQL only through `quote_text` and `quote_name`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlglot import exp

from whobenefits.io.cells import quote_for_message
from whobenefits.notices import InputError


@dataclass(frozen=True)
class Dialect:
    name: str
    text_type: str
    double_type: str
    has_digit: str  # a template, filled with a text expression
    type_function: str = "TYPEOF"
    trim_function: str = "TRIM"  # takes the characters to trim as its second argument
    character_function: str = "CHR"

    def quote_text(self, value: str) -> str:
        literal = exp.Literal.string(value).sql(self.name)
        # Spark substitutes ${variable} in a query before parsing it, even inside quotes.
        # It concatenates adjacent literals.
        return literal.replace("${", "$' '{") if self.name == "spark" else literal

    def quote_name(self, name: str) -> str:
        if self.name == "spark" and "${" in name:
            raise InputError(
                f"Spark reads part of the column name {quote_for_message(name)} as a variable. "
                "Rename the column."
            )
        return exp.to_identifier(name, quoted=True).sql(self.name)


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect("postgres", "TEXT", "DOUBLE PRECISION", "{} ~ '[0-9]'", "PG_TYPEOF"),
        Dialect("duckdb", "TEXT", "DOUBLE", "REGEXP_MATCHES({}, '[0-9]')"),
        Dialect("sqlite", "TEXT", "REAL", "{} GLOB '*[0-9]*'", character_function="CHAR"),
        Dialect("bigquery", "STRING", "FLOAT64", "REGEXP_CONTAINS({}, '[0-9]')"),
        Dialect("snowflake", "TEXT", "DOUBLE", "REGEXP_INSTR({}, '[0-9]') > 0", "SYSTEM$TYPEOF"),
        Dialect("spark", "STRING", "DOUBLE", "{} RLIKE '[0-9]'", trim_function="BTRIM"),
    )
}


def get_dialect(name: str) -> Dialect:
    if dialect := DIALECTS.get(str(name).lower().replace("postgresql", "postgres")):
        return dialect
    raise InputError(f"There is no SQL dialect {name!r}. Choose from {', '.join(DIALECTS)}.")


def join_and(tests: Iterable[str]) -> str:
    terms = [test for test in tests if test != "TRUE"]
    return "FALSE" if "FALSE" in terms else " AND ".join(terms) or "TRUE"


def join_or(tests: Iterable[str]) -> str:
    """Parenthesised, so that the result can be an operand of AND."""
    terms = [test for test in tests if test != "FALSE"]
    if "TRUE" in terms:
        return "TRUE"
    if len(terms) < 2:
        return terms[0] if terms else "FALSE"
    return "(" + " OR ".join(f"({term})" if " AND " in term else term for term in terms) + ")"


def join_tests(tests: Iterable[str], negated: bool) -> str:
    """The disjunction of `tests` or, by De Morgan's law, the conjunction of negated tests."""
    return join_and(tests) if negated else join_or(tests)


def write_in(value: str, literals: Iterable[str], negated: bool = False) -> str:
    listed = list(dict.fromkeys(literals))
    if len(listed) > 1:
        return f"{value} {'NOT IN' if negated else 'IN'} ({', '.join(listed)})"
    if listed:
        return f"{value} {'<>' if negated else '='} {listed[0]}"
    return "TRUE" if negated else "FALSE"
