"""The average effect over an estimand's population, and entropy weights to estimate it with."""

import numpy as np

from whobenefits.analyses.aggregation import AggregationRequest
from whobenefits.analyses.fitted_study import FittedStudy
from whobenefits.analyses.group_effects import count_group, estimate_group
from whobenefits.analyses.subgroups import SubgroupEvaluator
from whobenefits.designs.estimands import ArmContrast
from whobenefits.inference.estimator import MAX_EXTRAPOLATED_SHARE, GroupEffectEstimator
from whobenefits.inference.intervals import build_t_method
from whobenefits.learners.entropy import compute_balancing_weights
from whobenefits.messages import format_reason
from whobenefits.notices import InputError
from whobenefits.records.averages import AverageEffect


def estimate_average(
    fitted: FittedStudy,
    request: AggregationRequest,
    estimator: GroupEffectEstimator,
    weighting_failure: str | None,
    model_means: np.ndarray | None,
) -> AverageEffect:
    """Estimate the average effect of `request`.

    Args:
        fitted: The rows in memory, for diagnostics.
        request: The contrast and its weights.
        estimator: Holds its moments.
        weighting_failure: Why the requested weights do not exist, if they do not.
        model_means: A model's means by [row, arm], for a plug-in estimate.
    """
    study, contrast, mask = fitted.study, request.contrast, estimator.moments.select_all()
    if overlap_notice := estimator.check_overlap(mask, MAX_EXTRAPOLATED_SHARE):
        overlap_notice.parameters["estimand"] = contrast.estimand
    reason = format_reason(overlap_notice) or weighting_failure
    if reason := reason or format_reason(estimator.check_estimability(mask)):
        group = count_group(estimator, mask, mask, reason)
        return AverageEffect(**vars(group), estimand=contrast.estimand)
    plug_in = None
    if model_means is not None:
        effects = model_means[:, contrast.treated] - model_means[:, contrast.control]
        weights = study.weights * fitted.compute_scores(request).mass
        plug_in = float(np.average(effects / study.spec.treatment.scale, weights=weights))
    method = build_t_method(SubgroupEvaluator(estimator).level)
    return AverageEffect(
        **vars(estimate_group(estimator, mask, mask, method)),
        estimand=contrast.estimand,
        balance=fitted.measure_balance(request),
        curves=fitted.compute_curves(request),
        plug_in=plug_in,
    )


def build_entropy_request(
    fitted: FittedStudy, contrast: ArmContrast, is_sampled: bool
) -> tuple[AggregationRequest, str | None]:
    """The contrast under weights that balance means exactly; or without, and why none exist."""
    study, request = fitted.study, AggregationRequest(contrast)
    for feature, is_present in (
        ("dose=", not study.spec.treatment.has_arms),
        ("several arms; pick one with treated=", len(study.spec.arms) > 2),
        ("a sampled table; raise sample_rows=", is_sampled),
    ):
        if is_present:
            raise InputError(f'weighting="entropy" cannot be combined with {feature}.')
    is_treated = study.arm == 1
    try:
        weights = compute_balancing_weights(
            study.covariates, is_treated, contrast.estimand, study.weights
        )
    except InputError as error:
        return request, str(error)
    # Each arm is scaled to the total weight of the estimand's population.
    population_weight = study.weights @ fitted.compute_scores(request).mass
    arm_totals = np.where(is_treated, weights[is_treated].sum(), weights[~is_treated].sum())
    weights = weights / study.weights * population_weight / arm_totals
    return AggregationRequest(contrast, balancing_weights=weights), None
