"""Choosing a round threshold between two adjacent values."""

from collections.abc import Iterator

import numpy as np

from whobenefits.io.notation import SECONDS_PER_DAY, convert_to_days

_MAX_SIGNIFICANT_DIGITS = 17
_CALENDAR_UNITS = ("Y", "M", "D", "h", "m", "s", "ms")


def choose_round_threshold(low: float, high: float, date: bool = False) -> float:
    """The roundest t with `low <= t < high`, so that `x <= t` separates the two values."""
    return float(choose_round_thresholds(np.array([low]), np.array([high]), date)[0])


def choose_round_thresholds(low: np.ndarray, high: np.ndarray, date: bool = False) -> np.ndarray:
    """`choose_round_threshold` for each pair. Ties go to the value nearest the midpoint."""
    low, high = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    thresholds = low.copy()
    is_pending = low < high
    with np.errstate(all="ignore"):  # a candidate that overflows fails the range test
        for candidate in (_iter_round_dates if date else _iter_round_numbers)(low, high):
            is_accepted = is_pending & (low <= candidate) & (candidate < high)
            thresholds[is_accepted] = candidate[is_accepted]
            is_pending &= ~is_accepted
            if not is_pending.any():
                break
    return thresholds + 0.0


def _iter_round_numbers(low: np.ndarray, high: np.ndarray) -> Iterator[np.ndarray]:
    """Multiples of ..., 100, 50, 10, 5, 1, 0.5, ... adjacent to the midpoint, roundest first."""
    midpoint = low / 2 + high / 2
    yield np.zeros_like(midpoint)
    exponent = np.floor(np.log10(np.maximum(np.abs(low), np.abs(high))))
    for digit in range(_MAX_SIGNIFICANT_DIGITS):
        # Positive powers of ten are exact and their reciprocals are not: 3 / 10, never 3 * 0.1.
        multiplier, divisor = (
            10.0 ** np.maximum(exponent - digit, 0),
            10.0 ** np.maximum(digit - exponent, 0),
        )
        for step in (5, 1):
            nearest = np.round(midpoint * divisor / multiplier / step)
            yield nearest * step * multiplier / divisor
            yield (nearest - 1) * step * multiplier / divisor


def _iter_round_dates(low: np.ndarray, high: np.ndarray) -> Iterator[np.ndarray]:
    """The starts of the years, months, days, hours, ... adjacent to the midpoint."""
    midpoint = np.round((low + high) / 2 * SECONDS_PER_DAY * 1e6).astype("int64").astype("M8[us]")
    for unit in _CALENDAR_UNITS:
        start = midpoint.astype(f"M8[{unit}]")
        for boundary in (start, start + np.timedelta64(1, unit)):  # type: ignore[call-overload]
            yield convert_to_days(boundary)
