"""Treatment models for discrete arms: known or estimated propensity scores, for AIPW."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, get_args

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import ArmContrast
from whobenefits.designs.fitting import ModelOutputs, ModelSet
from whobenefits.designs.level_adjustment import ConfoundingFactors, LevelOdds, add_level_odds
from whobenefits.designs.overlap import (
    OverlapRegion,
    build_full_overlap,
    compute_propensities,
    find_overlap_region,
)
from whobenefits.designs.prediction import Predictor
from whobenefits.designs.treatment import (
    RieszRepresenter,
    TreatmentModel,
    TreatmentPredictions,
    build_treatment_task,
)
from whobenefits.learners.crossfit import FoldModels, Learner
from whobenefits.records.estimates import Estimand


@dataclass(frozen=True, eq=False)
class PropensityScores(TreatmentPredictions):
    overlap_region: OverlapRegion

    def compute_representer(
        self, study: StudyData, contrast: ArmContrast, treated_arms: np.ndarray | None
    ) -> RieszRepresenter:
        pair: Any = (slice(None), [contrast.control, contrast.treated])
        if treated_arms is not None:
            arms = np.column_stack([np.full(study.row_count, contrast.control), treated_arms])
            pair = (np.arange(study.row_count)[:, None], arms)
        propensities, indicators = self.expected_basis[pair], study.treatment_basis[pair]
        needs_overlap = [True, True]
        if contrast.estimand == "ate":
            tilt, mass = np.ones((2, study.row_count))
        elif contrast.estimand == "overlap":
            total = propensities.sum(axis=1)
            tilt = propensities.prod(axis=1) / total
            mass = (indicators * propensities[:, ::-1] ** 2).sum(axis=1) / total**2
            needs_overlap = [False, False]
        else:
            side = int(contrast.estimand == "att")
            tilt, mass = propensities[:, side], indicators[:, side]
            needs_overlap[side] = False
        caps = 1 / np.maximum(self.overlap_region.floors[pair[1]], 1e-12)
        inverse = np.minimum(tilt[:, None] / propensities, caps)
        is_possible = self.overlap_region.contains(self.expected_basis)[pair]
        return RieszRepresenter(
            functional=lambda means: means[pair],
            mass=mass,
            residual_weights=indicators * inverse,
            leverage=inverse * tilt[:, None],
            weight_totals=inverse.sum(axis=1),
            side_mask=indicators > 0,
            has_overlap=np.asarray(is_possible[:, needs_overlap].all(axis=1)),
        )

    def find_overlap_masks(self, study: StudyData) -> dict[str | None, np.ndarray]:
        by_arm = self.overlap_region.contains(self.expected_basis).T
        return dict(zip(study.spec.arms, by_arm, strict=True))

    def count_capped_weights(self, study: StudyData) -> tuple[int, float]:
        floors = self.overlap_region.floors
        count = int(np.count_nonzero((self.expected_basis < floors) * study.treatment_basis))
        return count, 1 / floors.min() if count else np.inf


@dataclass(frozen=True, eq=False)
class KnownPropensity(TreatmentModel):
    """For a randomised study."""

    estimands: ClassVar[tuple[Estimand, ...]] = get_args(Estimand)

    @classmethod
    def fit(cls, model_set: ModelSet, learner: Learner, factors: ConfoundingFactors) -> Self:
        return cls()

    def predict(self, study: StudyData, outputs: ModelOutputs) -> PropensityScores:
        assert study.propensities is not None
        return PropensityScores(study.propensities, build_full_overlap(len(study.spec.arms)))


@dataclass(frozen=True, eq=False)
class EstimatedPropensity(TreatmentModel):
    """For an observational study: one model with two arms, and one for each arm with more.

    Attributes:
        level_odds: The confounding factors' log odds ratios, by the name of each model.
    """

    estimands: ClassVar[tuple[Estimand, ...]] = get_args(Estimand)

    overlap_region: OverlapRegion
    level_odds: dict[str, tuple[LevelOdds, ...]]

    @property
    def has_arm_without_overlap(self) -> bool:
        return bool(self.overlap_region.cutoffs.any())

    @classmethod
    def get_targets(cls, study: StudyData) -> ModelOutputs:
        arm_count = len(study.spec.arms)
        return {f"arm {k}": study.treatment_basis[:, k] for k in range(arm_count == 2, arm_count)}

    @classmethod
    def fit(cls, model_set: ModelSet, learner: Learner, factors: ConfoundingFactors) -> Self:
        study, outputs, level_odds = model_set.study, model_set.outputs, {}
        for name, target in cls.get_targets(study).items():
            model_set.fit_model(name, build_treatment_task(model_set, target, factors), learner)
            outputs[name], level_odds[name] = add_level_odds(study, factors, target, outputs[name])
        overlap_region = find_overlap_region(
            study.covariates.select(study.spec.features),
            study.treatment_basis,
            compute_propensities([outputs[name] for name in level_odds]),
            study.unit_keys if study.spec.is_assigned_by_cluster else None,
        )
        return cls(overlap_region, level_odds)

    def add_level_effects(
        self, study: StudyData, factors: ConfoundingFactors, outputs: ModelOutputs
    ) -> ModelOutputs:
        return {
            name: add_level_odds(study, factors, target, outputs[name])[0]
            for name, target in self.get_targets(study).items()
        }

    def predict(self, study: StudyData, outputs: ModelOutputs) -> PropensityScores:
        propensities = compute_propensities([outputs[name] for name in self.level_odds])
        region = self.overlap_region
        return PropensityScores(region.apply_boundaries(propensities, study.covariates), region)

    def attach_overlap_model(
        self, predictor: Predictor, models: dict[str, FoldModels], training: TreatmentPredictions
    ) -> Predictor:
        level_odds = {
            name: tuple(odds for odds in factors if odds.column in predictor.schema.names)
            for name, factors in self.level_odds.items()
            if self.has_arm_without_overlap
        }
        return replace(
            predictor,
            treatment_models={name: models[name] for name in level_odds},
            overlap_region=self.overlap_region,
            level_odds=level_odds,
        )
