"""Entropy balancing and overlap weights, which equalise the arms' covariate means."""

import bisect
from collections.abc import Callable

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.learners.encoder import fit_encoder
from whobenefits.notices import InputError
from whobenefits.records.estimates import Estimand

# A convex loss of each row's linear score, with its first and second derivatives.
Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

_TOLERANCE = 1e-6  # on a weighted mean, in units of the column's root mean square
_MAX_ITERATIONS = 100
_MAX_REPORTED_COLUMNS = 8

_ADVICE_BY_ESTIMAND = {
    "ate": 'Ask for estimand "att", "atc" or "overlap"',
    "att": 'Ask for estimand "overlap"',
    "atc": 'Ask for estimand "att" or "overlap"',
    "overlap": "Check that they were measured before treatment",
}


def solve_entropy_weights(
    matrix: np.ndarray, target_means: np.ndarray, base_weights: np.ndarray | None = None
) -> np.ndarray | None:
    """The weights nearest to `base_weights`, in relative entropy, that give these column means.

    They keep the base weights' total. None where no weights give those means.
    """
    base = np.ones(len(matrix)) if base_weights is None else base_weights
    return _solve_dual(
        matrix - np.asarray(target_means, dtype=float), base, _compute_exponential_loss
    )


def compute_balancing_weights(
    covariates: Table,
    treated: np.ndarray,
    estimand: Estimand = "ate",
    base_weights: np.ndarray | None = None,
) -> np.ndarray:
    """Weights, base weights included, that give both arms the means of the target population.

    Entropy balancing for "ate", "att" and "atc". For "overlap", the overlap weights of a logistic
    propensity score, which balance exactly. Each arm keeps its total base weight.
    """
    treated = np.asarray(treated, dtype=bool)
    base = np.ones(covariates.row_count) if base_weights is None else base_weights.astype(float)
    if not (base[treated].sum() > 0 and base[~treated].sum() > 0):
        raise InputError(
            "Balancing needs rows of both arms with a positive weight. "
            "Check the treatment and weights columns."
        )
    encoder = fit_encoder(covariates)
    matrix, sources = encoder.encode(covariates).astype(float), np.array(encoder.sources)
    for index, feature in enumerate(encoder.features):
        if feature.role == "value":  # the encoder winsorises, which would shift the means
            values = covariates[feature.source].values
            matrix[:, index] = np.nan_to_num((values - feature.centre) / feature.scale)

    weights = _solve_arm_weights(matrix, treated, estimand, base)
    if weights is not None:
        return weights
    means = [
        np.average(matrix[arm_mask], axis=0, weights=base[arm_mask])
        for arm_mask in (treated, ~treated)
    ]
    ranked = sources[np.argsort(-np.abs(means[0] - means[1]), kind="stable")].tolist()
    names = _find_infeasible_columns(
        list(dict.fromkeys(ranked)),
        lambda names: (
            _solve_arm_weights(matrix[:, np.isin(sources, names)], treated, estimand, base) is None
        ),
    )
    column_list = ", ".join(map(repr, names[:_MAX_REPORTED_COLUMNS]))
    if len(names) > _MAX_REPORTED_COLUMNS:
        column_list += f" and {len(names) - _MAX_REPORTED_COLUMNS} more columns"
    raise InputError(
        f"No weights can balance {column_list}{' together' * (len(names) > 1)} for estimand "
        f'"{estimand}": the arms overlap too little there. {_ADVICE_BY_ESTIMAND[estimand]}, '
        "or restrict the table to the region of overlap."
    )


def _solve_arm_weights(
    matrix: np.ndarray, treated: np.ndarray, estimand: Estimand, base: np.ndarray
) -> np.ndarray | None:
    weights = base.copy()
    if estimand == "overlap":
        signed_matrix = (
            np.column_stack([np.ones(len(matrix)), matrix]) * np.where(treated, -1, 1)[:, None]
        )
        solution = _solve_dual(signed_matrix, base, _compute_logistic_loss)
        if solution is None:
            return None
        for arm_mask in (treated, ~treated):
            weights[arm_mask] = solution[arm_mask] * base[arm_mask].sum() / solution[arm_mask].sum()
        return weights

    population_mask = {"att": treated, "atc": ~treated}.get(estimand, np.ones_like(treated))
    target = np.average(matrix[population_mask], axis=0, weights=base[population_mask])
    for arm_mask in (treated, ~treated):
        solution = solve_entropy_weights(matrix[arm_mask], target, base[arm_mask])
        if solution is None:
            return None
        weights[arm_mask] = solution
    return weights


def _find_infeasible_columns(
    names: list[str], is_infeasible: Callable[[list[str]], bool]
) -> list[str]:
    """A minimal set of columns that cannot be balanced together."""
    required_names: list[str] = []
    while names and not (required_names and is_infeasible(required_names)):
        if len(required_names) == _MAX_REPORTED_COLUMNS:
            return required_names + names
        # The last column of the shortest infeasible prefix belongs to the minimal set.
        last_index = bisect.bisect_left(
            range(len(names) - 1),
            True,
            key=lambda index: is_infeasible(required_names + names[: index + 1]),
        )
        required_names.append(names[last_index])
        del names[last_index:]
    return required_names


def _compute_exponential_loss(score: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    value = np.exp(np.minimum(score, 500.0))
    return value, value, value


def _compute_logistic_loss(score: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    value = np.logaddexp(0.0, score)
    slope = np.exp(score - value)
    return value, slope, slope * (1 - slope)


def _solve_dual(matrix: np.ndarray, base: np.ndarray, compute_loss: Loss) -> np.ndarray | None:
    """Newton's method on the dual: at the optimum, the loss's slopes give zero column means."""
    row_mask = base > 0
    if not row_mask.any():
        return None
    normalised_weights, matrix = base[row_mask] / base.sum(), matrix[row_mask]
    # The lower bound avoids amplifying a column that differs from its target only by rounding.
    matrix = matrix / np.maximum(np.sqrt(normalised_weights @ matrix**2), 1e-8)
    score = np.zeros(len(matrix))
    for _ in range(_MAX_ITERATIONS):
        if score.max() < 0 and score.max() < -_TOLERANCE * np.ptp(score):
            return None  # a hyperplane separates all rows from the target
        value, slope, curvature = compute_loss(score)
        total = normalised_weights @ slope
        gradient = (normalised_weights * slope / total) @ matrix
        if np.abs(gradient).max(initial=0.0) < _TOLERANCE:
            weights = np.zeros(len(base))
            weights[row_mask] = normalised_weights * slope / total * base.sum()
            return weights
        scaled_matrix = matrix * np.sqrt(normalised_weights * curvature / total)[:, None]
        # A small ridge keeps the Hessian invertible with collinear columns.
        hessian = scaled_matrix.T @ scaled_matrix + 1e-10 * np.eye(len(gradient))
        step = matrix @ np.linalg.solve(hessian, gradient)
        for step_size in 0.5 ** np.arange(40):
            if normalised_weights @ compute_loss(score - step_size * step)[
                0
            ] < normalised_weights @ value * (1 + 1e-14):
                break
        score = score - step_size * step
    return None
