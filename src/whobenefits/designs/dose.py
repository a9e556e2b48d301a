"""The treatment model of a dose, whose estimand is the average slope of the outcome."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtri

from whobenefits.data.study import StudyData
from whobenefits.designs.dose_variance import (
    DoseOverlapModel,
    TreatmentVarianceModel,
    compute_log_dispersion,
    fit_variance_model,
)
from whobenefits.designs.estimands import ArmContrast, EffectMeasure
from whobenefits.designs.fitting import ModelOutputs, ModelSet
from whobenefits.designs.level_adjustment import ConfoundingFactors, add_random_effects
from whobenefits.designs.prediction import Predictor
from whobenefits.designs.treatment import (
    RieszRepresenter,
    TreatmentModel,
    TreatmentPredictions,
    build_treatment_task,
)
from whobenefits.learners.crossfit import FoldModels, Learner
from whobenefits.records.estimates import Estimand
from whobenefits.records.subgroups import Explanation

_MEAN, _DISPERSION = "dose", "dose dispersion"  # the names of its models
# A shared curve explains a steeper slope if it leaves less than this share of the difference.
_MAX_UNEXPLAINED_SHARE = 0.5
_KNOT_QUANTILES = (0.2, 0.4, 0.6, 0.8)
_COLLINEAR_SE_RATIO = 1.5


@dataclass(frozen=True, eq=False)
class DosePredictions(TreatmentPredictions):
    """The expected dose and its conditional variance.

    Attributes:
        variance: The variance of the dose, given the covariates.
        has_overlap: Whether that is enough to identify a slope.
    """

    variance: np.ndarray
    has_overlap: np.ndarray

    def compute_representer(
        self, study: StudyData, contrast: ArmContrast, treated_arms: np.ndarray | None
    ) -> RieszRepresenter:
        """The slope is per unit of the dose as the user measured it.

        The overlap population weights each row by the conditional variance of its dose.
        """
        scale, zeros = study.spec.treatment.scale, np.zeros(study.row_count)
        residual = study.treatment_basis[:, 1] - self.expected_basis[:, 1]
        mass, inverse, has_overlap = np.ones(study.row_count), 1 / self.variance, self.has_overlap
        if contrast.estimand == "overlap":
            mass, inverse = residual**2 * self.has_overlap, 1.0 * self.has_overlap
            has_overlap = np.ones(study.row_count, dtype=bool)
        return RieszRepresenter(
            functional=lambda means: np.column_stack([zeros, np.diff(means)[:, 0] / scale]),
            mass=mass,
            residual_weights=np.column_stack([zeros, residual * inverse / scale]),
            leverage=np.tile(0.5 * (self.variance * inverse**2)[:, None] / scale**2, 2),
            weight_totals=inverse / scale**2,
            side_mask=np.column_stack([residual <= 0, residual > 0]),
            has_overlap=has_overlap,
            realised_mass_ratio=residual * scale,
        )

    def find_overlap_masks(self, study: StudyData) -> dict[str | None, np.ndarray]:
        return {None: self.has_overlap}

    def explain_difference(
        self, study: StudyData, y: np.ndarray, means: np.ndarray, subgroup_mask: np.ndarray
    ) -> Explanation | None:
        """Test whether one curved dose-response, shared by all rows, explains the steeper slope.

        The outcome is regressed on the dose and its product with `subgroup_mask`, without and then
        with a spline in the dose. If the groups have the same doses, the spline changes nothing.
        """
        dose, expected = study.treatment_basis[:, 1], self.expected_basis[:, 1]
        prognosis = (means * self.expected_basis).sum(axis=1)
        ones = np.ones(study.row_count)
        controls = [ones, subgroup_mask, dose, expected, subgroup_mask * expected, prognosis]
        knots = np.quantile(dose, _KNOT_QUANTILES)
        spline = [np.maximum(values - knot, 0) for knot in knots for values in (dose, expected)]
        (linear, linear_se), (curved, curved_se) = (
            _fit_partial_slope(subgroup_mask * dose, y, columns, study.weights)
            for columns in (controls, controls + spline)
        )
        critical_value = ndtri((1 + study.spec.options.level) / 2)
        is_significant = curved * np.sign(linear) > critical_value * curved_se
        is_collinear = curved_se > _COLLINEAR_SE_RATIO * linear_se
        is_reduced = curved * linear < _MAX_UNEXPLAINED_SHARE * linear**2
        return "dose_range" if is_reduced or (is_collinear and not is_significant) else None


@dataclass(frozen=True, eq=False)
class DoseModel(TreatmentModel):
    """Models of the dose's mean and variance, or their constants if it was randomised.

    Attributes:
        mean: The mean of all doses.
        variance: Their variance.
        variance_model: None if the dose was randomised.
    """

    estimands: ClassVar[tuple[Estimand, ...]] = ("ate", "overlap")

    mean: float
    variance: float
    variance_model: TreatmentVarianceModel | None

    @classmethod
    def get_targets(cls, study: StudyData) -> ModelOutputs:
        is_randomized = study.spec.options.is_assignment_known
        return {} if is_randomized else {_MEAN: study.treatment_basis[:, 1]}

    @classmethod
    def fit(cls, model_set: ModelSet, learner: Learner, factors: ConfoundingFactors) -> Self:
        study, outputs, variance_model = model_set.study, model_set.outputs, None
        dose = study.treatment_basis[:, 1]
        if not study.spec.options.is_assignment_known:
            model_set.fit_model(_MEAN, build_treatment_task(model_set, dose, factors), learner)
            outputs[_MEAN] = add_random_effects(factors, dose, outputs[_MEAN])
            dispersion = compute_log_dispersion(dose - outputs[_MEAN][:, 0])
            model_set.fit_model(_DISPERSION, build_treatment_task(model_set, dispersion, factors))
            variance_model = fit_variance_model(
                study, outputs[_MEAN][:, 0], outputs[_DISPERSION][:, 0]
            )
        return cls(float(dose.mean()), float(dose.var()), variance_model)

    def add_level_effects(
        self, study: StudyData, factors: ConfoundingFactors, outputs: ModelOutputs
    ) -> ModelOutputs:
        targets = self.get_targets(study).items()
        return {name: add_random_effects(factors, dose, outputs[name]) for name, dose in targets}

    def predict(self, study: StudyData, outputs: ModelOutputs) -> DosePredictions:
        expected, variance = (np.full(study.row_count, m) for m in (self.mean, self.variance))
        has_overlap = np.ones(study.row_count, dtype=bool)
        if model := self.variance_model:
            expected, dispersion = outputs[_MEAN][:, 0], outputs[_DISPERSION][:, 0]
            has_overlap = model.predict_overlap(expected, dispersion, study.covariates)
            # Where the dose is fixed, its residual is only model error, and must not be magnified.
            variance = np.where(has_overlap, model.predict_variance(dispersion), variance)
        return DosePredictions(np.column_stack([1 - expected, expected]), variance, has_overlap)

    def adapt_measure(self, measure: EffectMeasure) -> EffectMeasure:
        """A slope is unbounded, and is no difference of two means."""
        scales = tuple(replace(scale, upper_bound=np.inf) for scale in measure.scales)
        return replace(measure, scales=scales, has_arm_means=False, has_raw_means=False)

    def attach_overlap_model(
        self, predictor: Predictor, models: dict[str, FoldModels], training: TreatmentPredictions
    ) -> Predictor:
        assert isinstance(training, DosePredictions)
        if self.variance_model is None or training.has_overlap.all():
            return predictor
        overlap_model = DoseOverlapModel(models[_MEAN], models[_DISPERSION], self.variance_model)
        return replace(predictor, overlap_model=overlap_model)


def _fit_partial_slope(
    x: np.ndarray, y: np.ndarray, controls: list[np.ndarray], weights: np.ndarray
) -> tuple[float, float]:
    """The weighted least-squares slope of `y` on `x` given `controls`, and its robust error."""
    root = np.sqrt(weights)[:, None]
    basis = np.column_stack(controls) * root
    basis /= np.linalg.norm(basis, axis=0) + 1e-300
    targets = np.column_stack([x, y]) * root
    x, y = (targets - basis @ np.linalg.lstsq(basis, targets, rcond=1e-9)[0]).T
    sum_of_squares = max(x @ x, 1e-12 * targets[:, 0] @ targets[:, 0], 1e-300)
    slope = x @ y / sum_of_squares
    return float(slope), float(np.linalg.norm(x * (y - slope * x)) / sum_of_squares)
