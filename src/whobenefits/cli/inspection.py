"""The `inspect` command."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from whobenefits.cli.files import build_read_options
from whobenefits.cli.messages import (
    convert_options_to_flags,
    escape_control_characters,
    show_progress,
)
from whobenefits.data.inspection import Inspection, inspect_table
from whobenefits.io.cells import quote_for_message
from whobenefits.io.source import open_source

_PIPED_WIDTH = 120
_NUMERIC_TITLES = ("Missing", "Distinct")


def run_inspect_command(
    file: str, treatment: str | None = None, outcome: str | None = None, **options: Any
) -> None:
    with show_progress() as report_progress:
        report_progress("Reading the table")
        with closing(open_source(file, build_read_options(options))) as source:
            inspection = inspect_table(source, treatment, outcome)
    sample_note = (
        f" The summary uses a random sample of {inspection.inspected_row_count:,} of them."
        if inspection.inspected_row_count < inspection.row_count
        else ""
    )
    _print_escaped(
        f"{quote_for_message(file)} has {len(inspection.columns):,} columns and "
        f"{inspection.row_count:,} rows.{sample_note}"
    )
    for note in inspection.notes:
        _print_escaped(convert_options_to_flags(note))
    console = Console()
    console.width = console.width if console.is_terminal else _PIPED_WIDTH
    with console.capture() as captured:
        console.print(_build_column_table(inspection))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
    for column in inspection.columns:
        if column.reason:
            _print_escaped(
                f"{quote_for_message(column.name)}: {convert_options_to_flags(column.reason)}"
            )
    _print_escaped(
        "\nExclude every column that was measured after treatment, add --randomized if treatment\n"
        "was assigned at random, fill in anything in CAPITALS, and run:\n"
    )
    _print_escaped(
        "  " + replace(inspection, options=inspection.options | options).format_command(file)
    )


def _print_escaped(text: str) -> None:
    print(escape_control_characters(text))


def _build_column_table(inspection: Inspection) -> Table:
    titles = ("Column", "Type", "Missing", "Distinct", "Role", "Examples")
    table = Table(
        *(
            Column(title, justify="right" if title in _NUMERIC_TITLES else "left", overflow="fold")
            for title in titles
        ),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for column in inspection.columns:
        share = column.missing_share
        missing = "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"
        examples = ", ".join(column.examples)
        cells = (
            column.name,
            column.kind,
            missing,
            f"{column.distinct_count:,}",
            column.role,
            examples,
        )
        # A Text, unlike a string, is never parsed as markup.
        table.add_row(*(Text(escape_control_characters(cell)) for cell in cells))
    return table
