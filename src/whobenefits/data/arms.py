"""Encoding of treatment arms and outcomes. Sort order never selects the control or class 1."""

import difflib
import re
from dataclasses import dataclass

import numpy as np

from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import (
    MIN_ROWS_TO_NAME,
    MISSING_CODE,
    Column,
    get_key_function,
    normalize_label,
)
from whobenefits.io.notation import format_date
from whobenefits.notices import InputError

MAX_ARMS = 10
OTHER_CODE = -2

_BINARY_LABEL_PAIRS = [("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y")]
_CONTROL_WORDS = {"control", "controls", "ctrl", "placebo", "untreated", "sham"}
_CONTROL_PHRASES = {"usual care", "standard care", "standard of care", "no treatment", "holdout"}


@dataclass(frozen=True, eq=False)
class EncodedArms:
    """`labels[0]` is the control. `codes` are indices into `labels`, MISSING_CODE or OTHER_CODE."""

    labels: tuple[str, ...]
    codes: np.ndarray
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class EncodedOutcome:
    """`values` are numbers, NaN if missing. `positive` is the label encoded as 1, if any."""

    values: np.ndarray
    is_binary: bool
    positive: str | None
    notes: tuple[str, ...]


def format_label(value: object) -> str:
    """A label as the user would type it: 1 and 1.0 are both "1"."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def encode_labels(column: Column) -> tuple[list[str], np.ndarray]:
    """The labels that occur in a column of any kind, and each row's index into them."""
    is_present = ~column.missing
    distinct, indices = np.unique(column.values[is_present], return_inverse=True)
    codes = np.full(len(is_present), MISSING_CODE, dtype=np.int32)
    codes[is_present] = indices
    if column.kind == "category":
        return [column.labels[code] for code in distinct], codes
    if column.kind == "date":
        return [format_date(value) for value in distinct], codes
    return [format_label(value) for value in distinct], codes


def match_labels(column: Column, labels: tuple[str, ...]) -> np.ndarray:
    """Each row's index into `labels`: MISSING_CODE if missing, OTHER_CODE for another value."""
    column_labels, codes = encode_labels(column)
    get_key = get_key_function(column.labels)
    index_by_key = {get_key(label): index for index, label in enumerate(labels)}
    lookup = [index_by_key.get(get_key(label), OTHER_CODE) for label in column_labels]
    return np.array([*lookup, MISSING_CODE], dtype=np.int32)[codes]


def read_arms(column: Column, control: object = None, treated: object = None) -> EncodedArms:
    """Encode a treatment column as arms.

    Args:
        column: The treatment column.
        control: The control arm's label. If None, it is inferred from labels such as "placebo".
        treated: The label of the only treated arm. If None, every other label is an arm.

    Raises:
        InputError: If the control is ambiguous, a label is unknown or a probable typo, or there
            are too few or too many arms.
    """
    labels, codes = encode_labels(column)
    counts = dict(zip(labels, np.bincount(codes[codes >= 0]).tolist(), strict=True))
    if len(labels) < 2:
        contents = f'only "{labels[0]}"' if labels else "no values"
        raise InputError(
            f'The treatment column "{column.name}" holds {contents}, so there is nothing to '
            "compare. Use a table with both treated and control rows."
        )
    if len(labels) > MAX_ARMS and (control is None or treated is None):
        raise InputError(
            f'The treatment column "{column.name}" has {len(labels):,} different values, and at '
            f"most {MAX_ARMS} arms are compared at once. If it is continuous, set dose=True "
            "(--dose); otherwise select two arms with control= and treated=."
        )
    treated_label = (
        None if treated is None else _resolve_label(treated, counts, "treated", column.name)
    )
    if treated_label is None or control is None:
        _check_label_typos(counts, column.name)
    notes = []
    if control is not None:
        control_label = _resolve_label(control, counts, "control", column.name)
    elif treated_label is not None and len(labels) == 2:
        control_label = next(label for label in labels if label != treated_label)
    else:
        control_label = _infer_control(counts, column.name)
        treated_text = _format_labels(
            [treated_label]
            if treated_label
            else [label for label in labels if label != control_label]
        )
        notes.append(
            f'Read "{control_label}" as control and {treated_text} as treated '
            "(control= changes this)."
        )
    if treated_label == control_label:
        raise InputError(
            f'"{control_label}" in "{column.name}" cannot be both the control and the treated arm. '
            f"Set control= and treated= to two of: {_format_label_counts(counts)}."
        )
    if treated_label and control is not None and len(labels) > 2:
        notes += _describe_excluded_typos(counts, (control_label, treated_label), column.name)
    arm_labels = (
        (control_label, treated_label)
        if treated_label
        else (control_label, *(label for label in labels if label != control_label))
    )
    return EncodedArms(arm_labels, match_labels(column, arm_labels), tuple(notes))


def read_outcome(column: Column, positive: object = None, role: str = "outcome") -> EncodedOutcome:
    """Encode a numeric or binary column as numbers.

    Args:
        column: The outcome or event column.
        positive: The label to encode as 1. If None, it is inferred from labels such as "yes".
        role: The column's role, for error messages.

    Raises:
        InputError: If the column is neither numeric nor binary, or class 1 is ambiguous.
    """
    if column.missing.all():
        raise InputError(f'The {role} column "{column.name}" has no values. Choose another column.')
    if column.kind == "date":
        raise InputError(
            f'The {role} column "{column.name}" holds dates. Use a number, such as the days from '
            "the start of the study, or a binary column."
        )
    if column.kind == "number" and positive is None:
        values = column.values[~column.missing]
        is_binary = bool(((values == 0) | (values == 1)).all())
        has_two_values = ((values == values.min()) | (values == values.max())).all()
        # Either of the codes 1 and 2 can be class 1, and a wrong guess reverses the effect's sign.
        if not (has_two_values and (values.min(), values.max()) == (1, 2)):
            return EncodedOutcome(column.values, is_binary, None, ())
    labels, codes = encode_labels(column)
    counts = dict(zip(labels, np.bincount(codes[codes >= 0]).tolist(), strict=True))
    if len(labels) == 1 and positive is None:
        raise InputError(
            f'The {role} column "{column.name}" has the same value in every row: '
            f"{_format_label_counts(counts)}. Choose another column, or name the value with "
            "positive=."
        )
    if len(labels) > 2 and column.kind == "number":
        raise InputError(
            f'positive= requires two values, but the {role} column "{column.name}" has '
            f"{len(labels):,}. Omit positive=, or recode the column as binary."
        )
    if len(labels) > 2:
        raise InputError(
            f'The {role} column "{column.name}" must be numeric, or have two values, but has '
            f"{len(labels):,}: {_format_label_counts(counts)}. Recode it as numeric or binary."
        )
    notes: tuple[str, ...] = ()
    if positive is not None:
        positive_label = _resolve_label(positive, counts, "positive", column.name)
    elif pair := _find_binary_pair(labels):
        positive_label = pair[1]
        notes = (f'Counted "{positive_label}" in "{column.name}" as 1 (positive= changes this).',)
    else:
        raise InputError(
            f'Cannot infer which value of the {role} column "{column.name}" counts as 1: '
            f"{_format_label_counts(counts)}. Name it with positive= (--positive)."
        )
    return EncodedOutcome(build_indicator(column, positive_label), True, positive_label, notes)


def build_indicator(column: Column, label: str) -> np.ndarray:
    """1 where `column` equals `label`, NaN where it is missing, and 0 elsewhere."""
    codes = match_labels(column, (label,))
    return np.where(codes == MISSING_CODE, np.nan, codes == 0)


def _extract_words(label: str) -> str:
    """A label without the sorting prefix or punctuation in "0_placebo" or "1. Yes"."""
    stripped = re.sub(r"^\d+[\W_]+(?=[^\W\d_])", "", normalize_label(label))
    return (
        " ".join(re.findall(r"[^\W_]+", stripped)) if re.search(r"[^\W\d_]", stripped) else stripped
    )


def _find_binary_pair(labels: list[str]) -> tuple[str, str] | None:
    label_by_words = {_extract_words(label): label for label in labels}
    for negative, positive in _BINARY_LABEL_PAIRS:
        if len(labels) == 2 and label_by_words.keys() == {negative, positive}:
            return label_by_words[negative], label_by_words[positive]
    return None


def _infer_control(counts: dict[str, int], column_name: str) -> str:
    if pair := _find_binary_pair(list(counts)):
        return pair[0]
    stems = {label: re.sub(r" (group|arm|\d+)$", "", _extract_words(label)) for label in counts}
    candidates = [label for label in counts if stems[label] in _CONTROL_WORDS | _CONTROL_PHRASES]
    if len(candidates) != 1:
        raise InputError(
            f'Cannot infer which arm of "{column_name}" is the control: '
            f"{_format_label_counts(counts)}. Name it with control= (--control); or, if the "
            "treatment is continuous, set dose=True (--dose)."
        )
    return candidates[0]


def _check_label_typos(counts: dict[str, int], column_name: str) -> None:
    if len(counts) < 3:
        return
    max_count = max(counts.values())
    for label, count in counts.items():
        frequent_labels = [other for other in counts if counts[other] >= 5 * count]
        # Even in a small arm, "10 mg" is not a typo for "20 mg", nor "variant C" for "variant B".
        frequent_labels = [
            other for other in frequent_labels if not _is_same_label_series(label, other)
        ]
        matches = difflib.get_close_matches(label, frequent_labels, n=1, cutoff=0.75)
        if matches or (count < 10 and max_count >= 10 * count):
            diagnosis = f'a typo for "{matches[0]}"' if matches else "a typo"
            raise InputError(
                f'"{label}" in the treatment column "{column_name}" looks like {diagnosis}: '
                f"{_format_label_counts(counts)}. Correct it, or select two arms with control= "
                "and treated=."
            )


def _describe_excluded_typos(
    counts: dict[str, int], selected_arms: tuple[str, str], column_name: str
) -> list[str]:
    """Notes on the excluded labels that are probable misspellings of a selected arm."""
    notes = []
    for arm in selected_arms:
        for label in difflib.get_close_matches(arm, list(counts)[:1000], cutoff=0.75):
            count = counts[label]
            if (
                label in selected_arms
                or 5 * count > counts[arm]
                or _is_same_label_series(label, arm)
            ):
                continue
            subject = quote_for_message(label) if count >= MIN_ROWS_TO_NAME else "a rare label"
            notes.append(
                f'Excluded {subject} ({count:,} row{"s" * (count != 1)}) in "{column_name}", '
                f"possibly a typo for {quote_for_message(arm)}."
            )
    return notes


def _is_same_label_series(label: str, other: str) -> bool:
    """Whether the labels differ only in numbers or single letters."""
    stems = {
        re.sub(r"\d+|(?<![^\W_])[^\W_](?![^\W_])", "#", normalize_label(s)) for s in (label, other)
    }
    return len(stems) == 1


def _resolve_label(value: object, counts: dict[str, int], option: str, column_name: str) -> str:
    if format_label(value) in counts:
        return format_label(value)
    key = normalize_label(format_label(value))
    spellings = {key, re.sub(r"^(-?\d+)\.0*$", r"\1", key)}
    # True == 1 and False == 0 in Python, so each matches the other.
    equivalents = {"0": "false", "1": "true", "false": "0", "true": "1"}
    label_by_key = {normalize_label(label): label for label in counts}
    for spelling in (key, *spellings, *(equivalents.get(spelling) for spelling in spellings)):
        if spelling in label_by_key:
            return label_by_key[spelling]
    raise InputError(
        f'{option}="{format_label(value)}" is not a value of "{column_name}". '
        f"Use one of: {_format_label_counts(counts)}."
    )


def _format_labels(labels: list[str]) -> str:
    return ", ".join(map(quote_for_message, labels))


def _format_label_counts(counts: dict[str, int]) -> str:
    items = [
        f"{quote_for_message(label)} ({count:,} row{'s' * (count != 1)})"
        for label, count in list(counts.items())[:MAX_ARMS]
    ]
    return ", ".join(items) + (", ..." if len(counts) > MAX_ARMS else "")
