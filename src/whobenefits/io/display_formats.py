"""Dates and durations in Stata, SPSS and SAS, which are numbers with a display format."""

import re

import numpy as np

from whobenefits.io.notation import SECONDS_PER_DAY

_STATA_SAS_EPOCH = np.datetime64("1960-01-01", "us")
_SPSS_EPOCH = np.datetime64("1582-10-14", "us")

# %ty holds the year itself, and stays a number. %tb needs a calendar file and %tg has no unit.
_STATA_FORMAT = re.compile(r"%-?(?:t([cCdwmqh])|d)")
# Format names without a width, by the unit of the stored number. A duration is in seconds.
_SAS_FORMATS = {
    "day": r"DATE|DAY|DOWNAME|JULDAY|JULIAN|PDJUL[GI]|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON"
    r"|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYQZ|(YY)?WEEK[UVW]|WEEKDAY"
    r"|(WEEK|WORD)DAT[EX]|(B|E|IS)8601DA|NLDATE[A-Z]*|MINGUO|NENGO|HDATE|HEBDATE"
    r"|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)",
    "second": r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)"
    r"|(B|E|IS)8601(D[NTXZ]|LX)|NLDATM[A-Z]*|[A-Z]{3}DFDT",
    "duration": r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)",
}
_SPSS_FORMATS = {
    "second": r"[AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS",
    "duration": r"[DM]?TIME",
}
# The months that began just after a leap second. Stata's %tC counts those seconds.
_LEAP_SECOND_MONTHS = (
    "1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 "
    "1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 "
    "2006-01 2009-01 2012-07 2015-07 2017-01"
)


def get_format_name(display_format: str) -> str:
    """A SAS or SPSS format without its width and decimals. A name cannot end in a digit."""
    return display_format.strip().upper().rstrip("0123456789.")


def apply_display_format(values: np.ndarray, display_format: str, suffix: str) -> np.ndarray:
    """`values` as datetime64 or as days if the format says so, and otherwise unchanged.

    Raises OverflowError if a date is outside the years 1 to 9999.
    """
    if suffix == ".dta":
        match = _STATA_FORMAT.match(display_format)
        return _convert_stata_dates(values.astype(float), match[1] or "d") if match else values
    is_sas = suffix in (".sas7bdat", ".xpt")
    formats, epoch = (_SAS_FORMATS, _STATA_SAS_EPOCH) if is_sas else (_SPSS_FORMATS, _SPSS_EPOCH)
    name = get_format_name(display_format)
    unit = next((unit for unit, names in formats.items() if re.fullmatch(names, name)), None)
    if unit == "day":
        return _add_seconds(epoch, np.floor(values) * SECONDS_PER_DAY)
    if unit == "second":
        return _add_seconds(epoch, values)
    return values / SECONDS_PER_DAY if unit == "duration" else values


def _convert_stata_dates(values: np.ndarray, unit: str) -> np.ndarray:
    """The start of each millisecond, day, week, month, quarter or half-year since 1960."""
    if unit in "cC":
        seconds = values / 1_000
        if unit == "C":
            months = np.array(_LEAP_SECOND_MONTHS.split(), "datetime64[us]")
            ends = (months - _STATA_SAS_EPOCH) / np.timedelta64(1, "s") + np.arange(len(months))
            seconds -= np.searchsorted(ends, seconds, side="right")
        return _add_seconds(_STATA_SAS_EPOCH, seconds)
    days = periods = np.floor(values)
    if unit != "d":
        # Every year has 52 weeks, of which the first starts on 1 January.
        years, weeks = np.divmod(periods, 52)
        months = 12 * years if unit == "w" else periods * {"m": 1, "q": 3, "h": 6}[unit]
        offsets = np.clip(months, -1e6, 1e6).astype("timedelta64[M]")
        starts = (np.datetime64("1960-01") + offsets).astype("datetime64[us]")
        days = (starts - _STATA_SAS_EPOCH) / np.timedelta64(1, "D")
        days += 7 * weeks if unit == "w" else 0
    return _add_seconds(_STATA_SAS_EPOCH, days * SECONDS_PER_DAY)


def _add_seconds(epoch: np.datetime64, seconds: np.ndarray) -> np.ndarray:
    limits = np.array(["0001-01-01", "10000-01-01"], "datetime64[us]")
    lower, upper = (limits - epoch) / np.timedelta64(1, "s")
    if ((seconds < lower) | (seconds >= upper)).any():
        raise OverflowError
    whole_seconds = np.floor(seconds)
    microseconds = np.round((seconds - whole_seconds) * 1e6)
    return epoch + whole_seconds.astype("timedelta64[s]") + microseconds.astype("timedelta64[us]")
