"""Excel and OpenDocument workbooks. Cells keep their types; only text cells are parsed later."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import time, timedelta
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    CellErrorType,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from whobenefits.io.cells import Cells, RowSelection, convert_objects, quote_for_message
from whobenefits.io.database import Workspace
from whobenefits.io.grid import (
    HEAD_ROWS,
    Row,
    count_footer_rows,
    describe_excluded_rows,
    find_header_index,
    parse_cell,
)
from whobenefits.io.header import check_column_count, normalize_column_names
from whobenefits.io.memory import MemoryStore
from whobenefits.io.notation import format_number, infer_decimal_mark
from whobenefits.io.sheet_xml import Position, format_reference, read_sheet_details
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions

Grid = list[list[Any]]

_UNCACHED_FORMULA = CellError(CellErrorType.Other, "=")


@dataclass(kw_only=True)
class WorkbookStore(MemoryStore):
    header: tuple[str, ...]  # the names exactly as the sheet has them
    verbatim_columns: list[Cells]  # for export: not validated, and with error cells as text


def open_excel_store(
    workspace: Workspace, path: Path, origin: str, options: ReadOptions
) -> WorkbookStore:
    """Read one sheet into memory and close `workspace`, which may contain `path`."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _select_sheet(book, origin, options.sheet)
            is_inferred = options.sheet is None and len(book.sheet_names) > 1
        grid, merged_ranges = _read_grid(sheet, path)
    except (CalamineError, ParseError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{quote_for_message(origin)} cannot be read as a workbook: {reason}. Save it again."
        ) from None
    notes = [
        f"Read the sheet {quote_for_message(sheet.name)}. Set `sheet` to change this."
    ] * is_inferred
    del sheet
    workspace.close()
    return _build_store(grid, merged_ranges, origin, options, notes)


def _load_sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _select_sheet(book: CalamineWorkbook, origin: str, name: str | None) -> CalamineSheet:
    visible_names = [
        each.name
        for each in book.sheets_metadata
        if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
    ]
    if name is not None and str(name) in book.sheet_names:
        return _load_sheet(book, str(name))
    if name is not None or not visible_names:
        missing = "visible sheet" if name is None else f"sheet {quote_for_message(str(name))}"
        name_list = ", ".join(map(quote_for_message, book.sheet_names))
        raise InputError(
            f"{quote_for_message(origin)} has no {missing}. Choose `sheet` from {name_list}."
        )
    sheets = {name: _load_sheet(book, name) for name in visible_names}
    row_counts = {name: _count_table_rows(sheet) for name, sheet in sheets.items()}
    # A sheet of instructions or a codebook is far shorter than the table that it describes.
    candidate_names = [
        name for name, count in row_counts.items() if count * 10 >= max(row_counts.values())
    ]
    candidate_names = [name for name in candidate_names if sheets[name].height] or candidate_names[
        :1
    ]
    if len(candidate_names) > 1:
        name_list = ", ".join(
            f"{quote_for_message(name)} ({sheets[name].height:,} rows)" for name in candidate_names
        )
        raise InputError(
            f"Several sheets of {quote_for_message(origin)} could be the data: {name_list}. Name "
            "one with `sheet`."
        )
    return sheets[candidate_names[0]]


def _count_table_rows(sheet: CalamineSheet) -> int:
    """The sheet's height, or 0 if it starts with no two rows of several cells."""
    head = sheet.to_python(nrows=HEAD_ROWS)
    return sheet.height if sum(sum(map(_is_filled, row)) > 1 for row in head) > 1 else 0


def _read_grid(sheet: CalamineSheet, path: Path) -> tuple[Grid, list[tuple[Position, Position]]]:
    """The cells from A1 onwards, as rows of equal length, and the merged ranges."""
    check_column_count(sheet.width)
    grid: Grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    details = read_sheet_details(path, sheet.name)
    overrides = dict.fromkeys(details.uncached_formulas, _UNCACHED_FORMULA)
    for position, text in details.errors.items():
        overrides[position] = CellError(CellErrorType.Other, text or "#ERROR")
    if overrides:
        grid += [[] for _ in range(len(grid), max(row for row, _ in overrides) + 1)]
        width = max(len(grid[0]), max(column for _, column in overrides) + 1)
        for row in grid:
            row += [None] * (width - len(row))
        for (row_index, column_index), cell in overrides.items():
            grid[row_index][column_index] = cell
    try:
        return grid, sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        return grid, details.merged_ranges


def _build_store(
    grid: Grid,
    merged_ranges: list[tuple[Position, Position]],
    origin: str,
    options: ReadOptions,
    notes: list[str],
) -> WorkbookStore:
    row_indices = [index for index, row in enumerate(grid) if any(map(_is_filled, row))]
    unresolved_ranges = _resolve_merged_labels(grid, row_indices, merged_ranges)
    head = [_format_row(row, ".") for row in grid[: HEAD_ROWS + (options.skip or 0)]]
    header_index = find_header_index(head, options.skip, origin)
    header = _format_row(grid[row_indices[header_index]], ".")
    row_indices = row_indices[header_index + 1 :]
    rows = [grid[index] for index in row_indices]
    text_cells = {cell for row in rows[:HEAD_ROWS] for cell in row[:200] if isinstance(cell, str)}
    decimal = options.decimal or infer_decimal_mark(text_cells)
    footer_count = _count_footer_rows(rows, decimal or ".")
    row_count = len(rows) - footer_count
    del rows[row_count:], row_indices[row_count:]
    notes += describe_excluded_rows(header_index if options.skip is None else 0, footer_count)

    problems = _describe_merged_ranges(unresolved_ranges, row_indices)
    column_indices, columns, verbatim_columns = [], [], []
    for column_index, name in enumerate(header):
        items = [row[column_index] for row in rows]
        if not (name and name.strip()) and not any(map(_is_filled, items)):
            continue
        column_indices.append(column_index)
        verbatim_cells = None
        if CellError in map(type, items):
            if problem := _describe_error_cells(items, row_indices, column_index):
                problems[column_index] = problem
            verbatim_cells = _convert_column(list(map(_get_error_text, items)))
            items = [None if isinstance(item, CellError) else item for item in items]
        cells = _convert_column(items)
        columns.append(cells)
        verbatim_columns.append(cells if verbatim_cells is None else verbatim_cells)
    original_names = tuple(header[index] or "" for index in column_indices)
    names = normalize_column_names(original_names)

    def get_cells(index: int, selection: RowSelection) -> Cells:
        if problem := problems.get(column_indices[index]):
            raise InputError(
                f"Column {quote_for_message(names[index])} of {quote_for_message(origin)} has "
                f"{problem}"
            )
        return columns[index][selection]

    return WorkbookStore(
        names,
        row_count,
        get_cells,
        tuple(notes),
        decimal,
        origin=origin,
        header=original_names,
        verbatim_columns=verbatim_columns,
    )


def _is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def _get_error_text(cell: Any) -> Any:
    """An error cell as its text, an uncached formula as None, and any other cell unchanged."""
    if isinstance(cell, CellError):
        return None if cell is _UNCACHED_FORMULA else cell.value
    return cell


def _format_row(row: Sequence[Any], decimal: str) -> Row:
    """The cells as text, which serves only for column names and to locate titles and footers."""

    def format_cell(cell: Any) -> str | None:
        if isinstance(cell, CellError):
            return "#N/A"
        if isinstance(cell, timedelta):
            cell /= timedelta(days=1)
        if type(cell) in (int, float):
            return format_number(cell).replace(".", decimal)
        if cell is None or isinstance(cell, str):
            return cell
        return str(cell).lower().removesuffix(" 00:00:00")

    return list(map(format_cell, row))


def _count_footer_rows(rows: Grid, decimal: str) -> int:
    def read_rows(start: int, stop: int) -> list[Row]:
        return [_format_row(row, decimal) for row in rows[start:stop]]

    def sum_column(column_index: int, stop: int) -> tuple[float, int]:
        texts = _format_row([row[column_index] for row in rows[:stop]], decimal)
        values = [v for text in texts if text and math.isfinite(v := parse_cell(text, decimal))]
        return sum(values), len(values)

    return count_footer_rows(read_rows, sum_column, len(rows), decimal)


def _slice_rows(row_indices: list[int], top: int, bottom: int) -> list[int]:
    return row_indices[bisect_left(row_indices, top) : bisect_right(row_indices, bottom)]


def _resolve_merged_labels(
    grid: Grid, row_indices: list[int], merged_ranges: list[tuple[Position, Position]]
) -> list[tuple[Position, Position]]:
    """Copy text merged down one column into each non-blank row, and return the other ranges.

    A merged number is not copied, because that could count one observation several times.
    """
    unresolved_ranges = []
    for (top, left), (bottom, right) in merged_ranges:
        value = grid[top][left] if top < len(grid) and left < len(grid[top]) else None
        covered_indices = _slice_rows(row_indices, top, bottom)
        if left == right and isinstance(value, str):
            for row_index in covered_indices:
                grid[row_index][left] = value
        elif _is_filled(value) and (left < right or len(covered_indices) > 1):
            unresolved_ranges.append(((top, left), (bottom, right)))
    return unresolved_ranges


def _describe_merged_ranges(
    merged_ranges: list[tuple[Position, Position]], row_indices: list[int]
) -> dict[int, str]:
    """The problem with each column in which a merged range overlaps the data rows."""
    problems: dict[int, str] = {}
    for start, end in sorted(merged_ranges):
        if _slice_rows(row_indices, start[0], end[0]):
            for column_index in range(start[1], end[1] + 1):
                problems.setdefault(
                    column_index,
                    f"merged cells at {format_reference(start)}:{format_reference(end)}. Unmerge "
                    "them and give each cell its own value, or exclude the column.",
                )
    return problems


def _describe_error_cells(
    items: Sequence[Any], row_indices: list[int], column_index: int
) -> str | None:
    """The problem with the column's first error cell. #N/A is a missing value, not a problem."""
    for row_index, item in zip(row_indices, items, strict=True):
        if isinstance(item, CellError) and item.value != "#N/A":
            reference = format_reference((row_index, column_index))
            if item is _UNCACHED_FORMULA:
                return (
                    f"a formula with no cached value in cell {reference}. Recalculate and save "
                    "the workbook in a spreadsheet program, or exclude the column."
                )
            return (
                f"the error {quote_for_message(item.value)} in cell {reference}. Correct the "
                "formula, clear the cell to read it as missing, or exclude the column."
            )
    return None


def _convert_column(items: list[Any]) -> Cells:
    types = set(map(type, items))
    if types <= {float, type(None)}:
        return np.array(items, dtype=float)
    # A formula that returns "" leaves an empty string in a typed column.
    items = [None if item == "" else item for item in items]
    if {time, timedelta} <= types:  # durations below 24 hours that are formatted as times of day
        items = [_convert_to_duration(item) if isinstance(item, time) else item for item in items]
    return convert_objects(items)


def _convert_to_duration(value: time) -> timedelta:
    return timedelta(
        hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond
    )
