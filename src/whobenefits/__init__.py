"""Who benefits most from a treatment, by how much, and how far to trust it."""

# The imports are lazy, so that the command line starts without loading NumPy.
lazy from importlib.metadata import version

from whobenefits.notices import InputError
lazy import whobenefits.datasets as datasets
lazy from whobenefits.api import balance, effect, evaluate, find
lazy from whobenefits.learners.sahr.estimator import SAHR
lazy from whobenefits.records.estimates import Estimate
lazy from whobenefits.records.subgroups import Subgroup
lazy from whobenefits.results import BalanceCheck, EffectFit, Findings, load
lazy from whobenefits.rules.rule import Rule

__all__ = [
    "SAHR",
    "BalanceCheck",
    "EffectFit",
    "Estimate",
    "Findings",
    "InputError",
    "Rule",
    "Subgroup",
    "balance",
    "datasets",
    "effect",
    "evaluate",
    "find",
    "load",
]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return version("whobenefits")
    raise AttributeError(f"module 'whobenefits' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
