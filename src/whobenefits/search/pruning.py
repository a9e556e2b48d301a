"""Cost-complexity pruning and its cross-validation, with rpart's conventions."""

from collections.abc import Iterator

import numpy as np

from whobenefits.search.tree import Feature, GrowingNode, compute_right_mask


def prune_tree(root: GrowingNode, cost: float) -> None:
    """Set the complexity of every split, and remove those whose complexity is at most `cost`."""
    _assign_complexity(root, cost)
    for node in iter_splits(root):
        for child in node.children:
            child.complexity = min(child.complexity, node.complexity)


def _assign_complexity(node: GrowingNode, cost: float) -> tuple[float, int]:
    """Set the node's complexity. Return the risk reduction and split count when it is pruned.

    As in rpart, a child with a lower complexity than its parent is removed entirely, and one with a
    higher complexity keeps the totals that were computed for it.
    """
    if not node.children:
        node.complexity = cost
        return 0.0, 0
    child_totals = [(child, *_assign_complexity(child, cost)) for child in node.children]
    gain = node.risk - sum(child.risk for child in node.children)
    gain += sum(child_gain for _, child_gain, _ in child_totals)
    split_count = 1 + sum(child_count for _, _, child_count in child_totals)
    for child, child_gain, child_count in sorted(child_totals, key=lambda part: part[0].complexity):
        if child.complexity < gain / split_count:
            gain, split_count = gain - child_gain, split_count - child_count
    node.complexity = gain / split_count
    if node.complexity <= cost:
        node.children = ()
        return 0.0, 0
    return gain, split_count


def iter_splits(root: GrowingNode) -> Iterator[GrowingNode]:
    """Yield the internal nodes in preorder."""
    if root.children:
        yield root
        for child in root.children:
            yield from iter_splits(child)


def list_subtrees(root: GrowingNode, cost: float) -> list[tuple[float, int, float]]:
    """(complexity, split count, risk) of each tree in the pruning sequence, smallest first."""
    sequence: list[tuple[float, int, float]] = []
    split_count, risk = 0, root.risk
    for node in sorted(iter_splits(root), key=lambda node: -node.complexity):
        if not sequence or node.complexity < sequence[-1][0]:
            sequence.append((node.complexity, split_count, risk))
        split_count += 1
        risk -= node.risk - sum(child.risk for child in node.children)
    return [*sequence, (cost if sequence else root.complexity, split_count, risk)]


def compute_trial_costs(complexities: np.ndarray) -> np.ndarray:
    """For each subtree, a cost within the interval on which it is optimal."""
    return np.r_[10 * complexities[0], np.sqrt(complexities[1:] * complexities[:-1])]


def compute_validation_errors(
    root: GrowingNode,
    features: list[Feature],
    outcome: np.ndarray,
    weights: np.ndarray,
    row_indices: np.ndarray,
    costs: np.ndarray,
) -> np.ndarray:
    """Weighted sums of squared errors, and of their squares, for the tree pruned at each cost."""
    squares = (outcome[row_indices] - root.mean) ** 2
    weighted = weights[row_indices] * squares
    errors = np.tile([[weighted.sum()], [weighted @ squares]], len(costs))
    is_unpruned = costs < root.complexity
    if root.children and is_unpruned.any():
        right_mask = compute_right_mask(root, features[root.feature], row_indices)
        errors[:, is_unpruned] = sum(
            compute_validation_errors(child, features, outcome, weights, part, costs[is_unpruned])
            for child, part in zip(
                root.children, (row_indices[~right_mask], row_indices[right_mask]), strict=True
            )
        )
    return errors
