"""Fixed and random effects of grouping columns with any number of levels, on sparse matrices."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

_MAX_ITERATIONS = 200
_TOLERANCE = 1e-5
_BACKFITTING_ROUNDS = 3
# Pseudo-counts of each arm that shrink a level's odds ratio toward 1.
_PRIOR_COUNTS = (0.15, 0.3, 0.6, 1.2, 2.5, 5.0, 12.0, 40.0, 1e9)


@dataclass(frozen=True, eq=False)
class Factors:
    """Grouping columns, and the folds over which their effects are cross-fitted.

    Attributes:
        codes: [factor, row] consecutive level codes.
        is_random: Per factor, whether its effects are shrunk toward zero.
        folds: Each row's fold. The rows of a small level are in different folds.
        weights: Sampling weights.
    """

    codes: np.ndarray
    is_random: tuple[bool, ...]
    folds: np.ndarray
    weights: np.ndarray

    @cached_property
    def level_counts(self) -> np.ndarray:
        return self.codes.max(axis=1, initial=0) + 1

    @cached_property
    def indicators(self) -> sparse.csr_array:
        offsets = self.level_counts.cumsum() - self.level_counts
        indices = (self.codes + offsets[:, None]).T.ravel()
        pointers = np.arange(0, len(indices) + 1, len(self.codes))
        shape = (self.codes.shape[1], self.level_counts.sum())
        return sparse.csr_array((np.ones(len(indices)), indices, pointers), shape=shape)

    def take(self, row_indices: np.ndarray) -> Factors:
        return replace(
            self,
            codes=self.codes[:, row_indices],
            folds=self.folds[row_indices],
            weights=self.weights[row_indices],
        )


def absorb_factors(factors: Factors, matrix: np.ndarray) -> np.ndarray:
    """The within transformation: each column of `matrix` less its fit on the level indicators."""
    penalties = np.zeros(factors.level_counts.sum())
    effects = _solve_effects(factors.indicators, factors.weights, penalties, matrix)
    return matrix - factors.indicators @ effects


def cross_fit_level_effects(factors: Factors, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predict each of `values` from the level effects of the other folds. NaN is not fitted.

    Returns:
        The predictions, and whether the other folds held every fixed level of the row.
    """
    observed = ~np.isnan(values)
    predictions, has_seen_levels = np.zeros(len(values)), np.zeros(len(values), dtype=bool)
    if not observed.any():
        return predictions, has_seen_levels | all(factors.is_random)
    weights = factors.weights * observed / factors.weights[observed].mean()
    mean = np.nan_to_num(values) @ weights / weights.sum()
    centred = np.nan_to_num(values - mean)
    penalties = [
        _estimate_variance_ratio(codes[observed], centred[observed]) if is_random else 0.0
        for codes, is_random in zip(factors.codes, factors.is_random, strict=True)
    ]
    level_penalties = np.repeat(penalties, factors.level_counts)
    is_fixed = ~np.repeat(factors.is_random, factors.level_counts)
    for fold in np.unique(factors.folds):
        test_mask = factors.folds == fold
        training_weights, test_indicators = weights * ~test_mask, factors.indicators[test_mask]
        effects = _solve_effects(
            factors.indicators, training_weights, level_penalties, centred[:, None]
        )
        predictions[test_mask] = mean + test_indicators @ effects[:, 0]
        is_unseen = is_fixed & (training_weights @ factors.indicators == 0)
        has_seen_levels[test_mask] = test_indicators @ (1.0 * is_unseen) == 0
    return predictions, has_seen_levels


def cross_fit_level_odds(
    factors: Factors, treated: np.ndarray, probability: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Update each row's `probability` of `treated` by its levels' odds ratios in the other folds.

    Returns:
        The updated probabilities, and for each factor its levels' log odds ratios on all rows.
    """
    log_odds = logit(probability.clip(1e-6, 1 - 1e-6))
    weights = factors.weights / factors.weights.mean()
    prior_counts = [
        _choose_prior_count(codes, factors.folds, treated, expit(log_odds), weights)
        for codes in factors.codes
    ]

    def fit_offsets(row_weights: np.ndarray) -> list[np.ndarray]:
        offsets = [np.zeros(count) for count in factors.level_counts]
        total = log_odds
        for _ in range(_BACKFITTING_ROUNDS if len(offsets) > 1 else 1):
            for index, codes in enumerate(factors.codes):
                total = total - offsets[index][codes]
                terms = _compute_odds_ratio_terms(treated, expit(total), row_weights)
                numerator, denominator = (
                    np.bincount(codes, term) + prior_counts[index] for term in terms
                )
                offsets[index] = np.log(numerator / denominator)
                total = total + offsets[index][codes]
        return offsets

    updated = log_odds.copy()
    for fold in np.unique(factors.folds):
        test_mask = factors.folds == fold
        for codes, offsets in zip(factors.codes, fit_offsets(weights * ~test_mask), strict=True):
            updated[test_mask] += offsets[codes[test_mask]]
    return expit(updated), fit_offsets(weights)


def _compute_odds_ratio_terms(
    treated: np.ndarray, probability: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The terms of the numerator and the denominator of the Mantel-Haenszel odds ratio."""
    return weights * treated * (1 - probability), weights * (1 - treated) * probability


def _choose_prior_count(
    codes: np.ndarray,
    folds: np.ndarray,
    treated: np.ndarray,
    probability: np.ndarray,
    weights: np.ndarray,
) -> float:
    """The shrinkage with the lowest out-of-fold log loss."""
    cells = codes * (folds.max() + 1) + folds
    numerator, denominator = (
        np.bincount(codes, term)[codes] - np.bincount(cells, term)[cells]
        for term in _compute_odds_ratio_terms(treated, probability, weights)
    )

    def compute_loss(prior_count: float) -> float:
        odds = (
            (numerator + prior_count)
            / (denominator + prior_count)
            * probability
            / (1 - probability)
        )
        return float(weights @ (np.log1p(odds) - treated * np.log(odds)))

    return min(_PRIOR_COUNTS, key=compute_loss)


def _estimate_variance_ratio(codes: np.ndarray, centred: np.ndarray) -> float:
    """The variance within levels over that between them: a random effect's ridge penalty."""
    sizes = np.bincount(codes)
    means, is_seen = np.bincount(codes, centred) / sizes.clip(min=1), sizes > 0
    if len(codes) <= is_seen.sum():
        return 1e12
    within = np.sum((centred - means[codes]) ** 2) / (len(codes) - is_seen.sum())
    between = np.mean(means[is_seen] ** 2 - within / sizes[is_seen])
    return float(within / between) if between > 0 else 1e12


def _solve_effects(
    indicators: sparse.csr_array, weights: np.ndarray, penalties: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Weighted ridge coefficients for every column of `targets`, by conjugate gradients.

    The preconditioner is each level's total weight, so one factor takes one iteration.
    """
    diagonal = (weights @ indicators + penalties)[:, None]
    inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
    residual = indicators.T @ (weights[:, None] * targets)
    if indicators.nnz == indicators.shape[0]:
        return inverse * residual
    effects, direction = np.zeros_like(residual), inverse * residual
    norm = initial_norm = (residual * direction).sum(axis=0)
    for _ in range(_MAX_ITERATIONS):
        is_active = norm > _TOLERANCE**2 * initial_norm
        if not is_active.any():
            break
        product = indicators.T @ (weights[:, None] * (indicators @ direction))
        product += penalties[:, None] * direction
        step = is_active * norm / np.maximum((direction * product).sum(axis=0), 1e-300)
        effects += step * direction
        residual -= step * product
        previous_norm, norm = norm, (inverse * residual**2).sum(axis=0)
        direction = inverse * residual + norm / np.maximum(previous_norm, 1e-300) * direction
    return effects
