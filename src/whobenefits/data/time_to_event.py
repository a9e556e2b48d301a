"""Reading and checking a time-to-event outcome, and choosing its horizon."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtrc

from whobenefits.data.arms import EncodedOutcome, build_indicator, encode_labels, read_outcome
from whobenefits.data.identifiers import split_name_into_words
from whobenefits.data.variables import OutcomeRows, OutcomeType, read_numbers
from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import Column, Table, normalize_label
from whobenefits.notices import InputError
from whobenefits.options.study import StudyOptions
from whobenefits.records.study import Scale

# "cens" alone is absent: well-known data sets use that name with 1 for the event.
_CENSORING_NAME = re.compile(r"(?!.*\b(not|non|un)\b).*\b(\w*cnsr\w*|(is)?censor\w*)\b.*")
_UNCENSORED_LABELS = ("0", "false", "no", "n")
_MIN_AFFECTED_ROWS = 10
_MAX_ZERO_TIME_SHARE = 0.8
_MAX_EXCESS_BLANK_SHARE = 0.05
_BLANK_TIME_ALPHA = 1e-4


@dataclass(frozen=True)
class TimeToEventOutcome(OutcomeType):
    """A right-censored time. `positive` is the label of the event in the status column."""

    @property
    def scale(self) -> Scale:
        return "survival"

    @property
    def has_events(self) -> bool:
        return True

    def encode(
        self, table: Table, options: StudyOptions, row_indices: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        status = table[str(options.status_column)]
        self.check_labels(status, row_indices)
        time = read_numbers(table[str(options.outcome)], "time", "zero or more", row_indices)
        event = build_indicator(status, self.positive or "1")
        return np.where(np.isnan(event), np.nan, time), event == 1

    def resolve_defaults(self, options: StudyOptions, load_rows: Callable[[], OutcomeRows]) -> Self:
        horizon = options.horizon or choose_horizon(load_rows(), options.outcome)
        return replace(self, horizon=float(horizon))

    def get_indicator(self, rows: OutcomeRows) -> np.ndarray:
        assert rows.event is not None
        return np.where(np.isnan(rows.y), np.nan, rows.event)

    def get_amount(self, rows: OutcomeRows) -> np.ndarray:
        """Event times only: a censoring time rightly follows from the date of entry."""
        assert rows.event is not None
        return np.where(rows.event, rows.y, np.nan)

    def find_events(self, rows: OutcomeRows) -> np.ndarray:
        """The mask of the events up to the horizon."""
        assert rows.event is not None and self.horizon is not None
        return rows.event & (rows.y <= self.horizon)


def read_status(table: Table, options: StudyOptions) -> EncodedOutcome:
    """Read the event= or censor= column, and refuse codings that would bias the estimate."""
    column = table[str(options.status_column)]
    status = _read_censor(column) if options.censor else _read_event(column, options.positive)
    is_event, is_censored = status.values == 1, status.values == 0
    blank_count = int(column.missing.sum())
    if blank_count >= _MIN_AFFECTED_ROWS and not (is_event.any() and is_censored.any()):
        raise InputError(
            f"{quote_for_message(column.name)} has one value, and is blank in {blank_count:,} "
            "rows. A blank status would be read as missing, which excludes every row of one kind. "
            "Fill in the blanks, with 0 if they mean no."
        )
    _check_censoring_times(table[str(options.outcome)], is_event, is_censored)
    return status


def choose_horizon(rows: OutcomeRows, column_name: str | None) -> float:
    """A round time up to which at least a fifth of every arm is still followed."""
    is_observed = ~np.isnan(rows.y)
    times, arm = rows.y[is_observed], rows.arm[is_observed]
    limit = min(float(np.quantile(times[arm == k], 0.8, method="lower")) for k in np.unique(arm))
    if limit <= 0:
        raise InputError(
            f'Nearly all times in "{column_name}" are zero, so there is no follow-up to compare. '
            "Check that it holds the time to the event or to last contact."
        )
    step = 10.0 ** (np.floor(np.log10(limit)) - 1)
    return float(f"{np.floor(limit / step + 1e-9) * step:.2g}")


def _read_event(column: Column, positive: object) -> EncodedOutcome:
    name = quote_for_message(column.name)
    if positive is None and _CENSORING_NAME.fullmatch(split_name_into_words(column.name)):
        raise InputError(
            f"event={name} looks like a censoring indicator (1 = censored). Pass censor={name}, "
            "or name the value that marks the event with positive=."
        )
    status = read_outcome(column, positive, "event")
    if not status.is_binary:
        raise InputError(
            f"The event column {name} must have two values: 1 where the event was seen, and 0 "
            "where follow-up ended first. Recode it; or if 0 is the event, pass it as censor=."
        )
    return status


def _read_censor(column: Column) -> EncodedOutcome:
    labels = [
        label for label in encode_labels(column)[0] if normalize_label(label) in _UNCENSORED_LABELS
    ]
    if len(labels) != 1:
        raise InputError(
            f"censor={quote_for_message(column.name)} must mark events with one of 0, false or no, "
            f"but has {len(labels)} of those values. Recode it, or pass it as event= with "
            "positive=."
        )
    return EncodedOutcome(build_indicator(column, labels[0]), True, labels[0], ())


def _check_censoring_times(time: Column, is_event: np.ndarray, is_censored: np.ndarray) -> None:
    """A time that is absent because no event happened is not missing at random."""
    censored_count, event_count = int(is_censored.sum()), int(is_event.sum())
    if time.kind != "number" or not censored_count or not event_count:
        return
    blank, zero = (int(np.sum(mask & is_censored)) for mask in (time.missing, time.values == 0))
    pooled_share = time.missing[is_event | is_censored].mean()
    excess_share = blank / censored_count - time.missing[is_event].mean()
    variance = pooled_share * (1 - pooled_share) * (1 / censored_count + 1 / event_count)
    if excess_share > _MAX_EXCESS_BLANK_SHARE and (
        chdtrc(1, excess_share**2 / variance) < _BLANK_TIME_ALPHA
    ):
        problem = f"blank in {blank:,}"
    elif zero >= max(_MAX_ZERO_TIME_SHARE * censored_count, _MIN_AFFECTED_ROWS):
        problem = f"zero in {zero:,}"
    else:
        return
    raise InputError(
        f"The time {quote_for_message(time.name)} is {problem} of the {censored_count:,} censored "
        "rows, so their follow-up is unknown and only those with an event would be compared. Give "
        "each censored row its time to last contact."
    )
