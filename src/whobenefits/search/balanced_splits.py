"""Near-balanced splits, for samples in which the CATE model detects no heterogeneity.

That is the usual case in a small trial. The holdout sample can only confirm a rule that the search
proposes, and it has the most power for a split near the median.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from whobenefits.rules.conditions import Condition
from whobenefits.search.beam import Conditions, SearchSpace
from whobenefits.search.grid import ConditionGrid
from whobenefits.search.inputs import SearchInputs

# The expected z squared per row, at an even split, for a step of about 0.25 standard deviations.
# With more rows, a weak step is stronger evidence against there being one.
_SIGNAL_PER_ROW = 0.016
_MIN_SIDE_SHARE = 0.1
_MIN_ODDS = 0.75  # that some column modifies the effect, against none
_MIN_ODDS_TO_NARROW = 8.0  # for a rule that already has a condition


@dataclass(frozen=True)
class ChangePoint:
    log_odds: float  # that the mean has a step in this column
    high_side: Condition  # split at the posterior median of the change point


def add_balanced_splits(
    space: SearchSpace,
    inputs: SearchInputs,
    rule: Conditions,
    is_feasible_rule: Callable[[Conditions], bool],
) -> Conditions:
    """Add the high side of the most probable change point, while the odds of one suffice."""
    while space.grid and len({condition.column for condition in rule}) < space.max_conditions:
        narrower = _narrow_rule(space, space.grid, inputs, rule, is_feasible_rule)
        if narrower is None:
            break
        rule = narrower
    return rule


def _narrow_rule(
    space: SearchSpace,
    grid: ConditionGrid,
    inputs: SearchInputs,
    rule: Conditions,
    is_feasible_rule: Callable[[Conditions], bool],
) -> Conditions | None:
    row_mask = space.compute_mask(rule)
    change_points = _find_change_points(
        grid, inputs.scores, inputs.precision * row_mask, space.se_inflation
    )
    min_log_odds = np.log(_MIN_ODDS_TO_NARROW if rule else _MIN_ODDS)
    log_odds = np.array([point.log_odds for point in change_points.values()])
    if not change_points or max(log_odds) < min_log_odds:
        return None
    # An effect modifier is usually also prognostic, which is much easier to detect. Half of the
    # prior mass goes to prognostic columns, and half is uniform.
    prognostic = _find_change_points(grid, inputs.outcome, inputs.weights, space.se_inflation)
    relevance = np.array(
        [prognostic[k].log_odds if k in prognostic else 0.0 for k in change_points]
    )
    relevance = expit(relevance - np.log(len(change_points)))
    prior = (1 / len(change_points) + relevance / relevance.sum()) / 2
    log_odds += np.log(prior)
    if logsumexp(log_odds) < min_log_odds:
        return None
    candidates = [(*rule, change_point.high_side) for change_point in change_points.values()]
    probable_indices = [
        k for k in np.argsort(-log_odds, kind="stable") if log_odds[k] > log_odds.max() - 2
    ]
    return next((candidates[k] for k in probable_indices if is_feasible_rule(candidates[k])), None)


def _find_change_points(
    grid: ConditionGrid, values: np.ndarray, weights: np.ndarray, se_inflation: list[float]
) -> dict[int, ChangePoint]:
    """By column index, the evidence for a change point in `values` at a near-balanced split."""
    if not weights.any():
        return {}
    residuals = weights * (values - np.average(values, weights=weights))
    if not residuals.any():
        return {}
    residuals /= np.abs(residuals).max()
    scan = grid.scan_conditions(np.column_stack([weights, residuals, residuals**2]), [weights > 0])
    size, residual_sum, squares = scan.totals[:, 0]
    total_size, _, total_squares = scan.parent_totals[:, 0, 0]
    share = (size / total_size).clip(1e-9, 1 - 1e-9)
    balance = 4 * share * (1 - share)
    variance = (1 - share) ** 2 * squares + share**2 * (total_squares - squares)
    signal = np.clip(_SIGNAL_PER_ROW * np.count_nonzero(weights), 4, 40) * balance
    z_squared = residual_sum**2 / np.maximum(variance, total_squares * balance / 8)
    z_squared /= np.array(se_inflation)[grid.column_of_condition] ** 2
    log_odds = (z_squared * signal / (1 + signal) - np.log1p(signal)) / 2
    eligible = np.flatnonzero(
        (np.minimum(share, 1 - share) >= _MIN_SIDE_SHARE) & (residual_sum > 0)
    )

    change_points = {}
    for column_index in np.unique(grid.column_of_condition[eligible]).tolist():
        binned = grid.binned_columns[column_index]
        split_indices = eligible[grid.column_of_condition[eligible] == column_index]
        if binned.is_ordered:
            prior = balance[split_indices] / balance[split_indices].sum()
            split_log_odds = log_odds[split_indices] + np.log(prior)
        else:
            # The levels were sorted by these same values, so correct for all their subsets.
            split_log_odds = log_odds[split_indices] - max(binned.level_count - 2, 0) * np.log(2)
        run = np.searchsorted(grid.run_bounds, split_indices, side="right")
        is_same_run = run == run[split_log_odds.argmax()]
        median_split = split_indices[is_same_run][find_median_index(split_log_odds[is_same_run])]
        change_points[column_index] = ChangePoint(
            float(np.logaddexp.reduce(split_log_odds)), scan.build_condition(0, int(median_split))
        )
    return change_points


def find_median_index(log_likelihood: np.ndarray) -> int:
    mass = np.exp(log_likelihood - log_likelihood.max()).cumsum()
    return int(np.searchsorted(mass, mass[-1] / 2))
