import subprocess
import sys

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

from whobenefits.io.read import read_table
from whobenefits.notices import InputError
from whobenefits.rules.conditions import Range
from whobenefits.rules.rule import Rule
from whobenefits.search.partition import generate_partition_rules, is_partition_learner

ROW_COUNT = 2000
TREATMENT = np.arange(ROW_COUNT) % 2


def has_subgroup(learner, columns, expected_mask, **options):
    rules = generate_partition_rules(
        learner, read_table(columns), TREATMENT, 1.0 * TREATMENT * expected_mask, **options
    )
    return any(np.array_equal(rule.mask(columns), expected_mask) for rule in rules)


class FixedPartitionLearner:
    def __init__(self, *cells):
        self.cells = cells

    def partition(self, table, outcome, weights):
        outcome[:] = 0
        return self.cells


@pytest.mark.parametrize("tree_class", [DecisionTreeRegressor, DecisionTreeClassifier])
def test_sklearn_tree_gives_rules_with_original_labels_and_is_not_mutated(tree_class):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 90, ROW_COUNT).astype(float)
    age[rng.random(ROW_COUNT) < 0.1] = np.nan
    site = rng.choice(np.array(["north", "south", "east", None], dtype=object), ROW_COUNT)
    learner = tree_class(max_depth=4)
    assert has_subgroup(learner, {"age": age, "site": site}, ~(age <= 60) & (site == "south"))
    assert has_subgroup(learner, {"age": age, "site": site}, np.isnan(age))
    assert has_subgroup(learner, {"age": age, "site": site}, np.equal(site, None))
    assert not hasattr(learner, "tree_")
    assert learner.random_state is None


@pytest.mark.parametrize(("origin", "unit"), [(1.7e12, 1), (0, 1e-12), (0, 1e60)])
def test_values_beyond_float32_precision_are_separated(origin, unit):
    steps = np.random.default_rng(0).integers(0, 50, ROW_COUNT)
    assert has_subgroup(DecisionTreeRegressor(), {"x": origin + unit * steps}, steps > 20)


def test_high_cardinality_column_is_split_by_label_set():
    town = np.random.default_rng(0).integers(0, 100, ROW_COUNT)
    columns = {"town": np.array([f"town {k}" for k in town], dtype=object)}
    assert has_subgroup(DecisionTreeRegressor(max_depth=2), columns, town % 3 == 0)


def test_random_trees_are_seeded_and_their_cells_cover_each_row_once():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, ROW_COUNT))
    x[0, :300] = np.nan
    table = read_table({"a": x[0], "b": x[1], "c": np.where(x[2] > 0, "up", "down")})
    arguments = (
        ExtraTreeRegressor(max_depth=5),
        table,
        np.zeros(ROW_COUNT),
        rng.normal(size=ROW_COUNT),
    )
    rules = generate_partition_rules(*arguments)
    assert len(rules) > 8
    assert (np.sum([rule.mask(table) for rule in rules], axis=0) == 1).all()
    assert generate_partition_rules(*arguments) == rules
    assert generate_partition_rules(*arguments, seed=1) != rules


def test_weights_are_passed_to_the_tree():
    x = np.arange(ROW_COUNT) // 2 % 3
    table, stump = read_table({"x": x}), DecisionTreeRegressor(max_depth=1)
    for downweighted_value in (0, 2):
        rules = generate_partition_rules(
            stump, table, TREATMENT, 1.0 * x, np.where(x == downweighted_value, 0.01, 1)
        )
        assert any(np.array_equal(rule.mask(table), x == 2 - downweighted_value) for rule in rules)


def test_custom_learner_rules_omit_the_treatment_and_inputs_are_copied():
    high, y = Range("x", above=10), np.ones(ROW_COUNT)
    learner = FixedPartitionLearner(
        Rule((high, Range("arm", above=0))), Rule((Range("arm", up_to=0), high))
    )
    rules = generate_partition_rules(
        learner, read_table({"x": np.arange(ROW_COUNT)}), TREATMENT, y, None, "arm"
    )
    assert rules == [Rule((high,))]
    assert y.all()


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (RandomForestRegressor(), "not a partition learner"),
        (DecisionTreeRegressor, "not a partition learner"),
        (DecisionTreeClassifier(), "DecisionTreeRegressor instead"),
        (FixedPartitionLearner("x > 1"), "Return each cell"),
        (FixedPartitionLearner(Rule((Range("z", above=1),))), "'z'"),
    ],
)
def test_invalid_learner_raises_input_error(learner, message):
    with pytest.raises(InputError, match=message):
        generate_partition_rules(
            learner, read_table({"x": np.arange(ROW_COUNT)}), TREATMENT, np.arange(ROW_COUNT)
        )


def test_is_partition_learner_does_not_import_sklearn():
    assert is_partition_learner(FixedPartitionLearner())
    assert not is_partition_learner("cart")
    code = (
        "import sys; from whobenefits.search.partition import is_partition_learner as check; "
        "check(object()); sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
