"""Parsing and formatting of numbers and dates."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

# float64 cannot represent every integer above this.
MAX_SAFE_INTEGER = 2**53
SECONDS_PER_DAY = 86_400
# The decimal mark of a file in which "1.250" could be either 1.25 or 1250.
AMBIGUOUS_DECIMAL = "?"

_UNIT = re.compile(r"^([+(-]?)\s?[$€£¥₹]\s?|\s?[$€£¥₹%]$")
_CODE = re.compile(r"0\d+|-?\d{16,}")


def _compile_number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    separators = f"[{grouping} '’\u00a0\u202f\u2009]"
    integer_part = rf"\d+|[1-9]\d{{0,2}}(?:{separators}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    number = rf"(?:(?:{integer_part})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{number}|inf|infinity)", re.IGNORECASE)


_NUMBER = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TO_ASCII = str.maketrans("−－．，", "--.,")
_TO_PLAIN = {
    ".": str.maketrans("", "", ", '’\u00a0\u202f\u2009"),
    ",": str.maketrans(",", ".", ". '’\u00a0\u202f\u2009"),
}

_DAY_FORMATS = (
    *(
        mark.join(order)
        for mark in "/-."
        for year in ("%Y", "%y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
        if mark != "." or order[0] == "%d"
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d%b%Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
DATE_FORMATS = tuple(day + time for time in _TIME_FORMATS for day in _DAY_FORMATS)
# A prefilter that avoids trying every date format on ordinary labels.
DATE_SHAPE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d\d|[A-Za-z]{3,9} \d\d?,? \d{4}"
)
ISO_SHAPE = re.compile(r"\d{4}-\d\d-\d\d")


def parse_number(text: str, decimal: str) -> float:
    """The number, or NaN if the text is not one under this decimal mark."""
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if text[:1] == "(" and text[-1:] == ")":  # accounting notation for a negative number
        text = "-" + text[1:-1]
    if not _NUMBER[decimal].fullmatch(text):
        return math.nan
    return float(text.translate(_TO_PLAIN[decimal]))


def parse_numbers(texts: Sequence[str], decimal: str) -> np.ndarray:
    return np.array([parse_number(text, decimal) for text in texts], dtype=float)


def strip_unit(text: str) -> str:
    """The number in "$1,200" or "12%"."""
    return _UNIT.sub(r"\1", text)


def is_code(text: str) -> bool:
    """Whether conversion to a number would lose leading zeros or trailing digits of `text`."""
    return bool(_CODE.fullmatch(text)) and (
        text[0] == "0" or len(text) > 17 or abs(int(text)) > MAX_SAFE_INTEGER
    )


def infer_decimal_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark that more of `texts` require, or None in a tie."""
    vote_margin = 0
    for text in texts:
        if "." in text or "," in text:
            number_text = strip_unit(text.strip())
            vote_margin += bool(_NUMBER["."].fullmatch(number_text)) - bool(
                _NUMBER[","].fullmatch(number_text)
            )
    return None if vote_margin == 0 else "." if vote_margin > 0 else ","


def widen_float32(values: np.ndarray) -> np.ndarray:
    """Each float32 as the float64 of its shortest decimal: 0.8, not 0.800000011920929."""
    widened = values.astype(np.float64)
    pending = np.flatnonzero(np.isfinite(values) & (values != 0))
    exponents = np.floor(np.log10(np.abs(widened[pending]))).astype(np.intp)
    is_extreme = np.abs(exponents) > 13  # where a power of ten below would not be exact
    widened[pending[is_extreme]] = values[pending[is_extreme]].astype(str).astype(float)
    pending, exponents = pending[~is_extreme], exponents[~is_extreme]
    powers = 10.0 ** np.arange(23)
    for digits in range(6, 10):  # float32 preserves 6 digits, and 9 identify any value
        multiplier, divisor = (
            powers[np.maximum(sign * (digits - 1 - exponents), 0)] for sign in (1, -1)
        )
        rounded = np.rint(widened[pending] * multiplier / divisor) * divisor / multiplier
        is_round_trip = rounded.astype(np.float32) == values[pending]
        widened[pending[is_round_trip]] = rounded[is_round_trip]
        pending, exponents = pending[~is_round_trip], exponents[~is_round_trip]
    return widened


def get_unit(text: str) -> str:
    """The currency or percent sign in "$1,200" or "12%"; empty if there is none."""
    return match[0].strip("+(- ") if (match := _UNIT.search(text)) else ""


def format_number(value: float) -> str:
    """A number as a label: "1", not "1.0"."""
    is_integer = isinstance(value, int) or (value.is_integer() and abs(value) <= MAX_SAFE_INTEGER)
    return str(int(value)) if is_integer else repr(value)


def parse_date(text: str, date_format: str | None) -> float:
    """Days since 1970 (UTC), or NaN. ISO dates are understood whatever the format."""
    try:
        if ISO_SHAPE.match(text) and not (date_format or "").startswith("%Y-%d"):
            timestamp = datetime.fromisoformat(text.removesuffix(" UTC"))
        elif date_format:
            timestamp = datetime.strptime(text, date_format)
        else:
            return math.nan
    except ValueError, re.error:
        return math.nan
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() / SECONDS_PER_DAY


def move_to_century(days: float, max_year: int) -> float:
    """The same day and time in the latest year up to `max_year` with the same last two digits."""
    timestamp = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=days)
    try:
        timestamp = timestamp.replace(year=max_year - (max_year - timestamp.year) % 100)
    except ValueError:  # 29 February of a year such as 1900
        return math.nan
    return timestamp.timestamp() / SECONDS_PER_DAY


def parse_dates(texts: Sequence[str], date_format: str | None) -> np.ndarray:
    return np.array([parse_date(text, date_format) for text in texts], dtype=float)


def find_candidate_formats(texts: Sequence[str]) -> list[str]:
    """The date formats that parse at least one value in a small sample of `texts`."""
    date_texts = [text for text in texts if DATE_SHAPE.match(text) and not ISO_SHAPE.match(text)]
    sample = date_texts[:: max(1, len(date_texts) // 3)]
    return [
        date_format
        for date_format in DATE_FORMATS
        if not np.isnan(parse_dates(sample, date_format)).all()
    ]


def convert_to_days(timestamps: np.ndarray) -> np.ndarray:
    microseconds = timestamps.astype("datetime64[us]").astype(np.int64)
    return np.where(np.isnat(timestamps), np.nan, microseconds / 1e6 / SECONDS_PER_DAY)


def format_date(days: float) -> str:
    timestamp = np.datetime64(round(days * SECONDS_PER_DAY), "s")
    return str(timestamp).removesuffix("T00:00:00").replace("T", " ")
