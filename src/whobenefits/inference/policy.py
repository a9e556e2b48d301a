"""The net benefit of a treatment policy, when each treatment has a cost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whobenefits.inference.estimator import GroupEffectEstimator
from whobenefits.inference.intervals import compute_t_interval
from whobenefits.inference.linearized import LinearizedEstimate
from whobenefits.inference.totals import Total
from whobenefits.notices import Notice
from whobenefits.records.policy import PolicyPoint


def estimate_net_benefit(
    estimator: GroupEffectEstimator, mask: np.ndarray, population: np.ndarray, cost: float
) -> LinearizedEstimate:
    """The share of `population` that is in `mask`, times its benefit less `cost`."""
    share = estimator.moments.estimate_ratio(Total.MASS, mask, denominator_mask=population)
    if not mask.any():
        return share
    benefit = estimator.estimate_benefit(mask)
    gain = benefit.value - cost
    return replace(benefit * share.value + share * gain, value=share.value * gain)


def check_net_benefit(estimator: GroupEffectEstimator, mask: np.ndarray) -> Notice | None:
    """Why the net benefit of `mask` has no estimate. That of no rows is exactly zero."""
    return estimator.check_estimability(mask) if mask.any() else None


def compute_policy_curve(
    estimator: GroupEffectEstimator,
    population: np.ndarray,
    cost: float,
    ranked_masks: Sequence[np.ndarray],
) -> tuple[PolicyPoint, ...]:
    """The Qini and targeting curves at each of the nested `ranked_masks`, and at everyone."""
    level, masks = estimator.spec.options.level, (*ranked_masks, population)
    by_share = {estimator.compute_share(population & m, population): population & m for m in masks}
    return tuple(
        PolicyPoint(
            share,
            compute_t_interval(estimate_net_benefit(estimator, mask, population, cost), level),
            compute_t_interval(
                estimator.estimate_benefit(mask) - estimator.estimate_benefit(population), level
            ),
        )
        for share, mask in by_share.items()
        if not estimator.check_estimability(mask)
    )
