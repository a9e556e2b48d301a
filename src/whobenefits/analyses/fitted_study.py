"""The rows in memory with their out-of-fold predictions, on which diagnostics are computed."""

from dataclasses import dataclass, replace

import numpy as np

from whobenefits.analyses.aggregation import AggregationRequest
from whobenefits.analyses.balance import measure_balance
from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import ArmContrast
from whobenefits.designs.nuisance import NuisanceModels, NuisancePredictions
from whobenefits.designs.prediction import Predictor, build_predictor
from whobenefits.designs.scores import Scores, compute_scores
from whobenefits.learners.crossfit import ArmModel
from whobenefits.records.balance import Balance
from whobenefits.records.estimates import Estimand, SurvivalCurves

_MAX_DIAGNOSTIC_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class FittedStudy:
    study: StudyData
    nuisance: NuisanceModels
    predictions: NuisancePredictions
    holdout_mask: np.ndarray  # all true if there is no search

    def list_contrasts(self, estimand: Estimand = "ate") -> list[ArmContrast]:
        """Each treated arm against the control."""
        return [ArmContrast(arm, 0, estimand) for arm in range(1, len(self.study.spec.arms))]

    def compute_scores(self, request: AggregationRequest) -> Scores:
        return compute_scores(
            self.study, self.predictions, request.contrast, request.balancing_weights
        )

    def compute_weights(self, request: AggregationRequest) -> np.ndarray:
        """Each row's sampling weight times its balancing weight."""
        return self.study.weights * np.abs(self.compute_scores(request).balancing_weights)

    def sample_indices(self, row_mask: np.ndarray | bool = True) -> np.ndarray:
        """The indices of `row_mask`, subsampled where more rows would not change a diagnostic."""
        indices = np.flatnonzero(np.broadcast_to(row_mask, self.study.row_count))
        if len(indices) <= _MAX_DIAGNOSTIC_ROWS:
            return indices
        rng = np.random.default_rng(self.study.spec.options.seed)
        return np.sort(rng.choice(indices, _MAX_DIAGNOSTIC_ROWS, replace=False))

    def take(self, row_indices: np.ndarray) -> FittedStudy:
        study, predictions = self.study.take(row_indices), self.predictions.take(row_indices)
        return FittedStudy(study, self.nuisance, predictions, self.holdout_mask[row_indices])

    def measure_balance(
        self, request: AggregationRequest, row_mask: np.ndarray | bool = True
    ) -> Balance | None:
        """None if the treatment has no arms to balance."""
        spec, contrast = self.study.spec, request.contrast
        if not spec.treatment.has_arms:
            return None
        compared, weights = self._take_compared(request, row_mask)
        study, factors = compared.study, self.nuisance.confounding_factors
        pair = compared.predictions.treatment.expected_basis[
            :, [contrast.control, contrast.treated]
        ]
        return measure_balance(
            study.covariates.select(sorted({*spec.covariates, *factors})),
            study.arm == contrast.treated,
            weights,
            base_weights=study.weights,
            estimand=contrast.estimand,
            propensity=pair[:, 1] / pair.sum(axis=1),
            units=study.unit_keys if spec.is_assigned_by_cluster else None,
            factors=factors,
            seed=spec.options.seed,
        )

    def compute_curves(
        self, request: AggregationRequest, row_mask: np.ndarray | bool = True
    ) -> SurvivalCurves | None:
        """Each arm's weighted curve over time, if the design has such curves."""
        if not (self.study.spec.treatment.has_arms and self.nuisance.outcome.has_curves):
            return None
        compared, weights = self._take_compared(request, row_mask)
        study = replace(compared.study, weights=weights)
        is_treated = study.arm == request.contrast.treated
        treated, control = (study.take(side & (weights > 0)) for side in (is_treated, ~is_treated))
        if min(treated.row_count, control.row_count) == 0:
            return None
        return self.nuisance.outcome.compute_curves(treated, control)

    def build_predictor(self, model: ArmModel) -> Predictor:
        return self.nuisance.treatment.attach_overlap_model(
            build_predictor(self.study, model), self.nuisance.models, self.predictions.treatment
        )

    def _take_compared(
        self, request: AggregationRequest, row_mask: np.ndarray | bool
    ) -> tuple[FittedStudy, np.ndarray]:
        """The rows of `row_mask` that have an outcome and either arm, and their weights."""
        is_compared = np.isin(self.study.arm, [request.contrast.control, request.contrast.treated])
        indices = self.sample_indices(is_compared & self.study.is_observed & row_mask)
        compared = self.take(indices)
        request = replace(request, balancing_weights=request.take_weights(indices))
        return compared, compared.compute_weights(request)
