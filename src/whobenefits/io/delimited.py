"""CSV, TSV and other delimited text.

DuckDB parses rectangular files. Its sniffer and its padding of short rows silently lose data if a
file has title rows or an unmatched quotation mark, so other files are first normalised by `csv`.
"""

import codecs
import csv
import io
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer
import duckdb

from whobenefits.io.cells import quote_for_message
from whobenefits.io.database import (
    DatabaseStore,
    Workspace,
    increase_memory_limit,
    quote_literal,
    quote_path,
)
from whobenefits.io.grid import (
    HEAD_ROWS,
    Row,
    build_sparse_row,
    count_footer_rows,
    describe_excluded_rows,
    find_header_index,
)
from whobenefits.io.header import check_column_count, normalize_column_names
from whobenefits.io.notation import AMBIGUOUS_DECIMAL, infer_decimal_mark
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions

HEAD_BYTES = 4_000_000
# DuckDB sizes its buffers by the longest line, so its limit is raised only where necessary.
DEFAULT_LINE_BYTES = 2_000_000
MAX_ROW_BYTES = 32_000_000
ENCODINGS = ("ascii", "utf_8", "cp1252")
SEPARATORS = "\t;|,"  # the comma loses ties, because it also occurs in numbers and text


def open_delimited_store(
    workspace: Workspace, path: Path, origin: str, options: ReadOptions
) -> DatabaseStore:
    notes: list[str] = []
    encoding = options.encoding or _detect_encoding(path, origin)
    # The limit is process-wide, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    if _get_codec_name(encoding) not in ("ascii", "utf-8", "utf-8-sig"):
        path = _transcode_to_utf8(path, encoding, workspace.directory / "utf8.csv", origin)
        if not options.encoding:
            notes.append(f"Read the text as {encoding}. Set `encoding` to change this.")
    separator = options.separator or _detect_separator(path, options.skip or 0)
    head = list(islice(_iterate_rows(path, separator, origin), HEAD_ROWS + (options.skip or 0)))
    check_column_count(max(map(len, head), default=0))
    header_index = find_header_index(head, options.skip, origin)
    header, *body = [row for row in head if build_sparse_row(row)][header_index:]
    # R omits the header cell of its row names column.
    has_row_names = bool(body) and all(len(row) == len(header) + 1 for row in body)
    has_row_names = has_row_names and any(row[-1] for row in body) and len(header) > 1
    header = [""] * has_row_names + header
    with workspace.open_cursor(f"{quote_for_message(origin)} cannot be read") as cursor:
        is_rectangular = (
            head[0] == header and header_index == 0 and {len(row) for row in body} <= {len(header)}
        )
        if not (is_rectangular and _try_load_grid(cursor, path, separator, len(header))):
            output_path = workspace.directory / "regular.csv"
            rows = _iterate_rows(path, separator, origin)
            short_row_notes, line_bytes = _write_rectangular_csv(
                rows, header, header_index, output_path, origin
            )
            notes += short_row_notes
            _load_grid(cursor, output_path, ",", len(header), line_bytes)
        return _build_store(workspace, cursor, origin, header_index, separator, options, notes)


def _build_store(
    workspace: Workspace,
    cursor: duckdb.DuckDBPyConnection,
    origin: str,
    header_index: int,
    separator: str,
    options: ReadOptions,
    notes: list[str],
) -> DatabaseStore:
    """A store for the data rows of the table `grid`, which has the non-blank rows as text."""
    offset = header_index + 1

    def build_range_clause(start: int, stop: int) -> str:
        return f"FROM grid WHERE rowid >= {offset + start} AND rowid < {offset + stop}"

    def read_rows(start: int, stop: int) -> list[Row]:
        return list(cursor.execute(build_range_clause(start, stop)).fetchall())

    header, *head = read_rows(-1, HEAD_ROWS)
    decimal = (
        options.decimal
        or infer_decimal_mark({cell for row in head for cell in row[:200] if cell})
        or {",": ".", ";": AMBIGUOUS_DECIMAL}.get(separator)
    )
    mark = "," if decimal == "," else "."

    def sum_column(column_index: int, stop: int) -> tuple[float, int]:
        signed = f"translate(g{column_index}, '(−', '--')"
        digits = rf"regexp_replace({signed}, '[^\pL\d{mark}-]', '', 'g')"
        number = f"nullif(TRY_CAST(replace({digits}, ',', '.') AS DOUBLE), 'nan'::DOUBLE)"
        query = f"SELECT coalesce(sum({number}), 0), count({number}) {build_range_clause(0, stop)}"
        total, count = cursor.execute(query).fetchall()[0]
        return total, count

    row_count = cursor.execute("SELECT count(*) FROM grid").fetchall()[0][0] - offset
    footer_count = count_footer_rows(read_rows, sum_column, row_count, mark)
    row_count -= footer_count
    notes += describe_excluded_rows(header_index if options.skip is None else 0, footer_count)

    def has_cells(column_index: int) -> bool:
        query = (
            f"SELECT 1 {build_range_clause(0, row_count)} AND trim(g{column_index}) <> '' LIMIT 1"
        )
        return bool(cursor.execute(query).fetchall())

    named_cells = build_sparse_row(header)
    indices = [index for index in range(len(header)) if index in named_cells or has_cells(index)]
    fields = ", ".join(
        f"g{old_index} AS c{new_index}" for new_index, old_index in enumerate(indices)
    )

    def build_query(start: int, stop: int) -> str:
        return f"SELECT rowid - {offset} AS row_index, {fields} {build_range_clause(start, stop)}"

    names = tuple(header[index] or "" for index in indices)
    return DatabaseStore(
        workspace,
        origin,
        names,
        normalize_column_names(names),
        row_count,
        build_query,
        tuple(notes),
        decimal,
        separator,
    )


def _get_codec_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise InputError(
            f"`encoding` is {quote_for_message(encoding)}, which is not a Python codec. Use a name "
            'such as "utf-8", "latin-1" or "cp1252".'
        ) from None


def _detect_encoding(path: Path, origin: str) -> str:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES) + file.readline(MAX_ROW_BYTES)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf_16"
    matches = charset_normalizer.from_bytes(
        head, cp_isolation=list(ENCODINGS), threshold=100, preemptive_behaviour=False
    )
    if not matches or b"\0" in head:
        raise InputError(
            f"{quote_for_message(origin)} is not in a supported file format. Save it as CSV, "
            "Parquet or Excel; or if it is text, set `encoding`."
        )
    # charset_normalizer ranks cp1252 first for some valid UTF-8, such as mixed Chinese and Latin.
    return min((match.encoding for match in matches), key=ENCODINGS.index)


def _transcode_to_utf8(path: Path, encoding: str, output_path: Path, origin: str) -> Path:
    try:
        with (
            path.open(encoding=encoding, newline="") as text,
            output_path.open("w", encoding="utf-8", newline="") as output_file,
        ):
            shutil.copyfileobj(text, output_file)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{quote_for_message(origin)} cannot be read as {encoding} ({error}). Set `encoding`, "
            'for example to "utf-8" or "cp1252".'
        ) from None
    return output_path


def _detect_separator(path: Path, skip: int) -> str:
    """The separator that splits the most rows into the same number of cells."""

    def count_consistent_rows(separator: str) -> int:
        lengths: Counter[int] = Counter()
        file = path.open(encoding="utf-8-sig", errors="replace", newline="")
        with file, suppress(csv.Error):
            reader = csv.reader(iter(lambda: file.readline(MAX_ROW_BYTES), ""), delimiter=separator)
            lengths.update(len(row) for row in islice(reader, skip, skip + HEAD_ROWS))
        if lengths[1] > sum(lengths.values()) * 3 / 4:
            return 0
        return max((count for length, count in lengths.items() if length > 1), default=0)

    counts = {separator: count_consistent_rows(separator) for separator in SEPARATORS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ","


def _iterate_rows(path: Path, separator: str, origin: str) -> Iterator[list[str]]:
    escaped_separator = re.escape(separator)
    quote_padding = re.compile(
        rf'(?:^|(?<={escaped_separator})) +(?="[^"])|(?<=[^"]") +(?={escaped_separator}|\r?$)'
    )
    line_number = 0
    character_count = 0  # in the row that is being parsed

    def iterate_lines(file: io.TextIOWrapper) -> Iterator[str]:
        nonlocal character_count
        while line := file.readline(MAX_ROW_BYTES):
            character_count += len(line)
            if len(line) == MAX_ROW_BYTES:
                raise csv.Error
            has_padding = separator != " " and (' "' in line or '" ' in line)
            yield quote_padding.sub("", line) if has_padding else line

    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(iterate_lines(file), delimiter=separator, strict=True)
            for row in reader:
                line_number, character_count = reader.line_num, 0
                yield row
    except UnicodeError:
        raise InputError(
            f"{quote_for_message(origin)} contains bytes that are not valid UTF-8. Set `encoding`, "
            'for example to "cp1252".'
        ) from None
    except csv.Error:
        location = f"Line {line_number + 1} of {quote_for_message(origin)}"
        if character_count >= MAX_ROW_BYTES:
            raise _build_row_size_error(location) from None
        raise InputError(
            f'{location} has an unmatched quotation mark. Close it, or double it ("") inside a '
            "cell."
        ) from None


def _build_row_size_error(location: str) -> InputError:
    return InputError(
        f"{location} exceeds the limit of {MAX_ROW_BYTES:,} bytes per row. Shorten it, or close "
        "its quotation mark."
    )


def _write_rectangular_csv(
    rows: Iterable[list[str]], header: list[str], header_index: int, output_path: Path, origin: str
) -> tuple[list[str], int]:
    """Write `rows` to `output_path`, padded or truncated to the length of `header`.

    Returns:
        Notes on the rows that had fewer cells, and an upper bound on the bytes in a written row.
    """
    line_bytes = DEFAULT_LINE_BYTES
    column_count = len(header)
    short_row_numbers: list[int] = []
    with output_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([["title"] * column_count] * header_index + [header])
        non_blank_rows = (row for row in rows if "".join(row).strip())
        for row_number, row in enumerate(islice(non_blank_rows, header_index + 1, None), start=1):
            if len(row) > column_count and "".join(row[column_count:]).strip():
                raise InputError(
                    f"Row {row_number} of {quote_for_message(origin)}, which begins "
                    f"{quote_for_message(row[0])}, has more cells ({len(row)}) than the header "
                    f"({column_count}). Put quotation marks around cells that contain the "
                    "separator, or set `separator` or `skip`."
                )
            if 1 < len(row) < column_count:
                short_row_numbers.append(row_number)
            cells = (
                row
                if len(row) == column_count
                else row[:column_count] + [""] * (column_count - len(row))
            )
            # UTF-8 takes up to 4 bytes per character.
            if 4 * (character_count := writer.writerow(cells)) > line_bytes:
                text = "".join(cells)
                byte_count = character_count + len(text.encode()) - len(text)
                if byte_count > MAX_ROW_BYTES:
                    raise _build_row_size_error(f"Row {row_number} of {quote_for_message(origin)}")
                line_bytes = max(line_bytes, byte_count + 1_000)
    if not short_row_numbers:
        return [], line_bytes
    return [
        f"Some rows have fewer cells than the header ({len(short_row_numbers):,}, the first being "
        f"row {short_row_numbers[0]}). Their last columns are read as missing."
    ], line_bytes


def _try_load_grid(
    cursor: duckdb.DuckDBPyConnection, path: Path, separator: str, column_count: int
) -> bool:
    try:
        _load_grid(cursor, path, separator, column_count)
    except duckdb.InvalidInputException:
        return False
    # DuckDB can drop an overlong line without an error, so every line must be accounted for.
    return cursor.execute("SELECT count(*) FROM grid").fetchall()[0][0] >= _count_lines(path)


def _count_lines(path: Path) -> int:
    """The number of lines, excluding trailing blank lines."""
    newline_count, last_block = 0, b""
    with path.open("rb") as file:
        while block := file.read(HEAD_BYTES):
            newline_count, last_block = newline_count + block.count(b"\n"), block
    return newline_count + 1 - last_block[len(last_block.rstrip()) :].count(b"\n")


def _load_grid(
    cursor: duckdb.DuckDBPyConnection,
    path: Path,
    separator: str,
    column_count: int,
    line_bytes: int = DEFAULT_LINE_BYTES,
) -> None:
    """Create the table `grid` of text cells, without the blank rows."""
    increase_memory_limit(cursor, column_count)
    cells = ", ".join(f"g{index}" for index in range(column_count))
    # For most rows, testing the first cell avoids the regular expression.
    is_not_blank = rf"CASE WHEN g0 >= '!' THEN true ELSE regexp_matches(concat({cells}), '\S') END"
    # The default buffer, a multiple of the line size for each thread, would be too large.
    long_line_settings = (
        f", buffer_size = {2 * line_bytes}, parallel = false"
        if line_bytes > DEFAULT_LINE_BYTES
        else ""
    )
    columns = ", ".join(f"g{index}: 'VARCHAR'" for index in range(column_count))
    cursor.execute(
        f"CREATE OR REPLACE TABLE grid AS FROM read_csv({quote_path(path)}, "
        f"auto_detect = false, header = false, columns = {{{columns}}}, "
        f"delim = {quote_literal(separator)}, quote = '\"', escape = '\"', compression = 'none', "
        f"hive_partitioning = false, max_line_size = {line_bytes}{long_line_settings}) "
        f"WHERE {is_not_blank if column_count > 1 else 'true'}"
    )
