"""Adapters that make a `Learner` of the CATE model passed as `guide=`."""

import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.learners.crossfit import ArmModel, Learner, Task, cross_fit
from whobenefits.learners.encoder import FeatureEncoder, fit_encoder
from whobenefits.learners.external import build_external_learner, fit_clone
from whobenefits.notices import InputError


@dataclass(frozen=True, eq=False)
class ExternalCateModel:
    encoder: FeatureEncoder
    estimator: Any

    def predict_arms(self, covariates: Table) -> np.ndarray:
        """Only differences between arms are known, so the control's mean is given as zero."""
        predict = getattr(self.estimator, "effect", None) or self.estimator.predict
        effects = np.ravel(predict(self.encoder.encode(covariates)) if covariates.row_count else [])
        if len(effects) != covariates.row_count or not np.isfinite(effects).all():
            raise InputError("guide= must predict one finite effect for each row.")
        return np.column_stack([np.zeros(covariates.row_count), effects])


def build_guide_learner(guide: Any) -> Learner:
    """From a regressor of the outcome, `fit(X, t, y)` and `predict(X)`, or EconML's interface."""
    if not callable(getattr(guide, "fit", None)):
        raise InputError(f"guide= must be a model with a fit method, not {guide!r}.")
    positional = [
        parameter
        for parameter in inspect.signature(guide.fit).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    takes_treatment = len(positional) > 2 and (
        positional[2].name == "y" or positional[2].default is inspect.Parameter.empty
    )
    if hasattr(guide, "effect") or takes_treatment:
        return partial(cross_fit, partial(_fit_guide_model, guide))
    return build_external_learner(guide, "guide")


def _fit_guide_model(guide: Any, task: Task) -> ArmModel:
    if task.treatment_basis.shape[1] > 2:
        raise InputError("guide= cannot be combined with several arms. Pick one with treated=.")
    encoder = fit_encoder(task.covariates)
    x, t = encoder.encode(task.covariates), task.treatment_basis[:, 1]
    t = t if task.has_continuous_basis else t.astype(int)
    if hasattr(guide, "effect"):
        return ExternalCateModel(encoder, fit_clone(guide, task.seed, task.weights, task.y, t, X=x))
    return ExternalCateModel(encoder, fit_clone(guide, task.seed, task.weights, x, t, task.y))
