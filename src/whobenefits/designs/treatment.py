"""The treatment half of a design: the weights that make a score doubly robust."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from whobenefits.data import hashing
from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import ArmContrast, EffectMeasure
from whobenefits.designs.fitting import ModelOutputs, ModelSet
from whobenefits.designs.level_adjustment import ConfoundingFactors
from whobenefits.designs.prediction import Predictor
from whobenefits.learners.crossfit import FoldModels, Learner, Task
from whobenefits.records.estimates import Estimand
from whobenefits.records.subgroups import Explanation


@dataclass(frozen=True, eq=False)
class RieszRepresenter:
    """An estimand as a linear functional of the outcome model, and its weights on the residuals.

    A row's score is `mass * functional(means) + residual_weights * residual`. Arrays of two
    columns hold the control side, then the treated side.

    Attributes:
        functional: From mean outcomes by [row, arm] to the estimand's two sides.
        mass: The row's weight in the estimand's population.
        residual_weights: [row, side].
        leverage: [row, side]: the expected square of those weights.
        weight_totals: The weights that the row would have under each treatment, summed.
        side_mask: [row, side]: which side the row is counted on.
        has_overlap: Whether the treatments that the row's score needs occur among similar rows.
        realised_mass_ratio: If the weights only match `mass` on average, the mass that each unit
            of weight really carries.
    """

    functional: Callable[[np.ndarray], np.ndarray]
    mass: np.ndarray
    residual_weights: np.ndarray
    leverage: np.ndarray
    weight_totals: np.ndarray
    side_mask: np.ndarray
    has_overlap: np.ndarray
    realised_mass_ratio: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class TreatmentPredictions(ABC):
    """Out-of-fold predictions of the treatment. Every array attribute is indexed by row.

    Attributes:
        expected_basis: The expected treatment basis; for discrete arms, the propensity scores.
    """

    expected_basis: np.ndarray

    @abstractmethod
    def compute_representer(
        self, study: StudyData, contrast: ArmContrast, treated_arms: np.ndarray | None
    ) -> RieszRepresenter:
        """`treated_arms` gives each row its own arm in place of `contrast.treated`."""

    @abstractmethod
    def find_overlap_masks(self, study: StudyData) -> dict[str | None, np.ndarray]:
        """For each arm's label, the rows for which that arm is possible."""

    def count_capped_weights(self, study: StudyData) -> tuple[int, float]:
        """The number of rows whose weight is capped, and the largest cap."""
        return 0, np.inf

    def explain_difference(
        self, study: StudyData, y: np.ndarray, means: np.ndarray, subgroup_mask: np.ndarray
    ) -> Explanation | None:
        """A property of the treatment that accounts for a subgroup's larger effect."""
        return None


@dataclass(frozen=True, eq=False)
class TreatmentModel(ABC):
    estimands: ClassVar[tuple[Estimand, ...]]

    @property
    def has_arm_without_overlap(self) -> bool:
        return False

    @classmethod
    @abstractmethod
    def fit(cls, model_set: ModelSet, learner: Learner, factors: ConfoundingFactors) -> Self:
        """Add the models of the treatment to `model_set`, with level effects in their outputs."""

    @abstractmethod
    def predict(self, study: StudyData, outputs: ModelOutputs) -> TreatmentPredictions:
        """`outputs` must already include level effects."""

    @classmethod
    def get_targets(cls, study: StudyData) -> ModelOutputs:
        """What each of its models of the mean treatment predicts, by the model's name."""
        return {}

    def add_level_effects(
        self, study: StudyData, factors: ConfoundingFactors, outputs: ModelOutputs
    ) -> ModelOutputs:
        """Those of `outputs` that change when level effects are estimated within `study`."""
        return {}

    def adapt_measure(self, measure: EffectMeasure) -> EffectMeasure:
        return measure

    def attach_overlap_model(
        self, predictor: Predictor, models: dict[str, FoldModels], training: TreatmentPredictions
    ) -> Predictor:
        """`predictor`, able to tell which new rows lack overlap."""
        return predictor


def build_treatment_task(model_set: ModelSet, y: np.ndarray, factors: ConfoundingFactors) -> Task:
    """The task of predicting `y`, a function of the treatment, from the covariates alone."""
    study = model_set.study
    features = study.covariates.select(
        name
        for name in study.spec.features
        if name not in factors.names or study.covariates[name].kind != "category"
    )
    weights = study.weights
    if study.spec.is_assigned_by_cluster:
        # A cluster's rows share one draw of the treatment, so one random row represents them.
        uniforms = hashing.hash_to_uniform(
            study.row_keys, study.spec.options.seed, hashing.SAMPLE_STREAM
        )
        order = np.argsort(uniforms)
        _, first, codes = np.unique(study.unit_keys[order], return_index=True, return_inverse=True)
        y = np.where(np.isin(np.arange(study.row_count), order[first]), y, np.nan)
        weights = np.empty(study.row_count)
        weights[order] = np.bincount(codes, study.weights[order])[codes]
    return replace(
        model_set.build_task(y, is_binary=True),
        covariates=features,
        treatment_basis=np.ones((study.row_count, 1)),
        weights=weights,
        has_continuous_basis=False,
    )
