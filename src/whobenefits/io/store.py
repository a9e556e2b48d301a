"""The interface between the readers of each format and type inference."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from whobenefits.io.cells import Cells, RowSelection


class Store(Protocol):
    """Random access to the raw cells of a table."""

    names: tuple[str, ...]
    row_count: int
    notes: tuple[str, ...]
    decimal: str | None  # the decimal mark of the whole file, if known
    categorical_names: tuple[str, ...]  # columns with a categorical dtype
    variable_labels: dict[str, str]  # column descriptions, by name
    # The non-digit characters of each text column that `fetch_cells` has parsed as numbers but
    # that a database import might leave as text.
    parsed_characters: dict[str, str]

    @property
    def origin(self) -> str | None:
        """The name of the input file, if recorded."""

    @property
    def is_delimited(self) -> bool:
        """Whether the table is delimited text, which has no column types."""

    def fetch_cells(
        self, selection: RowSelection, names: Sequence[str], text_names: Collection[str]
    ) -> dict[str, Cells]:
        """The cells of the selected rows, by column name.

        A text column of plain numbers may be returned as numbers, unless it is in `text_names`.
        """

    def close(self) -> None: ...


@runtime_checkable
class PartitionedStore(Protocol):
    """A store whose rows can be exported one dataframe at a time."""

    def iterate_partitions(self) -> Iterator[Any]: ...
