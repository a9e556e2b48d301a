"""Cross-fitting: one model per fold, so that every row has an out-of-fold prediction."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.parallel import map_jobs


@dataclass(frozen=True, eq=False)
class Task:
    """The inputs of a learner.

    Attributes:
        covariates: The predictors.
        treatment_basis: [row, arm], each row summing to one. It is one-hot, or continuous: (1 - v,
            v) for a real value v, whose two "arms" are v = 0 and v = 1. A single column of ones
            means that there is no treatment.
        y: The target. Rows where it is NaN are predicted but not trained on.
        weights: Sampling weights.
        folds: Each row's cross-fitting fold.
        is_binary: Whether `y` is 0 or 1.
        has_continuous_basis: Whether `treatment_basis` is continuous, not one-hot.
        seed: The random seed.
    """

    covariates: Table
    treatment_basis: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    is_binary: bool
    has_continuous_basis: bool
    seed: int

    def take(self, row_indices: np.ndarray) -> Task:
        return replace(
            self,
            covariates=self.covariates.take(row_indices),
            treatment_basis=self.treatment_basis[row_indices],
            y=self.y[row_indices],
            weights=self.weights[row_indices],
            folds=self.folds[row_indices],
        )


@runtime_checkable  # loading a saved model checks it
class ArmModel(Protocol):
    def predict_arms(self, covariates: Table) -> np.ndarray:
        """[row, arm]: the mean outcome at each unit vector of the treatment basis."""


class FoldModels(ArmModel, Protocol):
    """One model per fold. `predict_arms` averages them."""

    def get_fold_model(self, fold_index: int) -> ArmModel:
        """The model trained without that fold."""


# Returns the models, and the out-of-fold predictions of the task's own rows.
Learner = Callable[[Task], tuple[FoldModels, np.ndarray]]


@dataclass(frozen=True, eq=False)
class AveragedModel:
    models: tuple[ArmModel, ...]

    def get_fold_model(self, fold_index: int) -> ArmModel:
        return self.models[fold_index]

    def predict_arms(self, covariates: Table) -> np.ndarray:
        return np.mean([model.predict_arms(covariates) for model in self.models], axis=0)


def split_folds(task: Task) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each fold, the indices of the training rows and of the test rows, both shuffled."""
    order = np.random.default_rng(task.seed).permutation(len(task.y))
    folds, is_observed = task.folds[order], ~np.isnan(task.y[order])
    return [
        (order[(folds != fold) & is_observed], order[folds == fold]) for fold in np.unique(folds)
    ]


def is_predictive(out_of_fold: np.ndarray, y: np.ndarray) -> bool:
    """Whether the covariance of `out_of_fold` with `y` exceeds 1.5 standard errors."""
    products = (out_of_fold - out_of_fold.mean()) * (y - y.mean())
    return bool(products.sum() > 1.5 * np.sqrt(products @ products))


def cross_fit(fit: Callable[[Task], ArmModel], task: Task) -> tuple[AveragedModel, np.ndarray]:
    splits = split_folds(task)
    out_of_fold = np.empty(task.treatment_basis.shape)

    def fit_fold(split: tuple[np.ndarray, np.ndarray]) -> ArmModel:
        model = fit(task.take(np.sort(split[0])))
        out_of_fold[split[1]] = model.predict_arms(task.covariates.take(split[1]))
        return model

    return AveragedModel(tuple(map_jobs(fit_fold, splits))), out_of_fold
