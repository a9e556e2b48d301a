"""A rule's estimated benefit and standard error, from statistics that are additive over rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from whobenefits.search.inputs import SearchInputs

# In standard errors. The scores correct the CATE model only by the part of the gap above this.
CORRECTION_THRESHOLD = 3.0
MAX_UNSUPPORTED_SHARE = 0.7  # of a rule's rows; the estimate covers the supported rows
_MIN_EVENTS_FACTOR = 2.5  # a rule's minimum event count, in multiples of `min_arm_rows`


@dataclass(frozen=True, eq=False)
class RuleStatistics:
    """Statistics of candidate rules, with one array element per rule."""

    row_count: np.ndarray
    total_weight: np.ndarray
    benefit: np.ndarray  # mean CATE prediction, corrected where the scores contradict it
    mean_score: np.ndarray  # mean doubly robust score
    se: np.ndarray  # of `mean_score`
    model_se: np.ndarray
    feasibility_penalty: np.ndarray  # 0 if the rule's effect is estimable, else -inf


def build_rule_statistics(
    inputs: SearchInputs, min_arm_rows: float
) -> tuple[np.ndarray, Callable[[np.ndarray], RuleStatistics]]:
    """Prepare the statistics by which rules are compared.

    Args:
        inputs: Per-row predictions and scores of the discovery sample.
        min_arm_rows: The effective number of discovery rows that a rule needs in each arm.

    Returns:
        An array [row, statistic], and a function that converts its sums over the rows of rules,
        indexed [statistic, ...], to `RuleStatistics`.
    """
    # Rules are compared on the rows with overlap, on which their effects will be estimated.
    is_counted = inputs.has_overlap | (min_arm_rows == 0 or not inputs.has_overlap.any())
    weights, counted_share = inputs.weights * is_counted, is_counted.mean()
    residuals = weights * (inputs.scores - inputs.guide)
    values = [
        weights,
        weights * inputs.guide,
        residuals,
        residuals**2,
        *(weights**2 * inputs.leverage.T),
        is_counted,
        np.ones(len(weights)),
        inputs.event_mask & is_counted,
        is_counted / inputs.leverage.sum(axis=1) / np.mean(inputs.weights**2),
    ]
    min_events = 0 if inputs.event_mask.all() else _MIN_EVENTS_FACTOR * min_arm_rows
    min_counted_share = (1 - MAX_UNSUPPORTED_SHARE) * min(2 * counted_share, 1)

    def compute_statistics(totals: np.ndarray) -> RuleStatistics:
        total_weight, prediction_sum, residual_sum, residual_squares = totals[:4]
        control_leverage, treated_leverage = totals[4:6]
        counted_rows, row_count, event_count, precision = totals[6:]
        # The floors prevent division by zero for an empty rule.
        total_weight = np.maximum(total_weight, 1e-100)
        control_leverage = np.maximum(control_leverage, 1e-100)
        se = inputs.noise_sd * np.sqrt(control_leverage + treated_leverage) / total_weight
        residual_se = np.sqrt(np.abs(residual_squares)) / total_weight
        tolerance = CORRECTION_THRESHOLD * inputs.cluster_se_ratio * np.maximum(se, residual_se)
        mean_residual = residual_sum / total_weight
        mean_score = prediction_sum / total_weight + mean_residual
        is_estimable = (
            (total_weight**2 >= min_arm_rows * np.maximum(control_leverage, treated_leverage))
            & (event_count >= min_events)
            & (counted_rows >= min_counted_share * row_count)
        )
        return RuleStatistics(
            row_count=np.minimum(row_count, counted_rows / counted_share),
            total_weight=total_weight,
            benefit=mean_score - np.clip(mean_residual, -tolerance, tolerance),
            mean_score=mean_score,
            se=se,
            # The CATE model learns most from rows with good overlap, so its standard error is that
            # of the precision-weighted mean. With a constant propensity it equals `se`.
            model_se=inputs.noise_sd / np.sqrt(np.maximum(precision, 1e-100)),
            feasibility_penalty=np.where(is_estimable, 0, -np.inf),
        )

    return np.column_stack(values), compute_statistics
