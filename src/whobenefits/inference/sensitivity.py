"""How strong an unmeasured confounder would have to be to explain an effect away.

The bounds are those of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022).
"""

from typing import NamedTuple

import numpy as np

from whobenefits.inference.moments import GroupMoments
from whobenefits.inference.totals import Total
from whobenefits.records.estimates import Confounder, Estimate, Sensitivity


class MeanSquares(NamedTuple):
    """Of the outcome's residuals, and of the Riesz representer."""

    residual: float
    representer: float


def compute_mean_squares(moments: GroupMoments, mask: np.ndarray) -> MeanSquares:
    def get_total(key: Total) -> float:
        return moments.compute_total(key, mask)

    plug_in = get_total(Total.SQUARED_REPRESENTER)
    debiased = 2 * get_total(Total.REPRESENTER_TOTAL) - plug_in
    squares = debiased if debiased > 0 else plug_in
    return MeanSquares(
        get_total(Total.SQUARED_RESIDUAL) / get_total(Total.COMPARED_WEIGHT),
        squares * get_total(Total.WEIGHT) / get_total(Total.MASS) ** 2,
    )


def benchmark_confounder(
    names: tuple[str, ...], long: MeanSquares, short: MeanSquares
) -> Confounder:
    """A confounder as strong as the covariates `names`, from models with and without them."""
    outcome = (short.residual - long.residual) / max(long.residual, 1e-300)
    treatment = (long.representer - short.representer) / short.representer
    return Confounder(names, float(np.clip(outcome, 0, 1)), float(np.clip(treatment, 0, 0.99)))


def approximate_risk_ratio(effect: float, outcome_sd: float) -> float:
    """VanderWeele and Ding's (2017) conversion of a standardised mean difference."""
    return float(np.exp(0.91 * min(abs(effect) / outcome_sd, 20)))


def assess_sensitivity(
    squares: MeanSquares, effect: Estimate, risk_ratio: float | None, confounder: Confounder | None
) -> Sensitivity:
    scale = max(float(np.sqrt(squares.residual * squares.representer)), 1e-300)

    def compute_robustness(distance: float) -> float:
        # (sqrt(f^4 + 4 f^2) - f^2) / 2, in a form that does not cancel when f is large.
        return float(2 / (1 + np.hypot(1, 2 * scale / distance))) if distance > 0 else 0.0

    e_value = None
    if risk_ratio is not None and risk_ratio > 0:
        ratio = max(risk_ratio, 1 / risk_ratio)
        e_value = float(ratio + np.sqrt(ratio * (ratio - 1)))
    of_value, of_interval = map(
        compute_robustness, (abs(effect.value), max(effect.low, -effect.high))
    )
    if confounder is None:
        return Sensitivity(of_value, of_interval, e_value)
    odds = confounder.treatment_share / (1 - confounder.treatment_share)
    bias = scale * float(np.sqrt(confounder.outcome_share * odds))
    bounds = (effect.value - bias, effect.value + bias, effect.low - bias, effect.high + bias)
    return Sensitivity(of_value, of_interval, e_value, confounder, *bounds)
