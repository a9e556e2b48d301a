"""Correcting the arms' intercepts for regularisation-induced confounding.

A ridge shrinks the covariates' coefficients and not the treatment's, so the treatment absorbs the
effect of covariates correlated with it. Each arm's intercept is shifted until the residuals are
orthogonal to the residualised treatment. In a randomised trial the features do not predict the
treatment, and the shifts are near zero.
"""

from functools import reduce
from operator import add

import numpy as np

from whobenefits.learners.sahr.pooled import (
    SufficientStatistics,
    compute_arm_coefficients,
    fit_pooled,
)

_DAMPING = 0.25  # the variance of one row, for when the features predict the treatment exactly


def compute_intercept_shifts(
    statistics: list[SufficientStatistics], coefficients: np.ndarray, groups: tuple[slice, ...]
) -> np.ndarray:
    """The shift of each arm's intercept. `statistics` and `coefficients` are per component."""
    total = reduce(add, statistics)
    arm_count = len(total.moment)
    # Weighted sums of the residual times each treatment basis column and each feature.
    residual = total.moment - sum(
        np.einsum("aibj,bj->ai", component.gram, fitted)
        for component, fitted in zip(statistics, coefficients, strict=True)
    )
    # A row's treatment basis sums to one, so the sum over arms is the features' Gram matrix.
    feature_gram = total.gram.sum(axis=(0, 2))[None, :, None]
    treatment_feature_products = total.gram[:, 0].sum(axis=1)
    treatment_gram = total.gram[:, 0, :, 0]
    propensities = np.empty_like(treatment_feature_products)
    for arm in range(arm_count):
        pooled = fit_pooled(
            SufficientStatistics(
                feature_gram,
                treatment_feature_products[[arm]],
                treatment_gram[arm, arm],
                total.total_weight,
            ),
            groups,
        )
        propensities[arm] = compute_arm_coefficients(pooled.theta, pooled.loadings)[0]
    residual_treatment_gram = (
        treatment_gram - propensities @ treatment_feature_products.T + _DAMPING * np.eye(arm_count)
    )
    residual_products = residual[:, 0] - propensities @ residual.sum(axis=0)
    # Each arm against the control, and residuals that average zero.
    equations = np.vstack(
        [treatment_feature_products[:, 0], residual_treatment_gram[1:] - residual_treatment_gram[0]]
    )
    return np.linalg.solve(
        equations, [residual[:, 0].sum(), *(residual_products[1:] - residual_products[0])]
    )
