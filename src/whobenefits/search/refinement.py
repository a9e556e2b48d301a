"""Refining a rule's conditions against the doubly robust scores.

A CATE model smooths a step in the effect, so a search on its predictions puts the threshold inside
the high-effect region. The scores are noisier, but they are not smoothed.
"""

from collections.abc import Callable

import numpy as np

from whobenefits.io.columns import Column
from whobenefits.rules.conditions import Among, Condition, Range
from whobenefits.search.balanced_splits import find_median_index
from whobenefits.search.beam import Conditions, SearchSpace
from whobenefits.search.inputs import MANY_LEVELS, SearchInputs

_LARGE_SAMPLE_ROWS = 150_000
# In a large sample, a critical value above any z that a search finds in noise costs little power.
_LARGE_SAMPLE_CRITICAL_Z = 4.5
_MIN_CHANGE_POINT_Z = 3.0  # to move a threshold to a change point
_MAX_WIDENING_Z = 2.0  # above this, the rows that widening would add have a lower benefit


def widen_conditions(
    space: SearchSpace,
    inputs: SearchInputs,
    rule: Conditions,
    is_feasible_rule: Callable[[Conditions], bool],
) -> Conditions:
    """Widen each condition of `rule` to the change point in the scores, if that is feasible."""
    for index, condition in enumerate(rule):
        parent_mask = space.compute_mask(rule[:index] + rule[index + 1 :])
        if inputs.precision @ space.compute_mask(rule) <= 0:
            continue
        wider: Condition | None = None
        if isinstance(condition, Range) and None in (condition.above, condition.up_to):
            wider = _widen_range(space, inputs, condition, parent_mask)
        elif isinstance(condition, Among):
            wider = _widen_level_set(space.table[condition.column], inputs, condition, parent_mask)
        if wider is None:
            continue
        widened_rule = (*rule[:index], wider, *rule[index + 1 :])
        if is_feasible_rule(widened_rule):
            rule = widened_rule
    return rule


def drop_insignificant_conditions(
    space: SearchSpace, inputs: SearchInputs, rule: Conditions
) -> Conditions:
    """In a large sample, drop each condition whose excluded rows do not score clearly lower.

    The search's penalties shrink with the row count, but the CATE model's own noise does not.
    """
    weights = inputs.precision

    def compute_z_score(index: int) -> float:
        row_mask = space.compute_mask(rule)
        sides = (row_mask, space.compute_mask(rule[:index] + rule[index + 1 :]) & ~row_mask)
        sizes = np.array([weights @ side for side in sides])
        if sizes.min() <= 0:
            return 0.0
        kept, excluded = (np.average(inputs.scores, weights=weights * side) for side in sides)
        return (
            (kept - excluded)
            / inputs.noise_sd
            / inputs.cluster_se_ratio
            / np.sqrt((1 / sizes).sum())
        )

    while len(rule) > 1 and len(weights) > _LARGE_SAMPLE_ROWS:
        weakest_index = min(range(len(rule)), key=compute_z_score)
        if compute_z_score(weakest_index) >= _LARGE_SAMPLE_CRITICAL_Z:
            break
        rule = rule[:weakest_index] + rule[weakest_index + 1 :]
    return rule


def _widen_range(
    space: SearchSpace, inputs: SearchInputs, condition: Range, parent_mask: np.ndarray
) -> Condition | None:
    weights, noise = inputs.precision * parent_mask, inputs.noise_sd * inputs.cluster_se_ratio
    residuals = weights * (inputs.scores - np.average(inputs.scores, weights=weights))
    grid = space.get_fine_grid(condition.column)
    scan = grid.scan_conditions(np.column_stack([weights, residuals]), [parent_mask])
    (size, residual_sum), total_size = scan.totals[:, 0], scan.parent_totals[0, 0, 0]
    split_indices = grid.list_threshold_indices(condition)
    unit_variance = np.maximum(size * (1 - size / total_size), 1e-6 * total_size)
    z = (residual_sum / noise / np.sqrt(unit_variance))[split_indices]
    if not len(z) or z.max() < _MIN_CHANGE_POINT_Z:
        return None
    widened = scan.build_condition(0, split_indices[find_median_index(z.clip(min=0) ** 2 / 2)])
    column = space.table[condition.column]
    row_mask = condition.mask(column)
    added_mask = widened.mask(column) & ~row_mask
    sizes = np.array([weights @ row_mask, weights @ added_mask])
    if sizes[1] <= 0:
        return None
    difference = residuals @ row_mask / sizes[0] - residuals @ added_mask / sizes[1]
    critical_z = _LARGE_SAMPLE_CRITICAL_Z if len(weights) > _LARGE_SAMPLE_ROWS else _MAX_WIDENING_Z
    return widened if difference < critical_z * noise * np.sqrt((1 / sizes).sum()) else None


def _widen_level_set(
    column: Column, inputs: SearchInputs, condition: Among, parent_mask: np.ndarray
) -> Condition | None:
    """Add the levels whose mean is nearer the rule's than the others', if all are homogeneous."""
    level_count, weights = len(column.labels) + 1, inputs.precision * parent_mask
    if level_count <= MANY_LEVELS:
        return None
    sizes = np.bincount(column.values % level_count, weights, level_count)
    totals = np.bincount(column.values % level_count, weights * inputs.scores, level_count)
    means = totals / np.maximum(sizes, 1e-300)
    variance = (inputs.noise_sd * inputs.cluster_se_ratio) ** 2
    initial_mask = level_mask = np.append(
        condition.match_labels(column.labels) != condition.negated, condition.missing
    )
    for _ in range(10):
        if sizes @ ~level_mask <= 0:
            return None
        high, low = (np.average(means, weights=sizes * side) for side in (level_mask, ~level_mask))
        log_odds = sizes * (high - low) * (means - (high + low) / 2) / variance
        log_odds += np.log((sizes @ level_mask) / (sizes @ ~level_mask))
        level_mask = initial_mask | ((log_odds > 0) & (sizes > 0))
    rule_sizes = sizes * level_mask
    degrees_of_freedom = np.count_nonzero(rule_sizes) - 1
    chi_squared = rule_sizes @ (means - np.average(means, weights=rule_sizes)) ** 2 / variance
    if chi_squared > degrees_of_freedom + _MAX_WIDENING_Z * np.sqrt(2 * degrees_of_freedom):
        return None
    labels = tuple(column.labels[code] for code in np.flatnonzero(level_mask[:-1]))
    return Among(column.name, labels, missing=bool(level_mask[-1]))
