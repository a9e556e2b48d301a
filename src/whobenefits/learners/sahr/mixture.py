"""A Gaussian mixture on the leading principal components of the kernel features."""

from dataclasses import dataclass, replace

import numpy as np

from whobenefits.learners.nystroem import compute_squared_distances, sample_kmeans_plus_plus

_PRINCIPAL_COMPONENT_COUNT = 8
_MAX_ITERATIONS = 40
_CONVERGENCE_TOLERANCE = 2e-3  # in log likelihood per row
# Relative to the mean variance. Without it, components collapse onto the values of binary columns.
_VARIANCE_FLOOR = 0.02


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components with diagonal covariances, in the coordinates `features @ axes`."""

    axes: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray

    def predict_labels(self, features: np.ndarray) -> np.ndarray:
        return self.compute_log_densities(features @ self.axes).argmax(axis=0)

    def compute_log_densities(self, points: np.ndarray) -> np.ndarray:
        """[component, point]: joint log densities, up to a constant."""
        scaled = self.means / self.variances
        offsets = (
            np.log(self.weights) - (np.log(self.variances) + self.means * scaled).sum(axis=1) / 2
        )
        return scaled @ points.T - (0.5 / self.variances) @ (points**2).T + offsets[:, None]

    def take(self, component_indices: np.ndarray) -> Mixture:
        weights = self.weights[component_indices]
        return replace(
            self,
            means=self.means[component_indices],
            variances=self.variances[component_indices],
            weights=weights / weights.sum(),
        )


def compute_principal_axes(centred: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :_PRINCIPAL_COMPONENT_COUNT].copy()


def fit_mixture(
    features: np.ndarray,
    axes: np.ndarray,
    weights: np.ndarray,
    component_count: int,
    rng: np.random.Generator,
) -> Mixture:
    """Expectation-maximisation from a k-means++ start. The largest component comes first."""
    points = features @ axes
    squares = points**2
    variance_floor = _VARIANCE_FLOOR * squares.mean() + 1e-12
    initial_means = sample_kmeans_plus_plus(points, component_count, rng)
    responsibilities = np.eye(len(initial_means))[
        :, compute_squared_distances(points, initial_means).argmin(axis=1)
    ]
    previous_log_likelihood = -np.inf
    for _ in range(_MAX_ITERATIONS):
        mass = responsibilities * weights
        sizes = mass.sum(axis=1, keepdims=True) + 1e-12
        means = mass @ points / sizes
        variances = np.maximum(mass @ squares / sizes - means**2, 0) + variance_floor
        mixture = Mixture(axes, means, variances, sizes[:, 0] / sizes.sum())
        log_densities = mixture.compute_log_densities(points)
        max_log_density = log_densities.max(axis=0)
        responsibilities = np.exp(log_densities - max_log_density)
        total = responsibilities.sum(axis=0)
        responsibilities /= total
        log_likelihood = float(np.average(max_log_density + np.log(total), weights=weights))
        if log_likelihood - previous_log_likelihood < _CONVERGENCE_TOLERANCE:
            break
        previous_log_likelihood = log_likelihood
    return mixture.take(np.argsort(-mixture.weights, kind="stable"))


def prune_components(
    mixture: Mixture, features: np.ndarray, arm_codes: np.ndarray, min_rows_per_arm: int
) -> Mixture:
    """Remove components until each has `min_rows_per_arm` rows of every arm, or one is left."""
    indicators = np.eye(arm_codes.max() + 1)[arm_codes]
    while len(mixture.weights) > 1:
        component_indices = np.arange(len(mixture.weights))
        min_arm_counts = (
            (mixture.predict_labels(features) == component_indices[:, None]) @ indicators
        ).min(axis=1)
        if min_arm_counts.min() >= min_rows_per_arm:
            break
        mixture = mixture.take(np.delete(component_indices, min_arm_counts.argmin()))
    return mixture
