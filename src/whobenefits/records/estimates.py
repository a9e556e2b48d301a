"""Estimates, and the effect within one group of rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its confidence interval.

    After a selection or skewness correction, the interval is not symmetric about `value`.

    Attributes:
        value: The point estimate.
        se: Its standard error.
        low: The lower confidence limit.
        high: The upper confidence limit.
    """

    value: float
    se: float
    low: float
    high: float

    def __str__(self) -> str:
        value, low, high = (_format_number(x, 4) for x in (self.value, self.low, self.high))
        return f"{value} ({low} to {high})"

    def within(self, low: float, high: float) -> Estimate:
        """Clip the point estimate and the confidence limits to a range.

        Args:
            low: The lower bound.
            high: The upper bound.

        Returns:
            A clipped copy with the same standard error.
        """
        value, lower, upper = np.clip([self.value, self.low, self.high], low, high).tolist()
        return Estimate(value, self.se, lower, upper)

    def clears(self, bar: float, sign: int) -> bool:
        """Compare the confidence interval with a threshold.

        Args:
            bar: The threshold.
            sign: 1 if higher is better, or -1 if lower is better.

        Returns:
            Whether both confidence limits, multiplied by `sign`, exceed `bar`.
        """
        return min(sign * self.low, sign * self.high) > bar


@dataclass(frozen=True)
class Confounder:
    """A hypothetical unmeasured confounder as strong as the `benchmark` covariates.

    Attributes:
        like: The benchmark covariates.
        outcome_share: The proportion of the outcome's residual variation that it explains.
        treatment_share: The proportion of the variation in the balancing weights that it explains.
    """

    like: tuple[str, ...]
    outcome_share: float
    treatment_share: float


@dataclass(frozen=True)
class Sensitivity:
    """Sensitivity of an estimate to unmeasured confounding.

    Attributes:
        robustness_value: The proportion of the residual variation in both treatment and outcome
            that a confounder must explain to move the estimate to zero.
        robustness_of_interval: The same, to move the confidence interval to zero.
        e_value: The E-value: the risk ratio with both treatment and outcome that a confounder needs
            to move the estimate to zero. Approximate unless the outcome is binary.
        confounder: With `benchmark`, the confounder that the bounds assume.
        low: The lower bound on the estimate under `confounder`.
        high: The upper bound on the estimate under `confounder`.
        interval_low: `low`, extended by the estimate's confidence interval.
        interval_high: `high`, extended by the estimate's confidence interval.
    """

    robustness_value: float
    robustness_of_interval: float
    e_value: float | None = None
    confounder: Confounder | None = None
    low: float | None = None
    high: float | None = None
    interval_low: float | None = None
    interval_high: float | None = None

    def __str__(self) -> str:
        text = (
            "To explain this effect away, something unmeasured would have to account for "
            f"{self.robustness_value:.1%} of the unexplained variation in both treatment and "
            "outcome"
        )
        if self.e_value is not None:
            text += f" (or be linked to both by a risk ratio of {self.e_value:.2f}, the E-value)"
        if self.confounder is not None:
            like = " and ".join(self.confounder.like)
            ends = " and ".join(_format_number(end, 3) for end in (self.low or 0, self.high or 0))
            text += f"; one as strong as {like} would leave it between {ends}"
        return text + "."


@dataclass(frozen=True)
class ArmSummary:
    """One arm within a group of rows.

    Attributes:
        label: The arm's label.
        rows: The number of its rows with an observed outcome.
        effective_rows: Their effective sample size after weighting; with `cluster`, the effective
            number of clusters.
        mean: The covariate-adjusted mean, risk or restricted mean survival time (RMST).
        event_count: The number of events, for a binary outcome or, up to the horizon, a
            time-to-event outcome.
    """

    label: str
    rows: int
    effective_rows: float
    mean: Estimate | None = None
    event_count: int | None = None


@dataclass(frozen=True, kw_only=True)
class GroupEffect:
    """The average treatment effect within a group of rows.

    Attributes:
        rows: The number of the group's rows with an observed outcome.
        share: The group's proportion of the rows used for estimation.
        effect: Treated minus control on the outcome's scale; `None` if it is not estimable.
        reason: Why `effect` is `None`.
        treated: The treated arm.
        control: The control arm.
        unadjusted: The unadjusted difference in means.
        risk_ratio: The risk ratio, for a binary outcome.
        number_needed: The number needed to treat or to harm, for a binary outcome whose effect has
            a confidence interval that excludes zero.
        survival: The difference in survival probability at the horizon.
        sensitivity: Sensitivity to unmeasured confounding, in an observational study.
        unknown_rows: In a subgroup's `rest`, the number of rows that fail the rule only because of
            a missing value.
    """

    rows: int
    share: float
    effect: Estimate | None
    reason: str | None
    treated: ArmSummary
    control: ArmSummary
    unadjusted: float | None = None
    risk_ratio: Estimate | None = None
    number_needed: Estimate | None = None
    survival: Estimate | None = None
    sensitivity: Sensitivity | None = None
    unknown_rows: int = 0


@dataclass(frozen=True)
class SurvivalCurves:
    """Weighted Kaplan-Meier curves.

    Attributes:
        times: An evenly spaced grid of times.
        treated: The treated arm's survival probability at each time.
        control: The control arm's survival probability at each time.
    """

    times: tuple[float, ...]
    treated: tuple[float, ...]
    control: tuple[float, ...]


# The target population: all rows, the treated, the controls, or rows weighted by e (1 - e), where
# e is the propensity score.
Estimand = Literal["ate", "att", "atc", "overlap"]


def _format_number(value: float, digits: int) -> str:
    """`digits` significant digits, or the whole number if that is longer, with no exponent."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(value, digits, fractional=False, trim="-")
