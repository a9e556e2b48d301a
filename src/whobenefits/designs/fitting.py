"""The cross-fitted models of a study, and the learners that fit them."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.learners.crossfit import FoldModels, Learner, Task
from whobenefits.learners.ensemble import cross_fit_ensemble

ADJUSTMENT_LEARNER: Learner = partial(cross_fit_ensemble, thorough=False)
CATE_LEARNER: Learner = partial(cross_fit_ensemble, thorough=True)

# Each model's predictions by [row, arm], under the name that its owner gave it.
ModelOutputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Learners:
    """The learners of the nuisance models.

    Attributes:
        corrects_bias: Whether to remove the regularisation bias of an outcome model that adjusts.
        is_external: Whether `outcome` is the user's, and so is fitted to the unmodified outcome.
    """

    outcome: Learner = ADJUSTMENT_LEARNER
    propensity: Learner = ADJUSTMENT_LEARNER
    corrects_bias: bool = True
    is_external: bool = False


@dataclass(frozen=True, eq=False)
class ModelSet:
    """The models fitted to `study` so far, with their out-of-fold predictions."""

    study: StudyData
    fold_count: int
    models: dict[str, FoldModels] = field(default_factory=dict)
    outputs: ModelOutputs = field(default_factory=dict)

    def build_task(self, y: np.ndarray, *, is_binary: bool) -> Task:
        return build_outcome_task(self.study, y, self.fold_count, is_binary)

    def fit_model(self, name: str, task: Task, learner: Learner = ADJUSTMENT_LEARNER) -> None:
        self.models[name], self.outputs[name] = learner(task)


def build_outcome_task(
    study: StudyData, y: np.ndarray, fold_count: int = 3, is_binary: bool | None = None
) -> Task:
    """The task of predicting `y`, by default binary if the outcome is, from X and the treatment."""
    spec = study.spec
    is_binary = spec.outcome.is_binary if is_binary is None else is_binary
    return Task(
        covariates=study.covariates.select(spec.features),
        treatment_basis=study.treatment_basis,
        y=y,
        weights=study.weights,
        folds=study.assign_folds(fold_count),
        # A continuous basis extrapolates, so its predictions cannot be bounded.
        is_binary=is_binary and spec.treatment.has_arms,
        has_continuous_basis=not spec.treatment.has_arms,
        seed=spec.options.seed,
    )
