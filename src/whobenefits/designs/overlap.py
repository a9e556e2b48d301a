"""Overlap (positivity): where an arm is so rare that its outcome would be an extrapolation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from whobenefits.io.columns import Table

# The rate below which an arm counts as absent is _ROWS_AT_MIN_RATE over the number of units,
# clipped to this range.
_MIN_RATE_RANGE = (0.005, 0.02)
_ROWS_AT_MIN_RATE = 25
_MIN_RATE_AT_DISCONTINUITY = 0.04
_SMALL_CLUSTER_COUNT = 150
_MIN_ROWS_BEYOND_BOUNDARY = 50
_ZERO_PROPENSITY = 1e-12
_MIN_FLOOR = 0.01


@dataclass(frozen=True)
class OverlapBoundary:
    """An arm never occurs below `low` in the column, or above `high`. The other is None."""

    column: str
    arm: int
    low: float | None
    high: float | None

    def find_rows_beyond(self, covariates: Table) -> np.ndarray:
        values = covariates[self.column].values
        return values < self.low if self.low is not None else values > self.high


@dataclass(frozen=True, eq=False)
class OverlapRegion:
    """Where each arm occurs.

    Attributes:
        floors: By arm: a propensity below this is raised to it before it is inverted.
        cutoffs: By arm: at or below this propensity, the arm counts as absent.
    """

    floors: np.ndarray
    cutoffs: np.ndarray
    boundaries: tuple[OverlapBoundary, ...] = ()

    def apply_boundaries(self, propensities: np.ndarray, covariates: Table) -> np.ndarray:
        """Set an arm's propensity to zero beyond its boundaries, which a model smooths over."""
        if not self.boundaries:
            return propensities
        propensities = propensities.copy()
        for boundary in self.boundaries:
            propensities[boundary.find_rows_beyond(covariates), boundary.arm] = _ZERO_PROPENSITY
        return propensities / propensities.sum(axis=1, keepdims=True)

    def contains(self, propensities: np.ndarray) -> np.ndarray:
        return propensities > self.cutoffs


def build_full_overlap(arm_count: int) -> OverlapRegion:
    return OverlapRegion(np.zeros(arm_count), np.zeros(arm_count))


def compute_propensities(predictions: list[np.ndarray]) -> np.ndarray:
    """[row, arm], from one model of the second of two arms, or from one model of each arm."""
    propensities = np.hstack(predictions).clip(1e-6, 1 - 1e-6)
    if propensities.shape[1] == 1:
        return np.hstack([1 - propensities, propensities])
    return propensities / propensities.sum(axis=1, keepdims=True)


def find_overlap_region(
    covariates: Table,
    indicators: np.ndarray,
    propensities: np.ndarray,
    cluster_keys: np.ndarray | None = None,
) -> OverlapRegion:
    """Rank the rows by the model, and let the observed arms show where each arm ends.

    A regularised model never predicts a propensity of zero, even where no row had the arm.

    Args:
        covariates: The columns in which to look for boundaries.
        indicators: [row, arm]: the arm that each row had.
        propensities: [row, arm].
        cluster_keys: If whole clusters were assigned, their keys. Each then counts once.
    """
    by_unit = [indicators.T, propensities.T]
    if cluster_keys is not None:
        codes = np.unique(cluster_keys, return_inverse=True)[1]
        sizes = np.bincount(codes)
        by_unit = [np.array([np.bincount(codes, arm) / sizes for arm in each]) for each in by_unit]
    unit_count = by_unit[0].shape[1]
    min_rate = float(np.clip(_ROWS_AT_MIN_RATE / unit_count, *_MIN_RATE_RANGE))
    # Few clusters cannot show as low a rate as rows can, and their model is less precise.
    tolerance = 1.0
    if cluster_keys is not None:
        tolerance = float(np.clip(_SMALL_CLUSTER_COUNT / unit_count, 1, 2.2))
    cutoffs = [
        _find_cutoff(indicator, propensity, min_rate, tolerance)
        for indicator, propensity in zip(*by_unit, strict=True)
    ]
    boundaries = [
        boundary
        for arm in np.flatnonzero(cutoffs).tolist()
        for boundary in _find_boundaries(
            covariates, arm, indicators[:, arm] > 0, propensities[:, arm] <= cutoffs[arm]
        )
    ]
    floors = np.minimum(max(min_rate, _MIN_FLOOR), indicators.mean(axis=0) / 10) * tolerance
    return OverlapRegion(floors, np.array(cutoffs), tuple(boundaries))


def _find_boundaries(
    covariates: Table, arm: int, arm_mask: np.ndarray, lacks_overlap: np.ndarray
) -> Iterator[OverlapBoundary]:
    """The ends of the arm's range in any column, where most rows beyond them lack overlap."""
    for column in covariates:
        values = column.values[arm_mask & ~column.missing]
        if column.kind != "category" and len(values):
            for ends in ((float(values.min()), None), (None, float(values.max()))):
                boundary = OverlapBoundary(column.name, arm, *ends)
                beyond = lacks_overlap[boundary.find_rows_beyond(covariates)]
                if len(beyond) >= _MIN_ROWS_BEYOND_BOUNDARY and beyond.mean() >= 0.5:
                    yield boundary


def _find_cutoff(
    indicator: np.ndarray, propensity: np.ndarray, min_rate: float, tolerance: float
) -> float:
    order, share = np.argsort(propensity, kind="stable"), float(indicator.mean())
    indicator, propensity = indicator[order], propensity[order]
    low_count = int(np.searchsorted(propensity, min(0.1 * tolerance, share / 2), side="right"))

    def find_run_length(rate: float, min_deficit: float) -> int:
        """The length of the run of lowest propensities that falls furthest short of `rate`."""
        surplus = np.cumsum(indicator[:low_count] - tolerance * min(rate, share / 10))
        return int(surplus.argmin()) + 1 if low_count and surplus.min() <= -min_deficit else 0

    length = find_run_length(min_rate, 0.75)
    # Where the arm ends at a discontinuity, a few rows from before it are ranked beyond it.
    lenient_length = find_run_length(_MIN_RATE_AT_DISCONTINUITY, 2.0 * tolerance)
    following = indicator[lenient_length : lenient_length + max(50, lenient_length // 5)]
    if lenient_length and len(following) and following.mean() >= min(0.15, share / 2):
        length = max(length, lenient_length)
    return float(propensity[length - 1]) if length else 0.0
