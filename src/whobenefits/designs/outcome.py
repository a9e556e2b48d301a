"""The outcome half of a design: which pseudo-outcomes are scored, and on what scale."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import EffectMeasure, OutcomeScale
from whobenefits.designs.fitting import ModelOutputs, ModelSet
from whobenefits.records.estimates import SurvivalCurves


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    """For a continuous or binary outcome, which is scored as it was observed."""

    has_curves: ClassVar[bool] = False

    @classmethod
    def check_study(cls, study: StudyData) -> None:
        """Raise InputError if the whole study cannot support this model."""

    @classmethod
    def fit(cls, model_set: ModelSet) -> Self:
        """Add to `model_set` the auxiliary models that `compute_pseudo_outcomes` reads."""
        return cls()

    def compute_pseudo_outcomes(self, study: StudyData, outputs: ModelOutputs) -> list[np.ndarray]:
        """Each row's value of each outcome, the primary first; NaN where it is missing."""
        return [study.y]

    def build_measure(self, study: StudyData) -> EffectMeasure:
        nonzero = study.y[study.spec.outcome.find_events(study)]
        event_size = float(np.sqrt(np.mean(nonzero**2))) if len(nonzero) else 1.0
        scale = OutcomeScale("effect", 1.0 if study.spec.outcome.is_binary else np.inf, event_size)
        return EffectMeasure((scale,), float(np.nanstd(study.y)))

    def compute_curves(self, treated: StudyData, control: StudyData) -> SurvivalCurves | None:
        """Curves over time of two weighted arms, if `has_curves`."""
        return None
