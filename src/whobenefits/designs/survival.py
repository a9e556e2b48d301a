"""The outcome model of a time to event: restricted mean survival time (RMST), and survival."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.data.time_to_event import choose_horizon
from whobenefits.designs.censoring import (
    MIN_FOLLOW_UP_PROBABILITY,
    PROCESSES,
    CensoringModel,
    RiskScores,
    compute_hazard,
    compute_kaplan_meier,
    compute_martingale_residuals,
    fit_censoring_model,
)
from whobenefits.designs.estimands import EffectMeasure, OutcomeScale
from whobenefits.designs.fitting import ModelOutputs, ModelSet
from whobenefits.designs.outcome import OutcomeModel
from whobenefits.messages import format_notice
from whobenefits.notices import InputError, Notice, NoticeCode
from whobenefits.records.estimates import SurvivalCurves

_CURVE_POINT_COUNT = 61


@dataclass(frozen=True, eq=False)
class SurvivalModel(OutcomeModel):
    has_curves: ClassVar[bool] = True

    censoring: CensoringModel

    @classmethod
    def check_study(cls, study: StudyData) -> None:
        """Refuse a horizon that too few rows of some arm reach."""
        outcome, horizon = study.spec.options.outcome, _get_horizon(study)
        for arm, label in enumerate(study.spec.arms):
            arm_rows = study.take(study.is_observed & (study.arm == arm))
            times, hazard = compute_hazard(arm_rows, "censoring")
            follow_up = np.prod(1 - hazard[times < horizon])
            if horizon > np.nanmax(study.y) or follow_up < MIN_FOLLOW_UP_PROBABILITY:
                notice = Notice(
                    NoticeCode.HORIZON_BEYOND_FOLLOW_UP,
                    horizon=horizon,
                    outcome=outcome,
                    count=np.count_nonzero(arm_rows.y >= horizon),
                    arm=label,
                    max_horizon=choose_horizon(study, outcome),
                )
                raise InputError(format_notice(notice))

    @classmethod
    def fit(cls, model_set: ModelSet) -> Self:
        study, horizon = model_set.study, _get_horizon(model_set.study)
        for process in PROCESSES:
            residuals = compute_martingale_residuals(study, horizon, process)
            model_set.fit_model(process, model_set.build_task(residuals, is_binary=False))
        return cls(fit_censoring_model(study, horizon, _get_risk_scores(study, model_set.outputs)))

    def compute_pseudo_outcomes(self, study: StudyData, outputs: ModelOutputs) -> list[np.ndarray]:
        return self.censoring.compute_pseudo_outcomes(study, _get_risk_scores(study, outputs))

    def build_measure(self, study: StudyData) -> EffectMeasure:
        horizon = self.censoring.horizon
        # The root mean square of the time lost to an event that is uniform up to the horizon.
        rmst = OutcomeScale("effect", horizon, event_size=horizon / np.sqrt(3))
        scales = (rmst, OutcomeScale("survival", 1.0, event_size=1.0))
        return EffectMeasure(scales, float(np.nanstd(study.y)), has_raw_means=False)

    def compute_curves(self, treated: StudyData, control: StudyData) -> SurvivalCurves:
        times = np.linspace(0, self.censoring.horizon, _CURVE_POINT_COUNT)
        curves = (times, *(compute_kaplan_meier(arm, times) for arm in (treated, control)))
        return SurvivalCurves(*(tuple(curve.tolist()) for curve in curves))


def _get_horizon(study: StudyData) -> float:
    assert study.spec.outcome.horizon is not None
    return study.spec.outcome.horizon


def _get_risk_scores(study: StudyData, outputs: ModelOutputs) -> RiskScores:
    return {process: study.select_own_arm(outputs[process]) for process in PROCESSES}
