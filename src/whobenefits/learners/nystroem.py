"""Nyström features: a low-rank feature map whose inner products approximate a Gaussian kernel."""

from dataclasses import dataclass

import numpy as np

# Landmarks are saved with a model, so none may equal an individual row.
_MIN_ROWS_PER_LANDMARK = 5
_LLOYD_ITERATIONS = 4
_MIN_EIGENVALUE = 1e-9  # relative to the largest


@dataclass(frozen=True, eq=False)
class Nystroem:
    """Features of the kernel exp(-|a - b|^2 / (2 width^2))."""

    landmarks: np.ndarray
    width: float
    whitening: np.ndarray

    def compute_similarities(self, x: np.ndarray) -> np.ndarray:
        return _compute_kernel(x, self.landmarks, self.width)

    def compute_features(self, x: np.ndarray) -> np.ndarray:
        return self.compute_similarities(x) @ self.whitening


def fit_nystroem(landmarks: np.ndarray, width: float) -> Nystroem:
    """One feature per landmark, less those that are linearly dependent."""
    eigenvalues, eigenvectors = np.linalg.eigh(_compute_kernel(landmarks, landmarks, width))
    kept_indices = np.flatnonzero(eigenvalues > _MIN_EIGENVALUE * eigenvalues[-1])[::-1]
    return Nystroem(
        landmarks, width, eigenvectors[:, kept_indices] / np.sqrt(eigenvalues[kept_indices])
    )


def choose_landmarks(x: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Centres of k-means clusters. An undersized cluster also averages its nearest rows."""
    min_size = min(_MIN_ROWS_PER_LANDMARK, len(x))
    centres = sample_kmeans_plus_plus(x, max(1, min(max_count, len(x) // 3)), rng)
    for _ in range(_LLOYD_ITERATIONS):
        distances = compute_squared_distances(x, centres)
        membership = distances.argmin(axis=1) == np.arange(len(centres))[:, None]
        for cluster in np.flatnonzero(membership.sum(axis=1) < min_size):
            membership[cluster, np.argpartition(distances[:, cluster], min_size - 1)[:min_size]] = (
                True
            )
        centres = membership @ x / membership.sum(axis=1, keepdims=True)
    return centres


def sample_kmeans_plus_plus(x: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `max_count` distinct rows, drawn by squared distance from those already drawn."""
    squared_norms = np.einsum("ij,ij->i", x, x)
    chosen_indices: list[int] = []
    min_distances = np.ones(len(x))
    for draw in rng.random(max_count):
        cumulative = min_distances.cumsum()
        if cumulative[-1] <= 1e-9 * squared_norms.sum():
            break
        row_index = int(cumulative.searchsorted(draw * cumulative[-1]))
        distances = np.maximum(squared_norms + squared_norms[row_index] - 2 * (x @ x[row_index]), 0)
        min_distances = np.minimum(min_distances, distances) if chosen_indices else distances
        chosen_indices.append(row_index)
    return x[chosen_indices]


def compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distances = a @ (-2 * b.T)
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return distances


def _compute_kernel(a: np.ndarray, b: np.ndarray, width: float) -> np.ndarray:
    exponent = compute_squared_distances(a, b)
    exponent *= -0.5 / width**2
    return np.exp(exponent, out=exponent)
