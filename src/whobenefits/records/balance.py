"""Covariate balance and overlap between arms."""

from dataclasses import dataclass
from typing import Literal

from whobenefits.io.columns import Kind
from whobenefits.records.estimates import Estimand


@dataclass(frozen=True)
class MMD:
    """Maximum mean discrepancy (not squared) between the two arms' weighted samples.

    Attributes:
        linear: Under the linear kernel.
        rbf: Under the Gaussian (RBF) kernel.
        polynomial: Under the quadratic kernel.
    """

    linear: float
    rbf: float
    polynomial: float


MAX_BALANCED_DIFFERENCE = 0.1  # the conventional limit on a standardised mean difference
MAX_LISTED_LEVELS = 20  # rarer levels are pooled, unless they are imbalanced
MIN_PROPENSITY = 0.02
Stage = Literal["before", "after"]
Role = Literal["value", "level", "other", "missing", "joint"]


@dataclass(frozen=True)
class BalanceStatistics:
    """Treated against control for one covariate, among rows where it is observed.

    A statistic that is undefined for the data is `None`.

    Attributes:
        treated_mean: The treated arm's weighted mean: a proportion for a level, and days since
            1970-01-01 for a date.
        control_mean: The same for the control arm.
        standardised_difference: The standardised mean difference (SMD), treated minus control.
        variance_ratio: Treated variance over control variance; `None` for a level.
        ks: The Kolmogorov-Smirnov statistic: the largest distance between the two distribution
            functions.
        wasserstein: The area between the distribution functions, in the column's units (days for a
            date).
        ks_rejected: Whether the Kolmogorov-Smirnov test rejects at 1%, using effective sample
            sizes.
    """

    treated_mean: float | None = None
    control_mean: float | None = None
    standardised_difference: float | None = None
    variance_ratio: float | None = None
    ks: float | None = None
    wasserstein: float | None = None
    ks_rejected: bool | None = None


@dataclass(frozen=True)
class CovariateBalance:
    """One row of the balance table.

    Attributes:
        column: The covariate.
        kind: Its type: `"number"`, `"date"` or `"category"`.
        role: What is compared: the column's values (`"value"`), one level (`"level"`), its pooled
            rare levels (`"other"`), its missingness indicator (`"missing"`) or all its levels
            (`"joint"`). A joint row compares the leave-one-out proportion treated in each row's
            level, which shows imbalance that pooling would hide.
        level: The level, if the row is about one.
        label: The display name, such as `"age"`, `"region = north"`, `"region (other levels)"` or
            `"bmi (missing)"`.
        before: The statistics before weighting.
        after: The statistics after weighting.
    """

    column: str
    kind: Kind
    role: Role
    level: str | None
    label: str
    before: BalanceStatistics
    after: BalanceStatistics

    def imbalance(self, stage: Stage = "after") -> float:
        """Return the absolute standardised mean difference.

        Args:
            stage: `"before"` or `"after"` weighting.

        Returns:
            The absolute value, or 0 where the difference is undefined.
        """
        return abs(getattr(self, stage).standardised_difference or 0.0)


@dataclass(frozen=True)
class JointBalance:
    """Balance of all covariates together, under one set of weights.

    Attributes:
        effective_treated: The treated arm's effective sample size, (sum of weights)² / sum of
            squared weights.
        effective_control: The same for the control arm.
        largest_difference: The largest absolute standardised mean difference.
        ks_rejected_share: The proportion of balance table rows on which the Kolmogorov-Smirnov test
            rejects.
        mmd: The maximum mean discrepancy between the arms.
    """

    effective_treated: float
    effective_control: float
    largest_difference: float | None
    ks_rejected_share: float | None
    mmd: MMD | None


@dataclass(frozen=True)
class PropensityHistogram:
    """Each arm's histogram of the propensity score.

    Attributes:
        edges: The bin edges.
        treated: The number of treated rows in each bin.
        control: The number of control rows in each bin.
        share_below: The proportion of all rows with a propensity score under 0.02.
        share_above: The proportion with a propensity score over 0.98.
        share_outside: The sum of `share_below` and `share_above`.
    """

    edges: tuple[float, ...]
    treated: tuple[int, ...]
    control: tuple[int, ...]
    share_below: float
    share_above: float
    share_outside: float


@dataclass(frozen=True)
class Balance:
    """Covariate balance between one treated arm and the control, before and after weighting.

    Attributes:
        estimand: The target population of the weights.
        denominator: The standard deviation that standardises the mean differences: `"pooled"`,
            `"treated"` or `"control"`.
        treated_rows: The number of treated rows compared.
        control_rows: The number of control rows compared.
        covariates: The rows of the balance table.
        before: Joint balance before weighting.
        after: Joint balance after weighting.
        overlap: The distribution of the propensity score in each arm.
    """

    estimand: Estimand
    denominator: Literal["pooled", "treated", "control"]
    treated_rows: int
    control_rows: int
    covariates: tuple[CovariateBalance, ...]
    before: JointBalance
    after: JointBalance
    overlap: PropensityHistogram | None

    def worst(self, count: int = 5, stage: Stage = "after") -> tuple[CovariateBalance, ...]:
        """List the covariates with the largest absolute standardised mean differences.

        Args:
            count: The maximum number to return.
            stage: `"before"` or `"after"` weighting.

        Returns:
            Rows of the balance table, largest difference first.
        """
        return tuple(sorted(self.covariates, key=lambda line: -line.imbalance(stage))[:count])

    def imbalanced(
        self, limit: float = MAX_BALANCED_DIFFERENCE, stage: Stage = "after"
    ) -> tuple[CovariateBalance, ...]:
        """List the covariates whose absolute standardised mean difference exceeds `limit`.

        Args:
            limit: The threshold, 0.1 by default.
            stage: `"before"` or `"after"` weighting.

        Returns:
            Rows of the balance table, largest difference first.
        """
        ranked = self.worst(len(self.covariates), stage)
        return tuple(line for line in ranked if line.imbalance(stage) > limit)


@dataclass(frozen=True)
class ArmBalance:
    """Covariate balance of one treated arm.

    Attributes:
        arm: The treated arm's label.
        balance: Its balance against the control.
    """

    arm: str
    balance: Balance
