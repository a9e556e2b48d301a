"""The base learners of the stacked ensemble. `Task` describes their `treatment_basis`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from whobenefits.learners.ridge import UNPENALISED, Link, Ridge, fit_ridge
from whobenefits.learners.terms import Term, compute_term_basis, select_terms

# mean: each arm's mean.
# linear: shared slopes, and shrunken differences between arms.
# kernel: linear, plus random Fourier features of a Gaussian kernel.
# terms: a sparse sum of steps, hinges and their products.
# separate: a linear model per arm.
# multiplicative: a log-linear model per arm.
BaseLearnerKind = Literal["mean", "linear", "kernel", "terms", "separate", "multiplicative"]

_FOURIER_FEATURE_COUNT = 64
_WINSORISING_LIMIT = 5.0  # standard deviations
# Limits on rows times columns, so that more rows of a narrow table are used.
_MAX_RIDGE_CELLS = 1_000_000
_MAX_SELECTION_CELLS = 240_000
_MIN_ROW_BUDGET = 10_000


@dataclass(frozen=True, eq=False)
class BaseLearner:
    kind: BaseLearnerKind
    ridges: tuple[Ridge, ...]  # one, or one per arm
    terms: tuple[Term, ...]
    fourier_frequencies: np.ndarray  # empty unless `kind` is "kernel"

    def predict_arms(self, x: np.ndarray, arm_count: int) -> np.ndarray:
        if self.kind in ("separate", "multiplicative"):
            return np.column_stack([ridge.predict(x) for ridge in self.ridges])
        ridge, features = self.ridges[0], _build_features(self.kind, x, self.fourier_frequencies)[0]
        if self.kind == "terms":
            arm_bases = (
                np.broadcast_to(unit_vector, (len(x), arm_count))
                for unit_vector in np.eye(arm_count)
            )
            return np.column_stack(
                [
                    ridge.predict(_build_term_features(self.terms, x, arm_basis, ridge.link)[0])
                    for arm_basis in arm_bases
                ]
            )
        # The basis is linear in the features, so each arm is one set of slopes.
        slopes = ridge.coefficients[1:].reshape(-1, 1 + features.shape[1])
        arm_slopes = (
            np.column_stack([np.ones(arm_count), _compute_contrasts(np.eye(arm_count))]) @ slopes
        )
        linear_predictor = features @ arm_slopes[:, 1:].T.astype(np.float32) + arm_slopes[:, 0]
        return ridge.apply_inverse_link(linear_predictor + ridge.coefficients[0])


def fit_base_learner(
    kind: BaseLearnerKind,
    x: np.ndarray,
    treatment_basis: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    *,
    is_binary: bool,
    max_rounds: int,
    seed: int,
    unscreened_column_count: int = 0,
) -> BaseLearner:
    """Fit one base learner. Rows must be shuffled, as expensive steps use only the leading rows."""
    row_slice = _limit_rows(_MAX_RIDGE_CELLS, x)
    x, treatment_basis, y, weights = (
        array[row_slice] for array in (x, treatment_basis, y, weights)
    )
    link: Link = "logit" if is_binary else "identity"
    terms: tuple[Term, ...] = ()
    frequencies = np.empty((0, 0), dtype=np.float32)
    if kind in ("separate", "multiplicative"):
        ridges = []
        for arm_mask in (treatment_basis > 0).T:
            uses_log_link = kind == "multiplicative" and weights[arm_mask] @ y[arm_mask] > 0
            groups = np.ones(x.shape[1], dtype=int)
            ridges.append(
                fit_ridge(
                    x[arm_mask],
                    groups,
                    y[arm_mask],
                    weights[arm_mask],
                    "log" if uses_log_link else link,
                )
            )
        return BaseLearner(kind, tuple(ridges), terms, frequencies)
    if kind == "terms":
        row_slice = _limit_rows(_MAX_SELECTION_CELLS, x)
        inputs = _append_treatment(x[row_slice], treatment_basis[row_slice])
        # Without winsorising, each outlier would get a term of its own.
        winsorised = y[row_slice].clip(
            *(y.mean() + _WINSORISING_LIMIT * y.std() * np.array([-1, 1]))
        )
        terms = select_terms(
            inputs, x.shape[1], winsorised, weights[row_slice], max_rounds, unscreened_column_count
        )
        # A step in the risk difference is a single term only under the identity link.
        link = link if treatment_basis.shape[1] == 1 else "identity"
        basis, groups = _build_term_features(terms, x, treatment_basis, link)
    else:
        if kind == "kernel":
            normal = np.random.default_rng(seed).standard_normal(
                (x.shape[1], _FOURIER_FEATURE_COUNT // 2)
            )
            link, frequencies = "identity", (normal / np.sqrt(x.shape[1])).astype(np.float32)
        features, feature_groups = _build_features(kind, x, frequencies)
        features = np.column_stack([np.ones(len(x), dtype=np.float32), features])
        contrasts = _compute_contrasts(treatment_basis).T
        basis = np.column_stack(
            [features, *(features * contrast[:, None] for contrast in contrasts)]
        )
        groups = np.concatenate(
            [
                [UNPENALISED],
                feature_groups,
                *([UNPENALISED, *(feature_groups + 2)] for _ in contrasts),
            ]
        )
        basis[:, 0] = 0  # `fit_ridge` adds the intercept
    return BaseLearner(
        kind, (fit_ridge(basis, groups.astype(int), y, weights, link),), terms, frequencies
    )


def _limit_rows(max_cells: int, x: np.ndarray) -> slice:
    return slice(max(max_cells // max(x.shape[1], 4), _MIN_ROW_BUDGET))


def _compute_contrasts(treatment_basis: np.ndarray) -> np.ndarray:
    return (treatment_basis[:, 1:] - 1 / treatment_basis.shape[1]).astype(np.float32)


def _build_features(
    kind: BaseLearnerKind, x: np.ndarray, frequencies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The features of a ridge, and the penalty group of each."""
    if kind == "kernel":
        angles = x @ frequencies
        groups = np.repeat([1, 2], [x.shape[1], _FOURIER_FEATURE_COUNT])
        return np.column_stack([x, np.cos(angles), np.sin(angles)]), groups
    features = x[:, :0] if kind == "mean" else x
    return features, np.ones(features.shape[1], dtype=int)


def _append_treatment(x: np.ndarray, treatment_basis: np.ndarray) -> np.ndarray:
    treatment = treatment_basis if treatment_basis.shape[1] > 2 else treatment_basis[:, 1:]
    inputs = np.empty((len(x), x.shape[1] + treatment.shape[1]), dtype=np.float32, order="F")
    inputs[:, : x.shape[1]], inputs[:, x.shape[1] :] = x, treatment
    return inputs


def _build_term_features(
    terms: tuple[Term, ...], x: np.ndarray, treatment_basis: np.ndarray, link: Link
) -> tuple[np.ndarray, np.ndarray]:
    basis = compute_term_basis(terms, _append_treatment(x, treatment_basis))
    if link == "identity":
        return basis, np.full(len(terms), UNPENALISED)
    # Weak confounders that no term selected still belong in a propensity score.
    return np.column_stack([x, basis]), np.repeat([1, 2], [x.shape[1], len(terms)])
