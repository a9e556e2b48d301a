"""The per-row quantities whose totals, by group, are sufficient for every estimate."""

from enum import Enum, auto

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import SIDES, Side, Target
from whobenefits.designs.scores import Scores


class Total(Enum):
    ROWS = auto()
    OBSERVED_ROWS = auto()
    MASS = auto()
    REALISED_MASS = auto()  # only if the scores have one
    SQUARED_NOISE = auto()
    # For the sensitivity analysis of an observational study:
    WEIGHT = auto()
    COMPARED_WEIGHT = auto()
    SQUARED_RESIDUAL = auto()
    REPRESENTER_TOTAL = auto()
    SQUARED_REPRESENTER = auto()


class SideTotal(Enum):
    """Over the rows with an outcome on one side of a contrast."""

    WEIGHT = auto()
    ROWS = auto()
    EVENTS = auto()
    OUTCOME = auto()
    CUBED_NOISE = auto()  # only for an unbounded outcome


class ScoreTotal(Enum):
    """The parts of a target's `Numerator`; only those that it has."""

    VALUE = auto()
    BIAS = auto()
    RESIDUAL_TERM = auto()


TotalKey = Total | tuple[SideTotal, Side] | tuple[ScoreTotal, Target]


def compute_summands(study: StudyData, scores: Scores) -> dict[TotalKey, np.ndarray]:
    """Each row's contribution to each total, with sampling weights applied."""
    weights, balancing, outcome = study.weights, scores.balancing_weights, study.spec.outcome
    noise = weights * balancing * scores.residuals
    summands: dict[TotalKey, np.ndarray] = {
        Total.ROWS: np.ones(study.row_count),
        Total.OBSERVED_ROWS: study.is_observed,
        Total.MASS: weights * scores.mass,
        Total.SQUARED_NOISE: noise**2,
    }
    if scores.realised_mass is not None:
        summands[Total.REALISED_MASS] = weights * scores.realised_mass
    for target, numerator in scores.numerators.items():
        parts = (numerator.values, numerator.bias, numerator.residual_term)
        for total, part in zip(ScoreTotal, parts, strict=True):
            if part is not None:
                summands[total, target] = weights * part
    y, is_event = np.nan_to_num(study.y), outcome.find_events(study)
    for side, column, sign in zip(SIDES, (1, 0), (1, -1), strict=True):
        row_mask = study.is_observed & scores.side_mask[:, column]
        summands[SideTotal.WEIGHT, side] = weights * np.abs(balancing) * row_mask
        summands[SideTotal.ROWS, side] = row_mask
        summands[SideTotal.EVENTS, side] = row_mask & is_event
        summands[SideTotal.OUTCOME, side] = y * row_mask
        if not outcome.has_events:
            summands[SideTotal.CUBED_NOISE, side] = sign * noise * noise**2 * row_mask
    if not study.spec.options.is_assignment_known:
        compared_weights = weights * (balancing != 0)
        summands[Total.WEIGHT] = weights
        summands[Total.COMPARED_WEIGHT] = compared_weights
        summands[Total.SQUARED_RESIDUAL] = compared_weights * scores.residuals**2
        summands[Total.REPRESENTER_TOTAL] = weights * scores.representer_totals
        summands[Total.SQUARED_REPRESENTER] = (
            weights * balancing**2 / scores.missingness_weights.clip(min=1)
        )
    return summands
