"""The options that only `effect` and `balance` accept."""

from dataclasses import dataclass
from typing import Annotated, Literal

from whobenefits.options import syntax
from whobenefits.options.definition import Option, Section, SupportsFit
from whobenefits.options.validation import validate_fields


@dataclass(frozen=True, kw_only=True)
class WeightingOptions:
    """How the arms are weighted."""

    weighting: Annotated[
        Literal["propensity", "entropy"],
        Option(
            Section.ESTIMATOR,
            syntax.TEXT,
            "The weighting method.",
            '`"propensity"` weights by the propensity score, as `find` does. `"entropy"` balances '
            "the covariate means exactly; it is not available for several treated arms, a dose or "
            "a sampled table.",
        ),
    ] = "propensity"

    def __post_init__(self) -> None:
        validate_fields(self)


@dataclass(frozen=True, kw_only=True)
class EffectOptions(WeightingOptions):
    """The options of `effect`. `build_request` validates `method`."""

    method: Annotated[
        Literal["auto", "sahr"] | SupportsFit,
        Option(
            Section.ESTIMATOR,
            syntax.TEXT,
            "The model of the outcome and of each row's effect.",
            "Besides a name, it takes a `wb.SAHR`. SAHR cannot be combined with `outcome_model`.",
        ),
    ] = "auto"


@dataclass(frozen=True, kw_only=True)
class BalanceOptions(WeightingOptions):
    """The options of `balance`."""

    estimand: Annotated[
        Literal["ate", "att", "atc", "overlap"],
        Option(
            Section.ESTIMATOR,
            syntax.TEXT,
            "The target population of the weights.",
            "All rows (ATE), the treated (ATT), the controls (ATC) or the overlap population.",
        ),
    ] = "ate"
