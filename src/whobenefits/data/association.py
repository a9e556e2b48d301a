"""Measures of association between two columns, computed from counts of their distinct values."""

from dataclasses import dataclass, replace

import numpy as np

from whobenefits.io.columns import Column

# In a binary target, the code of the rows that belong to neither class.
EXCLUDED_CLASS = 2

_MAX_DISCRETE_LEVELS = 12
_MIN_ROWS_PER_CLASS = 10
# In nats, net of the complexity penalty: under independence, its probability is about exp(-12).
_MIN_LOG_LIKELIHOOD_GAIN = 12.0


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """A column as indices into its sorted distinct values. The last code is for missing values."""

    values: np.ndarray
    codes: np.ndarray
    counts: np.ndarray  # rows per code, including the missing code
    is_ordered: bool

    @property
    def level_count(self) -> int:
        return len(self.counts) - 1

    @property
    def is_present(self) -> np.ndarray:
        return self.codes < self.level_count

    @property
    def is_discrete(self) -> bool:
        return not self.is_ordered or self.level_count <= _MAX_DISCRETE_LEVELS

    @property
    def ranks(self) -> np.ndarray:
        """Each row's mid-rank, scaled to [-0.5, 0.5]; 0 where the value is missing."""
        counts = self.counts[:-1]
        mid_ranks = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1) - 0.5
        return np.append(mid_ranks, 0.0)[self.codes]

    def restrict_counts(self, row_mask: np.ndarray) -> EncodedColumn:
        """A copy whose counts, and therefore ranks, refer only to the rows in `row_mask`."""
        return replace(self, counts=np.bincount(self.codes[row_mask], minlength=len(self.counts)))


def encode_column(column: Column) -> EncodedColumn:
    is_present = ~column.missing
    _, inverse, counts = np.unique(
        column.values[is_present], return_inverse=True, return_counts=True
    )
    codes = np.full(len(is_present), len(counts))
    codes[is_present] = inverse
    counts = np.append(counts, len(is_present) - len(inverse))
    return EncodedColumn(column.values, codes, counts, column.kind != "category")


def count_classes(x: EncodedColumn, target: np.ndarray) -> np.ndarray:
    """The contingency table [class, code of `x`] of a `target` of 0, 1 and EXCLUDED_CLASS."""
    counts = np.bincount(target * len(x.counts) + x.codes, minlength=3 * len(x.counts))
    return counts.reshape(3, -1)[:EXCLUDED_CLASS].astype(float)


def compute_binary_unexplained_share(
    x: EncodedColumn, counts: np.ndarray, rows_per_unit: float = 1.0
) -> float:
    """The share of a binary target's variance that `x` does not explain.

    Each level of a discrete `x` predicts its own rate. A continuous `x` is split once, at the
    threshold that minimises the squared error.

    Args:
        x: The predictor.
        counts: The contingency table from `count_classes`.
        rows_per_unit: The mean cluster size, by which the sample size is divided.

    Returns:
        The unexplained share, or 1 if the association is not significant.
    """
    totals = counts.sum(axis=1, keepdims=True)
    if totals.min() < _MIN_ROWS_PER_CLASS:
        return 1.0
    threshold_penalty = 0.0
    if not x.is_discrete:
        below = np.cumsum(counts[:, :-1], axis=1)
        above = below[:, -1:] - below
        split_index = int(np.argmin(_sum_squared_errors(below) + _sum_squared_errors(above)))
        counts = np.column_stack([below[:, split_index], above[:, split_index], counts[:, -1]])
        threshold_penalty = np.log(x.level_count / rows_per_unit + 1)
    counts = counts[:, counts.any(axis=0)]
    group_count, unit_count = counts.shape[1], totals.sum() / rows_per_unit
    gain = (_compute_entropy(totals) - _compute_entropy(counts)) / rows_per_unit
    penalized_gain = gain - threshold_penalty - (group_count - 1) * np.log(2)
    if penalized_gain < _MIN_LOG_LIKELIHOOD_GAIN or group_count > unit_count / 2:
        return 1.0
    error = _sum_squared_errors(counts).sum()
    # One misclassified unit is added, so that sampling error in a small table does not make a
    # strong predictor a leak.
    error = (error + rows_per_unit * (error > 0)) * (unit_count - 1) / (unit_count - group_count)
    return float(error / _sum_squared_errors(totals).sum())


def compute_linear_unexplained_share(x: np.ndarray, y: np.ndarray) -> float:
    """One minus the squared correlation."""
    x, y = _normalize_vector(x), _normalize_vector(y)
    return float(1 - (x @ y) ** 2)


def compute_residuals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The residuals of the linear regression of `x` on `y`, with `x` scaled to unit norm."""
    x, y = _normalize_vector(x), _normalize_vector(y)
    return x - (x @ y) * y


def _normalize_vector(values: np.ndarray) -> np.ndarray:
    centered = values - values.mean()
    centered /= np.abs(centered).max() or 1.0
    return centered / (np.sqrt(centered @ centered) or 1.0)


def _sum_squared_errors(counts: np.ndarray) -> np.ndarray:
    return counts[0] * counts[1] / np.maximum(counts[0] + counts[1], 1)


def _compute_entropy(counts: np.ndarray) -> float:
    return float(-(counts * np.log(np.maximum(counts, 1) / counts.sum(axis=0))).sum())
