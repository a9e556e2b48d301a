"""The paper's ridge for one component, and its exact leave-one-out errors."""

import numpy as np


def solve_holistic_ridge(
    gram: np.ndarray, moment: np.ndarray, theta: np.ndarray, alpha1: float, alpha2: float
) -> np.ndarray:
    """The minimiser of |y - Z b|^2 + alpha1 |b|^2 + alpha2 |b - theta|^2, from Z'Z and Z'y."""
    return np.linalg.solve(gram + (alpha1 + alpha2) * np.eye(len(gram)), moment + alpha2 * theta)


def compute_leave_one_out_errors(
    z: np.ndarray, y: np.ndarray, thetas: np.ndarray, alphas: np.ndarray
) -> np.ndarray:
    """Each row's leave-one-out error, for each (alpha1, alpha2) in the rows of `alphas`.

    `thetas[i]` is a reference fitted without row i. Otherwise the largest alpha2 would always have
    the lowest error.
    """
    if len(z) < z.shape[1]:
        eigenvalues, eigenvectors = np.linalg.eigh(z @ z.T)
        rotated, axes = eigenvectors, z.T @ eigenvectors
        shrinkage = 1 / (np.maximum(eigenvalues, 0)[:, None] + alphas.sum(axis=1))
        smoother = eigenvalues[:, None] * shrinkage
    else:
        eigenvalues, axes = np.linalg.eigh(z.T @ z)
        rotated = z @ axes
        smoother = shrinkage = 1 / (np.maximum(eigenvalues, 0)[:, None] + alphas.sum(axis=1))
    data_fit = (rotated * (y @ rotated)) @ smoother
    reference_fit = (rotated * (thetas @ axes)) @ shrinkage * alphas[:, 1]
    return (y[:, None] - data_fit - reference_fit) / np.maximum(1 - rotated**2 @ smoother, 1e-9)
