"""The arguments of each command.

The options of the library come from `whobenefits.options`. Only the arguments that exist on the
command line alone are defined here.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from whobenefits.options import syntax
from whobenefits.options.definition import Option, Section, collect_options
from whobenefits.options.documentation import sort_options
from whobenefits.options.read import ReadOptions
from whobenefits.options.run import RunOptions
from whobenefits.options.signatures import get_function_options
from whobenefits.options.study import StudyOptions


def get_syntax(option: Option) -> syntax.ValueSyntax:
    """Return the syntax of an option of a command, which always has one."""
    assert option.syntax is not None
    return option.syntax


def format_flag(option: Option) -> str:
    """Return `--min-share` for `min_share`, and the placeholder of a positional argument."""
    return option.metavar if option.is_positional else "--" + option.name.replace("_", "-")


def _select_flags(options: Iterable[Option], excluded: Iterable[str] = ()) -> list[Option]:
    """Convert library options to flags. The library itself reports a missing required one."""
    return [
        replace(option, is_positional=False, is_required=False) if option.is_positional else option
        for option in options
        if option.syntax is not None and option.name not in excluded
    ]


def _define_path(section: Section, name: str, metavar: str, summary: str, **rest: Any) -> Option:
    return Option(section, syntax.PATH, summary, name=name, metavar=metavar, **rest)


def _define_output_switch(name: str, summary: str) -> Option:
    return Option(Section.OUTPUT, syntax.SWITCH, summary, name=name)


_FILE = _define_path(
    Section.INPUT,
    "file",
    "FILE",
    "CSV, Parquet, Excel, Stata, SPSS or SAS; - for standard input.",
    is_positional=True,
    is_required=True,
)
_SAVED = _define_path(
    Section.INPUT, "saved", "F.wb", "A result written by --save.", is_positional=True
)
_PLAN = _define_path(
    Section.INPUT, "plan", "F.toml", "Read options from a file; flags override it."
)
_RULE = Option(
    Section.INPUT,
    syntax.TEXT_LIST,
    'A rule such as "age > 65 and sex = f"; may be repeated.',
    name="rule",
)
_JSON = _define_output_switch("json", "Print only the result, as JSON.")
_REPORT = _define_path(Section.OUTPUT, "report", "F.html", "Write a self-contained HTML report.")
_SAVE = _define_path(Section.OUTPUT, "save", "F.wb", "Save the result for apply, sql and show.")
_SCHEDULER = Option(
    Section.EXECUTION,
    syntax.TEXT,
    "Process the table on the Dask cluster with this scheduler.",
    name="scheduler",
    metavar="ADDRESS",
)
_APPLY_OUTPUT = (
    _define_path(
        Section.OUTPUT,
        "out",
        "OUT",
        "The output file: .csv, .tsv, .csv.gz or .parquet.",
        is_required=True,
    ),
    _define_output_switch("no_effect", "Add membership only, which needs only the rule's columns."),
    _define_output_switch(
        "allow_drift", "Score a column that no longer matches the analysed table."
    ),
    Option(
        Section.OUTPUT,
        syntax.TEXT,
        "A prefix for the names of the new columns.",
        name="prefix",
        metavar="TEXT",
    ),
)
_SQL_OUTPUT = (
    Option(
        Section.OUTPUT,
        syntax.TEXT,
        "One of postgres (the default), duckdb, sqlite, bigquery, snowflake or spark.",
        name="dialect",
    ),
    Option(
        Section.OUTPUT,
        syntax.INTEGER,
        "The number of the subgroup, from 1; the best if omitted.",
        name="subgroup",
    ),
    _define_output_switch("policy", "Print the treatment policy that --cost produced."),
)


def _build_analysis_options(function: str, excluded: Iterable[str] = ()) -> list[Option]:
    flags = _select_flags(get_function_options(function).values(), excluded)
    return [_FILE, _PLAN, *flags, _JSON, _REPORT, _SAVE, _SCHEDULER]


@cache
def get_command_options(command: str) -> frozendict[str, Option]:
    """Return the arguments of the command with this name, by name, in the order of `--help`."""
    return frozendict({option.name: option for option in sort_options(_list_options(command))})


def _list_options(command: str) -> list[Option]:
    match command:
        case "demo":
            csv = _define_path(Section.OUTPUT, "csv", "F.csv", "Write the simulated table.")
            return [_JSON, _REPORT, _SAVE, csv]
        case "inspect":
            roles = [collect_options(StudyOptions)[name] for name in ("treatment", "outcome")]
            return [_FILE, *_select_flags(roles), *collect_options(ReadOptions).values()]
        case "evaluate":
            return [_SAVED, _RULE, *_build_analysis_options(command)]
        case "balance":
            # The function accepts these two, but they change none of its figures.
            return _build_analysis_options(command, ("lower_is_better", "missing_outcomes"))
        case "show":
            return [replace(_SAVED, is_required=True), _JSON, _REPORT]
        case "apply":
            execution = [collect_options(RunOptions)["n_jobs"], _SCHEDULER]
            inputs = [_SAVED, _FILE, _RULE, _PLAN]
            return [*inputs, *_APPLY_OUTPUT, *collect_options(ReadOptions).values(), *execution]
        case "sql":
            return [_SAVED, _RULE, *_SQL_OUTPUT]
        case _:
            return _build_analysis_options(command)
