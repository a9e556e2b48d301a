"""Formatting and parsing of the names, labels, numbers and dates in a rule, without loss."""

import math
import re
from datetime import datetime, timedelta
from fractions import Fraction

from whobenefits.io.notation import SECONDS_PER_DAY

KEYWORDS = frozenset({"and", "or", "not", "in", "is", "between", "missing", "null", "everyone"})

_EPOCH = datetime(1970, 1, 1)

# A leading zero marks a code, such as 00501, which is not the number 501.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?", re.ASCII)
# Characters that would move a terminal's cursor or reorder the rest of the line.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def to_datetime(days: float) -> datetime:
    """The datetime of `days`, rounded to the coarsest exact unit: second, ms or microsecond.

    If none is exact, it is the nearest microsecond.
    """
    for unit in (1_000_000, 1_000, 1):
        microseconds = round(Fraction(days) * SECONDS_PER_DAY * 1_000_000 / unit) * unit
        timestamp = _EPOCH + timedelta(microseconds=microseconds)
        if to_days(timestamp) == days:
            break
    return timestamp


def to_days(timestamp: datetime) -> float:
    """Days since 1970-01-01, rounded as in the table reader, so equal datetimes compare equal."""
    return (timestamp - _EPOCH).total_seconds() / SECONDS_PER_DAY


def parse_number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def parse_date(text: str) -> float | None:
    """Days since 1970-01-01 of an ISO date or datetime, or None for any other text."""
    try:
        return to_days(datetime.fromisoformat(text)) if DATE.fullmatch(text) else None
    except ValueError:
        return None


def format_value(value: float, date: bool = False) -> str:
    """The shortest text that parses back to this number or, if `date`, to this date."""
    if date:
        return to_datetime(value).isoformat(sep=" ").removesuffix(" 00:00:00")
    return repr(value).removesuffix(".0")


def format_label(label: str, quote: str = '"') -> str:
    escaped = label.replace("\\", "\\\\").replace(quote, "\\" + quote)
    return quote + escape_rule_text(escaped) + quote


def format_name(name: str) -> str:
    is_identifier = name[:1].isidentifier() and name.replace(".", "_").isidentifier()
    return name if is_identifier and name.lower() not in KEYWORDS else format_label(name, "`")


def escape_rule_text(text: str) -> str:
    """Replace control and bidirectional formatting characters with Unicode escapes."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def parse_quoted(text: str) -> str:
    """The inverse of `format_label`. As in SQL, a doubled quote also stands for one quote."""
    quote = text[0]
    escape = rf"\\u([0-9a-fA-F]{{4}})|\\([\\{quote}])|{quote}{quote}"
    return re.sub(escape, lambda m: chr(int(m[1], 16)) if m[1] else m[2] or quote, text[1:-1])
