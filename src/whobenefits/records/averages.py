"""Average treatment effects by estimand."""

from dataclasses import dataclass

from whobenefits.records.balance import Balance
from whobenefits.records.estimates import Estimand, Estimate, GroupEffect, SurvivalCurves


@dataclass(frozen=True, kw_only=True)
class AverageEffect(GroupEffect):
    """The average treatment effect in one target population. It extends `GroupEffect`.

    Attributes:
        estimand: The target population: `"ate"`, `"att"`, `"atc"` or `"overlap"`.
        balance: Covariate balance under this estimand's weights.
        curves: Survival curves under this estimand's weights.
        plug_in: For `method="sahr"`, the mean of the model's own CATE predictions, as in its paper.
    """

    estimand: Estimand
    balance: Balance | None = None
    curves: SurvivalCurves | None = None
    plug_in: float | None = None


@dataclass(frozen=True)
class ArmEffects:
    """Average treatment effects of one treated arm against the control.

    Attributes:
        arm: The treated arm's label; `None` for a dose.
        averages: The average effect by estimand. A dose has only `"ate"` and `"overlap"`.
    """

    arm: str | None
    averages: dict[str, AverageEffect]

    @property
    def supported(self) -> AverageEffect:
        """The first of `averages` that has an estimate."""
        return next(average for average in self.averages.values() if average.effect)

    def estimate(self, estimand: Estimand) -> Estimate | None:
        """Return the estimate of one estimand.

        Args:
            estimand: `"ate"`, `"att"`, `"atc"` or `"overlap"`.

        Returns:
            The estimate, or `None` if the estimand does not apply or is not estimable.
        """
        return self.averages[estimand].effect if estimand in self.averages else None
