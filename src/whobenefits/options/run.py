"""The options that choose nuisance models and control execution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from whobenefits.notices import InputError
from whobenefits.options import syntax
from whobenefits.options.definition import Bounds, Option, Section, SupportsFit
from whobenefits.options.study import ColumnNames
from whobenefits.options.validation import validate_fields


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The nuisance models, the sensitivity benchmark, threads and progress reporting."""

    outcome_model: Annotated[
        SupportsFit | None,
        Option(
            Section.ESTIMATOR,
            None,
            "A scikit-learn estimator that replaces the default outcome model.",
            "It is fitted within each arm.",
        ),
    ] = None
    propensity_model: Annotated[
        SupportsFit | None,
        Option(
            Section.ESTIMATOR,
            None,
            "A scikit-learn estimator that replaces the default propensity score model.",
            "It needs `predict_proba`, except for a dose. Not for a randomised study.",
        ),
    ] = None
    benchmark: Annotated[
        ColumnNames,
        Option(
            Section.DESIGN,
            syntax.COLUMN_LIST,
            "Covariates to compare an unmeasured confounder with.",
            "One name or a list, for the sensitivity analysis. Not for a randomised study.",
        ),
    ] = ()
    n_jobs: Annotated[
        int | None,
        Option(
            Section.EXECUTION,
            syntax.INTEGER,
            "The number of threads; every core if omitted or -1.",
            "It never changes the result.",
            bounds=Bounds(1, sentinel=-1),
        ),
    ] = None
    progress: Annotated[
        Callable[[str], object] | None,
        Option(
            Section.EXECUTION,
            None,
            "A callback, such as `print`, that receives the name of each step.",
        ),
    ] = None

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.progress is not None and not callable(self.progress):
            raise InputError(
                "progress= must be a function that takes a message, such as print, "
                f"not {self.progress!r}."
            )
