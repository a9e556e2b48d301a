"""How a study's treatment and outcome columns are encoded.

The classes here are for discrete arms, and for a continuous or binary outcome. Other designs
subclass them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol, Self

import numpy as np

from whobenefits.data.arms import (
    OTHER_CODE,
    build_indicator,
    encode_labels,
    match_labels,
    read_arms,
)
from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import Column, Table
from whobenefits.notices import InputError
from whobenefits.options.study import StudyOptions
from whobenefits.records.study import Scale

Domain = Literal["any", "zero or more", "strictly between 0 and 1"]


class OutcomeRows(Protocol):
    """The arrays of a study that an outcome type reads."""

    @property
    def y(self) -> np.ndarray: ...
    @property
    def event(self) -> np.ndarray | None: ...
    @property
    def arm(self) -> np.ndarray: ...


@dataclass(frozen=True)
class TreatmentType:
    """A treatment with discrete arms.

    Attributes:
        arms: The labels of the groups that are compared, the control first.
        origin: The treatment's value where the second column of its basis is 0.
        scale: The change in its value for which that column rises by 1.
    """

    has_arms: ClassVar[bool] = True  # whether the basis is one-hot

    arms: tuple[str, ...]
    origin: float = 0.0
    scale: float = 1.0

    @classmethod
    def read(cls, column: Column, options: StudyOptions) -> tuple[Self, tuple[str, ...]]:
        """The encoding of `column`, and a note for each setting that was inferred."""
        arms = read_arms(column, options.control, options.treated)
        return cls(arms.labels), arms.notes

    @staticmethod
    def count_groups_per_arm(group_counts: np.ndarray) -> float:
        """The number of groups in the smaller arm, from the number with each treatment value."""
        return float(np.sort(group_counts)[-2])

    @staticmethod
    def is_threshold_function(codes: np.ndarray, value_count: int) -> bool:
        """Whether treatment `codes`, sorted by some column, could come from cutting that column."""
        return bool(np.count_nonzero(np.diff(codes)) < value_count)

    def encode(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """Each row's index in `arms`, and the treatment basis, whose rows sum to 1."""
        arm = match_labels(column, self.arms)
        return arm, np.eye(len(self.arms))[np.maximum(arm, 0)]

    def get_label(self, arm: int) -> str | None:
        """The arm's label in a result."""
        return self.arms[arm]

    def describe_arm(self, arm: int) -> str:
        """The arm's name in a message."""
        return quote_for_message(self.arms[arm])


@dataclass(frozen=True)
class OutcomeType:
    """A continuous or binary outcome.

    Attributes:
        positive: The label that is encoded as 1.
        sampled_labels: A binary column's two labels, if only a sample showed it has no others.
        horizon: The time up to which the outcome is counted, if it is a time.
    """

    is_binary: bool = False
    positive: str | None = None
    sampled_labels: tuple[str, ...] = ()
    horizon: float | None = None

    @property
    def scale(self) -> Scale:
        return "risk" if self.is_binary else "mean"

    @property
    def has_events(self) -> bool:
        """Whether the outcome is bounded, and its information is in the number of events."""
        return self.is_binary

    def encode(
        self, table: Table, options: StudyOptions, row_indices: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's outcome, NaN if missing, and its event indicator if it can be censored."""
        if options.outcome is None:
            return np.zeros(table.row_count), None
        column = table[options.outcome]
        self.check_labels(column, row_indices)
        return build_indicator(column, self.positive) if self.positive else column.values, None

    def resolve_defaults(self, options: StudyOptions, load_rows: Callable[[], OutcomeRows]) -> Self:
        """A copy with the settings that depend on the data, chosen from `load_rows()`."""
        return self

    def get_indicator(self, rows: OutcomeRows) -> np.ndarray | None:
        """The outcome's binary part, NaN if missing; None if it has none."""
        return rows.y if self.is_binary else None

    def get_amount(self, rows: OutcomeRows) -> np.ndarray | None:
        """The outcome's continuous part, NaN if missing; None if it has none."""
        return None if self.is_binary else rows.y

    def find_events(self, rows: OutcomeRows) -> np.ndarray:
        """The mask of the rows whose outcome is not the default one: here, not zero."""
        return ~np.isnan(rows.y) & (rows.y != 0)

    def check_labels(self, column: Column, row_indices: np.ndarray | None) -> None:
        """Refuse a third label in a column that was binary in the sample."""
        if not self.sampled_labels:
            return
        is_other = match_labels(column, self.sampled_labels) == OTHER_CODE
        if is_other.any():
            label = encode_labels(column.take(np.flatnonzero(is_other)[:1]))[0][0]
            labels = " or ".join(map(quote_for_message, self.sampled_labels))
            raise InputError(
                f'"{column.name}" is {labels} in a sample of the rows, but row '
                f"{_find_row_number(is_other, row_indices):,} has {quote_for_message(label)}. "
                "Correct it, or raise sample_rows= so that the sample holds such rows."
            )


def read_numbers(
    column: Column, role: str, domain: Domain = "any", row_indices: np.ndarray | None = None
) -> np.ndarray:
    """The values of `column`, which must be numbers within `domain`.

    Args:
        column: The column to read.
        role: Its role, for error messages.
        domain: The values that are allowed.
        row_indices: The rows' indices in the source table, if it is not all of them.
    """
    if column.kind != "number":
        content = "dates" if column.kind == "date" else "text"
        raise InputError(
            f'The {role} column "{column.name}" must hold numbers, but holds {content}. '
            "Convert it, or name another column."
        )
    values = column.values
    if domain == "any":
        return values
    is_invalid = values < 0 if domain == "zero or more" else (values <= 0) | (values >= 1)
    if is_invalid.any():
        raise InputError(
            f'The {role} column "{column.name}" has {values[is_invalid.argmax()]:g} in row '
            f"{_find_row_number(is_invalid, row_indices):,}, but its values must be {domain}. "
            f"Correct or remove the {np.count_nonzero(is_invalid):,} rows like it."
        )
    return values


def _find_row_number(row_mask: np.ndarray, row_indices: np.ndarray | None) -> int:
    """The one-based number, in the source table, of the first row in `row_mask`."""
    return 1 + int(row_mask.argmax() if row_indices is None else row_indices[row_mask.argmax()])
