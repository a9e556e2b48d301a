"""Scores for any method's result. `selected_mask` is a mask over the held-out rows."""

from statistics import NormalDist

import numpy as np

from benchmarks.inputs import Benchmark
from benchmarks.peers.results import PeerResult


def select_best_leaf(
    result: PeerResult, min_share: float = 0.05, regrown: bool = True
) -> np.ndarray:
    """The leaf with the largest discovery effect among those with `min_share` of discovery rows.

    The tree is the one grown with `min_share`, one of `TREE_MIN_SHARES`, as its minimum leaf size.
    With `regrown=False` it is the unconstrained tree, and its smaller leaves are skipped.
    If no leaf is large enough, all rows are selected.
    """
    tree = result.trees[min_share if regrown else 0.0]
    eligible_leaves = np.flatnonzero(tree.size >= min_share * tree.size.sum())
    if len(eligible_leaves) == 0:
        return np.ones(len(tree.leaf), dtype=bool)
    return tree.leaf == eligible_leaves[np.argmax(tree.effect[eligible_leaves])]


def compute_true_effect(data: Benchmark, selected_mask: np.ndarray) -> float:
    """The mean true effect of the selected rows, or of all held-out rows if none is selected."""
    effect = data.effect[data.holdout]
    return float(np.mean(effect[selected_mask] if selected_mask.any() else effect))


def compute_jaccard(data: Benchmark, selected_mask: np.ndarray) -> float:
    """Jaccard index with the true subgroup."""
    return compute_mask_jaccard(selected_mask, data.truth["subgroup"][data.holdout])


def compute_mask_jaccard(first: np.ndarray, second: np.ndarray) -> float:
    return float((first & second).sum() / max((first | second).sum(), 1))


def compute_root_pehe(data: Benchmark, predicted: np.ndarray) -> float:
    """Root mean squared error of the effects predicted for the held-out rows."""
    return float(np.sqrt(np.mean((predicted - data.effect[data.holdout]) ** 2)))


def is_confirmed(scores: np.ndarray, selected_mask: np.ndarray, alpha: float = 0.025) -> bool:
    """A one-sided test that the mean score is higher in the selected rows than in the rest."""
    inside, outside = scores[selected_mask], scores[~selected_mask]
    if min(len(inside), len(outside)) < 2:
        return False
    se = np.sqrt(inside.var(ddof=1) / len(inside) + outside.var(ddof=1) / len(outside))
    return bool(inside.mean() - outside.mean() > NormalDist().inv_cdf(1 - alpha) * se)
