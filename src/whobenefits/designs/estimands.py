"""What is estimated: the arms compared, the targets, and the scale of an effect."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from whobenefits.records.estimates import Estimand

Side = Literal["treated", "control"]
SIDES: tuple[Side, Side] = ("treated", "control")


@dataclass(frozen=True)
class ArmContrast:
    """Two arms, by their indices in `StudySpec.arms`, and the population to average over."""

    treated: int = 1
    control: int = 0
    estimand: Estimand = "ate"

    def get_arm(self, side: Side) -> int:
        return self.treated if side == "treated" else self.control


class Target(NamedTuple):
    """An outcome's mean on one `side` of a contrast or, without a side, their difference."""

    outcome_index: int = 0
    side: Side | None = None


EFFECT = Target()


@dataclass(frozen=True)
class OutcomeScale:
    """The scale of one outcome.

    Attributes:
        attribute: The attribute of `GroupEffect` that holds the effect on it.
        upper_bound: Its means lie between 0 and this, unless this is infinite.
        event_size: Roughly how much one event changes a row's outcome.
    """

    attribute: str
    upper_bound: float
    event_size: float


@dataclass(frozen=True)
class EffectMeasure:
    """Which estimates a design supports, and their ranges.

    Attributes:
        scales: One for each outcome, the primary first.
        outcome_sd: The standard deviation of the observed outcome.
        has_arm_means: Whether the effect is a difference between two means that are estimated.
        has_raw_means: Whether the plain mean of the observed outcome estimates such a mean.
    """

    scales: tuple[OutcomeScale, ...]
    outcome_sd: float
    has_arm_means: bool = True
    has_raw_means: bool = True
