"""Fitting SAHR: tune on a bounded sample, then solve from sufficient statistics of all rows."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.learners.encoder import FeatureEncoder, fit_encoder
from whobenefits.learners.sahr.holistic import solve_holistic_ridge
from whobenefits.learners.sahr.intercepts import compute_intercept_shifts
from whobenefits.learners.sahr.kernel import compute_marginal_scores, tune_kernel
from whobenefits.learners.sahr.mixture import Mixture
from whobenefits.learners.sahr.model import SahrBasis, SahrModel, iterate_blocks
from whobenefits.learners.sahr.network import fit_network_means, require_numpyro
from whobenefits.learners.sahr.pooled import (
    PooledRidge,
    SufficientStatistics,
    TrainingData,
    build_regressors,
    compute_arm_coefficients,
    compute_leave_one_out_thetas,
    compute_sufficient_statistics,
    fit_pooled,
    get_intercept_mask,
)
from whobenefits.learners.sahr.settings import SahrSettings
from whobenefits.learners.sahr.tuning import fit_candidate_mixtures, tune_components
from whobenefits.notices import InputError

MAX_TUNING_ROWS = 8000
_MIN_TUNING_ROWS_PER_ARM = 500
MAX_COLUMNS = 100
_PROJECTION_PENALTY = 0.01
_DEFAULT_SETTINGS = SahrSettings()


def fit_sahr(
    covariates: Table,
    treatment: np.ndarray,
    outcome: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    has_continuous_basis: bool = False,
    settings: SahrSettings = _DEFAULT_SETTINGS,
    seed: int = 0,
) -> SahrModel:
    """Fit SAHR.

    Args:
        covariates: The predictors.
        treatment: Arm codes from 0 (the control) up, or real values if `has_continuous_basis`.
        outcome: The target. Rows where it is NaN are not trained on.
        weights: Sampling weights. Rows of weight zero are not trained on.
        has_continuous_basis: Whether the outcome is modelled as linear in `treatment`.
        settings: The hyperparameters.
        seed: The random seed.
    """
    if settings.reference == "bayes":
        require_numpyro()
    weights = np.ones(len(outcome)) if weights is None else weights
    row_mask = ~np.isnan(outcome) & (weights > 0)
    treatment_basis, prediction_basis = (
        _build_continuous_basis(treatment[row_mask])
        if has_continuous_basis
        else _build_one_hot_basis(treatment, row_mask)
    )
    if not row_mask.all():
        covariates = covariates.take(row_mask)
        outcome, weights = outcome[row_mask], weights[row_mask]
    is_binary = not has_continuous_basis and bool(((outcome == 0) | (outcome == 1)).all())
    centre, scale = (0.0, 1.0) if is_binary else (outcome.mean(), outcome.std() or 1.0)
    # Weights sum to the effective sample size, which sets the relative strength of the penalties.
    weights = weights / weights.max()
    data = TrainingData(
        treatment_basis, (outcome - centre) / scale, weights * weights.sum() / (weights @ weights)
    )

    rng = np.random.default_rng(seed)
    sample_indices = _sample_tuning_rows(treatment_basis.argmax(axis=1), rng)
    sample = data.take(sample_indices)
    encoder, x = _screen_features(fit_encoder(covariates), covariates.take(sample_indices), sample)
    basis, pooled = tune_kernel(x, sample, settings, rng)
    features = basis.compute_features(x)
    network = (
        fit_network_means(x, sample, is_binary, rng) if settings.reference == "bayes" else None
    )
    mixture, alpha1, alpha2 = _tune_mixture_and_penalties(
        basis, features, sample, pooled, network, settings, rng
    )

    statistics = _accumulate_component_statistics(covariates, data, encoder, basis, mixture)
    if len(sample_indices) < covariates.row_count:
        pooled = fit_pooled(reduce(add, statistics), basis.groups)
    theta = (
        _project_network_means(network[1], features, pooled).mean(axis=0)
        if network
        else pooled.theta
    )
    intercepts = theta * get_intercept_mask(pooled.loadings)
    coefficients = np.empty((len(statistics), *statistics[0].moment.shape))
    for component, component_statistics in enumerate(statistics):
        gram, moment = component_statistics.apply_loadings(pooled.loadings)
        beta = solve_holistic_ridge(
            gram, moment - gram @ intercepts, theta - intercepts, alpha1, alpha2
        )
        coefficients[component] = compute_arm_coefficients(intercepts + beta, pooled.loadings)
    coefficients[:, :, 0] += compute_intercept_shifts(statistics, coefficients, basis.groups)
    unscaled_coefficients = scale * prediction_basis @ coefficients
    unscaled_coefficients[:, :, 0] += centre
    tuned_settings = replace(
        settings,
        n_components=len(statistics),
        alpha1=alpha1,
        alpha2=alpha2,
        kernel_width=basis.nystroem.width,
    )
    return SahrModel(encoder, basis, mixture, unscaled_coefficients, is_binary, tuned_settings)


def _build_one_hot_basis(codes: np.ndarray, row_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The treatment basis of the rows in `row_mask`, and the basis vectors to predict at."""
    codes = codes.astype(np.intp)
    counts = np.bincount(codes[row_mask], minlength=max(codes.max(initial=0) + 1, 2))
    if not counts.all():
        raise InputError(
            f"SAHR has no training row with an outcome in arm {counts.argmin()} (0 is the "
            "control). Add rows of that arm, or leave it out."
        )
    identity = np.eye(len(counts))
    return identity[codes[row_mask]], identity


def _build_continuous_basis(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The treatment basis of `values`, and the basis vectors of the values 0 and 1.

    The unit vectors are one standard deviation either side of the mean, so the fit is invariant to
    the scale of `values`.
    """
    if len(values) == 0 or values.min() == values.max():
        raise InputError(
            "The continuous treatment does not vary among the rows with an outcome, so it has no "
            "slope. Use a table with at least two distinct treatment values."
        )
    upper = 0.5 + (np.append(values, [0.0, 1.0]) - values.mean()) / (2 * values.std())
    treatment_basis = np.column_stack([1 - upper, upper])
    return treatment_basis[:-2], treatment_basis[-2:]


def _sample_tuning_rows(arm_codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffled indices of a bounded sample, extended so that rare arms are represented."""
    order = rng.permutation(len(arm_codes))
    sample_mask = np.arange(len(arm_codes)) < MAX_TUNING_ROWS
    for arm in range(arm_codes.max() + 1):
        sample_mask[np.flatnonzero(arm_codes[order] == arm)[:_MIN_TUNING_ROWS_PER_ARM]] = True
    return order[sample_mask]


def _screen_features(
    encoder: FeatureEncoder, covariates: Table, data: TrainingData
) -> tuple[FeatureEncoder, np.ndarray]:
    """The encoder and its matrix, limited to the MAX_COLUMNS most correlated with the outcome."""
    x = encoder.encode(covariates).astype(float)
    if x.shape[1] <= MAX_COLUMNS:
        return encoder, x
    residual = data.y - data.treatment_basis @ np.linalg.lstsq(data.treatment_basis, data.y)[0]
    scores = np.maximum(
        *(compute_marginal_scores(transformed, data, residual) for transformed in (x, np.abs(x)))
    )
    kept_indices = np.sort(np.argsort(-scores, kind="stable")[:MAX_COLUMNS])
    features = tuple(encoder.features[index] for index in kept_indices)
    return FeatureEncoder(features), x[:, kept_indices]


def _tune_mixture_and_penalties(
    basis: SahrBasis,
    features: np.ndarray,
    sample: TrainingData,
    pooled: PooledRidge,
    network: tuple[np.ndarray, np.ndarray] | None,
    settings: SahrSettings,
    rng: np.random.Generator,
) -> tuple[Mixture, float, float]:
    """The mixture, alpha1 and alpha2."""
    root_weights, kernel_features = np.sqrt(sample.weights), basis.get_kernel_features(features)
    z = build_regressors(features, sample.treatment_basis * root_weights[:, None], pooled.loadings)
    y = sample.y * root_weights
    if network:
        folds, means = network
        fold_thetas = _project_network_means(means, features, pooled)
        theta, thetas = fold_thetas.mean(axis=0), fold_thetas[folds]
    else:
        theta, thetas = pooled.theta, compute_leave_one_out_thetas(pooled, z, y)
    # The reference's intercepts are subtracted, so that alpha1 does not shrink the average effect.
    intercepts = theta * get_intercept_mask(pooled.loadings)
    mixtures = fit_candidate_mixtures(kernel_features, sample, settings, rng)
    labellings = [mixture.predict_labels(kernel_features) for mixture in mixtures]
    best_index, alpha1, alpha2 = tune_components(
        z, y - z @ intercepts, thetas - intercepts, labellings, settings
    )
    return mixtures[best_index], alpha1, alpha2


def _project_network_means(
    means: np.ndarray, features: np.ndarray, pooled: PooledRidge
) -> np.ndarray:
    """For each network, the theta that best reproduces its means for every row under every arm."""
    arm_count = means.shape[2]
    gram = np.einsum("ab,ij->aibj", np.eye(arm_count), features.T @ features)
    normal_equations = [
        SufficientStatistics(gram, fold_means.T @ features, 0, 0).apply_loadings(pooled.loadings)
        for fold_means in means
    ]
    penalised = normal_equations[0][0] + _PROJECTION_PENALTY * np.diag(
        ~get_intercept_mask(pooled.loadings)
    )
    return np.linalg.solve(penalised, np.column_stack([moment for _, moment in normal_equations])).T


def _accumulate_component_statistics(
    covariates: Table,
    data: TrainingData,
    encoder: FeatureEncoder,
    basis: SahrBasis,
    mixture: Mixture,
) -> list[SufficientStatistics]:
    totals: list[SufficientStatistics] = []
    for row_indices, features, labels in iterate_blocks(covariates, encoder, basis, mixture):
        masks = labels == np.arange(len(mixture.weights))[:, None]
        statistics = [
            compute_sufficient_statistics(
                features[component_mask], data.take(row_indices[component_mask])
            )
            for component_mask in masks
        ]
        totals = list(map(add, totals, statistics, strict=True)) if totals else statistics
    return totals
