"""Resolving column names and glob patterns against a table's columns."""

import difflib
from collections.abc import Sequence
from fnmatch import fnmatchcase

from whobenefits.notices import InputError
from whobenefits.options.study import ColumnNames, StudyOptions


def match_columns(option: str, patterns: ColumnNames, names: Sequence[str]) -> list[str]:
    """Expand column names and glob patterns, in order and without duplicates.

    Args:
        option: The option that supplied `patterns`, for the error message.
        patterns: One name or glob pattern, or several.
        names: The available column names.

    Raises:
        InputError: If a pattern matches no column.
    """
    matched: dict[str, None] = {}
    name_set = set(names)
    for pattern in map(str, [patterns] if isinstance(patterns, str) else patterns):
        stripped = pattern.strip()  # column names are stripped when the table is read
        matches = (
            [stripped] if stripped in name_set else [n for n in names if fnmatchcase(n, pattern)]
        )
        if not matches:
            raise build_unknown_column_error(option, pattern, names)
        matched.update(dict.fromkeys(matches))
    return list(matched)


def build_unknown_column_error(option: str, name: str, names: Sequence[str]) -> InputError:
    name_by_lowercase = {other.lower(): other for other in names}
    matches = difflib.get_close_matches(name.lower(), name_by_lowercase, n=1)
    hint = f'Did you mean "{name_by_lowercase[matches[0]]}"? ' if matches else ""
    choices = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return InputError(
        f'{option}= names "{name}", but there is no such column. {hint}Choose from: {choices}.'
    )


def resolve_covariates(options: StudyOptions, names: Sequence[str]) -> list[str]:
    """The covariates, sorted by name so that no result depends on the column order."""
    patterns = options.covariates or ()
    role_by_name = {name: role for role, name in options.roles.items()}
    requested = [patterns] if isinstance(patterns, str) else list(patterns)
    for name in requested:
        if role_by_name.get(name) not in (None, "blocks", "cluster"):
            raise InputError(
                f'"{name}" is the {role_by_name[name]} column, so it cannot be a covariate too. '
                "Remove it from covariates=."
            )
    selected = names if requested == ["all"] else match_columns("covariates", requested, names)
    excluded = {
        *match_columns("exclude", options.exclude, names),
        *(set(role_by_name) - set(requested)),
    }
    return sorted(set(selected) - excluded)
