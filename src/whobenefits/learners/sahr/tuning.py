"""Choosing the mixture and the penalties from observed outcomes."""

from itertools import product

import numpy as np

from whobenefits.learners.sahr.holistic import compute_leave_one_out_errors
from whobenefits.learners.sahr.mixture import (
    Mixture,
    compute_principal_axes,
    fit_mixture,
    prune_components,
)
from whobenefits.learners.sahr.pooled import TrainingData
from whobenefits.learners.sahr.settings import SahrSettings

MIN_ROWS_PER_ARM = 5  # rows in a component
_COMPONENT_COUNT_GRID = (2, 3, 5)
_ALPHA1_GRID = (0.0, 0.1, 1.0)
_ALPHA2_GRID = (1e6, 1e3, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.01)


def fit_candidate_mixtures(
    kernel_features: np.ndarray,
    data: TrainingData,
    settings: SahrSettings,
    rng: np.random.Generator,
) -> list[Mixture]:
    """One mixture for each candidate K, the smallest first, with every arm in each component."""
    axes, arm_codes = compute_principal_axes(kernel_features), data.treatment_basis.argmax(axis=1)
    mixtures_by_size = {}
    for component_count in (
        _COMPONENT_COUNT_GRID if settings.n_components is None else (settings.n_components,)
    ):
        mixture = fit_mixture(kernel_features, axes, data.weights, component_count, rng)
        mixture = prune_components(mixture, kernel_features, arm_codes, MIN_ROWS_PER_ARM)
        mixtures_by_size[len(mixture.weights)] = mixture
    # The largest alpha2 already reproduces the fit with one component.
    return [
        mixtures_by_size[size]
        for size in sorted(mixtures_by_size)
        if size > 1 or len(mixtures_by_size) == 1
    ]


def tune_components(
    z: np.ndarray,
    y: np.ndarray,
    thetas: np.ndarray,
    labellings: list[np.ndarray],
    settings: SahrSettings,
) -> tuple[int, float, float]:
    """The index of the best labelling, with its alpha1 and alpha2, by leave-one-out loss.

    A candidate must beat the simplest one by more than a standard error of the difference.
    """
    pairs = product(
        _ALPHA1_GRID if settings.alpha1 is None else (settings.alpha1,),
        _ALPHA2_GRID if settings.alpha2 is None else (settings.alpha2,),
    )
    alphas = np.array([pair for pair in pairs if any(pair)], dtype=float)
    losses = np.empty((len(y), len(labellings), len(alphas)))
    for labelling_index, labels in enumerate(labellings):
        for component_mask in labels == np.unique(labels)[:, None]:
            errors = compute_leave_one_out_errors(
                z[component_mask], y[component_mask], thetas[component_mask], alphas
            )
            losses[component_mask, labelling_index] = errors**2
    excess_losses = losses - losses[:, :1, :1]
    upper_bounds = excess_losses.mean(axis=0) + excess_losses.std(axis=0) / np.sqrt(len(y))
    best_index, alpha_index = divmod(int(upper_bounds.argmin()), len(alphas))
    return best_index, float(alphas[alpha_index, 0]), float(alphas[alpha_index, 1])
