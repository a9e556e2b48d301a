"""Any table and design gives a valid result or an InputError, and the table is not modified."""

import copy
import json
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whobenefits as wb
from whobenefits.data.inspection import inspect_table
from whobenefits.io.source import open_source


def draw_labels(rng, row_count, *names):
    return rng.choice(np.array(names, dtype=object), row_count)


def insert_outlier(values):
    values[0] = 1e12
    return values


COVARIATE_GENERATORS = {
    "normal": lambda rng, row_count: rng.standard_normal(row_count),
    "count": lambda rng, row_count: rng.poisson(2, row_count) * 1.0,
    "flag": lambda rng, row_count: (rng.random(row_count) < 0.4) * 1.0,
    "rare flag": lambda rng, row_count: (np.arange(row_count) == 3) * 1.0,
    "skewed": lambda rng, row_count: rng.lognormal(0, 4, row_count),
    "outlier": lambda rng, row_count: insert_outlier(rng.standard_normal(row_count)),
    "tiny": lambda rng, row_count: rng.standard_normal(row_count) * 1e-200,
    "huge": lambda rng, row_count: rng.standard_normal(row_count) * 1e28,
    "offset": lambda rng, row_count: 1e15 + rng.integers(0, 5, row_count),
    "constant": lambda rng, row_count: np.full(row_count, 7.0),
    "row number": lambda rng, row_count: np.arange(row_count) * 1.0,
    "labels": lambda rng, row_count: draw_labels(
        rng, row_count, "north", "South ", "south", "it's", "<b>", "é, ü"
    ),
    "one label": lambda rng, row_count: draw_labels(rng, row_count, "only"),
    "many labels": lambda rng, row_count: draw_labels(
        rng, row_count, *(f"z{k}" for k in range(row_count // 3 + 1))
    ),
    "dates": lambda rng, row_count: draw_labels(
        rng, row_count, *(f"2024-03-{day:02}" for day in range(1, 29))
    ),
}
OUTCOME_GENERATORS = {
    "normal": lambda rng, mean: mean + rng.standard_normal(len(mean)),
    "binary": lambda rng, mean: (rng.logistic(size=len(mean)) < mean) * 1.0,
    "rare": lambda rng, mean: (rng.logistic(size=len(mean)) < mean - 3.5) * 1.0,
    "count": lambda rng, mean: rng.poisson(np.exp(mean / 2)) * 1.0,
    "spend": lambda rng, mean: (rng.random(len(mean)) < 0.2) * rng.lognormal(mean, 3),
    "noiseless": lambda rng, mean: mean,
    "outlier": lambda rng, mean: insert_outlier(mean + rng.standard_normal(len(mean))),
    "tiny": lambda rng, mean: (mean + rng.standard_normal(len(mean))) * 1e-28,
    "huge": lambda rng, mean: (mean + rng.standard_normal(len(mean))) * 1e28,
}
ASSIGNMENTS = ["even", "rare", "confounded", "no overlap", "three arms", "dose", "clusters"]
FEATURES = [
    "randomized",
    "propensity",
    "blocks",
    "weights",
    "event",
    "missing outcomes",
    "drop",
    "lower",
]
COLUMN_NAMES = ["age", "a b", "x[1]", "größe", 'say "hi"', "select"]


@dataclass
class Case:
    """The parameters of a generated study, which Hypothesis prints on failure."""

    seed: int
    row_count: int
    covariates: list
    outcome: str
    assignment: str
    features: list
    table: dict = field(init=False, repr=False)
    options: dict = field(init=False, repr=False)

    def __post_init__(self):
        rng, row_count = np.random.default_rng(self.seed), self.row_count
        driver = rng.standard_normal(row_count).round(2)
        table, options = {"driver": driver}, {"treatment": "t", "covariates": "all"}
        for name, (kind, missing_share) in zip(COLUMN_NAMES, self.covariates, strict=False):
            table[name] = COVARIATE_GENERATORS[kind](rng, row_count)
            table[name][rng.random(row_count) < missing_share] = None
        propensity = {
            "rare": np.full(row_count, 0.1),
            "confounded": 0.5 + 0.45 * np.tanh(driver),
            "no overlap": np.where(driver > 0.5, 0.999, 0.4),
        }.get(self.assignment, np.full(row_count, 0.5))
        table["t"] = t = (rng.random(row_count) < propensity) * 1.0
        if self.assignment == "three arms":
            table["t"] = np.where(t, draw_labels(rng, row_count, "A", "B"), "placebo").astype(
                object
            )
        elif self.assignment == "dose":
            table["t"], options["dose"] = t + rng.random(row_count).round(1), True
        elif self.assignment == "clusters":
            table["clinic"] = clinic = rng.integers(rng.integers(6, 60), size=row_count) * 1.0
            table["t"] = t = clinic % 2
            options["cluster"] = "clinic"
        table["y"] = OUTCOME_GENERATORS[self.outcome](rng, 0.5 * np.sign(driver) + t * (driver > 0))
        role_columns = {
            "propensity": propensity,
            "blocks": rng.integers(rng.choice([2, 10, row_count // 3 + 1]), size=row_count) * 1.0,
            "weights": rng.lognormal(0, rng.choice([0.5, 4]), row_count)
            * (rng.random(row_count) < 0.95),
            "event": (rng.random(row_count) < rng.choice([0.1, 0.7, 1])) * 1.0,
        }
        role_columns["weights"] *= rng.choice([1e-20, 1, 1e15])
        for role in role_columns.keys() & self.features:
            table[role], options[role] = role_columns[role], role
        if "event" in self.features:
            table["y"] = np.abs(table["y"])
        if "missing outcomes" in self.features:
            table["y"][rng.random(row_count) < 0.1 + 0.4 * t] = np.nan
        flags = {
            "randomized": {"randomized": True},
            "drop": {"missing_outcomes": "drop"},
            "lower": {"lower_is_better": True},
        }
        for feature in flags.keys() & self.features:
            options |= flags[feature]
        self.table, self.options = dict(sorted(table.items())), options


cases = st.builds(
    Case,
    seed=st.integers(0, 2**32),
    row_count=st.sampled_from([300, 600, 150, 90, 60, 5]),
    covariates=st.lists(
        st.tuples(
            st.sampled_from(list(COVARIATE_GENERATORS)), st.sampled_from([0, 0, 0.2, 0.97, 1])
        ),
        max_size=4,
    ),
    outcome=st.sampled_from(list(OUTCOME_GENERATORS)),
    assignment=st.sampled_from(ASSIGNMENTS),
    features=st.lists(st.sampled_from(FEATURES), max_size=3, unique=True),
)
OPTIONS_BY_FUNCTION = {
    "find": [
        {},
        {"method": "cart"},
        {"n_subgroups": 3},
        {"cost": 0.3},
        {"at_least": 0.5},
        {"holdout": 0.2, "min_share": 0.3},
    ],
    "effect": [{}, {"weighting": "entropy"}],
    "evaluate": [{"rules": ["driver > 0", "driver > 99", "driver <= 99"], "cost": 0.1}],
    "balance": [{}, {"estimand": "att"}, {"weighting": "entropy"}],
}


def run_analysis(function, table, options):
    """The result as plain data, or None if the call raises InputError."""
    options = options | {"outcome": "y", "n_jobs": 1}
    if function == "balance":
        options["exclude"] = [options.pop(role) for role in ("outcome", "event") if role in options]
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        try:
            result = getattr(wb, function)(table, **options)
        except wb.InputError:
            return None
        return json.loads(json.dumps(result.to_dict(), allow_nan=False))


def iterate_estimates(node):
    if isinstance(node, dict):
        if node.keys() >= {"value", "se", "low", "high"}:
            yield node
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from iterate_estimates(item)


def check_analysis(function, case, extra_options):
    before = copy.deepcopy(case.table)
    result = run_analysis(function, case.table, case.options | extra_options)
    np.testing.assert_equal(case.table, before)
    for estimate in iterate_estimates(result):
        assert estimate["low"] <= estimate["value"] <= estimate["high"]
        assert estimate["se"] >= 0
    if result:
        assert result["rows"]["used"] + result["rows"]["dropped"] == case.row_count
    return result


@pytest.mark.parametrize("function", OPTIONS_BY_FUNCTION)
def test_arbitrary_table_returns_valid_result_or_raises_input_error(function):
    results = []

    @settings(max_examples=50)
    @given(cases, st.sampled_from(OPTIONS_BY_FUNCTION[function]))
    def check_case(case, extra_options):
        results.append(check_analysis(function, case, extra_options))

    check_case()
    assert sum(map(bool, results)) >= len(results) / 4


@settings(max_examples=10)
@given(cases, st.randoms())
def test_result_is_invariant_to_column_order_and_table_type(tmp_path_factory, case, random):
    names = random.sample(list(case.table), len(case.table))
    frame = pd.DataFrame({name: case.table[name] for name in names})
    arrow, original_frame = pa.Table.from_pandas(frame), frame.copy(deep=True)
    directory = tmp_path_factory.mktemp("kinds")
    frame.to_csv(directory / "study.csv", index=False)
    frame.to_parquet(directory / "study.parquet")
    tables = [case.table, frame, arrow, pl.from_arrow(arrow), *directory.iterdir()]
    first, *others = (run_analysis("find", table, case.options) for table in tables)
    for result in filter(None, [first, *others]):
        del result["about"]["table_kind"]
    for other in others:
        assert other == first
    pd.testing.assert_frame_equal(frame, original_frame)


cell_values = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.dates()
)


@settings(max_examples=100)
@given(
    st.lists(cell_values, min_size=1, max_size=6), st.sampled_from(["t", "y", "driver", "weights"])
)
def test_arbitrary_cell_values_are_accepted_or_raise_input_error(values, name):
    case = Case(0, 120, [("flag", 0)], "normal", "even", ["weights"])
    value_indices = np.random.default_rng(0).integers(len(values), size=case.row_count)
    case.table[name] = [values[index] for index in value_indices]
    check_analysis("effect", case, {})
    assert inspect_table(open_source(case.table)).row_count == case.row_count
