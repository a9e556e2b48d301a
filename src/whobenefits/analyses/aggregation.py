"""What an analysis asks of the one pass over the table, and the result for any chunk of rows."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whobenefits.data.sample_ratio import AssignmentTotals, sum_assignments
from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import ArmContrast
from whobenefits.designs.nuisance import NuisancePredictions
from whobenefits.designs.scores import compute_scores
from whobenefits.inference.moments import Group, GroupMoments, compute_moments, merge_moments
from whobenefits.io.columns import Table

# From a chunk's covariates to a row mask for each of some groups.
Grouping = Callable[[Table], dict[Hashable, np.ndarray]]


@dataclass(frozen=True, eq=False)
class AggregationRequest:
    """The moments of one contrast, by group.

    Attributes:
        balancing_weights: For the rows in memory, in place of the treatment model's.
        assign_arms: Gives each row its own treated arm.
    """

    contrast: ArmContrast
    groupings: tuple[Grouping, ...] = ()
    balancing_weights: np.ndarray | None = None
    assign_arms: Callable[[Table], np.ndarray] | None = None

    def take_weights(self, row_indices: np.ndarray | None) -> np.ndarray | None:
        return None if self.balancing_weights is None else self.balancing_weights[row_indices]


class ArmCounts(NamedTuple):
    """Numbers of rows, by arm."""

    observed: np.ndarray
    missing: np.ndarray
    held_out: np.ndarray  # of the observed
    events: np.ndarray
    singletons: np.ndarray  # alone in their level of a confounding factor


@dataclass(frozen=True, eq=False)
class AggregationResult:
    moments: list[GroupMoments]  # one for each request, each with `Group.HOLDOUT`
    arm_counts: ArmCounts
    excluded_counts: Counter[str]
    assignments: AssignmentTotals

    @property
    def entry_count(self) -> int:
        return sum(len(moments.totals) for moments in self.moments)


def aggregate_rows(
    study: StudyData,
    predictions: NuisancePredictions,
    holdout_mask: np.ndarray,
    requests: Sequence[AggregationRequest],
    row_indices: np.ndarray | None = None,
) -> AggregationResult:
    """`row_indices` are the rows' indices among those in memory, if they are in memory."""
    moments = []
    for request in requests:
        groups: dict[Hashable, np.ndarray] = {Group.HOLDOUT: holdout_mask}
        for grouping in request.groupings:
            groups |= grouping(study.covariates)
        arms = request.assign_arms(study.covariates) if request.assign_arms else None
        weights = request.take_weights(row_indices)
        scores = compute_scores(study, predictions, request.contrast, weights, arms)
        moments.append(compute_moments(study, scores, groups))
    is_observed, indicator = study.is_observed, study.spec.outcome.get_indicator(study)
    is_event = np.zeros_like(is_observed) if indicator is None else indicator == 1
    masks = is_observed, ~is_observed, is_observed & holdout_mask, is_event, ~predictions.has_peers
    counts = (np.bincount(study.arm[mask], minlength=len(study.spec.arms)) for mask in masks)
    return AggregationResult(moments, ArmCounts(*counts), Counter(), sum_assignments(study))


def merge_results(
    parts: Sequence[AggregationResult], excluded_counts: Counter[str]
) -> AggregationResult:
    """The sum of `parts`, with `excluded_counts` added."""
    return AggregationResult(
        [merge_moments(each) for each in zip(*(part.moments for part in parts), strict=True)],
        ArmCounts(*np.sum([part.arm_counts for part in parts], axis=0)),
        sum((part.excluded_counts for part in parts), excluded_counts),
        sum((part.assignments for part in parts), AssignmentTotals()),
    )
