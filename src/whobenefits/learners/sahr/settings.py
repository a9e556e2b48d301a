"""SAHR's hyperparameters. None means tuned on the observed outcomes."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from whobenefits.notices import InputError

Reference = Literal["linear", "bayes"]


@dataclass(frozen=True)
class SahrSettings:
    n_features: int = 100  # Nyström landmarks
    n_components: int | None = None  # K
    alpha1: float | None = None  # shrinkage toward zero
    alpha2: float | None = None  # shrinkage toward the reference
    kernel_width: float | None = None  # in root mean square distances of a row from the centre
    stretch_kernel: bool = True  # False gives an isotropic kernel
    reference: Reference = "linear"

    def __post_init__(self) -> None:
        if not _is_positive_integer(self.n_features):
            raise self._build_error("n_features", "an integer, 1 or more")
        if not (self.n_components is None or _is_positive_integer(self.n_components)):
            raise self._build_error("n_components", "an integer, 1 or more, or None to tune it")
        for name in ("alpha1", "alpha2"):
            if not _is_none_or_non_negative(getattr(self, name)):
                raise self._build_error(name, "a finite number, 0 or more, or None to tune it")
        if not _is_none_or_non_negative(self.kernel_width) or self.kernel_width == 0:
            raise self._build_error("kernel_width", "a finite number above 0, or None to tune it")
        if self.reference not in ("linear", "bayes"):
            raise self._build_error("reference", '"linear" or "bayes"')
        if self.alpha1 == 0 and self.alpha2 == 0:
            raise InputError(
                "alpha1 and alpha2 are both 0, which leaves the ridge without a unique solution. "
                "Set one of them above 0, or to None to tune it."
            )

    def _build_error(self, name: str, expected: str) -> InputError:
        return InputError(f"SAHR cannot use {name}={getattr(self, name)!r}. Set it to {expected}.")


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def _is_none_or_non_negative(value: object) -> bool:
    return value is None or (isinstance(value, Real) and 0 <= float(value) < math.inf)
