"""How option values are written on the command line and in plan files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
lazy import csv


@dataclass(frozen=True, eq=False, repr=False)
class ValueSyntax:
    """The command-line form of one type of value.

    Attributes:
        description: The expected value, for error messages.
        metavar: The default placeholder in `--help`.
        parse: Converts one command-line argument, or raises ValueError.
        plan_types: The TOML types that a plan file may give the value, or each item of a list.
        is_list: Whether `parse` returns a list, and repeated flags are concatenated.
        usage_note: Printed at the end of `--help` for a command that has such an option.
    """

    description: str
    metavar: str
    parse: Callable[[str], Any]
    plan_types: tuple[type, ...]
    is_list: bool = False
    usage_note: str = ""


def _parse_list(text: str) -> list[str]:
    try:
        return [item for item in next(csv.reader([text], skipinitialspace=True), []) if item]
    except csv.Error as error:
        raise ValueError(text) from error


def _parse_number_or_column(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


SWITCH = ValueSyntax("true or false", "", bool, (bool,))
TEXT = ValueSyntax("a string", "NAME", str, (str,))
COLUMN = replace(TEXT, metavar="COLUMN")
PATH = ValueSyntax("a path", "PATH", str, (str,))
LABEL = ValueSyntax("a label", "LABEL", str, (str, int, float, bool))
NUMBER = ValueSyntax("a number", "NUMBER", float, (int, float))
INTEGER = ValueSyntax("an integer", "N", int, (int,))
NUMBER_OR_COLUMN = ValueSyntax(
    "a number or a column name", "NUMBER|COLUMN", _parse_number_or_column, (int, float, str)
)
COLUMN_LIST = ValueSyntax(
    "a list",
    "LIST",
    _parse_list,
    (str, int, float),
    is_list=True,
    usage_note="A LIST is comma-separated. Quote a name that has a comma: 'age,\"city, state\"'.",
)
CODE_LIST = replace(
    COLUMN_LIST,
    description="a list of codes",
    usage_note="--missing -99 applies to every column, and --missing age=999 to one.",
)
TEXT_LIST = ValueSyntax("a list of strings", "TEXT", lambda text: [text], (str,), is_list=True)
