"""The results of the leakage checks: a code and its parameters."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal


class LeakCode(Enum):
    MISSINGNESS = auto()  # whether the covariate is missing predicts the target
    BINNED_COPY = auto()  # the covariate's levels are intervals of the target
    EXACT_COPY = auto()  # the covariate explains all of the target's variance
    NEAR_COPY = auto()  # the covariate explains nearly all of it
    LINEAR_COMBINATION = auto()  # the target is a linear function of this and other covariates
    IMBALANCE = auto()  # the covariate differs between randomised arms


@dataclass(frozen=True)
class LeakTarget:
    """The column that a covariate must not reveal."""

    role: Literal["treatment", "outcome", "event"]
    column: str


@dataclass(frozen=True)
class Leak:
    """Evidence that one covariate was measured after treatment."""

    code: LeakCode
    target: LeakTarget
    explained_share: float = 0.0  # for NEAR_COPY: of the target's variance
    z_statistic: float = 0.0  # for IMBALANCE
    other_terms: tuple[str, ...] = ()  # for LINEAR_COMBINATION: the other covariates
