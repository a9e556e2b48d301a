"""The CART method of Yang, Li, van Leeuwen and Salehkaleybar (AAAI 2026).

A regression tree of the outcome on covariates and treatment is pruned by cross-validation. Its
leaves, without their treatment conditions, are the candidate subgroups.
"""

from collections.abc import Iterator

import numpy as np

from whobenefits.io.columns import MISSING_CODE, Column, Table
from whobenefits.notices import InputError
from whobenefits.parallel import map_jobs
from whobenefits.records.tree import Node, Subtree, Tree
from whobenefits.rules.conditions import Among, Condition, Missing, Range
from whobenefits.rules.rule import Rule, conjoin_conditions
from whobenefits.rules.simplification import simplify_rule
from whobenefits.rules.thresholds import choose_round_threshold
from whobenefits.search.pruning import (
    compute_trial_costs,
    compute_validation_errors,
    list_subtrees,
    prune_tree,
)
from whobenefits.search.tree import (
    TIE_TOLERANCE,
    Feature,
    GrowingNode,
    compute_right_mask,
    encode_features,
    grow_trees,
)

_FOLD_COUNT = 10
# A split that explains 1% of the variance is significant at far smaller samples. The final tree and
# the cross-validated errors use every row.
_MAX_FOLD_TREE_ROWS = 50_000


def fit_cart(
    covariates: Table,
    treatment: np.ndarray,
    outcome: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    folds: np.ndarray | None = None,
    treatment_name: str = "treatment",
    seed: int = 0,
    cp: float = 0.01,
    min_split: int = 20,
    min_leaf: int = 7,
) -> Tree:
    """Grow the tree and prune it at the first minimum of the cross-validated error.

    Args:
        covariates: The columns to split on, besides the treatment.
        treatment: The treatment value of each row.
        outcome: The outcome of each row.
        weights: Non-negative row weights. Rows with weight 0 are ignored.
        folds: The cross-validation fold of each row, to keep clusters together. Random by default.
        treatment_name: The column name in conditions on the treatment.
        seed: Seeds the default folds and the subsampling of large folds.
        cp: The share of the total sum of squares by which a split must reduce it, on average with
            the splits below it.
        min_split: Minimum row count of a node that is split.
        min_leaf: Minimum row count of a leaf.

    Returns:
        The pruned tree with its complexity table.
    """
    if cp < 0 or min_leaf < 1:
        raise InputError(
            f"cp={cp} or min_leaf={min_leaf} is invalid. Use cp >= 0 and min_leaf >= 1."
        )
    row_mask = validate_tree_inputs(covariates, treatment, outcome, weights)
    if folds is None:
        folds = np.random.default_rng(seed).permutation(len(row_mask)) % _FOLD_COUNT
    elif len(folds) != len(row_mask):
        raise InputError(
            f"folds has {len(folds)} values for {len(row_mask)} rows. Pass one fold index per row."
        )
    if not row_mask.all():
        covariates, folds = covariates.take(row_mask), np.asarray(folds)[row_mask]
    treatment_column = Column(
        treatment_name, "number", np.asarray(treatment, dtype=float)[row_mask]
    )
    outcome = np.asarray(outcome, dtype=float)[row_mask]
    row_weights = (
        np.ones(len(outcome)) if weights is None else np.asarray(weights, dtype=float)[row_mask]
    )
    row_weights = row_weights / row_weights.mean()
    centre, scale = float(outcome.mean()), float(np.ptp(outcome))
    validation_indices = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    if scale == 0 or len(validation_indices) < 2:
        if scale > 0:
            raise InputError(
                "Every row is in one fold. Pruning by cross-validation needs at least two clusters."
            )
        return Tree(
            Node(None, len(row_weights), centre, rule=Rule()), (Subtree(cp, 0, 1.0, 1.0, 0.0),), 0
        )
    y = (outcome - centre) / scale

    features = encode_features(
        [*sorted(covariates, key=lambda column: column.name), treatment_column]
    )
    samples = [np.arange(len(y)), *_iter_training_indices(validation_indices, len(y), seed)]
    weight_shares = np.array([row_weights[sample].sum() for sample in samples]) / row_weights.sum()
    root_risk = float(row_weights @ (y - np.average(y, weights=row_weights)) ** 2)
    costs = cp * root_risk * weight_shares
    roots = grow_trees(
        features,
        y,
        None if np.ptp(row_weights) == 0 else row_weights,
        samples,
        costs,
        min_split,
        min_leaf,
    )
    for root, cost in zip(roots, costs.tolist(), strict=True):
        prune_tree(root, cost)

    sequence = list_subtrees(roots[0], cp * root_risk)
    trial_costs = compute_trial_costs(np.array([complexity for complexity, _, _ in sequence]))

    def compute_fold_errors(fold_index: int) -> np.ndarray:
        return compute_validation_errors(
            roots[fold_index + 1],
            features,
            y,
            row_weights,
            validation_indices[fold_index],
            trial_costs * weight_shares[fold_index + 1],
        )

    errors, squares = np.sum(map_jobs(compute_fold_errors, range(len(validation_indices))), axis=0)
    standard_errors = np.sqrt(np.maximum(squares - errors**2 / row_weights.sum(), 0))
    cp_table = tuple(
        Subtree(
            complexity / root_risk,
            split_count,
            risk / root_risk,
            error / root_risk,
            standard_error / root_risk,
        )
        for (complexity, split_count, risk), error, standard_error in zip(
            sequence, errors.tolist(), standard_errors.tolist(), strict=True
        )
    )
    chosen_index = int(np.argmax(errors <= errors.min() + TIE_TOLERANCE * root_risk))

    def build_node(
        node: GrowingNode,
        row_indices: np.ndarray,
        path: tuple[Condition, ...] = (),
        condition: Condition | None = None,
        on_treatment: bool = False,
    ) -> Node:
        mean = centre + scale * node.mean
        if condition is not None and not on_treatment:
            path = (*path, condition)
        if not node.children or node.complexity <= sequence[chosen_index][0]:
            rule = simplify_rule(conjoin_conditions(path, covariates), covariates)
            return Node(condition, node.row_count, mean, (), on_treatment, rule)
        feature = features[node.feature]
        right_mask = compute_right_mask(node, feature, row_indices)
        child_rows = (row_indices[~right_mask], row_indices[right_mask])
        conditions = _build_split_conditions(node, feature, child_rows)
        children = tuple(
            build_node(
                child, child_indices, path, child_condition, feature.column is treatment_column
            )
            for child, child_indices, child_condition in zip(
                node.children, child_rows, conditions, strict=True
            )
        )
        return Node(condition, node.row_count, mean, children, on_treatment)

    return Tree(build_node(roots[0], samples[0]), cp_table, chosen_index)


def iter_leaves(node: Node) -> Iterator[Node]:
    if not node.children:
        yield node
    for child in node.children:
        yield from iter_leaves(child)


def list_leaf_rules(tree: Tree) -> list[Rule]:
    """The distinct subgroups. A leaf that only the treatment defines gives "everyone"."""
    return list(
        dict.fromkeys(leaf.rule for leaf in iter_leaves(tree.root) if leaf.rule is not None)
    )


def validate_tree_inputs(
    covariates: Table, treatment: np.ndarray, outcome: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Validate the inputs of a tree, and return the mask of rows with positive weight."""
    for column in covariates:
        if column.problem:
            raise InputError(column.problem)
    for name, values in {"treatment": treatment, "outcome": outcome, "weights": weights}.items():
        if values is None:
            continue
        if np.shape(values) != (covariates.row_count,) or not np.isfinite(values).all():
            raise InputError(
                f"{name} must have one finite number for each of the {covariates.row_count} rows. "
                "Remove the rows with missing or infinite values."
            )
    if weights is not None and (np.asarray(weights) < 0).any():
        raise InputError(f"weights has a negative value, {np.min(weights)}. Use weights >= 0.")
    row_mask = (
        np.ones(covariates.row_count, dtype=bool) if weights is None else np.asarray(weights) > 0
    )
    if not row_mask.any():
        raise InputError(
            "There are no rows with positive weight to fit a tree to. Check the table and weights."
        )
    return row_mask


def _iter_training_indices(
    validation_indices: list[np.ndarray], row_count: int, seed: int
) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    for fold_indices in validation_indices:
        training_indices = np.delete(np.arange(row_count), fold_indices)
        if len(training_indices) > _MAX_FOLD_TREE_ROWS:
            training_indices = np.sort(
                rng.choice(training_indices, _MAX_FOLD_TREE_ROWS, replace=False)
            )
        yield training_indices


def _build_split_conditions(
    node: GrowingNode, feature: Feature, child_rows: tuple[np.ndarray, np.ndarray]
) -> tuple[Condition, Condition]:
    column = feature.column
    if node.child_of_code is not None:
        left, right = (np.unique(column.values[row_indices]) for row_indices in child_rows)
        return build_label_conditions(column, left, right, len(child_rows[1]) > len(child_rows[0]))
    low, high = feature.values[list(node.adjacent_codes)].tolist()
    if np.isnan(low) or np.isnan(high):
        return build_missing_conditions(column, missing_left=bool(np.isnan(low)))
    threshold = (
        low if feature.is_binned else choose_round_threshold(low, high, column.kind == "date")
    )
    missing_left, missing_right = (
        bool(np.isnan(column.values[row_indices]).any()) for row_indices in child_rows
    )
    return build_range_conditions(column, threshold, missing_left, missing_right)


def build_missing_conditions(column: Column, missing_left: bool) -> tuple[Condition, Condition]:
    return Missing(column.name, not missing_left), Missing(column.name, missing_left)


def build_range_conditions(
    column: Column, threshold: float, missing_left: bool, missing_right: bool
) -> tuple[Condition, Condition]:
    date = column.kind == "date"
    return (
        Range(column.name, up_to=threshold, missing=missing_left, date=date),
        Range(column.name, above=threshold, missing=missing_right, date=date),
    )


def build_label_conditions(
    column: Column, left: np.ndarray, right: np.ndarray, others_right: bool
) -> tuple[Condition, Condition]:
    """Conditions for the `left` and `right` label codes.

    Labels in neither set go to the side of the pooled rare level, or else by `others_right`.
    """
    pooled_code = len(column.labels) - 1
    if column.has_rare_levels and pooled_code in (*left, *right):
        others_right = pooled_code in right
    named, others = (left, right) if others_right else (right, left)
    labels = tuple(column.labels[code] for code in named if code != MISSING_CODE)
    if not labels:
        return build_missing_conditions(column, missing_left=others_right)
    listed = Among(column.name, labels, missing=MISSING_CODE in named)
    complement = Among(column.name, labels, negated=True, missing=MISSING_CODE in others)
    return (listed, complement) if others_right else (complement, listed)
