"""SQL expressions that parse a date, in UTC, as the table reader does."""

import re

from whobenefits.io.cells import quote_for_message
from whobenefits.notices import InputError
from whobenefits.rules.sql_cells import WHITESPACE, Cell

_DIRECTIVES = ("%Y", "%y", "%m", "%d", "%b", "%B", "%H", "%I", "%M", "%S", "%p", "%f", "%j")
# Each dialect's pattern for those directives of strptime; "?" where it has none.
_PATTERNS = {
    name: dict(zip(_DIRECTIVES, patterns.split(), strict=True))
    for name, patterns in {
        "postgres": "YYYY YY MM DD Mon FMMonth HH24 HH12 MI SS AM US DDD",
        "duckdb": " ".join(_DIRECTIVES),
        "bigquery": "%Y %y %m %d %b %B %H %I %M %S %p ? %j",
        "snowflake": "YYYY YY MM DD MON MMMM HH24 HH12 MI SS AM FF ?",
        "spark": "yyyy yy MM dd MMM MMMM HH hh mm ss a SSSSSS DDD",
    }.items()
}
_LETTER_QUOTES = {"postgres": '"', "snowflake": '"', "spark": "'"}
# The earliest year that two digits stand for, in strptime and in the dialects that differ from it.
_STRPTIME_FIRST_YEAR = 1969
_FIRST_YEARS = {"postgres": 1970, "snowflake": 1970, "spark": 2000}
_PARSERS = {
    # With an explicit offset, the session's daylight saving time cannot shift the result.
    "postgres": "(TO_TIMESTAMP({text} || ' +00', {pattern} || ' TZH') AT TIME ZONE 'UTC')",
    "duckdb": "STRPTIME({text}, {pattern})",
    "bigquery": "PARSE_TIMESTAMP({pattern}, {text})",
    "snowflake": "TO_TIMESTAMP({text}, {pattern})",
    "spark": "TO_TIMESTAMP({text}, {pattern})",
}


def write_timestamp(text: str, dialect: str) -> str:
    """The timestamp of an ISO text expression. SQLite has no such type, and uses Julian days."""
    return f"JULIANDAY({text})" if dialect == "sqlite" else f"CAST({text} AS TIMESTAMP)"


def write_parsed_date(cell: Cell) -> str:
    column = cell.column
    date_format = column.date_format
    if date_format and column.storage in ("integer", "float", "float32"):
        digits = f"CAST(CAST({cell.name} AS BIGINT) AS {cell.dialect.text_type})"
        return _write_formatted_date(digits, date_format, cell)
    text = cell.write_trimmed("".join(x for x in WHITESPACE if x in column.characters))
    if not date_format:
        return _write_iso_date(text, cell)
    parsed = _write_formatted_date(text, date_format, cell)
    if date_format.startswith("%Y-%d"):
        return parsed
    # The reader accepts ISO dates in any column, and they are also the text of a typed date.
    return (
        f"CASE WHEN {text} LIKE '____-__-__%' THEN {_write_iso_date(text, cell)} ELSE {parsed} END"
    )


def _write_iso_date(text: str, cell: Cell) -> str:
    column, dialect = cell.column, cell.dialect.name
    characters = column.characters if column.storage == "text" else "-:U"
    may_have_zone = {"-", ":"} <= set(characters)
    if may_have_zone and dialect in ("postgres", "duckdb"):
        has_zone = "{} ~ ':.*[-+Z]'" if dialect == "postgres" else "REGEXP_MATCHES({}, ':.*[-+Z]')"
        return (
            f"CASE WHEN {has_zone.format(text)} THEN CAST({text} AS TIMESTAMPTZ) "
            f"AT TIME ZONE 'UTC' ELSE CAST({text} AS TIMESTAMP) END"
        )
    if may_have_zone and dialect == "sqlite":  # which reads Z and +02:00, but not +02 or +0200
        without_utc = f"REPLACE({text}, ' UTC', '')" if "U" in characters else text
        text = (
            f"CASE WHEN {text} GLOB '*:*[+-]??' THEN {text} || ':00' "
            f"WHEN {text} GLOB '*:*[+-]????' "
            f"THEN SUBSTR({text}, 1, LENGTH({text}) - 2) || ':' || SUBSTR({text}, -2) "
            f"ELSE {without_utc} END"
        )
    return write_timestamp(text, dialect)


def _write_formatted_date(text: str, date_format: str, cell: Cell) -> str:
    dialect = cell.dialect.name
    if dialect == "sqlite":
        return _write_sqlite_date(text, date_format, cell)

    def translate_directive(match: re.Match[str]) -> str:
        if not match[0].startswith("%"):
            quote = _LETTER_QUOTES.get(dialect, "")
            return quote + match[0] + quote
        pattern = _PATTERNS[dialect].get(match[0], "?")
        if pattern == "?":
            raise _build_format_error(cell)
        # Spark's two letters require two digits, which only adjacent numeric fields need.
        neighbours = (date_format[: match.start()][-2:], date_format[match.end() :][:2])
        is_packed = any(re.fullmatch("%[YymdHIMSj]", other) for other in neighbours)
        is_variable_width = dialect == "spark" and match[0][1] in "mdHIMSj" and not is_packed
        return pattern[0] if is_variable_width else pattern

    pattern = cell.dialect.quote_text(re.sub(r"%.?|[A-Za-z]+", translate_directive, date_format))
    parsed = _PARSERS[dialect].format(text=text, pattern=pattern)
    return _write_century_shift(parsed, cell) if "%y" in date_format else parsed


def _get_first_year(cell: Cell) -> int:
    """The earliest year that a two-digit year stands for in the analysed table."""
    return cell.column.max_year - 99 if cell.column.max_year else _STRPTIME_FIRST_YEAR


def _write_century_shift(parsed: str, cell: Cell) -> str:
    """Move a date from the dialect's century for two-digit years to the reader's."""
    dialect, first_year = cell.dialect.name, _get_first_year(cell)
    dialect_first_year = _FIRST_YEARS.get(dialect, _STRPTIME_FIRST_YEAR)
    pivot_year = dialect_first_year + (first_year - dialect_first_year) % 100

    def add_years(years: int) -> str:
        if years and dialect == "bigquery":
            return f"TIMESTAMP(DATETIME_ADD(DATETIME({parsed}), INTERVAL {years} YEAR))"
        return f"{parsed} + INTERVAL '{years} years'" if years else parsed

    shift = first_year - pivot_year
    if pivot_year == dialect_first_year:
        return add_years(shift)
    return (
        f"CASE WHEN {parsed} >= CAST('{pivot_year}-01-01' AS TIMESTAMP) "
        f"THEN {add_years(shift)} ELSE {add_years(shift + 100)} END"
    )


def _write_sqlite_date(text: str, date_format: str, cell: Cell) -> str:
    """SQLite has no strptime, but casts text to the integer that it starts with."""
    match = re.fullmatch(r"%([dmYy])([-/.]?)%([dmYy])\2%([dmYy])", date_format)
    if not match or set("".join(match.group(1, 3, 4)).lower()) != set("dmy"):
        raise _build_format_error(cell)
    fields, start = {}, 1
    for directive in match.group(1, 3, 4):
        if separator := match[2]:
            digits, text = text, f"SUBSTR({text}, INSTR({text}, '{separator}') + 1)"
        else:
            width = 4 if directive == "Y" else 2
            digits, start = f"SUBSTR({text}, {start}, {width})", start + width
        fields[directive] = f"CAST({digits} AS INTEGER)"
    first_year = _get_first_year(cell)
    year = fields.get("Y") or f"{first_year} + ({fields['y']} + {-first_year % 100}) % 100"
    return f"JULIANDAY(PRINTF('%04d-%02d-%02d', {year}, {fields['m']}, {fields['d']}))"


def _build_format_error(cell: Cell) -> InputError:
    dialect = cell.dialect.name
    return InputError(
        f"Column {quote_for_message(cell.column.name)} has dates in the format "
        f"{cell.column.date_format}, which cannot be parsed in SQL for {dialect}. "
        "Store them as dates, such as 2024-01-31, and use "
        f'Rule.parse(str(rule)).to_sql("{dialect}").'
    )
