"""A simulated table with its ground truth."""

import csv
import os
from dataclasses import dataclass, field

import numpy as np

from whobenefits.notices import InputError


@dataclass(frozen=True, eq=False)
class Simulated:
    """A simulated study's table and its true treatment effects.

    Attributes:
        table: A dict from column name to array. A missing number is NaN; missing text is None.
        treatment: The name of the treatment column.
        outcome: The name of the outcome column.
        effect: Each row's true conditional average treatment effect (CATE): its expected outcome
            under treatment minus that under control.
        subgroup: A boolean mask of the rows with the largest effect.
        rule: The rule that selects `subgroup`, as text.
        description: A short description of the study.
        identifier: The name of the row identifier column, or None if there is none.
    """

    table: dict[str, np.ndarray] = field(repr=False)
    treatment: str
    outcome: str
    effect: np.ndarray = field(repr=False)
    subgroup: np.ndarray = field(repr=False)
    rule: str
    description: str
    identifier: str | None = None

    @property
    def covariates(self) -> list[str]:
        """The names of the columns measured before treatment."""
        roles = (self.treatment, self.outcome, self.identifier)
        return [name for name in self.table if name not in roles]

    def compute_group_effects(self) -> tuple[float, float, float]:
        """Summarise the true effects inside and outside `subgroup`.

        Returns:
            The subgroup's share of the rows, the true mean effect inside it, and the true mean
            effect outside it. The mean of a side with no rows is NaN.
        """
        inside, outside = (
            float(self.effect[row_mask].mean()) if row_mask.any() else np.nan
            for row_mask in (self.subgroup, ~self.subgroup)
        )
        return float(self.subgroup.mean()), inside, outside

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `table` as a UTF-8 CSV file, without the true effects.

        Args:
            path: The file to create or overwrite. Missing values are written as empty cells.
        """
        columns = [_convert_to_cells(values) for values in self.table.values()]
        with open(path, "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(self.table)
            writer.writerows(zip(*columns, strict=True))


def _convert_to_cells(values: np.ndarray) -> list[object]:
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), np.array(None), values)
    return values.tolist()


def check_row_count(row_count: int) -> None:
    if not isinstance(row_count, int | np.integer) or row_count < 2:
        raise InputError(f"rows={row_count!r} is invalid. Pass an integer of at least 2.")
