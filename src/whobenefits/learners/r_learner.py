"""A CATE model for strongly confounded studies, stacked on the R-loss (Nie and Wager 2021).

Where the treatment is nearly determined by the covariates, an outcome model uses it as a proxy
for them, and so finds spurious effect modifiers. The residualised treatment is no such proxy.
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import nnls

from whobenefits.io.columns import Table
from whobenefits.learners.crossfit import ArmModel, Task
from whobenefits.learners.ensemble import cross_fit_ensemble

# Regularised models understate differences, so their calibration slope may exceed 1.
_MAX_CALIBRATION_SLOPE = 2.0


@dataclass(frozen=True, eq=False)
class StackedCate:
    """A constant plus a weighted sum of the effects that two-arm `models` predict."""

    models: tuple[ArmModel, ...]
    weights: tuple[float, ...]
    intercept: float

    def predict_arms(self, covariates: Table) -> np.ndarray:
        """Only the difference between arms is modelled, so the control's mean is given as zero."""
        means = np.zeros((covariates.row_count, 2))
        means[:, 1] = self.intercept
        for model, weight in zip(self.models, self.weights, strict=True):
            means[:, 1] += weight * np.diff(model.predict_arms(covariates))[:, 0]
        return means


def fit_stacked_cate(
    task: Task, base: ArmModel, base_means: np.ndarray, propensity: np.ndarray
) -> tuple[StackedCate, np.ndarray]:
    """Stack `base` and an R-learner.

    Args:
        task: The two-arm outcome task that `base` was fitted to.
        base: The outcome model.
        base_means: [row, arm] out-of-fold mean outcomes.
        propensity: Out-of-fold probabilities of treatment.

    Returns:
        The model, and its out-of-fold `predict_arms`.
    """
    base_effects = np.diff(base_means)[:, 0]
    treatment_residual = task.treatment_basis[:, 1] - propensity
    outcome_residual = task.y - base_means[:, 0] - propensity * base_effects
    treatment_basis = np.column_stack([0.5 - treatment_residual, 0.5 + treatment_residual])
    residual_task = replace(
        task,
        treatment_basis=treatment_basis,
        y=outcome_residual,
        is_binary=False,
        has_continuous_basis=True,
    )
    r_learner, r_means = cross_fit_ensemble(residual_task, thorough=False)

    effects = np.column_stack([base_effects, np.diff(r_means)[:, 0]])
    root_weights = np.sqrt(task.weights) * ~np.isnan(task.y)
    x, y = root_weights * treatment_residual, root_weights * np.nan_to_num(outcome_residual)
    centres = x**2 @ effects / (x @ x)
    weights = nnls(x[:, None] * (effects - centres), y)[0]
    weights /= max(weights.sum() / _MAX_CALIBRATION_SLOPE, 1)
    intercept = float(x @ y / (x @ x) - centres @ weights)
    used_indices = np.flatnonzero(weights).tolist()
    models: tuple[ArmModel, ...] = (base, r_learner)
    stacked = StackedCate(
        tuple(models[index] for index in used_indices),
        tuple(weights[used_indices].tolist()),
        intercept,
    )
    return stacked, np.column_stack([np.zeros(len(effects)), intercept + effects @ weights])
