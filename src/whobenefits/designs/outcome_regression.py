"""The regression of a pseudo-outcome on the covariates and the treatment."""

from dataclasses import dataclass, replace

import numpy as np

from whobenefits.data.grouping import encode_levels
from whobenefits.designs.fitting import Learners, ModelSet
from whobenefits.designs.level_adjustment import ConfoundingFactors, build_outcome_factors
from whobenefits.learners.bias_correction import (
    BiasCorrection,
    ConfoundingStructure,
    compute_within_residuals,
    find_confounding_structure,
    fit_bias_corrections,
)
from whobenefits.learners.crossfit import Task
from whobenefits.learners.fixed_effects import Factors, cross_fit_level_effects


@dataclass(frozen=True, eq=False)
class OutcomeRegression:
    """What is fitted for one outcome, besides its model in the `ModelSet`.

    Attributes:
        name: The name of that model.
        corrections: The bias correction of each fold; empty if none is needed.
    """

    name: str
    corrections: list[BiasCorrection]

    @property
    def correction_name(self) -> str:
        """The name, among the model outputs, of the corrections' `predict_shifts`."""
        return f"{self.name} correction"


def fit_outcome_regression(
    model_set: ModelSet,
    name: str,
    task: Task,
    learners: Learners,
    factors: ConfoundingFactors | None,
) -> OutcomeRegression:
    """Add the regression of `task.y` to `model_set`.

    Args:
        model_set: Receives the model, its predictions and those of its corrections.
        name: The model's name.
        task: What to fit.
        learners: `learners.outcome` fits it.
        factors: None if the regression only adds precision, and removes no confounding.
    """
    study = model_set.study
    levels = build_outcome_factors(study, factors.names if factors else ())
    clusters = encode_levels(study.unit_keys) if study.spec.is_assigned_by_cluster else None
    base_task = _remove_level_effects(task, levels) if levels and not learners.is_external else task
    model_set.fit_model(name, base_task, learners.outcome)
    regression = OutcomeRegression(name, [])
    if not (factors and (learners.corrects_bias or (factors.names and learners.is_external))):
        return regression
    structure = ConfoundingStructure(levels, clusters)
    if not learners.is_external:
        structure = find_confounding_structure(base_task, levels, clusters)
    model, outputs = model_set.models[name], model_set.outputs
    corrections, shifts = fit_bias_corrections(model, outputs[name], task, structure)
    outputs[regression.correction_name] = shifts
    return replace(regression, corrections=corrections)


def _remove_level_effects(task: Task, levels: Factors) -> Task:
    """The task of predicting the outcome less its level effects."""
    effects, has_peers = cross_fit_level_effects(levels, compute_within_residuals(task, levels))
    if not has_peers.any():
        return task
    y = np.where(has_peers, task.y - effects + effects[has_peers].mean(), np.nan)
    return replace(task, y=y, is_binary=False)
