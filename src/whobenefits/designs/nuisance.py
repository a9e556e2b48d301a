"""A study's nuisance models, composed from its treatment model and its outcome model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whobenefits.data.factors import select_confounding_factors
from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import EffectMeasure
from whobenefits.designs.fitting import Learners, ModelOutputs, ModelSet
from whobenefits.designs.level_adjustment import build_confounding_factors, build_outcome_factors
from whobenefits.designs.outcome import OutcomeModel
from whobenefits.designs.outcome_regression import OutcomeRegression, fit_outcome_regression
from whobenefits.designs.registry import get_outcome_model_class, get_treatment_model_class
from whobenefits.designs.treatment import TreatmentModel, TreatmentPredictions
from whobenefits.learners.bias_correction import BiasCorrection
from whobenefits.learners.crossfit import ArmModel, FoldModels, is_predictive
from whobenefits.learners.fixed_effects import cross_fit_level_effects
from whobenefits.parallel import map_jobs

_RESPONSE = "response"  # the name of the model of whether the outcome is observed
_MIN_RESPONSE_PROBABILITY = 0.05
_MIN_MISSING_TO_MODEL = 10  # with fewer missing outcomes, each arm's response rate is used
# Of coefficients to assigned clusters. Most further terms vary within clusters, and add little.
_MAX_CLUSTER_LEVEL_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class OutcomePredictions:
    """One pseudo-outcome.

    Attributes:
        y: Each row's value; NaN if missing.
        means: [row, arm]: its expected value.
        bias: The part of `means` that estimates the bias that remains.
    """

    y: np.ndarray
    means: np.ndarray
    bias: np.ndarray | None = None

    def compute_residuals(self, study: StudyData) -> np.ndarray:
        """0 where the outcome is missing."""
        return np.nan_to_num(self.y - study.select_own_arm(self.means))


@dataclass(frozen=True, eq=False)
class NuisancePredictions:
    """Each row's predictions, from models that were not fitted to it.

    Attributes:
        outcomes: The primary outcome first.
        missingness_weights: The inverse probability of an observed outcome; 0 if it is missing.
        has_peers: False where a row is alone in its level of a confounding factor.
    """

    outcomes: tuple[OutcomePredictions, ...]
    treatment: TreatmentPredictions
    missingness_weights: np.ndarray
    has_peers: np.ndarray

    @property
    def outcome(self) -> OutcomePredictions:
        return self.outcomes[0]

    def take(self, row_indices: np.ndarray) -> NuisancePredictions:
        return _map_row_arrays(lambda array: array[row_indices], self)

    def merge(self, other: NuisancePredictions, other_mask: np.ndarray) -> NuisancePredictions:
        """The rows of both, with those of `other` where `other_mask` is true."""
        order = np.argsort(np.argsort(other_mask, kind="stable"))
        return _map_row_arrays(lambda *arrays: np.concatenate(arrays)[order], self, other)


@dataclass(frozen=True, eq=False)
class NuisanceModels:
    """Everything that is fitted before scoring.

    Attributes:
        regressions: One for each pseudo-outcome; none if the analysis has no outcome.
        folds: Those of `range(fold_count)` that had rows, and so have a model.
        response_rates: By arm, the share of outcomes that are observed.
        confounding_factors: The columns that have a fixed effect for each level.
        is_confounded: Whether the covariates predict the treatment or a missing outcome.
        shared_variance_ratio: See `_compute_shared_variance_ratio`.
    """

    models: dict[str, FoldModels]
    treatment: TreatmentModel
    outcome: OutcomeModel
    regressions: tuple[OutcomeRegression, ...]
    folds: np.ndarray
    fold_count: int
    response_rates: np.ndarray
    confounding_factors: tuple[str, ...]
    is_confounded: bool
    shared_variance_ratio: float

    @property
    def cate_model(self) -> ArmModel:
        return self.models[self.regressions[0].name]

    def build_measure(self, study: StudyData) -> EffectMeasure:
        return self.treatment.adapt_measure(self.outcome.build_measure(study))

    def predict(self, study: StudyData) -> NuisancePredictions:
        """For rows that were not fitted. Each gets the models that left out its unit's fold."""
        folds = np.searchsorted(self.folds, study.assign_folds(self.fold_count))
        folds = folds.clip(max=len(self.folds) - 1)
        fold_rows = [np.flatnonzero(folds == fold) for fold in range(len(self.folds))]

        def predict_fold(fold: int) -> ModelOutputs:
            covariates = study.covariates.take(fold_rows[fold])
            outputs = {
                name: model.get_fold_model(fold).predict_arms(covariates)
                for name, model in self.models.items()
            }
            return outputs | {
                r.correction_name: r.corrections[fold].predict_shifts(outputs[r.name], covariates)
                for r in self.regressions
                if r.corrections
            }

        by_fold = map_jobs(predict_fold, range(len(fold_rows)))
        order = np.argsort(np.concatenate(fold_rows))
        outputs = {name: np.vstack([each[name] for each in by_fold])[order] for name in by_fold[0]}
        factors = build_confounding_factors(study, self.confounding_factors)
        outputs |= self.treatment.add_level_effects(study, factors, outputs)
        return self.assemble_predictions(study, outputs)

    def assemble_predictions(self, study: StudyData, outputs: ModelOutputs) -> NuisancePredictions:
        levels = build_outcome_factors(study, self.confounding_factors)
        has_peers, outcomes = np.ones(study.row_count, dtype=bool), []
        for index, y in enumerate(self.outcome.compute_pseudo_outcomes(study, outputs)):
            means, bias = np.zeros_like(study.treatment_basis), None
            if self.regressions:
                regression = self.regressions[index]
                means = outputs[regression.name]
                if regression.corrections:
                    shifts = outputs[regression.correction_name]
                    means = means + shifts[:, :, 0]
                    bias = shifts[:, :, 1] if self.is_confounded else None
            if levels is not None:
                residuals = y - study.select_own_arm(means)
                effects, has_peers = cross_fit_level_effects(levels, residuals)
                means = means + effects[:, None]
            outcomes.append(OutcomePredictions(y, means, bias))
        response = self.response_rates[study.arm]
        if _RESPONSE in outputs:
            response = study.select_own_arm(outputs[_RESPONSE])
        return NuisancePredictions(
            tuple(outcomes),
            self.treatment.predict(study, outputs),
            study.is_observed / np.clip(response, _MIN_RESPONSE_PROBABILITY, 1),
            has_peers,
        )


def fit_nuisance(
    study: StudyData, learners: Learners, fold_count: int | None = None
) -> tuple[NuisanceModels, NuisancePredictions]:
    """Cross-fit the study's models.

    Args:
        study: The rows to fit.
        learners: What fits the primary outcome and the treatment.
        fold_count: By default 5, 3 or 2, falling with the number of rows.

    Returns:
        The models, and their out-of-fold predictions.
    """
    spec, row_count = study.spec, study.row_count
    fold_count = fold_count or (5 if row_count < 3_000 else 3 if row_count < 20_000 else 2)
    model_set = ModelSet(study, fold_count)
    if np.count_nonzero(~study.is_observed) >= _MIN_MISSING_TO_MODEL:
        task = model_set.build_task(study.is_observed.astype(float), is_binary=True)
        model_set.fit_model(_RESPONSE, task)
    outcome = get_outcome_model_class(spec).fit(model_set)
    pseudo_outcomes = outcome.compute_pseudo_outcomes(study, model_set.outputs)

    adjusts = not spec.options.is_assignment_known or _RESPONSE in model_set.models
    names = select_confounding_factors(study, pseudo_outcomes[0]) if adjusts else ()
    factors = build_confounding_factors(study, names)
    treatment = get_treatment_model_class(spec).fit(model_set, learners.propensity, factors)
    regressions = tuple(
        fit_outcome_regression(
            model_set,
            f"outcome {index}",
            model_set.build_task(y, is_binary=spec.outcome.is_binary and index == 0),
            Learners(corrects_bias=learners.corrects_bias) if index else learners,
            factors if adjusts else None,
        )
        for index, y in enumerate(pseudo_outcomes if spec.options.outcome else ())
    )

    is_confounded = _is_confounded(study, treatment, model_set.outputs)
    corrections = regressions[0].corrections if regressions else []
    shared_ratio = _compute_shared_variance_ratio(study, corrections, names)
    models = NuisanceModels(
        models=model_set.models,
        treatment=treatment,
        outcome=outcome,
        regressions=regressions,
        folds=np.unique(study.assign_folds(fold_count)),
        fold_count=fold_count,
        response_rates=np.bincount(study.arm, study.is_observed) / np.bincount(study.arm).clip(1),
        confounding_factors=names,
        is_confounded=is_confounded,
        shared_variance_ratio=shared_ratio if is_confounded else 0.0,
    )
    return models, models.assemble_predictions(study, model_set.outputs)


def _compute_shared_variance_ratio(
    study: StudyData, corrections: list[BiasCorrection], factor_names: tuple[str, ...]
) -> float:
    """The covariance between cross-fitted scores, relative to the variance of their mean.

    Each row trains the outcome and treatment models that score the others. That correlates the
    scores by up to the number of coefficients in both models over the number of rows. A factor
    that is also the cluster is left out, as clustering the variance covers it.
    """
    if study.spec.is_assigned_by_cluster:
        cluster_count = len(np.unique(study.unit_keys))
        term_count = np.mean([len(correction.terms) for correction in corrections] or [0])
        return min(float(term_count) / cluster_count, _MAX_CLUSTER_LEVEL_SHARE)
    level_counts = [
        len(np.unique(study.covariates[name].group_values))
        for name in factor_names
        if name != study.spec.cluster_column
    ]
    core_size = np.mean([correction.core_size for correction in corrections] or [0])
    return min(float(core_size + sum(level_counts)) / study.row_count, 1.0)


def _is_confounded(study: StudyData, treatment: TreatmentModel, outputs: ModelOutputs) -> bool:
    pairs = [(outputs[name][:, 0], target) for name, target in treatment.get_targets(study).items()]
    if _RESPONSE in outputs:
        for arm in np.unique(study.arm):
            row_mask = study.arm == arm
            pairs.append((outputs[_RESPONSE][row_mask, arm], study.is_observed[row_mask]))
    return any(is_predictive(*pair) for pair in pairs)


def _map_row_arrays(function: Callable[..., np.ndarray], *records: Any) -> Any:
    """A record like the first, with `function` applied to the records' arrays of rows."""
    first = records[0]
    if isinstance(first, np.ndarray):
        return function(*records)
    if isinstance(first, tuple):
        return tuple(_map_row_arrays(function, *items) for items in zip(*records, strict=True))
    if not isinstance(first, NuisancePredictions | OutcomePredictions | TreatmentPredictions):
        return first
    attributes = {name: [getattr(record, name) for record in records] for name in vars(first)}
    return replace(first, **{n: _map_row_arrays(function, *a) for n, a in attributes.items()})
