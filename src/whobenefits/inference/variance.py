"""Finite-sample adjustments to the variance and the shape of a group's estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from whobenefits.designs.estimands import SIDES, Side, Target
from whobenefits.inference.intervals import shrink_skewness
from whobenefits.inference.linearized import LinearizedEstimate
from whobenefits.inference.moments import GroupMoments
from whobenefits.inference.totals import ScoreTotal, SideTotal, Total

# The elements of an influence function that follow those of the units.
_BIAS_INDEX, _SHARED_INDEX = -2, -1
_MIN_EVENTS_FOR_VARIANCE = 3


@dataclass(frozen=True)
class ResidualShape:
    """The standard deviation and the skewness of the whole study's residuals."""

    sd: float = 0.0
    skewness: float = 0.0


def measure_residual_shape(residuals: np.ndarray) -> ResidualShape:
    if not len(residuals) or not (sd := float(residuals.std())):
        return ResidualShape()
    return ResidualShape(sd, float(np.mean(((residuals - residuals.mean()) / sd) ** 3)))


def compute_degrees_of_freedom(moments: GroupMoments, mask: np.ndarray) -> float:
    """Welch's degrees of freedom; fewer where a few extreme residuals make up the variance."""
    counts = [moments.compute_effective_count((SideTotal.WEIGHT, side), mask) for side in SIDES]
    sizes = np.clip(counts, 2, None)
    degrees_of_freedom = float((1 / sizes).sum() ** 2 / (1 / (sizes**2 * (sizes - 1))).sum())
    if extreme_count := moments.compute_effective_count(Total.SQUARED_NOISE, mask):
        degrees_of_freedom = min(degrees_of_freedom, 3 * extreme_count)
    # Where clusters hold both arms, each would otherwise count twice.
    return min(degrees_of_freedom, max(moments.count_units(mask) - 1, 1))


def add_bias_variance(
    estimate: LinearizedEstimate, moments: GroupMoments, mask: np.ndarray, target: Target
) -> LinearizedEstimate:
    """Allow for remaining confounding as large as the change made by the correction's series."""
    if (ScoreTotal.BIAS, target) not in moments.keys:
        return estimate
    bias = moments.compute_total((ScoreTotal.BIAS, target), mask)
    return _set_influence(estimate, _BIAS_INDEX, bias / moments.compute_total(Total.MASS, mask))


def add_shared_variance(
    estimate: LinearizedEstimate, moments: GroupMoments, target: Target, ratio: float
) -> LinearizedEstimate:
    """Add the error that all rows share through the models: `ratio` times the overall variance."""
    if not ratio:
        return estimate
    overall = moments.estimate_ratio((ScoreTotal.VALUE, target), moments.select_all())
    return _set_influence(estimate, _SHARED_INDEX, np.sqrt(ratio) * overall.se)


def compute_sparse_event_variance(
    moments: GroupMoments, mask: np.ndarray, side: Side, is_binary: bool
) -> float:
    """The variance of one more event, for an arm with almost none (after Agresti and Caffo).

    Such an arm has almost no residuals, although its risk is uncertain.
    """
    event_count = moments.compute_total((SideTotal.EVENTS, side), mask)
    other_count = moments.compute_total((SideTotal.ROWS, side), mask) - is_binary * event_count
    if min(event_count, other_count) >= _MIN_EVENTS_FOR_VARIANCE:
        return 0.0
    return 1 / _compute_side_size(moments, mask, side) ** 2


def add_variance(estimate: LinearizedEstimate, variance: float) -> LinearizedEstimate:
    """Scale the influence function, which keeps the estimate's correlations."""
    if not variance or estimate.se == 0:
        return estimate
    return replace(estimate, influence=estimate.influence * np.sqrt(1 + variance / estimate.se**2))


def compute_skewness(moments: GroupMoments, mask: np.ndarray, target: Target, se: float) -> float:
    cubes = {side: moments.compute_total((SideTotal.CUBED_NOISE, side), mask) for side in SIDES}
    third_moment = cubes[target.side] if target.side else cubes["treated"] - cubes["control"]
    root = np.cbrt(third_moment) / moments.compute_total(Total.MASS, mask) / se
    return float(np.clip(root, -1, 1) ** 3)


def compute_tail(
    moments: GroupMoments, mask: np.ndarray, sides: Sequence[Side], shape: ResidualShape
) -> float:
    """For one arm's mean, or the first arm's less the second's. Equal arms' tails cancel."""
    shares = np.array([1 / _compute_side_size(moments, mask, side) for side in sides])
    skewness = shape.skewness * (shares[0] ** 2 - (shares[1:] ** 2).sum()) / shares.sum() ** 1.5
    return shrink_skewness(skewness) * shape.sd * float(np.sqrt(shares.sum()))


def _compute_side_size(moments: GroupMoments, mask: np.ndarray, side: Side) -> float:
    """An arm's effective number of rows. With clusters, only its count of rows is known."""
    if moments.cluster_keys is not None:
        return max(moments.compute_total((SideTotal.ROWS, side), mask), 1)
    return max(moments.compute_effective_count((SideTotal.WEIGHT, side), mask), 1)


def _set_influence(estimate: LinearizedEstimate, index: int, value: float) -> LinearizedEstimate:
    influence = estimate.influence.copy()
    influence[index] = value
    return replace(estimate, influence=influence)
