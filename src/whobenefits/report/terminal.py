"""Rendering of a result as text for a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from whobenefits.records.results import ResultRecord
from whobenefits.report.elements import Cell, Summary, Table
from whobenefits.report.formatting import escape_control_characters
from whobenefits.report.summary import build_summary

WIDTH = 80
_COLUMN_SEPARATOR = "  "
_MAX_TABLE_ROWS = 44
_HEADLINE_STYLES = {"confirmed": "bold green", "unconfirmed": "bold", "plain": "bold"}


def print_result(result: ResultRecord) -> None:
    """Print `result` to standard output, in colour if that is a terminal."""
    console = Console()
    width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    # Rich parses markup in a str, but not in a Text.
    console.print(Text("\n").join(_render_summary(build_summary(result), width)), soft_wrap=True)


def render_text(result: ResultRecord) -> str:
    """Return `result` as plain text, wrapped at `WIDTH` columns."""
    return "\n".join(line.plain for line in _render_summary(build_summary(result), WIDTH))


def _render_summary(summary: Summary, width: int) -> Iterator[Text]:
    headline = summary.headline
    style = _HEADLINE_STYLES[headline.style]
    yield from _wrap_text(f"{headline.badge}. {headline.text}", width, style)
    if headline.rule:
        yield Text()
        style = "bold" if headline.style == "confirmed" else ""
        yield from _wrap_text(f"{headline.rule_label}: {headline.rule}", width, style)
    if headline.sentences:
        yield Text()
        yield from _wrap_text(" ".join(headline.sentences), width)
    yield Text()
    yield from _render_table(summary.main_table, width)
    for title, sentences in summary.bullet_lists:
        yield from (Text(), Text(title, "bold"))
        for sentence in sentences:
            yield from _wrap_text(sentence, width, prefix="- ")


def _wrap_text(text: str, width: int, style: str = "", prefix: str = "") -> Iterator[Text]:
    """Wrap at spaces only. Rich would split a long column name, which could then not be copied."""
    first_word, *words = escape_control_characters(text).split(" ")
    line = prefix + first_word
    for word in words:
        if cell_len(f"{line} {word}") <= width:
            line += f" {word}"
        else:
            yield Text(line, style)
            line = " " * min(len(prefix), width - cell_len(word)) + word
    yield Text(line, style)


def _escape_cell(cell: Cell) -> str:
    return escape_control_characters(str(cell))


def _render_table(table: Table, width: int) -> Iterator[Text]:
    rows, caption = table.truncate_rows(_MAX_TABLE_ROWS)
    columns = zip(table.headers, *(row.cells for row in rows), strict=True)
    max_label_width, *column_widths = (
        max(cell_len(_escape_cell(cell)) for cell in column) for column in columns
    )
    numbers_width = sum(column_widths) + len(_COLUMN_SEPARATOR) * len(column_widths)
    label_width = max(min(max_label_width, width - numbers_width), 0)

    def render_row(cells: Sequence[Cell], style: str) -> Iterator[Text]:
        label, *numbers = map(_escape_cell, cells)
        if cell_len(label) > label_width:
            yield from _wrap_text(label, width, style)
            label = ""
        text = label + " " * (label_width - cell_len(label))
        for number, column_width in zip(numbers, column_widths, strict=True):
            text += _COLUMN_SEPARATOR + " " * (column_width - cell_len(number)) + number
        yield Text(text.rstrip(), style)

    yield from render_row(table.headers, "bold")
    yield Text("-" * (label_width + numbers_width), "dim")
    for index, (heading, block) in enumerate(groupby(rows, lambda row: row.heading)):
        if heading:
            if index:
                yield Text()
            yield from _wrap_text(heading, width, "italic")
        for row in block:
            yield from render_row(row.cells, "bold" if row.is_emphasised else "")
            if row.note:
                yield from _wrap_text(row.note, width, prefix=_COLUMN_SEPARATOR)
    if caption:
        yield from _wrap_text(caption, width, "dim")
