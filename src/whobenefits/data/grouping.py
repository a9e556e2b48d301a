"""Tests of whether rows that share a value of a column have similar treatments or outcomes."""

import numpy as np

from whobenefits.io.columns import Column

# Above this intraclass correlation of the treatment, assignment counts as cluster-level.
_CLUSTER_ASSIGNMENT_ICC = 0.9


def encode_levels(values: np.ndarray) -> np.ndarray:
    """Consecutive codes for the distinct `values`, in sorted order. NaN is one level."""
    return np.unique(values, return_inverse=True)[1]


def is_integer_valued(column: Column) -> bool:
    """Whether `column` is numeric and every value that is not missing is an integer."""
    samples = (column.values[:50], column.values)
    return column.kind == "number" and not any((values % 1 > 0).any() for values in samples)


def compute_clustering_z(
    codes: np.ndarray, values: np.ndarray, cluster_codes: np.ndarray | None = None
) -> float:
    """The z statistic of the covariance of `values` between rows with the same code.

    Args:
        codes: Each row's level, from `encode_levels`.
        values: Centred values, with 0 for rows that have none.
        cluster_codes: If given, pairs of rows from the same cluster are not counted.
    """
    covariance, variance = _sum_pair_products(codes, values, cluster_codes)
    return covariance / np.sqrt(variance) if variance > 0 else 0.0


def compute_roughness_z(codes: np.ndarray, values: np.ndarray) -> float:
    """The z statistic of level effects in `values` that no smooth function of the codes explains.

    It compares the differences between adjacent levels' means with the noise within levels, so it
    is large for an identifier stored as a number and near zero for a measurement.
    """
    sizes = np.bincount(codes)
    means = np.bincount(codes, values) / sizes
    degrees_of_freedom = len(codes) - len(sizes)
    noise = np.sum((values - means[codes]) ** 2) / max(degrees_of_freedom, 1)
    if len(sizes) < 3 or degrees_of_freedom < len(sizes) / 2 or noise <= 0:
        return 0.0
    ratios = np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]) / noise
    # Capped, so that one step in an otherwise smooth function is not taken for roughness.
    log_ratio = np.log(max(ratios.clip(max=9).mean(), 1e-300))
    return float(log_ratio / np.sqrt(3 / len(ratios) + 2 / degrees_of_freedom))


def is_assigned_by_cluster(unit_keys: np.ndarray, treatment_basis: np.ndarray) -> bool:
    """Whether `treatment_basis` [row, arm] is (nearly) constant within each of `unit_keys`."""
    codes = encode_levels(unit_keys)
    sizes = np.bincount(codes)
    if len(sizes) == len(codes):
        return False
    means = np.column_stack([np.bincount(codes, arm) / sizes for arm in treatment_basis.T])
    within_variance = np.sum((treatment_basis - means[codes]) ** 2) / (len(codes) - len(sizes))
    return bool(
        within_variance <= (1 - _CLUSTER_ASSIGNMENT_ICC) * treatment_basis.var(axis=0).sum()
    )


def _sum_pair_products(
    codes: np.ndarray, values: np.ndarray, cluster_codes: np.ndarray | None
) -> tuple[float, float]:
    """The sum of products over pairs within levels, and its variance under independence."""
    if cluster_codes is not None:
        _, first_indices, cells = np.unique(
            cluster_codes * (codes.max() + 1) + codes, return_index=True, return_inverse=True
        )
        codes, values = codes[first_indices], np.bincount(cells, values)
    values = values / (np.abs(values).max(initial=0) or 1.0)
    sums, squares, fourth_powers = (np.bincount(codes, values**power) for power in (1, 2, 4))
    variance = 2 * np.sum(squares**2 - fourth_powers)
    is_degenerate = variance <= 1e-9 * fourth_powers.sum()
    return float(np.sum(sums**2 - squares)), 0.0 if is_degenerate else float(variance)
