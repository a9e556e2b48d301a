"""Beam search, compared with exhaustive enumeration on small tables."""

from itertools import combinations

import numpy as np
import pytest

import whobenefits as wb
from benchmarks.inputs import simulate_large_table
from whobenefits.io.read import read_table
from whobenefits.rules.rule import Rule
from whobenefits.search.beam import BeamSearch, Objective, SearchSpace
from whobenefits.search.describe import describe_rows
from whobenefits.search.grid import ConditionGrid, bin_column

ROW_COUNT = 90


def generate_small_table(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "a": rng.integers(5, size=ROW_COUNT) * 1.0,
        "b": np.where(rng.random(ROW_COUNT) < 0.2, np.nan, rng.integers(4, size=ROW_COUNT)),
        "kind": rng.choice(np.array(["p", "q", "r", None]), ROW_COUNT),
    }
    return read_table(columns), np.column_stack(
        [np.ones(ROW_COUNT), rng.standard_normal(ROW_COUNT)]
    )


def enumerate_masks(column):
    """The row mask of every condition on this column."""
    values = np.unique(column.values[~column.missing])
    if column.kind == "category":
        levels = [*values, -1]
        sets = (s for size in range(1, len(levels)) for s in combinations(levels, size))
        return [np.isin(column.values, selected) for selected in sets]
    lower = [
        (column.values <= threshold) | missing_mask
        for threshold in values
        for missing_mask in (False, column.missing)
    ]
    return [*lower, *(~mask for mask in lower)]


def compute_z_score(totals, _complexity=0):
    return totals[1] / np.sqrt(np.maximum(totals[0], 1))


@pytest.mark.parametrize("seed", range(3))
def test_scan_totals_equal_the_sums_over_condition_masks(seed):
    table, values = generate_small_table(seed)
    parents = [np.ones(ROW_COUNT, dtype=bool), table["a"].values > 1, table["kind"].values == 0]
    scan = ConditionGrid([bin_column(column, 24) for column in table]).scan_conditions(
        values, parents
    )
    for parent_index, parent in enumerate(parents):
        condition_indices = range(scan.totals.shape[2])
        masks = np.array(
            [Rule((scan.build_condition(parent_index, k),)).mask(table) for k in condition_indices]
        )
        # Conditions that select all or none of the parent's rows are never chosen.
        totals = scan.totals[:, parent_index].T
        is_proper_subset = (totals[:, 0] > 0.5) & (totals[:, 0] < parent.sum() - 0.5)
        assert totals[is_proper_subset] == pytest.approx(
            (masks[is_proper_subset] & parent) @ values, abs=1e-9
        )
        scanned_masks = {mask.tobytes() for mask in masks}
        for name in ("a", "b"):
            assert {
                m.tobytes() for m in enumerate_masks(table[name]) if 0 < m.sum() < ROW_COUNT
            } <= scanned_masks


@pytest.mark.parametrize("max_conditions", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_wide_beam_scores_at_least_as_high_as_exhaustive_search(seed, max_conditions):
    table, values = generate_small_table(seed)
    masks = [mask for column in table for mask in enumerate_masks(column)]
    rules = np.array([np.all(selected, axis=0) for selected in combinations(masks, max_conditions)])
    space = SearchSpace(table, max_conditions)
    (found,) = BeamSearch(space, values, lambda totals: totals).find_best_rules(
        [Objective(compute_z_score, width=30)]
    )
    rule = space.build_rule(found)
    assert len(rule.columns) <= max_conditions
    assert (
        compute_z_score(rule.mask(table) @ values)
        >= compute_z_score((rules @ values).T).max() - 1e-9
    )


def test_refinement_finds_a_threshold_between_coarse_bins():
    x = np.arange(1000.0) % 200
    table = read_table({"x": x, "other": np.arange(1000.0) % 7})
    found = describe_rows(table, x > 122)
    assert (str(found.rule), found.fidelity) == ("x > 122", 1.0)


def test_description_fidelity_equals_the_jaccard_index():
    table, values = generate_small_table(0)
    member_mask = (table["a"].values > 2) ^ (values[:, 1] > 1.5)
    found = describe_rows(table, member_mask)
    row_mask = found.rule.mask(table)
    assert (
        0.7 < found.fidelity == (row_mask & member_mask).sum() / (row_mask | member_mask).sum() < 1
    )


def test_large_sample_rule_has_no_spurious_conditions():
    study = simulate_large_table(400_000, columns=6)
    found = wb.find(study.table, "t", "y", "all", randomized=True, min_share=0.0025)
    selected = found.best.rule.mask(study.table)
    assert found.best.rule.columns == ["x0", "x1"]
    assert (selected & study.subgroup).sum() / (selected | study.subgroup).sum() > 0.9
