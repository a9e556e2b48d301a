"""Locating the table within a grid of cells: below any titles, above any footers.

A row is data unless there is evidence to the contrary, and every excluded row is counted in a note.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from whobenefits.io.cells import quote_for_message
from whobenefits.io.limits import NUMERIC_MISSING_MARKERS
from whobenefits.io.notation import DATE_SHAPE, parse_number, strip_unit
from whobenefits.notices import InputError

HEAD_ROWS = 200
MAX_FOOTER_ROWS = 30
# An unlabelled sum must exceed each sampled term by this factor, which rules out coincidence.
MIN_SUM_RATIO = 3
# A footnote has at least this many more words than any sampled cell of its column.
MIN_EXTRA_WORDS = 3

Row = Sequence[str | None]
SparseRow = dict[int, str]  # the non-blank cells, by column index
CellType = Literal["number", "date", "text", "missing"]

_SUMMARY_LABEL = re.compile(
    r"(grand |sub-?)?(totals?|sum|overall|mean|average|median|sd|min|max|count)\b", re.IGNORECASE
)
_FOOTNOTE_PUNCTUATION = re.compile(r"[:=]|^[*#†©(]|^\W+$")


def build_sparse_row(row: Row) -> SparseRow:
    return {index: cell.strip() for index, cell in enumerate(row) if cell and cell.strip()}


def _classify_cell(text: str) -> CellType:
    if text.lower() in NUMERIC_MISSING_MARKERS:
        return "missing"
    if any(not math.isnan(parse_number(strip_unit(text), mark)) for mark in ".,"):
        return "number"
    return "date" if DATE_SHAPE.match(text) else "text"


def _get_column(rows: Iterable[SparseRow], column_index: int) -> list[str]:
    return [row[column_index] for row in rows if column_index in row]


def _infer_column_type(rows: Iterable[SparseRow], column_index: int) -> CellType:
    """The most frequent type among the column's non-missing cells."""
    counts = Counter(map(_classify_cell, _get_column(rows, column_index)))
    del counts["missing"]
    return max(counts, key=counts.__getitem__, default="missing")


def find_header_index(head: Sequence[Row], skip: int | None, origin: str) -> int:
    """The index of the header among the non-blank rows of `head`."""
    if not any(map(build_sparse_row, head[skip or 0 :])):
        qualifier = f" below the {skip} rows that `skip` excludes" if skip else ""
        raise InputError(
            f"{quote_for_message(origin)} is empty{qualifier}. It requires a header and rows of "
            "data."
        )
    if skip is not None:
        return sum(bool(build_sparse_row(row)) for row in head[:skip])
    rows = [row for row in map(build_sparse_row, head) if row]
    width = sorted(map(len, rows))[len(rows) * 3 // 4]
    index = next(i for i, row in enumerate(rows) if 2 * len(row) > width)
    # A row with blanks is a title if a fuller row of names precedes the data.
    for candidate_index in range(index + 1, min(index + 10, len(rows) - 1)):
        row, below_rows = rows[candidate_index], rows[candidate_index + 1 :]
        if len(row) >= width and len(row) > len(rows[index]):
            is_text = all(_classify_cell(cell) == "text" for cell in row.values())
            is_repeated = any(row.items() & other.items() for other in below_rows)
            if is_text and not is_repeated and _is_header_of_typed_column(row, below_rows):
                return candidate_index
            break
    # A header with many unnamed columns is as sparse as a title, but data follows it directly.
    while index and _is_data_row(rows, index):
        index -= 1
    names = list(rows[index].values())
    is_numeric = all(_classify_cell(name) == "number" for name in names)
    if is_numeric and names != [str(i) for i in range(len(names))]:
        raise InputError(
            f"The first row of {quote_for_message(origin)} contains numbers, not column names. Add "
            "a header, or set `skip` to the number of rows above it."
        )
    return index


def _is_header_of_typed_column(row: SparseRow, below_rows: Sequence[SparseRow]) -> bool:
    """Whether a cell of `row` differs in type from the numbers or dates below it."""
    return any(
        (column_type := _infer_column_type(below_rows, index)) in ("number", "date")
        and _classify_cell(cell) not in (column_type, "missing")
        for index, cell in row.items()
    )


def _is_data_row(rows: Sequence[SparseRow], index: int) -> bool:
    """Whether `rows[index]` is data, so that the header is above it."""
    row, below_rows = rows[index], rows[index + 1 :]
    if _is_header_of_typed_column(row, below_rows):
        return False
    values = [cell for cell in row.values() if _classify_cell(cell) in ("number", "date")]
    are_years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in values)
    are_ordinals = len(values) > 2 and values == [str(i + 1) for i in range(len(values))]
    if not (are_years or are_ordinals):
        return True
    # A title starts in the first column; a header that leaves an index unnamed does not.
    return min(row) not in rows[index - 1] and max(row) in rows[index - 1]


def count_footer_rows(
    read_rows: Callable[[int, int], Sequence[Row]],
    sum_column: Callable[[int, int], tuple[float, int]],
    row_count: int,
    decimal: str,
) -> int:
    """The number of remarks and totals rows that end a table.

    Args:
        read_rows: Returns the rows from a start index to a stop index; row 0 follows the header.
        sum_column: Returns the sum and the count of a column's numbers above a row index.
        row_count: Number of non-blank rows below the header.
        decimal: Decimal mark of the cells.
    """
    tail_start = max(0, row_count - MAX_FOOTER_ROWS - 1)
    sample = [*read_rows(0, min(HEAD_ROWS, tail_start)), *read_rows(tail_start, row_count)]
    rows = list(map(build_sparse_row, sample))
    if max(map(len, rows), default=0) < 2:
        return 0
    footer_count = 0
    for count in range(1, min(MAX_FOOTER_ROWS, row_count - 1) + 1):
        row, above_rows = rows[-count], rows[:-count]
        first_cell = next(iter(row.values()), "")

        def sum_rows_above(column_index: int, stop: int = row_count - count) -> tuple[float, int]:
            return sum_column(column_index, stop)

        if _is_footnote(row, above_rows) or _is_totals_row(
            row, above_rows, sum_rows_above, decimal
        ):
            footer_count = count
        # Any other single cell or summary is a footer only if a footer precedes it.
        elif len(row) > 1 and not _SUMMARY_LABEL.fullmatch(first_cell.rstrip(":")):
            break
    return footer_count


def _is_footnote(row: SparseRow, above_rows: Sequence[SparseRow]) -> bool:
    """Whether `row` is one cell, or a "key:" and its value, that does not fit its column."""
    if not row:
        return False
    index, text = next(iter(row.items()))
    if len(row) > (2 if text.endswith(":") else 1) or _classify_cell(text) != "text":
        return False
    column = _get_column(above_rows, index)
    if text in column:
        return False
    if _infer_column_type(above_rows, index) in ("number", "date"):
        return True
    if _FOOTNOTE_PUNCTUATION.search(text) and not any(map(_FOOTNOTE_PUNCTUATION.search, column)):
        return True
    max_word_count = max((len(cell.split()) for cell in column), default=0)
    return len(text.split()) >= max_word_count + MIN_EXTRA_WORDS


def _is_totals_row(
    row: SparseRow,
    above_rows: Sequence[SparseRow],
    sum_rows_above: Callable[[int], tuple[float, int]],
    decimal: str,
) -> bool:
    """Whether `row` aggregates the rows above it. A label such as "Total" is not sufficient."""
    labels = {index: cell for index, cell in row.items() if _classify_cell(cell) == "text"}
    if any(labels.items() & other.items() for other in above_rows):
        return False
    numbers = {
        index: value
        for index, cell in row.items()
        if math.isfinite(value := parse_cell(cell, decimal))
    }

    def is_close_to_expected(index: int, expected: float) -> bool:
        fraction_digits = re.match(r"\d*", row[index].partition(decimal)[2])
        rounding_error = 0.501 * 10.0 ** -(fraction_digits.end() if fraction_digits else 0)
        return math.isclose(numbers[index], expected, rel_tol=1e-4, abs_tol=rounding_error)

    def is_unambiguous_sum(index: int) -> bool:
        terms = (parse_cell(other.get(index, ""), decimal) for other in reversed(above_rows))
        return (
            numbers[index] != 0
            and not any(MIN_SUM_RATIO * abs(term) >= abs(numbers[index]) for term in terms)
            and is_close_to_expected(index, sum_rows_above(index)[0])
        )

    def is_sum_or_mean(index: int, label: str) -> bool:
        total, count = sum_rows_above(index)
        is_mean = label.lower().startswith(("mean", "average", "overall"))
        return count > 1 and is_close_to_expected(index, total / count if is_mean else total)

    if any(map(is_unambiguous_sum, numbers)):
        return True
    if len(labels) != 1:
        return False
    [(label_index, label)] = labels.items()
    is_summary_label = bool(_SUMMARY_LABEL.match(label))
    is_type_mismatch = _infer_column_type(above_rows, label_index) in ("number", "date")
    if is_summary_label and is_type_mismatch:
        return True
    is_candidate = (is_summary_label or is_type_mismatch) and bool(numbers)
    return is_candidate and all(is_sum_or_mean(index, label) for index in numbers)


def parse_cell(text: str, decimal: str) -> float:
    """The number in a text cell, ignoring any unit, or NaN."""
    return parse_number(strip_unit(text.strip()), decimal)


def describe_excluded_rows(title_count: int, footer_count: int) -> list[str]:
    """Notes that count the excluded rows. They never quote a cell."""
    notes = []
    if title_count:
        count_text = _format_row_count(title_count)
        notes.append(f"Left out {count_text} above the header. Set `skip` to change this.")
    if footer_count:
        notes.append(
            f"Left out {_format_row_count(footer_count)} of totals or remarks below the data."
        )
    return notes


def _format_row_count(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"
