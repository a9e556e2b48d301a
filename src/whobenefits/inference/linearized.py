"""An estimate with its influence function, from which any linear combination's variance follows."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class LinearizedEstimate:
    """An estimate and what its confidence interval needs.

    Attributes:
        influence: Each independent source's contribution to its error.
        degrees_of_freedom: Those of its standard error.
        skewness: That of its error.
        tail: Its skewness times its standard error, if its rows had the whole study's tails.
    """

    value: float
    influence: np.ndarray
    degrees_of_freedom: float = np.inf
    skewness: float = 0.0
    tail: float = 0.0

    @property
    def se(self) -> float:
        return float(np.sqrt(self.influence @ self.influence))

    def __add__(self, other: LinearizedEstimate) -> LinearizedEstimate:
        # The Welch-Satterthwaite equation, on each term's share of the variance.
        total = self.se**2 + other.se**2
        shares = [(term, term.se**2 / total) for term in (self, other) if total]
        inverse = sum(share**2 / term.degrees_of_freedom for term, share in shares)
        return LinearizedEstimate(
            self.value + other.value,
            self.influence + other.influence,
            1 / inverse if inverse else np.inf,
            sum(term.skewness * share**1.5 for term, share in shares),
            self.tail + other.tail,
        )

    def __mul__(self, factor: float) -> LinearizedEstimate:
        return LinearizedEstimate(
            self.value * factor,
            self.influence * factor,
            self.degrees_of_freedom,
            self.skewness if factor > 0 else -self.skewness,
            self.tail * factor,
        )

    def __sub__(self, other: LinearizedEstimate) -> LinearizedEstimate:
        return self + other * -1.0
