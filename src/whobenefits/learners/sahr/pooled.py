"""The pooled ridge on all rows: the linear reference, and the scale of every penalty.

Each arm has a coefficient on each feature. A feature's coefficients are `loadings[feature] @ beta`,
and it is beta that is penalised. The loadings of the covariates, and those of the Nyström features,
are learned from the marginal likelihood. They set each group's prior variance in each arm and its
correlation between arms, so that a constant effect is estimated without the noise of separate fits.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

_ITERATION_COUNT = 6
_DAMPING = 0.05  # in degrees of freedom
_INTERCEPT_PENALTY = 1e-8
_MIN_NOISE_VARIANCE = 1e-6  # relative to the outcome's variance
_MIN_INTERCEPT_VARIANCE = 0.01  # relative to the noise variance


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Training rows. `treatment_basis` is [row, arm], one-hot or continuous, as in `Task`."""

    treatment_basis: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def take(self, row_indices: np.ndarray) -> TrainingData:
        return TrainingData(
            self.treatment_basis[row_indices], self.y[row_indices], self.weights[row_indices]
        )


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """The weighted sums that determine a ridge. Those of disjoint rows can be added."""

    gram: np.ndarray  # by arm, feature, arm and feature
    moment: np.ndarray  # by arm and feature
    sum_of_squares: float
    total_weight: float

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return SufficientStatistics(
            self.gram + other.gram,
            self.moment + other.moment,
            self.sum_of_squares + other.sum_of_squares,
            self.total_weight + other.total_weight,
        )

    def apply_loadings(self, loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Z'Z and Z'y, for the Z of `build_regressors`."""
        size = self.moment.size
        left_product = _multiply_by_loadings(loadings, self.gram.reshape(size, size))
        gram = _multiply_by_loadings(loadings, left_product.T)
        return gram, _multiply_by_loadings(loadings, self.moment.reshape(size, 1))[:, 0]


@dataclass(frozen=True, eq=False)
class PooledRidge:
    loadings: np.ndarray  # by feature, arm and column of beta
    theta: np.ndarray
    inverse: np.ndarray  # of the penalised Gram matrix
    log_marginal_likelihood: float  # up to a constant


def compute_sufficient_statistics(features: np.ndarray, data: TrainingData) -> SufficientStatistics:
    arm_count, feature_count = data.treatment_basis.shape[1], features.shape[1]
    gram = np.zeros((arm_count, feature_count, arm_count, feature_count))
    for arm in range(arm_count):
        row_indices = np.flatnonzero(data.treatment_basis[:, arm])
        arm_features, treatment_basis, weights = (
            features[row_indices],
            data.treatment_basis[row_indices],
            data.weights[row_indices],
        )
        scaled = arm_features * (np.sqrt(weights) * treatment_basis[:, arm])[:, None]
        gram[arm, :, arm] = scaled.T @ scaled
        for other_arm in np.flatnonzero(treatment_basis[:, :arm].any(axis=0)):
            pair_weights = weights * treatment_basis[:, arm] * treatment_basis[:, other_arm]
            gram[arm, :, other_arm] = gram[other_arm, :, arm] = arm_features.T @ (
                arm_features * pair_weights[:, None]
            )
    weighted = data.weights * data.y
    moment = (data.treatment_basis.T * weighted) @ features
    return SufficientStatistics(gram, moment, float(weighted @ data.y), float(data.weights.sum()))


def build_regressors(
    features: np.ndarray, treatment_basis: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    """Z, whose product with beta is the fitted outcome."""
    by_arm = loadings.transpose(1, 2, 0).reshape(treatment_basis.shape[1], -1)
    return (treatment_basis @ by_arm) * np.tile(features, treatment_basis.shape[1])


def compute_arm_coefficients(beta: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    return np.einsum("jab,bj->aj", loadings, beta.reshape(-1, len(loadings)))


def get_intercept_mask(loadings: np.ndarray) -> np.ndarray:
    """Which entries of beta are the arms' intercepts."""
    return np.arange(loadings[:, 0].size) % len(loadings) == 0


def fit_pooled(statistics: SufficientStatistics, groups: tuple[slice, ...]) -> PooledRidge:
    """Alternate between the ridge and MacKay's update of the loadings."""
    arm_count, feature_count = statistics.moment.shape
    mean_squares = np.einsum("ajaj->j", statistics.gram) / statistics.gram[:, 0, :, 0].trace()
    groups = tuple(group for group in groups if mean_squares[group].sum() > 1e-12)
    loadings = np.zeros((feature_count, arm_count, arm_count))
    loadings[0] = identity = np.eye(arm_count)
    for group in groups:
        loadings[group] = compute_matrix_power(
            (0.8 + 0.2 * identity) / mean_squares[group].sum(), 0.5
        )
    for _ in range(_ITERATION_COUNT):
        pooled, noise_variance = _solve_ridge(statistics, loadings)
        beta = pooled.theta.reshape(arm_count, feature_count)
        inverse = pooled.inverse.reshape(statistics.gram.shape)
        for group in groups:
            group_beta = beta[:, group]
            degrees_of_freedom = group_beta.shape[1] * identity - np.einsum(
                "ajbj->ab", inverse[:, group, :, group]
            )
            inverse_root_dof = compute_matrix_power(degrees_of_freedom + _DAMPING * identity, -0.5)
            root_covariance = compute_matrix_power(
                group_beta @ group_beta.T / noise_variance + _DAMPING * identity, 0.5
            )
            loadings[group] = loadings[group] @ inverse_root_dof @ root_covariance
    # The prior variance of component intercepts is the variance that the features explain.
    covariance = np.einsum("j,jab,jcb->ac", mean_squares[1:], loadings[1:], loadings[1:])
    loadings[0] = compute_matrix_power(covariance + _MIN_INTERCEPT_VARIANCE * identity, 0.5)
    return _solve_ridge(statistics, loadings)[0]


def compute_leave_one_out_thetas(pooled: PooledRidge, z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each row, theta as it would be without that row. `z` and `y` carry root weights."""
    influence = z @ pooled.inverse
    one_minus_leverage = np.maximum(1 - np.einsum("ij,ij->i", influence, z), 1e-6)
    return pooled.theta - influence * ((y - z @ pooled.theta) / one_minus_leverage)[:, None]


def _solve_ridge(
    statistics: SufficientStatistics, loadings: np.ndarray
) -> tuple[PooledRidge, float]:
    gram, moment = statistics.apply_loadings(loadings)
    # Relative to the intercepts' own size, so that it stays negligible whatever their loadings.
    penalties = np.where(get_intercept_mask(loadings), _INTERCEPT_PENALTY * gram.diagonal(), 1.0)
    factor = np.linalg.cholesky(gram + np.diag(penalties))
    lower = lapack.dpotri(factor, lower=True)[0]
    inverse = lower + np.tril(lower, -1).T
    theta = inverse @ moment
    residual_degrees_of_freedom = max(statistics.total_weight - len(statistics.moment), 1.0)
    noise_variance = max(
        float(statistics.sum_of_squares - theta @ moment) / residual_degrees_of_freedom,
        _MIN_NOISE_VARIANCE,
    )
    log_determinant = np.log(factor.diagonal()).sum() - np.linalg.slogdet(loadings[0])[1]
    log_likelihood = -residual_degrees_of_freedom / 2 * np.log(noise_variance) - log_determinant
    return PooledRidge(loadings, theta, inverse, float(log_likelihood)), noise_variance


def _multiply_by_loadings(loadings: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    by_feature = matrix.reshape(-1, len(loadings), matrix.shape[1]).swapaxes(0, 1)
    return (loadings.swapaxes(1, 2) @ by_feature).swapaxes(0, 1).reshape(matrix.shape)


def compute_matrix_power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric)
    return eigenvectors * np.maximum(eigenvalues, 1e-12) ** exponent @ eigenvectors.T
