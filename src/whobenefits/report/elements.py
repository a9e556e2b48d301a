"""The formatted sentences and tables of a summary, which every renderer takes as input."""

from dataclasses import dataclass, field
from typing import Any, Literal

ColumnValue = str | float | int | bool | None


@dataclass(frozen=True)
class AnnotatedCell:
    """A number followed by a secondary one in parentheses, such as its confidence interval."""

    value: str
    annotation: str

    def __str__(self) -> str:
        return f"{self.value} ({self.annotation})"


Cell = str | AnnotatedCell


@dataclass(frozen=True)
class Row:
    cells: tuple[Cell, ...]  # for display
    values: dict[str, ColumnValue]  # for a dataframe: unrounded, on the outcome's own scale
    heading: str = ""  # consecutive rows with the same heading form a block
    note: str = ""  # displayed below the row, such as the reason for a missing estimate
    is_emphasised: bool = False
    is_hidden: bool = False  # omitted from every display, but kept in a dataframe


@dataclass(frozen=True)
class Table:
    """The first column holds labels and the others hold numbers."""

    name: str
    headers: tuple[str, ...]  # empty for a table of text, or if every row is hidden
    rows: tuple[Row, ...]
    caption: str = ""
    is_text: bool = False  # whether the other columns hold text too
    is_dense: bool = False  # whether it needs the page's full width once it has many columns

    def truncate_rows(self, max_row_count: int) -> tuple[list[Row], str]:
        """The rows to display, and the caption extended with the count of omitted rows."""
        rows = [row for row in self.rows if not row.is_hidden][:max_row_count]
        omitted_count = len(self.rows) - len(rows)
        suffix = f"{omitted_count:,} more not shown." if omitted_count else ""
        return rows, f"{self.caption} {suffix}".strip()


@dataclass(frozen=True)
class ChartSpec:
    function_name: str  # in `report.charts`
    caption: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    title: str
    key_sentences: tuple[str, ...] = ()  # in every display
    detail_sentences: tuple[str, ...] = ()  # this field and those below: in the HTML page only
    charts: tuple[ChartSpec, ...] = ()
    tables: tuple[Table, ...] = ()
    subtitle: str = ""  # with several arms, the contrast that the section describes


@dataclass(frozen=True)
class Card:
    """One prominently displayed estimate."""

    label: str
    value: str
    lines: tuple[str, ...]
    is_emphasised: bool = False


@dataclass(frozen=True)
class Headline:
    """The main conclusion, with which every display starts."""

    style: Literal["confirmed", "unconfirmed", "plain"]
    badge: str
    text: str
    sentences: tuple[str, ...]
    cards: tuple[Card, ...]
    card_title: str
    rule: str = ""
    rule_label: str = ""


@dataclass(frozen=True)
class Summary:
    title: str
    subtitle: str
    headline: Headline
    caveat: str  # the identifying assumption, displayed with the headline
    main_table: Table
    main_charts: tuple[ChartSpec, ...]
    sections: tuple[Section, ...]
    assumptions: tuple[str, ...]
    row_counts: Section
    methods: Section

    @property
    def tables(self) -> dict[str, Table]:
        sections = (*self.sections, self.row_counts, self.methods)
        tables = (self.main_table, *(table for section in sections for table in section.tables))
        return {table.name: table for table in tables}

    @property
    def bullet_lists(self) -> list[tuple[str, tuple[str, ...]]]:
        """The titled lists that follow the main table in a terminal or a notebook."""
        evidence = tuple(s for section in self.sections for s in section.key_sentences)
        lists = [
            ("Further evidence", evidence),
            ("Assumptions and rows", (*self.assumptions, *self.row_counts.key_sentences)),
        ]
        return [(title, sentences) for title, sentences in lists if sentences]
