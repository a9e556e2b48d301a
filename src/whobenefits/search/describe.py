"""Approximating a set of rows by a short rule."""

from dataclasses import dataclass

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.rules.rule import Rule
from whobenefits.search.beam import BeamSearch, Objective, SearchSpace

_SAMPLE_SIZE = 30_000
_CONDITION_PENALTY = 0.02


@dataclass(frozen=True)
class RowDescription:
    rule: Rule
    fidelity: float  # Jaccard index of the rule's rows and the set


def describe_rows(table: Table, member_mask: np.ndarray, max_conditions: int = 3) -> RowDescription:
    """The rule with the highest penalised Jaccard index with the rows of `member_mask`."""
    row_indices = np.arange(0, table.row_count, max(table.row_count // _SAMPLE_SIZE, 1))
    space, target = SearchSpace(table.take(row_indices), max_conditions), member_mask[row_indices]

    def compute_jaccard(totals: np.ndarray) -> np.ndarray:
        return totals[1] / (totals[0] + target.sum() - totals[1])

    search = BeamSearch(
        space, np.column_stack([np.ones(len(row_indices)), target]), compute_jaccard
    )
    objective = Objective[np.ndarray](
        lambda jaccard, complexity: jaccard - _CONDITION_PENALTY * complexity, width=8
    )
    rule = space.build_rule(search.find_best_rules([objective])[0] or ())
    row_mask = rule.mask(table)
    return RowDescription(
        rule, float((row_mask & member_mask).sum() / max((row_mask | member_mask).sum(), 1))
    )
