"""Detecting moderators: variables that change the slopes of many covariates at once.

Each slope may differ too little to be selected alone, yet together they confound the treatment.
"""

import numpy as np

from whobenefits.learners.terms import (
    ABOVE,
    BELOW,
    FALL,
    LINE,
    RISE,
    Term,
    TermFactor,
    compute_term_basis,
)

_MAX_MODERATORS = 3
_ROWS_PER_HINGE = 15
_MIN_Z = 3.6
_COARSE_KNOTS = (-0.67, 0.0, 0.67)
_FINE_QUANTILES = np.linspace(0.06, 0.94, 45)


def find_moderated_terms(
    inputs: np.ndarray, targets: np.ndarray, linear_factors: list[TermFactor], max_term_count: int
) -> list[Term]:
    """Products of all `linear_factors` with each moderator that changes their slopes.

    A moderator is a linear or step function of one column, or a step within an earlier step. Two
    score tests pool its products: with all `linear_factors`, and with the fitted outcome alone.

    Args:
        inputs: Standardised columns, with rows in random order.
        targets: [row, target]: the outcome and the treatment.
        linear_factors: The columns whose slopes may differ.
        max_term_count: The largest number of terms to return.
    """
    block_count = min(max_term_count // (len(linear_factors) + 1), _MAX_MODERATORS)
    if len(linear_factors) < 2 or block_count < 1:
        return []
    continuous = [
        linear_factor
        for linear_factor in linear_factors
        if len(np.unique(inputs[:200, linear_factor.column])) > 2
    ]
    steps = [
        TermFactor(linear_factor.column, ABOVE, 0.0)
        for linear_factor in linear_factors
        if linear_factor not in continuous
    ]
    steps += [
        TermFactor(linear_factor.column, ABOVE, knot)
        for linear_factor in continuous
        for knot in _COARSE_KNOTS
    ]
    candidates: list[Term] = [(factor,) for factor in (*continuous, *steps)]
    # A column's own curvature is no moderation, and is left to the series of the correction.
    hinges = list_hinges(continuous)[: len(inputs) // _ROWS_PER_HINGE]
    selected: list[Term] = []
    for _ in range(block_count):
        basis = compute_term_basis(
            [(), *((linear_factor,) for linear_factor in linear_factors), *hinges, *selected],
            inputs,
        ).astype(float)
        gram = basis.T @ basis + 1e-3 * np.eye(basis.shape[1])
        fitted = basis @ np.linalg.solve(gram, basis.T @ targets)
        scores = [
            _compute_slope_scores(columns, targets - fitted)
            for columns in (basis[:, 1 : len(linear_factors) + 1], fitted[:, :1])
        ]
        z = _compute_moderation_z(compute_term_basis(candidates, inputs), scores)
        if z.max() < _MIN_Z:
            break
        *parent, step = moderator = candidates[int(z.sum(axis=0).argmax())]
        if TermFactor(step.column, LINE, 0.0) in continuous:
            step = step._replace(shape=ABOVE) if step.shape == LINE else step
            knots = np.unique(np.quantile(inputs[:, step.column], _FINE_QUANTILES, method="lower"))
            knot_variants = [
                moderator,
                *((*parent, step._replace(knot=knot)) for knot in knots.tolist()),
            ]
            z = _compute_moderation_z(compute_term_basis(knot_variants, inputs), scores)
            moderator = knot_variants[int(z.sum(axis=0).argmax())]
        selected += [moderator, *((*moderator, linear_factor) for linear_factor in linear_factors)]
        if not parent and moderator[0].shape == ABOVE:
            candidates += [
                (moderator[0]._replace(shape=side), other._replace(shape=other_side))
                for side in (ABOVE, BELOW)
                for other in steps
                for other_side in (ABOVE, BELOW)
                if other.column != step.column
            ]
    return selected


def list_hinges(linear_factors: list[TermFactor]) -> list[Term]:
    """Three hinges in each of the standardised columns of `linear_factors`."""
    return [
        (TermFactor(factor.column, shape, knot),)
        for factor in linear_factors
        for shape, knot in ((FALL, -0.8), (RISE, 0.0), (RISE, 0.8))
    ]


def _compute_slope_scores(columns: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """[row, score]: residuals times principal components, so that no evidence counts twice."""
    centred = columns - columns.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred)
    components = centred @ eigenvectors[:, eigenvalues > 1e-3 * eigenvalues.max()]
    return np.hstack([components * residual[:, None] for residual in residuals.T], dtype=np.float32)


def _compute_moderation_z(moderators: np.ndarray, score_sets: list[np.ndarray]) -> np.ndarray:
    """[score set, moderator]: robust chi-squares, as z by Wilson and Hilferty's approximation."""
    centred, z = (moderators - moderators.mean(axis=0)).T, []
    for scores in score_sets:
        chi_squares = ((centred @ scores) ** 2 / (centred**2 @ scores**2 + 1e-9)).sum(axis=1)
        degrees_of_freedom = max(scores.shape[1], 1)
        standard_deviation = np.sqrt(2 / 9 / degrees_of_freedom)
        z.append(
            (np.cbrt(chi_squares / degrees_of_freedom) - 1) / standard_deviation
            + standard_deviation
        )
    return np.array(z)
