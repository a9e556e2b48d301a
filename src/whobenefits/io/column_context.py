"""The options and metadata that control how one column is parsed."""

from dataclasses import dataclass

import numpy as np

from whobenefits.io import notation
from whobenefits.io.columns import normalize_label
from whobenefits.io.schema import ColumnSchema
from whobenefits.options.read import ReadOptions


@dataclass(frozen=True)
class ColumnContext:
    name: str
    options: ReadOptions
    schema: ColumnSchema | None
    file_decimal: str | None
    row_indices: np.ndarray  # of the cells, in the whole table
    is_delimited: bool = False  # whether the table is delimited text, which has no column types
    parsed_characters: str | None = None  # set if the store has already parsed this text column

    @property
    def markers(self) -> tuple[str, ...]:
        schema_markers = self.schema.markers if self.schema else ()
        option_markers = self.options.get_missing_codes(self.name)
        return tuple(dict.fromkeys((*schema_markers, *map(normalize_label, option_markers))))

    @property
    def decimal(self) -> str | None:
        """The decimal mark for cells that are ambiguous."""
        file_decimal = (
            None if self.file_decimal == notation.AMBIGUOUS_DECIMAL else self.file_decimal
        )
        return (
            self.options.decimal or file_decimal or (self.schema.decimal if self.schema else None)
        )

    @property
    def is_categorical(self) -> bool:
        return (
            self.schema.kind == "category" if self.schema else self.name in self.options.categorical
        )

    def format_first_row(self, row_mask: np.ndarray) -> str:
        return f"row {self.row_indices[np.argmax(row_mask)] + 1}"
