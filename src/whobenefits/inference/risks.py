"""Measures derived from the risks of a binary outcome."""

from dataclasses import replace

import numpy as np

from whobenefits.designs.estimands import SIDES, Target
from whobenefits.inference.estimator import GroupEffectEstimator
from whobenefits.inference.intervals import IntervalMethod, compute_critical_value
from whobenefits.inference.linearized import LinearizedEstimate
from whobenefits.records.estimates import Estimate

# The share of a difference in risk differences that a common risk ratio must predict: if the two
# ratios agree within their error, and if they do not.
_MIN_EXPLAINED_SHARE, _MIN_EXPLAINED_SHARE_IF_UNEQUAL = 0.25, 0.75


def estimate_risk_ratio(
    treated: LinearizedEstimate, control: LinearizedEstimate, method: IntervalMethod
) -> Estimate:
    """By the delta method, with the interval made on the log scale."""
    relative = treated * (1 / treated.value) - control * (1 / control.value)
    log_ratio = float(np.log(min(treated.value, 1) / min(control.value, 1)))
    log = method(replace(relative, value=log_ratio))
    value, low, high = np.exp(np.clip([log.value, log.low, log.high], -50, 50)).tolist()
    return Estimate(value, value * log.se, low, high)


def compute_number_needed(effect: Estimate) -> Estimate | None:
    """The number needed to treat; None if the interval of the risk difference includes zero."""
    if effect.low <= 0 <= effect.high:
        return None
    low, high = sorted([1 / abs(effect.low), 1 / abs(effect.high)])
    return Estimate(1 / abs(effect.value), effect.se / effect.value**2, low, high)


def is_explained_by_baseline_risk(
    estimator: GroupEffectEstimator, inside: np.ndarray, outside: np.ndarray
) -> bool:
    """Whether one risk ratio, of the event or of its absence, predicts how two groups differ."""
    critical_value = compute_critical_value(estimator.spec.options.level)
    risks = [estimator.estimate_mean(m, Target(0, s)) for m in (inside, outside) for s in SIDES]
    complements = [replace(risk * -1.0, value=1 - risk.value) for risk in risks]
    for family in (risks, complements):
        treated_in, control_in, treated_out, control_out = (risk.value for risk in family)
        if min(treated_in, control_in, treated_out, control_out) <= 0:
            continue
        log_ratio = np.log(treated_in / control_in) - np.log(treated_out / control_out)
        influence = sum(
            sign * risk.influence / risk.value
            for sign, risk in zip((1, -1, -1, 1), family, strict=True)
        )
        common_ratio = (treated_in + treated_out) / (control_in + control_out)
        predicted = (common_ratio - 1) * (control_in - control_out)
        observed = (treated_in - control_in) - (treated_out - control_out)
        is_equal = abs(log_ratio) < critical_value * np.linalg.norm(influence)
        min_share = _MIN_EXPLAINED_SHARE if is_equal else _MIN_EXPLAINED_SHARE_IF_UNEQUAL
        if predicted * observed > min_share * observed**2:
            return True
    return False
