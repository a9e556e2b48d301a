"""The record, kept on a discovered rule, of the data in which the search found it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RowSketch:
    """Count sketches (Charikar, Chen and Farach-Colton 2002) of the rows' values in `columns`.

    They are signed counts of hashed rows, so they do not depend on row order and hold no data.
    """

    columns: tuple[str, ...]
    has_outcome: bool
    effective_cell_count: float  # the inverse of the probability that two rows are identical
    discovery_row_count: int
    discovery_counts: tuple[int, ...]
    table_row_count: int
    table_counts: tuple[int, ...]


@dataclass(frozen=True)
class Provenance:
    outcome_hash: str
    sketches: tuple[RowSketch, ...] = ()
