"""Candidate subgroups from a user's own partition learner.

The method needs only a partition of covariates and treatment in which the outcome is
homogeneous, so any partition learner can replace the built-in tree.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
lazy from sklearn.base import clone, is_classifier
lazy from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from whobenefits.io.columns import Column, Table
from whobenefits.notices import InputError
from whobenefits.rules.conditions import Condition
from whobenefits.rules.rule import Rule, conjoin_conditions
from whobenefits.rules.simplification import simplify_rule
from whobenefits.rules.thresholds import choose_round_threshold
from whobenefits.search.cart import (
    build_label_conditions,
    build_missing_conditions,
    build_range_conditions,
    validate_tree_inputs,
)

_MAX_INDICATORS = 32


@runtime_checkable
class PartitionLearner(Protocol):
    def partition(
        self, table: Table, outcome: np.ndarray, weights: np.ndarray | None
    ) -> Iterable[Rule]:
        """One rule for each cell. `table` holds the covariates and, last, the treatment."""


def is_partition_learner(obj: object) -> bool:
    # Strings have a method named partition too.
    return not isinstance(obj, type | str) and (
        isinstance(obj, PartitionLearner) or _is_sklearn_tree(obj)
    )


def _is_sklearn_tree(obj: object) -> bool:
    if not any(base_class.__module__.startswith("sklearn.") for base_class in type(obj).__mro__):
        return False

    return isinstance(obj, DecisionTreeClassifier | DecisionTreeRegressor)


def generate_partition_rules(
    learner: Any,
    covariates: Table,
    treatment: np.ndarray,
    outcome: np.ndarray,
    weights: np.ndarray | None = None,
    treatment_name: str = "treatment",
    *,
    seed: int = 0,
) -> list[Rule]:
    """Fit a partition learner and return its distinct cells without their treatment conditions.

    Args:
        learner: A `PartitionLearner` or a scikit-learn decision tree.
        covariates: The columns to partition, besides the treatment.
        treatment: The treatment value of each row.
        outcome: The outcome of each row.
        weights: Non-negative row weights. Rows with weight 0 are ignored.
        treatment_name: The name of the treatment column in the learner's table.
        seed: Used by a scikit-learn tree whose `random_state` is None.
    """
    if not is_partition_learner(learner):
        raise InputError(
            f"{learner!r} is not a partition learner. Pass one scikit-learn tree, such as "
            "DecisionTreeRegressor(max_depth=4), or an object with a method "
            "partition(table, outcome, weights) that returns rules."
        )
    row_indices = np.flatnonzero(validate_tree_inputs(covariates, treatment, outcome, weights))
    while treatment_name in covariates.columns:
        treatment_name += "_"
    treatment_column = Column(treatment_name, "number", np.asarray(treatment, dtype=float))
    columns = {name: covariates[name] for name in sorted(covariates.columns)}
    # Taking rows copies them, so the learner cannot change the caller's arrays.
    table = replace(covariates, columns={**columns, treatment_name: treatment_column}).take(
        row_indices
    )
    outcome = np.asarray(outcome, dtype=float)[row_indices]
    weights = None if weights is None else np.asarray(weights, dtype=float)[row_indices]
    partitioner = (
        learner if isinstance(learner, PartitionLearner) else _SklearnTreeAdapter(learner, seed)
    )

    rules = []
    for cell in partitioner.partition(table, outcome, weights):
        if not isinstance(cell, Rule) or cell.unless:
            raise InputError(
                f"partition() returned {cell!r}. Return each cell as Rule(conditions)."
            )
        conditions = [
            condition for condition in cell.conditions if condition.column != treatment_name
        ]
        if unknown := sorted({condition.column for condition in conditions} - set(columns)):
            raise InputError(
                f"partition() returned a rule on {unknown[0]!r}, which is not a column of its "
                "table argument. Use that table's column names."
            )
        rules.append(simplify_rule(conjoin_conditions(conditions, covariates), covariates))
    return list(dict.fromkeys(rules))


@dataclass(frozen=True, eq=False)
class _SklearnTreeAdapter:
    tree: Any
    seed: int

    def partition(
        self, table: Table, outcome: np.ndarray, weights: np.ndarray | None
    ) -> Iterator[Rule]:
        tree = clone(self.tree)
        if tree.random_state is None:
            tree.set_params(random_state=self.seed % 2**32)
        target = outcome
        if is_classifier(tree) and len(classes := np.unique(outcome)) > 2:
            raise InputError(
                f"{type(tree).__name__} needs a binary outcome, but the outcome has {len(classes)} "
                "distinct values. Pass DecisionTreeRegressor instead."
            )
        if is_classifier(tree):
            target = (outcome > outcome.min()).astype(int)
        inputs = [
            (column, feature)
            for column in table
            for feature in _encode_column(column, outcome, weights)
        ]
        matrix = np.array([feature for _, feature in inputs], dtype=np.float32).T
        fitted = tree.fit(matrix, target, sample_weight=weights).tree_

        pending: list[tuple[int, np.ndarray, tuple[Condition, ...]]] = [
            (0, np.arange(table.row_count), ())
        ]
        while pending:
            node, row_indices, path = pending.pop()
            if fitted.children_left[node] < 0:
                yield Rule(path)
                continue
            values = matrix[row_indices, fitted.feature[node]]
            left_mask = np.where(
                np.isnan(values),
                bool(fitted.missing_go_to_left[node]),
                values <= fitted.threshold[node],
            )
            column = inputs[fitted.feature[node]][0]
            left_condition, right_condition = _build_split_conditions(
                column, row_indices[left_mask], row_indices[~left_mask]
            )
            pending.append(
                (fitted.children_right[node], row_indices[~left_mask], (*path, right_condition))
            )
            pending.append(
                (fitted.children_left[node], row_indices[left_mask], (*path, left_condition))
            )


def _encode_column(
    column: Column, outcome: np.ndarray, weights: np.ndarray | None
) -> list[np.ndarray]:
    """Encode a column as ranks, as one indicator per label, or as label ranks by mean outcome.

    scikit-learn rounds to float32 and ignores differences under 1e-7, which would merge timestamps,
    long codes and values in small units. Ranks preserve every split.
    """
    distinct, codes = np.unique(column.values, return_inverse=True)
    if column.kind != "category":
        return [np.where(column.missing, np.nan, codes)]
    if len(distinct) <= _MAX_INDICATORS:
        return [codes == code for code in range(len(distinct))]
    row_weights = np.ones(len(codes)) if weights is None else weights
    means = np.bincount(codes, row_weights * outcome) / np.bincount(codes, row_weights)
    return [np.argsort(np.argsort(means, kind="stable"))[codes]]


def _build_split_conditions(
    column: Column, left_indices: np.ndarray, right_indices: np.ndarray
) -> tuple[Condition, Condition]:
    """The conditions, in the column's units and labels, that separate two sets of rows."""
    left_values, right_values = column.values[left_indices], column.values[right_indices]
    if column.kind == "category":
        left_values, right_values = np.unique(left_values), np.unique(right_values)
        return build_label_conditions(
            column, left_values, right_values, others_right=len(right_values) > len(left_values)
        )
    missing_left, missing_right = np.isnan(left_values), np.isnan(right_values)
    if missing_left.all() or missing_right.all():
        return build_missing_conditions(column, bool(missing_left.all()))
    threshold = choose_round_threshold(
        np.nanmax(left_values), np.nanmin(right_values), column.kind == "date"
    )
    return build_range_conditions(
        column, threshold, bool(missing_left.any()), bool(missing_right.any())
    )
