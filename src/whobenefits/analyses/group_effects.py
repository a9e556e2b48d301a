"""The record of one group's effect, on every scale that the design supports."""

from dataclasses import replace
from typing import Any

import numpy as np

from whobenefits.designs.estimands import SIDES, Side, Target
from whobenefits.inference.estimator import GroupEffectEstimator
from whobenefits.inference.intervals import IntervalMethod
from whobenefits.inference.risks import compute_number_needed, estimate_risk_ratio
from whobenefits.inference.sensitivity import (
    approximate_risk_ratio,
    assess_sensitivity,
    compute_mean_squares,
)
from whobenefits.inference.totals import SideTotal, Total
from whobenefits.messages import format_reason
from whobenefits.notices import InputError
from whobenefits.options.study import StudyOptions
from whobenefits.records.estimates import ArmSummary, GroupEffect


def count_group(
    estimator: GroupEffectEstimator, mask: np.ndarray, population: np.ndarray, reason: str | None
) -> GroupEffect:
    """The record of the entries in `mask` with counts only, and its share of `population`."""
    moments = estimator.moments
    treated, control = (_summarise_arm(estimator, mask, side) for side in SIDES)
    return GroupEffect(
        rows=round(moments.compute_total(Total.OBSERVED_ROWS, mask)),
        share=moments.compute_total(Total.ROWS, mask)
        / moments.compute_total(Total.ROWS, population),
        effect=None,
        reason=reason,
        treated=treated,
        control=control,
    )


def estimate_group(
    estimator: GroupEffectEstimator,
    mask: np.ndarray,
    population: np.ndarray,
    method: IntervalMethod,
) -> GroupEffect:
    """The record of `count_group` with its estimates, or with the reason why there are none."""
    moments, measure = estimator.moments, estimator.measure
    group = count_group(
        estimator, mask, population, format_reason(estimator.check_estimability(mask))
    )
    if measure.has_raw_means and group.treated.rows and group.control.rows:
        treated, control = (moments.compute_total((SideTotal.OUTCOME, s), mask) for s in SIDES)
        group = replace(
            group, unadjusted=treated / group.treated.rows - control / group.control.rows
        )
    if group.reason:
        return group
    effects: dict[str, Any] = {
        scale.attribute: method(estimator.estimate_mean(mask, Target(index))).within(
            -scale.upper_bound, scale.upper_bound
        )
        for index, scale in enumerate(measure.scales)
    }
    group, effect, risk_ratio = replace(group, **effects), effects["effect"], None
    if measure.has_arm_means:
        group = _add_arm_means(group, estimator, mask, method)
        if group.risk_ratio:
            risk_ratio = group.risk_ratio.value
        elif not estimator.spec.outcome.is_binary and measure.outcome_sd > 0:
            risk_ratio = approximate_risk_ratio(effect.value, measure.outcome_sd)
    if estimator.spec.options.is_assignment_known:
        return group
    squares = compute_mean_squares(moments, mask)
    return replace(
        group, sensitivity=assess_sensitivity(squares, effect, risk_ratio, estimator.confounder)
    )


def build_no_estimate_error(options: StudyOptions, reason: str | None) -> InputError:
    return InputError(
        f'The effect of "{options.treatment}" on "{options.outcome}" cannot be estimated: '
        f"{reason}. Use more rows, or check that no covariate decides who was treated."
    )


def _summarise_arm(estimator: GroupEffectEstimator, mask: np.ndarray, side: Side) -> ArmSummary:
    moments = estimator.moments
    event_count = round(moments.compute_total((SideTotal.EVENTS, side), mask))
    return ArmSummary(
        estimator.get_label(side),
        round(moments.compute_total((SideTotal.ROWS, side), mask)),
        moments.compute_effective_count((SideTotal.WEIGHT, side), mask),
        event_count=event_count if estimator.spec.outcome.has_events else None,
    )


def _add_arm_means(
    group: GroupEffect, estimator: GroupEffectEstimator, mask: np.ndarray, method: IntervalMethod
) -> GroupEffect:
    means = [estimator.estimate_mean(mask, Target(0, side)) for side in SIDES]
    upper = estimator.measure.scales[0].upper_bound
    lower = 0.0 if np.isfinite(upper) else -np.inf
    treated, control = (
        replace(arm, mean=method(mean).within(lower, upper))
        for arm, mean in zip((group.treated, group.control), means, strict=True)
    )
    group = replace(group, treated=treated, control=control)
    if not estimator.spec.outcome.is_binary:
        return group
    assert group.effect is not None
    group = replace(group, number_needed=compute_number_needed(group.effect))
    # A higher minimum of events would select the samples that had too many by chance.
    if treated.event_count and control.event_count and all(m.value > m.se / 2 for m in means):
        group = replace(group, risk_ratio=estimate_risk_ratio(means[0], means[1], method))
    return group
