"""Tuning the kernel's metric and width.

With an isotropic kernel on many covariates, a hundred landmarks fit little more than a linear
function. So the covariates are transformed ("stretched") by the square root of the previous fit's
mean gradient outer product, and the model is refitted. The marginal likelihood selects the fit.
"""

from dataclasses import dataclass

import numpy as np

from whobenefits.learners.nystroem import choose_landmarks, fit_nystroem
from whobenefits.learners.sahr.model import SahrBasis
from whobenefits.learners.sahr.pooled import (
    PooledRidge,
    TrainingData,
    compute_arm_coefficients,
    compute_matrix_power,
    compute_sufficient_statistics,
    fit_pooled,
)
from whobenefits.learners.sahr.settings import SahrSettings

_INITIAL_WIDTH = 1.0
_ALTERNATIVE_WIDTHS = (0.5, 2.0)
_MAX_LANDMARK_ROWS = 4000
# A stretch is fitted and evaluated on the same outcomes, so its log likelihood is penalised by this
# much per covariate: less for rescaling the covariates than for also rotating them.
_RESCALING_COST = 0.5
_ROTATING_COST = 2.0
_MIN_STRETCH = 1e-3  # relative to the mean, so that no direction is dropped permanently
# Effects are small relative to the mean outcome, whose gradients would otherwise dominate.
_EFFECT_GRADIENT_WEIGHT = 9.0
_RESIDUAL_SCORE_WEIGHT = 10.0
_NULL_SCORE_THRESHOLD = 4.0  # for each arm, on the scale of a chi-squared statistic


@dataclass(frozen=True, eq=False)
class _KernelFit:
    basis: SahrBasis
    pooled: PooledRidge


def tune_kernel(
    x: np.ndarray, data: TrainingData, settings: SahrSettings, rng: np.random.Generator
) -> tuple[SahrBasis, PooledRidge]:
    """Return the best basis and its pooled ridge. The rows must be shuffled."""

    def fit_kernel(stretch: np.ndarray, landmarks: np.ndarray, width: float) -> _KernelFit:
        nystroem = fit_nystroem(landmarks, width)
        centre = nystroem.compute_similarities(x[:_MAX_LANDMARK_ROWS] @ stretch).mean(axis=0)
        basis = SahrBasis(stretch, nystroem, centre @ nystroem.whitening)
        statistics = compute_sufficient_statistics(basis.compute_features(x), data)
        return _KernelFit(basis, fit_pooled(statistics, basis.groups))

    def fit_stretched_kernel(stretch: np.ndarray) -> _KernelFit:
        stretch = stretch / (np.linalg.norm(x @ stretch) / np.sqrt(len(x)) or 1.0)
        landmarks = choose_landmarks(x[:_MAX_LANDMARK_ROWS] @ stretch, settings.n_features, rng)
        return fit_kernel(stretch, landmarks, float(settings.kernel_width or _INITIAL_WIDTH))

    covariate_count = x.shape[1]
    best = latest = fit_stretched_kernel(np.eye(covariate_count))
    if settings.stretch_kernel and covariate_count > 1:
        best_score = best.pooled.log_marginal_likelihood
        for rotate in (False, False, True):
            outer_product = _compute_gradient_outer_product(x, data, latest)
            latest = fit_stretched_kernel(
                compute_matrix_power(
                    outer_product if rotate else np.diag(outer_product.diagonal()), 0.5
                )
            )
            cost = covariate_count * (_ROTATING_COST if rotate else _RESCALING_COST)
            if latest.pooled.log_marginal_likelihood - cost > best_score:
                best, best_score = latest, latest.pooled.log_marginal_likelihood - cost
    if settings.kernel_width is None:
        alternatives = [
            fit_kernel(best.basis.stretch, best.basis.nystroem.landmarks, width)
            for width in _ALTERNATIVE_WIDTHS
        ]
        best = max(
            [best, *alternatives], key=lambda candidate: candidate.pooled.log_marginal_likelihood
        )
    return best.basis, best.pooled


def compute_marginal_scores(
    columns: np.ndarray, data: TrainingData, residual: np.ndarray
) -> np.ndarray:
    """The sum of squares of `residual` that each column explains alone, with a slope per arm."""
    scores = np.zeros(columns.shape[1])
    for basis_column in data.treatment_basis.T:
        weights = data.weights * basis_column**2
        centred = columns - weights @ columns / weights.sum()
        cross_products = (data.weights * basis_column * residual) @ centred
        scores += cross_products**2 / (weights @ centred**2 + 1e-3)
    return scores


def _compute_gradient_outer_product(
    x: np.ndarray, data: TrainingData, fit: _KernelFit
) -> np.ndarray:
    """The mean outer product of the gradients of the arms' mean outcome, and of the effects."""
    basis, nystroem = fit.basis, fit.basis.nystroem
    points = x @ basis.stretch
    similarities = nystroem.compute_similarities(points)
    linear_slice, kernel_slice = basis.groups

    def evaluate_with_gradients(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kernel_terms = similarities * (nystroem.whitening @ coefficients[kernel_slice])
        kernel_values = kernel_terms.sum(axis=1)
        kernel_gradients = (
            kernel_terms @ nystroem.landmarks - kernel_values[:, None] * points
        ) / nystroem.width**2
        gradients = coefficients[linear_slice] + kernel_gradients @ basis.stretch.T
        intercept = coefficients[0] - basis.centre @ coefficients[kernel_slice]
        values = intercept + x @ coefficients[linear_slice] + kernel_values
        return values, gradients.T @ gradients / len(x)

    coefficients_by_arm = compute_arm_coefficients(fit.pooled.theta, fit.pooled.loadings)
    shared = coefficients_by_arm.mean(axis=0)
    fitted, outer_product = evaluate_with_gradients(shared)
    for basis_column, coefficients in zip(data.treatment_basis.T, coefficients_by_arm, strict=True):
        deviation, arm_outer_product = evaluate_with_gradients(coefficients - shared)
        fitted += basis_column * deviation
        outer_product += _EFFECT_GRADIENT_WEIGHT * arm_outer_product / len(coefficients_by_arm)
    # A nonlinearity that the fit missed has no gradient, but shows in the residuals.
    residual = data.y - fitted
    threshold = (
        _NULL_SCORE_THRESHOLD
        * len(coefficients_by_arm)
        * np.average(residual**2, weights=data.weights)
    )
    excess_scores = np.maximum(compute_marginal_scores(np.abs(x), data, residual) - threshold, 0)
    outer_product += np.diag(_RESIDUAL_SCORE_WEIGHT * excess_scores / data.weights.sum())
    return (
        outer_product + np.eye(len(outer_product)) * _MIN_STRETCH * outer_product.diagonal().mean()
    )
