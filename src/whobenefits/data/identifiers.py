"""Detection of constant, empty and identifier columns. No outcome is read."""

import re

import numpy as np

from whobenefits.io.columns import Column

_MIN_DISTINCT_IDENTIFIERS = 20
_HEAD_ROWS = 2_000
# In an integer measurement, ties are half as frequent as pairs of adjacent values. This many
# adjacent pairs with no tie therefore have a probability below 1e-7.
_MIN_ADJACENT_PAIRS = 40
_MAX_RESTARTS = 10

_PERSON_WORDS = (
    "patient|subject|participant|person|respondent|user|customer|client|member|student|pupil|"
    "employee|visitor|individual"
)
_PERSON_ABBREVIATIONS = "p|pt|pat|subj|usubj|part|resp|u|cust|stdnt|anon|case|record|unique"
_PERSON_NAME = re.compile(
    rf"id|mrn|seqn|id ?({_PERSON_WORDS})|({_PERSON_WORDS})( ?(id|no|nr|num|number|code|key))?"
    rf"|({_PERSON_ABBREVIATIONS}) ?id ?(num)?|(pt|pat|subj) ?(no|nr|num)"
)
_ANY_ID_NAME = re.compile(
    r".*\b(id|uuid|guid|identifier)\b.*|(row|record|serial)( ?(no|nr|num|number|names?))?|index"
    r"|unnamed 0|column 1"
)


def split_name_into_words(name: str) -> str:
    """Normalise a column name: patient_id, PatientID and PATIENT.ID become "patient id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_person_name(name: str) -> bool:
    return bool(_PERSON_NAME.fullmatch(split_name_into_words(name)))


def is_identifier_name(name: str) -> bool:
    return is_person_name(name) or bool(_ANY_ID_NAME.fullmatch(split_name_into_words(name)))


def explain_uninformative(column: Column) -> str | None:
    """Why `column` has no information, or None.

    A column with one value and missing values is not constant, as missingness may be informative.
    """
    is_missing = column.missing
    if is_missing.all():
        return None if column.problem else "it has no values"
    if not is_missing.any() and (column.values == column.values[0]).all():
        return None if column.problem else "it is constant"
    return None


def explain_identifier(column: Column) -> str | None:
    """Why `column` appears to identify rows, or None."""
    if not _has_identifier_type(column):
        return None
    values = column.values[~column.missing]
    has_identifier_name = is_identifier_name(column.name)
    if column.kind == "number" and _is_row_number(values):
        return "it is a row number"
    head = values[:_HEAD_ROWS]
    if not has_identifier_name and len(np.unique(head)) < 0.9 * len(head):
        return None
    distinct = np.unique(values)
    if len(distinct) < _MIN_DISTINCT_IDENTIFIERS:
        return None
    if is_person_name(column.name):
        return "it is an identifier"
    if has_identifier_name or column.kind == "category":
        is_nearly_unique = len(distinct) >= 0.9 * len(values)
        return "it is an identifier, or text that is nearly unique" if is_nearly_unique else None
    if len(distinct) < len(values):
        return None
    steps = np.diff(distinct.astype(np.int64))
    adjacent_count = np.count_nonzero(steps == np.gcd.reduce(steps))
    return "it is an identifier" if adjacent_count >= _MIN_ADJACENT_PAIRS else None


def describe_repeated_person(column: Column, sampled_share: float) -> str | None:
    """How often `column` repeats, if it identifies subjects. A sample contains fewer repeats."""
    if not (is_person_name(column.name) and _has_identifier_type(column)):
        return None
    values = column.values[~column.missing]
    if column.kind == "number" and _is_row_number(values):
        return None
    distinct_count = len(np.unique(values))
    is_common = len(values) - distinct_count >= max(0.1 * len(values) * sampled_share, 10)
    if is_common and distinct_count >= _MIN_DISTINCT_IDENTIFIERS:
        return f"has {distinct_count:,} different values in {len(values):,} rows"
    return None


def _has_identifier_type(column: Column) -> bool:
    if column.kind != "number":
        return column.kind == "category" and len(column.labels) >= _MIN_DISTINCT_IDENTIFIERS
    samples = (column.values[:50], column.values)
    return not any(((p != np.rint(p)) & ~np.isnan(p) | (np.abs(p) > 2**53)).any() for p in samples)


def _is_row_number(values: np.ndarray) -> bool:
    """Whether `values` increase by 1 per row, except for a few restarts, such as one per arm."""
    restart_count = int(np.count_nonzero(np.diff(values) != 1))
    return len(values) >= _MIN_DISTINCT_IDENTIFIERS and restart_count <= min(
        _MAX_RESTARTS, len(values) / 25
    )
