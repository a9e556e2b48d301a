"""Which options each public function accepts.

These dataclasses are never instantiated. The constructor of each is the signature of one
function, for type checkers and at run time. Positional parameters come from the last base class
first, and `field(init=False)` removes an inherited option.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, dataclass_transform

from whobenefits.options.definition import Option, Section, collect_options
from whobenefits.options.estimator import BalanceOptions, EffectOptions
from whobenefits.options.read import ReadOptions
from whobenefits.options.run import RunOptions
from whobenefits.options.search import PolicyOptions, SearchOptions
from whobenefits.options.study import StudyOptions


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def _declare_parameters[T](cls: type[T]) -> type[T]:
    """Collect the fields without generating a constructor, which would slow down `--help`."""
    return dataclass(cls, init=False, repr=False, eq=False, frozen=True)


@_declare_parameters
class _TableParameter:
    """The first parameter of every function."""

    table: Annotated[
        Any,
        Option(
            Section.INPUT,
            None,
            "A path, a dict of columns, or a pandas, polars, Arrow or Dask table.",
            "It is never modified.",
        ),
    ]


@_declare_parameters
class _RulesParameter(_TableParameter):
    """The second parameter of `evaluate`."""

    rules: Annotated[
        Any,
        Option(
            Section.INPUT,
            None,
            "Up to 200 rules to evaluate.",
            'A string such as `"age > 65"`, a `Rule` or a `Subgroup`; a list of them; or the '
            "`Findings` of another study. A discovered rule is refused on the rows that it was "
            "discovered on.",
        ),
    ]


@_declare_parameters
class FindSignature(ReadOptions, RunOptions, SearchOptions, StudyOptions, _TableParameter):
    """The parameters of `find`."""


@_declare_parameters
class EvaluateSignature(ReadOptions, RunOptions, PolicyOptions, StudyOptions, _RulesParameter):
    """The parameters of `evaluate`."""

    holdout: Any = field(init=False)


@_declare_parameters
class EffectSignature(ReadOptions, RunOptions, EffectOptions, StudyOptions, _TableParameter):
    """The parameters of `effect`."""

    holdout: Any = field(init=False)


@_declare_parameters
class BalanceSignature(ReadOptions, RunOptions, BalanceOptions, StudyOptions, _TableParameter):
    """The parameters of `balance`, which reads no outcome and compares discrete arms."""

    holdout: Any = field(init=False)
    outcome: Any = field(init=False)
    positive: Any = field(init=False)
    event: Any = field(init=False)
    censor: Any = field(init=False)
    horizon: Any = field(init=False)
    dose: Any = field(init=False)
    outcome_model: Any = field(init=False)
    benchmark: Any = field(init=False)


SIGNATURES: frozendict[str, type] = frozendict(
    find=FindSignature, evaluate=EvaluateSignature, effect=EffectSignature, balance=BalanceSignature
)


def get_function_options(function: str) -> frozendict[str, Option]:
    """Return the parameters of the public function with this name, by name."""
    return collect_options(SIGNATURES[function])
