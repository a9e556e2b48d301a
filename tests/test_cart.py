import csv
from dataclasses import astuple
from pathlib import Path

import msgspec
import numpy as np
import pytest

from whobenefits.io.read import read_table
from whobenefits.notices import InputError
from whobenefits.parallel import use_jobs
from whobenefits.records.tree import Tree
from whobenefits.rules.conditions import Missing
from whobenefits.rules.rule import Rule
from whobenefits.search.cart import fit_cart, iter_leaves, list_leaf_rules
from whobenefits.search.tree import MAX_EXACT_ROWS

RPART_DIRECTORY = Path(__file__).parent / "fixtures" / "rpart"


def generate_trial(row_count=1200, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "age": rng.integers(18, 90, row_count).astype(float),
        "score": rng.normal(size=row_count),
        "site": rng.choice(np.array(list("abcde"), dtype=object), row_count),
    }
    return columns, rng.integers(0, 2, row_count), rng.normal(scale=0.3, size=row_count), rng


def iter_node_masks(node, table, row_mask):
    yield node, row_mask
    for child in node.children:
        yield from iter_node_masks(child, table, row_mask & Rule((child.condition,)).mask(table))


def assert_node_statistics_match_masks(tree, table, y):
    for node, row_mask in iter_node_masks(tree.root, table, np.ones(len(y), dtype=bool)):
        assert row_mask.sum() == node.rows
        assert y[row_mask].mean() == pytest.approx(node.mean)


def has_subgroup(tree, columns, expected_mask):
    return any(np.array_equal(rule.mask(columns), expected_mask) for rule in list_leaf_rules(tree))


@pytest.mark.parametrize(
    "case", ["smooth", "yes_no", "crossing", "noise", "weighted", "labels", "dose"]
)
def test_cp_table_and_pruned_tree_agree_with_rpart(case):
    table = read_table(RPART_DIRECTORY / f"{case}.csv")
    t, y, w, fold, fitted = (table[name].values for name in ("t", "y", "w", "fold", "fitted"))
    covariates = table.select(set(table.columns) & set("abcg"))
    tree = fit_cart(covariates, t, y, weights=w, folds=fold, treatment_name="t")

    lines = csv.reader((RPART_DIRECTORY / "cp_tables.csv").read_text().splitlines())
    expected = np.array([line[1:] for line in lines if line[0] == case], dtype=float)
    expected[:, 4] *= np.sqrt(w.mean())  # rpart's xstd changes with the weights' units
    np.testing.assert_allclose([astuple(row) for row in tree.cp_table], expected, atol=1e-9)
    for node, row_mask in iter_node_masks(tree.root, table, np.ones(len(y), dtype=bool)):
        if not node.children:
            assert row_mask.sum() == node.rows
            np.testing.assert_allclose(fitted[row_mask], node.mean, atol=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_first_split_is_optimal_over_thresholds_and_missing_directions(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, 200)).round(seed % 3)
    y = 3 * (x[0] > 0) + rng.normal(size=200)
    w = rng.uniform(0.1, 2, 200)
    x[0, (rng.random(200) < 0.3) & ((y > 1) == seed % 2)] = np.nan

    def compute_risk(row_mask):
        return w[row_mask] @ (y[row_mask] - np.average(y[row_mask], weights=w[row_mask])) ** 2

    split_masks = [
        (values <= threshold) | (np.isnan(values) & with_missing)
        for values in x
        for threshold in values
        for with_missing in (False, True)
    ]
    min_risk = min(
        compute_risk(left) + compute_risk(~left) for left in split_masks if 7 <= left.sum() <= 193
    )
    table = read_table({"u": x[0], "v": x[1]})
    first = fit_cart(table, np.zeros(200), y, weights=w).root.children[0]
    left = Rule((first.condition,)).mask(table)
    assert compute_risk(left) + compute_risk(~left) == pytest.approx(min_risk)


def test_leaf_rules_omit_the_treatment_and_use_original_labels():
    columns, t, noise, _ = generate_trial()
    y = 2 * t * ((columns["age"] > 60) & np.isin(columns["site"], ["b", "d"])) + noise
    tree = fit_cart(read_table(columns), t, y, treatment_name="drug")
    rules = list_leaf_rules(tree)
    assert Rule.parse("age > 60 and site in ('b', 'd')") in rules
    assert len(set(rules)) == len(rules)
    assert all("drug" not in rule.columns for rule in rules)
    assert_node_statistics_match_masks(tree, read_table({**columns, "drug": t}), y)
    assert msgspec.json.decode(msgspec.json.encode(tree), type=Tree) == tree


def test_a_covariate_may_share_the_treatments_name():
    columns, t, noise, _ = generate_trial()
    old = columns["age"] > 60
    columns = {"treatment": columns["age"]}
    assert has_subgroup(fit_cart(read_table(columns), t, 2 * t * old + noise), columns, old)


@pytest.mark.parametrize("row_count", [1200, MAX_EXACT_ROWS + 1])
@pytest.mark.parametrize("name", ["score", "site"])
@pytest.mark.parametrize("grouped_with", ["alone", "low", "high"])
def test_missing_values_are_routed_to_the_correct_child(row_count, name, grouped_with):
    columns, t, noise, rng = generate_trial(row_count)
    low = columns["score"] <= 0 if name == "score" else columns["site"] == "a"
    missing = rng.random(row_count) < 0.2
    columns[name][missing] = np.nan if name == "score" else None
    expected_mask = missing | {"alone": False, "low": low, "high": ~low}[grouped_with]
    y = 3 * t * expected_mask + noise
    tree = fit_cart(read_table(columns), t, y)
    assert has_subgroup(tree, columns, expected_mask)
    assert_node_statistics_match_masks(tree, read_table({**columns, "treatment": t}), y)
    if grouped_with == "alone":
        assert Rule((Missing(name),)) in list_leaf_rules(tree)


@pytest.mark.parametrize("label_count", [300, 10**6])
def test_subgroup_is_found_despite_a_high_cardinality_noise_column(label_count):
    columns, t, noise, rng = generate_trial(2000)
    columns["town"] = np.array(
        [f"town {k}" for k in rng.integers(0, label_count, 2000)], dtype=object
    )
    old = columns["age"] > 60
    tree = fit_cart(read_table(columns), t, 0.3 * t * old + noise)
    assert max((rule.mask(columns) == old).mean() for rule in list_leaf_rules(tree)) > 0.97
    assert all("town" not in rule.columns for rule in list_leaf_rules(tree))


def test_high_cardinality_effect_modifier_is_found():
    columns, t, noise, rng = generate_trial(8000)
    town = rng.integers(0, 300, 8000)
    columns["town"] = np.array([f"town {k}" for k in town], dtype=object)
    tree = fit_cart(read_table(columns), t, 2 * t * (town % 3 == 0) + noise)
    assert (
        max((rule.mask(columns) == (town % 3 == 0)).mean() for rule in list_leaf_rules(tree)) > 0.97
    )


def test_a_common_label_is_found_among_thousands_of_rare_ones():
    _, t, noise, rng = generate_trial(6000)
    town = np.where(rng.random(6000) < 0.5, rng.integers(0, 2, 6000), np.arange(6000))
    columns = {"town": np.array([f"town {k}" for k in town], dtype=object)}
    y = 3 * t * (town == 0) + noise
    tree = fit_cart(read_table(columns), t, y)
    assert max((rule.mask(columns) == (town == 0)).mean() for rule in list_leaf_rules(tree)) > 0.97
    assert_node_statistics_match_masks(tree, read_table({**columns, "treatment": t}), y)


def test_date_column_gives_date_thresholds():
    _, t, noise, rng = generate_trial()
    columns = {"joined": np.datetime64("2020-01-01") + rng.integers(0, 100, 1200).astype("m8[D]")}
    late = columns["joined"] > np.datetime64("2020-03-01")
    tree = fit_cart(read_table(columns), t, 2 * late + noise)
    assert has_subgroup(tree, columns, late)
    assert all("2020-03-0" in str(rule) for rule in list_leaf_rules(tree))


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (-1e200, 0), (1, 1e6)])
def test_tree_is_invariant_to_column_order_and_outcome_scale(scale, shift):
    columns, t, _, rng = generate_trial(400)
    columns["copy"] = columns["age"]
    y = 1.0 * (rng.random(400) < 0.2 + 0.6 * t * (columns["age"] > 50))
    first = fit_cart(read_table(columns), t, y)
    second = fit_cart(read_table(dict(reversed(columns.items()))), t, scale * y + shift)
    assert set(list_leaf_rules(first)) == set(list_leaf_rules(second))
    named = {name for rule in list_leaf_rules(first) for name in rule.columns}
    assert named & {"age", "copy"} == {"age"}
    np.testing.assert_allclose(*([astuple(row) for row in x.cp_table] for x in (first, second)))


def test_tree_is_invariant_to_zero_weight_rows_and_weight_scale():
    columns, t, noise, rng = generate_trial()
    table, y, folds = read_table(columns), t * columns["score"] + noise, np.arange(1200) % 10
    w = rng.integers(0, 3, 1200)
    kept = w > 0
    first = fit_cart(table, t, np.where(kept, y, 1e9), weights=w * 1024, folds=folds)
    assert first == fit_cart(table.take(kept), t[kept], y[kept], weights=w[kept], folds=folds[kept])


def test_cluster_folds_prevent_overfitting_to_clusters():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(60), 20)
    table = read_table({f"x{j}": rng.normal(size=60)[cluster] for j in range(3)})
    t, y = rng.integers(0, 2, 1200), rng.normal(size=60)[cluster]
    assert len(list_leaf_rules(fit_cart(table, t, y))) > 10
    assert len(list_leaf_rules(fit_cart(table, t, y, folds=cluster % 10))) <= 3


def test_binned_tree_finds_round_thresholds_for_any_job_count():
    columns, t, noise, _ = generate_trial(70_000)
    table, y = read_table(columns), 2 * t * (columns["score"] > 1) + noise
    with use_jobs(1):
        tree = fit_cart(table, t, y)
    assert Rule.parse("score > 1") in list_leaf_rules(tree)
    assert sum(leaf.rows for leaf in iter_leaves(tree.root)) == 70_000
    with use_jobs(2):
        assert fit_cart(table, t, y) == tree


@pytest.mark.parametrize("case", ["constant outcome", "no covariates", "three rows", "all missing"])
def test_degenerate_input_gives_the_empty_rule(case):
    columns, t, y, _ = generate_trial(3 if case == "three rows" else 100)
    table = read_table({"empty": np.full(100, np.nan)} if case == "all missing" else columns)
    table = table.select([]) if case == "no covariates" else table
    tree = fit_cart(table, t, 0 * y if case == "constant outcome" else y + t)
    assert list_leaf_rules(tree) == [Rule()]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outcome": np.full(50, np.nan)}, "outcome"),
        ({"treatment": np.zeros(49)}, "treatment"),
        ({"weights": -np.ones(50)}, "negative"),
        ({"weights": np.zeros(50)}, "no rows"),
        ({"folds": np.zeros(50)}, "one fold"),
        ({"folds": np.zeros(5)}, "folds has 5 values"),
        ({"cp": -1}, "cp"),
    ],
)
def test_invalid_input_raises_input_error(change, message):
    columns, t, y, _ = generate_trial(50)
    with pytest.raises(InputError, match=message):
        fit_cart(read_table(columns), **{"treatment": t, "outcome": y, **change})
