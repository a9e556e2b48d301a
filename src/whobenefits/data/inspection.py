"""Inspection of a table: how it was read, each column's likely role, and a suggested call."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

import numpy as np

from whobenefits.data.arms import MAX_ARMS, encode_labels, read_arms, read_outcome
from whobenefits.data.column_selection import build_unknown_column_error, match_columns
from whobenefits.data.dependence import describe_dependence
from whobenefits.data.grouping import encode_levels
from whobenefits.data.identifiers import (
    explain_identifier,
    explain_uninformative,
    split_name_into_words,
)
from whobenefits.data.leakage import find_leaks
from whobenefits.data.leakage_messages import describe_leak
from whobenefits.data.leakage_records import Leak
from whobenefits.data.missing_codes import find_missing_codes
from whobenefits.data.spec_resolution import resolve_spec
from whobenefits.data.study import encode_study
from whobenefits.data.validation import check_column_values, check_study
from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import MIN_ROWS_TO_NAME, Column, Kind, Table
from whobenefits.io.notation import format_date
from whobenefits.io.source import Source
from whobenefits.notices import InputError
from whobenefits.options.study import StudyOptions

Role = Literal["identifier", "constant", "treatment", "outcome", "covariate", "suspect"]

_MAX_SAMPLE_ROWS = 50_000
_MAX_SAMPLE_CELLS = 5_000_000
_MAX_EXAMPLES = 3
_MAX_LISTED_COLUMNS = 60

# Patterns for a name's words, the most specific first.
_TREATMENT_NAMES = (
    r"(treatment|study) (arm|group)|arms?|treatment",
    r"treat(ed)?|trt|tx|rx|variant|intervention|assignment|exposure",
    r"[tw]|group|segment|condition|.*\b(treatment|arm|variant)\b.*",
)
_OUTCOME_NAMES = (r"outcome|y", r"response|target|converted|conversion|.*\boutcome\b.*")
_POST_TREATMENT_NAME = re.compile(r".*\b(post|after|follow ?up|final|endline|outcome)\b.*")


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: Kind
    missing_share: float
    distinct_count: int
    examples: tuple[str, ...]  # the most frequent labels, or the first, middle and last values
    role: Role
    reason: str = ""


@dataclass(frozen=True)
class Inspection:
    """`options` are the suggested call's arguments, with placeholders in upper case."""

    notes: tuple[str, ...]
    row_count: int
    inspected_row_count: int
    columns: tuple[ColumnSummary, ...]
    options: dict[str, Any]

    def format_command(self, path: str, function: str = "find") -> str:
        words = ["whobenefits", function, f"./{path}" if re.match("-.", path) else path]
        for option, value in self.options.items():
            flag = "--" + option.replace("_", "-")
            if isinstance(value, list):  # a comma would split a name; as a pattern, ? matches it
                value = ",".join(str(name).replace(",", "?") for name in value)
            if isinstance(value, bool):
                words.append(flag)
            else:
                words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
        return shlex.join(words)

    def format_python_call(self, path: str | None = None, function: str = "find") -> str:
        arguments = [f"{option}={value!r}" for option, value in self.options.items()]
        return f"wb.{function}({', '.join(['table' if path is None else repr(path), *arguments])})"


def inspect_table(
    source: Source, treatment: str | None = None, outcome: str | None = None
) -> Inspection:
    """Summarise each column of a table, or of a sample if the table is large.

    Args:
        source: The table.
        treatment: The treatment column. If None, it is inferred from the column names.
        outcome: The outcome column. If None, it is inferred from the column names.
    """
    for role, name in (("treatment", treatment), ("outcome", outcome)):
        if name is not None and name not in source.names:
            raise build_unknown_column_error(role, name, source.names)
    table = _sample_table(source)
    specified_names = {treatment, outcome}
    unassigned = [column for column in table if column.name not in specified_names]
    if treatment is None:
        arm_candidates = [
            c for c in unassigned if 2 <= len(np.unique(c.values[~c.missing])) <= MAX_ARMS
        ]
        treatment = _find_column_by_name(_TREATMENT_NAMES, arm_candidates)
    if outcome is None:
        outcome = _find_column_by_name(
            _OUTCOME_NAMES, [c for c in unassigned if c.name != treatment]
        )
    options = StudyOptions(
        _make_placeholder("TREATMENT", table) if treatment is None else treatment,
        _make_placeholder("OUTCOME", table) if outcome is None else outcome,
    )
    inspection = _build_inspection(source, table, options)
    inferred_names = {treatment, outcome} - specified_names
    columns = (
        replace(c, reason=c.reason or "inferred from its name") if c.name in inferred_names else c
        for c in inspection.columns
    )
    return replace(inspection, columns=tuple(columns))


def raise_missing_covariates_error(source: Source, options: StudyOptions) -> NoReturn:
    """Raise the error for an omitted covariates=, listing candidates and a suggested call."""
    inspection = _build_inspection(source, _sample_table(source), options)
    unassigned = [
        column for column in inspection.columns if column.name not in options.roles.values()
    ]
    excluded = set(match_columns("exclude", options.exclude, source.names))
    candidates = [
        quote_for_message(c.name)
        for c in unassigned
        if c.role == "covariate" and c.name not in excluded
    ]
    unsuitable = [
        f"  {quote_for_message(c.name)} ({c.role}): {c.reason}"
        for c in unassigned
        if c.role != "covariate"
    ]
    unlisted_count = len(candidates) - _MAX_LISTED_COLUMNS
    suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
    function = "find" if options.outcome else "balance"
    lines = [
        "Specify the columns measured before treatment with covariates= (--covariates): names, "
        'patterns, or "all"' + (". exclude= alone is not sufficient." if excluded else "."),
        f"Candidates: {', '.join(candidates[:_MAX_LISTED_COLUMNS]) or 'none'}{suffix}.",
        *(["Unsuitable:", *unsuitable[:_MAX_LISTED_COLUMNS]] if unsuitable else []),
        "Exclude any other column that was measured after treatment, then run:",
        f"  {inspection.format_python_call(function=function)}",
        f"  {inspection.format_command('FILE', function)}",
    ]
    raise InputError("\n".join(lines))


def _sample_table(source: Source) -> Table:
    sample_size = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // len(source.names))
    if source.row_count <= sample_size:
        return source.read_rows(None)
    return source.read_rows(
        np.sort(np.random.default_rng(0).choice(source.row_count, sample_size, replace=False))
    )


def _find_column_by_name(patterns: tuple[str, ...], columns: list[Column]) -> str | None:
    for pattern in patterns:
        if names := [
            c.name for c in columns if re.fullmatch(pattern, split_name_into_words(c.name))
        ]:
            return names[0] if len(names) == 1 else None
    return None


def _make_placeholder(word: str, table: Table) -> str:
    return _make_placeholder(f"YOUR_{word}", table) if word in table.columns else word


def _build_inspection(source: Source, table: Table, options: StudyOptions) -> Inspection:
    roles: dict[str, tuple[Role, str]] = {}
    for role, name in options.roles.items():
        if name in table.columns:
            primary_roles: dict[str, Role] = {"treatment": "treatment", "outcome": "outcome"}
            roles[name] = (primary_roles.get(role, "covariate"), table[name].problem or "")
    suggested = _get_specified_options(options)
    sampled_share = table.row_count / source.row_count
    arm = np.zeros(table.row_count, dtype=np.intp)
    if options.treatment in table.columns:
        arm = encode_levels(table[options.treatment].values)
    for column in table:
        if column.name in roles:
            continue
        if reason := explain_uninformative(column):
            roles[column.name] = ("constant", reason)
        elif not options.cluster and (
            reason := describe_dependence(column, arm, None, sampled_share, options)
        ):
            roles[column.name] = ("identifier", f"it {reason}, so it is needed as cluster")
            suggested.setdefault("cluster", column.name)
        elif reason := explain_identifier(column):
            roles[column.name] = ("identifier", reason)
        elif column.kind == "number" and (
            codes := find_missing_codes(column.values[~column.missing])
        ):
            reason = f"{codes[0]:g} looks like a missing-value code; declare it in `missing`"
            roles[column.name] = ("suspect", reason)
        elif column.problem:
            roles[column.name] = ("suspect", column.problem)
    resolved_options, placeholders = _fill_ambiguous_labels(
        table, replace(options, cluster=suggested.get("cluster"))
    )
    leaks = _find_column_leaks(
        table, resolved_options, [name for name in table.columns if name not in roles]
    )
    for name in table.columns.keys() - roles.keys():
        if name in leaks:
            roles[name] = ("suspect", f"it {describe_leak(leaks[name])}")
        elif _POST_TREATMENT_NAME.fullmatch(split_name_into_words(name)):
            roles[name] = ("suspect", "its name suggests that it was measured after treatment")
    columns = tuple(_summarize_column(c, *roles.get(c.name, ("covariate", ""))) for c in table)

    suggested |= placeholders | {"covariates": "all"}
    exempt_names = {suggested.get("cluster"), *match_columns("keep", options.keep, source.names)}
    unsuitable_names = [c.name for c in columns if c.role in ("suspect", "identifier")]
    excluded = match_columns("exclude", options.exclude, source.names)
    excluded += [name for name in unsuitable_names if name not in exempt_names]
    if excluded:
        suggested["exclude"] = list(dict.fromkeys(excluded))
    notes = tuple(dict.fromkeys([*source.notes, *table.notes]))
    return Inspection(notes, source.row_count, table.row_count, columns, suggested)


def _get_specified_options(options: StudyOptions) -> dict[str, Any]:
    defaults = vars(StudyOptions(""))
    return {
        option: list(value) if isinstance(value, tuple) else value
        for option, value in vars(options).items()
        if option != "exclude" and value != defaults[option]
    }


def _fill_ambiguous_labels(
    table: Table, options: StudyOptions
) -> tuple[StudyOptions, dict[str, str]]:
    """`options` with each ambiguous label set, and a placeholder for each such option.

    Leak detection does not depend on which label is chosen, so the first is used.
    """
    placeholders = {}
    if options.outcome not in table.columns:
        options = replace(options, outcome=None)
    label_options = [] if options.dose else [("control", options.treatment)]
    label_options += (
        [] if options.censor else [("positive", options.event or options.outcome or "")]
    )
    for option, name in label_options:
        if name not in table.columns or getattr(options, option) is not None:
            continue
        try:
            if option == "control":
                read_arms(table[name], None, options.treated)
            else:
                read_outcome(table[name])
        except InputError:
            labels = encode_labels(table[name])[0]
            if 2 <= len(labels) <= (MAX_ARMS if option == "control" else 2):
                placeholders[option] = f"{option.upper()}_LABEL"
                default_label: dict[str, Any] = {option: labels[0]}
                options = replace(options, **default_label)
    return options, placeholders


def _find_column_leaks(table: Table, options: StudyOptions, names: list[str]) -> dict[str, Leak]:
    """Empty if the design itself is invalid. The suggested call then reports that error."""
    if names and options.treatment in table.columns:
        with suppress(InputError):
            check_column_values(table.select([*names, *options.roles.values()]), options)
            study, _ = encode_study(table, resolve_spec(table, options, names)[0])
            check_study(study)
            return find_leaks(study, set(), has_attrition=options.missing_outcomes == "drop")
    return {}


def _summarize_column(column: Column, role: Role, reason: str) -> ColumnSummary:
    distinct, counts = np.unique(column.values[~column.missing], return_counts=True)
    if column.kind == "category":
        order = np.argsort(-counts, kind="stable")[:_MAX_EXAMPLES]
        frequent_codes = distinct[order[counts[order] >= MIN_ROWS_TO_NAME]]
        examples = [column.labels[code] for code in frequent_codes]
    else:
        indices = np.linspace(0, len(distinct) - 1, min(_MAX_EXAMPLES, len(distinct))).astype(int)
        format_value = format_date if column.kind == "date" else "{:.10g}".format
        examples = [format_value(value) for value in distinct[indices].tolist()]
    missing_share = float(column.missing.mean()) if len(column.values) else 0.0
    truncated = tuple(quote_for_message(example)[1:-1] for example in examples)
    return ColumnSummary(
        column.name, column.kind, missing_share, len(distinct), truncated, role, reason
    )
