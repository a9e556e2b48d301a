"""The worker for EconML, CausalML and scikit-learn. results.py describes its jobs.

It imports nothing of this project, so it runs in any interpreter that has the peers.
"""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from math import ceil, isnan
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

CORE_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 1

Predict = Callable[[np.ndarray], np.ndarray]
# The CATE predictor, and a function from a minimum share to (leaf, leaf effect) predictors.
FittedPeer = tuple[Predict, Callable[[float], tuple[Predict, Predict]] | None]


def build_propensity_model() -> Any:
    return RandomForestClassifier(min_samples_leaf=10, n_jobs=CORE_COUNT, random_state=0)


def fit_econml(x: np.ndarray, t: np.ndarray, y: np.ndarray, propensity: float) -> FittedPeer:
    """CausalForestDML with its default 100 trees, summarised by a depth-4 tree interpreter."""
    from econml.cate_interpreter import SingleTreeCateInterpreter
    from econml.dml import CausalForestDML

    forest = CausalForestDML(
        model_y=HistGradientBoostingRegressor(random_state=0),
        model_t=build_propensity_model() if isnan(propensity) else DummyClassifier(),
        discrete_treatment=True,
        n_jobs=CORE_COUNT,
        random_state=0,
    ).fit(y, t, X=x)

    def grow_tree(min_share: float) -> tuple[Predict, Predict]:
        min_leaf_size = max(10, ceil(min_share * len(x)))
        interpreter = SingleTreeCateInterpreter(
            max_depth=4, min_samples_leaf=min_leaf_size, random_state=0
        )
        tree = interpreter.interpret(forest, x).tree_model_
        return tree.apply, tree.predict

    return forest.effect, grow_tree


def fit_causalml(x: np.ndarray, t: np.ndarray, y: np.ndarray, propensity: float) -> FittedPeer:
    """An honest causal tree, with the inverse-propensity weights that its manual prescribes."""
    from causalml.inference.tree import CausalTreeRegressor

    weights = None
    if isnan(propensity):
        probability = cross_val_predict(
            build_propensity_model(), x, t, cv=5, method="predict_proba"
        )[:, 1]
        probability = np.clip(probability, 0.05, 0.95)
        weights = np.where(t == 1, 1 / probability, 1 / (1 - probability))

    def fit_tree(**options: Any) -> Any:
        tree = CausalTreeRegressor(random_state=0, **options)
        return tree.fit(X=x, treatment=t, y=y, sample_weight=weights)

    pruned = fit_tree(ccp_alpha="cv")

    def grow_tree(min_share: float) -> tuple[Predict, Predict]:
        # The default leaf, 100 rows of the half that chooses splits, is above most minimum
        # shares, and pruning can leave too few candidate leaves. So these trees use neither.
        min_leaf_size = max(20, ceil(min_share * len(x) / 2))
        sizes = {"min_samples_leaf": min_leaf_size, "min_samples_split": 2 * min_leaf_size}
        tree = fit_tree(min_group_samples=5, **sizes) if min_share else pruned
        return tree.apply, tree.predict

    return pruned.predict, grow_tree


def fit_t_learner(
    model: Any, x: np.ndarray, t: np.ndarray, y: np.ndarray, propensity: float
) -> FittedPeer:
    control, treated = (clone(model).fit(x[t == arm], y[t == arm]) for arm in (0, 1))
    return lambda features: treated.predict(features) - control.predict(features), None


PEERS: dict[str, Callable[..., FittedPeer]] = {
    "econml": fit_econml,
    "causalml": fit_causalml,
    "ridge": partial(
        fit_t_learner, make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 25)))
    ),
    "boosting": partial(fit_t_learner, GradientBoostingRegressor(random_state=0)),
}
LIBRARIES = {
    "econml": ("econml.dml", "econml.cate_interpreter"),
    "causalml": ("causalml.inference.tree",),
}


def read_clocks() -> np.ndarray:
    return np.array([time.process_time(), time.perf_counter()])


def run_job(
    peer: str, path: str, column_count: str, propensity: str, *min_shares: str
) -> np.ndarray:
    matrix = np.fromfile(path).reshape(-1, int(column_count))
    x, discovery = matrix[:, 2:], matrix[~np.isnan(matrix[:, 1])]
    for library in LIBRARIES.get(peer, ()):  # exclude import time
        import_module(library)
    start = read_clocks()
    effect, grow_tree = PEERS[peer](
        discovery[:, 2:], discovery[:, 0].astype(int), discovery[:, 1], float(propensity)
    )
    trees = [grow_tree(float(min_shares[0]))] if grow_tree else []
    seconds = read_clocks() - start
    trees += [grow_tree(float(min_share)) for min_share in min_shares[1:]] if grow_tree else []
    columns = [effect(x), *(predict(x) for tree in trees for predict in tree)]
    np.column_stack(columns).astype(float).tofile(path)
    return seconds


if __name__ == "__main__":
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            elapsed = run_job(*line.rstrip("\n").split("\t"))
        print(*elapsed, flush=True)
