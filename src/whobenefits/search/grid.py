"""Binned columns, and sums over the rows of every single-column condition."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from whobenefits.io.columns import Column
from whobenefits.parallel import map_jobs
from whobenefits.rules.conditions import Among, Condition, Missing, Range
from whobenefits.rules.thresholds import choose_round_thresholds

_TAIL_PROBABILITIES = np.array([0.003, 0.007, 0.015])
_QUANTILE_SAMPLE_SIZE = 50_000
_MIN_PARALLEL_CELLS = 1_000_000  # rows times columns


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """A binned column. The last bin holds the missing values."""

    column: Column
    thresholds: np.ndarray  # upper edge of each bin of a numeric or date column
    bin_indices: np.ndarray  # the bin of each row
    bin_count: int

    @property
    def is_ordered(self) -> bool:
        return self.column.kind != "category"

    @property
    def level_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.bin_indices)))


def bin_column(column: Column, bin_count: int) -> BinnedColumn:
    if column.kind == "category":
        level_count = len(column.labels) + 1
        return BinnedColumn(column, np.empty(0), column.values % level_count, level_count)
    missing = column.missing
    present = column.values[~missing]
    sorted_values = np.sort(present[:: max(len(present) // _QUANTILE_SAMPLE_SIZE, 1)])
    distinct = (
        sorted_values[np.append(True, np.diff(sorted_values) > 0)]
        if len(sorted_values)
        else sorted_values
    )
    if len(distinct) <= 2 * bin_count:
        low, high = distinct[:-1], distinct[1:]
    else:
        # Each threshold is the roundest number between two adjacent quantiles.
        probabilities = np.concatenate(
            [np.arange(0.5, bin_count) / bin_count, _TAIL_PROBABILITIES, 1 - _TAIL_PROBABILITIES]
        )
        quantiles = np.unique(sorted_values[(probabilities * len(sorted_values)).astype(int)])
        quantiles = np.union1d(quantiles, distinct[[0, -1]])
        low, high = quantiles[:-1], quantiles[1:]
        # A frequent value, such as zero, needs a threshold on each side.
        frequencies = np.searchsorted(sorted_values, quantiles, "right") - np.searchsorted(
            sorted_values, quantiles
        )
        indices = np.searchsorted(distinct, quantiles[frequencies > len(sorted_values) / bin_count])
        indices = np.union1d(indices[indices > 0] - 1, indices[indices < len(distinct) - 1])
        low, high = np.append(low, distinct[indices]), np.append(high, distinct[indices + 1])
    thresholds = np.unique(choose_round_thresholds(low, high, column.kind == "date"))
    bin_indices = np.where(missing, len(thresholds) + 1, np.searchsorted(thresholds, column.values))
    return BinnedColumn(column, thresholds, bin_indices.astype(np.int32), len(thresholds) + 2)


class ConditionGrid:
    """The indexed conditions on a set of binned columns.

    The first half lists each prefix of a column's bins, then the prefixes that also include the
    missing bin. The second half lists their complements in the same order.
    """

    def __init__(self, binned_columns: Sequence[BinnedColumn]) -> None:
        self.binned_columns = binned_columns
        sizes = np.array([binned.bin_count for binned in binned_columns])
        self.starts = sizes.cumsum() - sizes
        self.column_of_bin = np.repeat(np.arange(len(binned_columns)), sizes)
        ends = self.starts + sizes - 1
        has_missing = np.array(
            [a.is_ordered and (a.bin_indices == a.bin_count - 1).any() for a in binned_columns]
        )
        prefix_bins = np.setdiff1d(np.arange(sizes.sum()), ends)
        self.with_missing = prefix_bins[has_missing[self.column_of_bin[prefix_bins]]]
        self.missing_bin = ends[self.column_of_bin[self.with_missing]]
        self.prefix_bins = prefix_bins
        self.last_bin = np.tile(np.concatenate([prefix_bins, self.with_missing]), 2)
        self.column_of_condition = self.column_of_bin[self.last_bin]
        is_run_start = np.diff(self.column_of_condition, prepend=-1) != 0
        is_run_start[[len(self.last_bin) // 2]] = True
        # The boundaries of runs of conditions that differ only in their threshold.
        self.run_bounds = np.append(np.flatnonzero(is_run_start), len(self.last_bin))

    def list_threshold_indices(self, template: Range) -> np.ndarray:
        """On a one-column grid, the conditions that differ from `template` only in threshold."""
        is_complement = template.up_to is None
        includes_missing = len(self.with_missing) > 0 and template.missing != is_complement
        return (
            is_complement * (len(self.last_bin) // 2)
            + includes_missing * len(self.prefix_bins)
            + self.prefix_bins[:-1]
        )

    @cached_property
    def _indicators(self) -> sparse.csr_array:
        bins = np.empty(
            (len(self.binned_columns[0].bin_indices), len(self.binned_columns)), dtype=np.int32
        )
        for column_index, binned in enumerate(self.binned_columns):
            bins[:, column_index] = binned.bin_indices + self.starts[column_index]
        row_offsets = np.arange(0, bins.size + 1, len(self.binned_columns), dtype=np.int32)
        shape = (len(bins), len(self.column_of_bin))
        return sparse.csr_array((np.ones(bins.size), bins.ravel(), row_offsets), shape=shape)

    def scan_conditions(
        self, values: np.ndarray, parent_masks: Sequence[np.ndarray]
    ) -> ConditionTotals:
        """Sum `values` over the rows of each condition, within each parent rule.

        Args:
            values: Array [row, statistic]. The levels of a categorical column are ordered by the
                ratio of the sums of statistics 1 and 0.
            parent_masks: The row mask of each parent rule.
        """
        indicators = self._indicators

        def compute_histogram(parent_mask: np.ndarray) -> np.ndarray:
            row_indices = np.flatnonzero(parent_mask)
            selected = (
                indicators if len(row_indices) == len(parent_mask) else indicators[row_indices]
            )
            return selected.T @ values[row_indices]

        parent_histograms = (
            map_jobs(compute_histogram, parent_masks)
            if indicators.nnz > _MIN_PARALLEL_CELLS
            else map(compute_histogram, parent_masks)
        )
        histograms = np.ascontiguousarray(np.array(list(parent_histograms)).transpose(2, 0, 1))
        level_orders = {}
        for column_index, binned in enumerate(self.binned_columns):
            if not binned.is_ordered:
                bin_slice = slice(
                    self.starts[column_index], self.starts[column_index] + binned.bin_count
                )
                size, total = histograms[:2, :, bin_slice]
                # A level that is absent from a parent is ordered by its mean over all parents.
                pooled_means = total.sum(axis=0) / (size.sum(axis=0) + 1e-300)
                means = np.where(size > 0, total / (size + 1e-300), pooled_means)
                level_orders[column_index] = np.argsort(means, axis=1, kind="stable")
                histograms[:, :, bin_slice] = np.take_along_axis(
                    histograms[:, :, bin_slice], level_orders[column_index][None], 2
                )
        parent_totals = histograms[:, :, : self.binned_columns[0].bin_count].sum(
            axis=2, keepdims=True
        )
        cumulative = histograms.cumsum(axis=2) - parent_totals * self.column_of_bin
        with_missing = cumulative[:, :, self.with_missing] + histograms[:, :, self.missing_bin]
        prefix_totals = np.concatenate([cumulative[:, :, self.prefix_bins], with_missing], axis=2)
        return ConditionTotals(
            self,
            np.concatenate([prefix_totals, parent_totals - prefix_totals], axis=2),
            parent_totals,
            level_orders,
        )


@dataclass(frozen=True, eq=False)
class ConditionTotals:
    grid: ConditionGrid
    totals: np.ndarray  # [statistic, parent, condition]
    parent_totals: np.ndarray  # [statistic, parent, 1]
    level_orders: dict[int, np.ndarray]  # [parent, rank] for each categorical column's index

    def build_condition(self, parent_index: int, condition_index: int) -> Condition:
        grid = self.grid
        column_index = int(grid.column_of_condition[condition_index])
        binned = grid.binned_columns[column_index]
        last_bin = int(grid.last_bin[condition_index] - grid.starts[column_index])
        is_complement, rank = divmod(condition_index, len(grid.last_bin) // 2)
        name = binned.column.name
        if not binned.is_ordered:
            order = self.level_orders[column_index][parent_index]
            selected_bins = np.sort(
                order[last_bin + 1 :] if is_complement else order[: last_bin + 1]
            ).tolist()
            labels = tuple(
                binned.column.labels[k] for k in selected_bins if k < binned.bin_count - 1
            )
            return Among(name, labels, missing=binned.bin_count - 1 in selected_bins)
        if last_bin == len(binned.thresholds):
            return Missing(name, negated=not is_complement)
        missing = (rank >= len(grid.prefix_bins)) != bool(is_complement)
        threshold, date = float(binned.thresholds[last_bin]), binned.column.kind == "date"
        above, up_to = (threshold, None) if is_complement else (None, threshold)
        return Range(name, above, up_to, missing=missing, date=date)
