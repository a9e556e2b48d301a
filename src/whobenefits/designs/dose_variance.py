"""The conditional variance of a dose, which is all that identifies a slope."""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import isotonic_regression

from whobenefits.data.study import StudyData
from whobenefits.designs.overlap import OverlapRegion, build_full_overlap, find_overlap_region
from whobenefits.io.columns import Table
from whobenefits.learners.crossfit import ArmModel

# A hundredth of the variance of all doses, which models see with a standard deviation of 0.5.
_MIN_VARIANCE = 0.0025
_ROWS_PER_BIN = 100
_MAX_BINS = 20
_MIN_COMMON_SHARE = 0.02
_MIN_COMMON_CLUSTERS = 10


@dataclass(frozen=True, eq=False)
class TreatmentVarianceModel:
    """Calibrates the predictions of the dose's mean and of its `compute_log_dispersion`.

    Attributes:
        dispersions: Increasing predicted dispersions.
        variances: The variance of the dose at each of those.
        fixed_doses: Doses that some kind of row nearly always gets.
        distances: The mean squared distance of all doses from each fixed dose.
        overlap_region: Its k-th "arm" is any dose other than the k-th fixed dose.
    """

    dispersions: np.ndarray
    variances: np.ndarray
    fixed_doses: np.ndarray
    distances: np.ndarray
    overlap_region: OverlapRegion

    def predict_variance(self, dispersion: np.ndarray) -> np.ndarray:
        return np.exp(np.interp(dispersion, self.dispersions, np.log(self.variances)))

    def compute_departures(self, expected: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        """[row, fixed dose]: the expected squared distance from it, relative to all rows'."""
        squared_bias = (expected[:, None] - self.fixed_doses) ** 2
        return (squared_bias + self.predict_variance(dispersion)[:, None]) / self.distances

    def predict_overlap(
        self, expected: np.ndarray, dispersion: np.ndarray, covariates: Table
    ) -> np.ndarray:
        """Whether rows similar to each of these had different doses."""
        departures = self.compute_departures(expected, dispersion)
        has_overlap = self.overlap_region.contains(departures).all(axis=1)
        for boundary in self.overlap_region.boundaries:
            has_overlap &= ~boundary.find_rows_beyond(covariates)
        return has_overlap & (self.predict_variance(dispersion) >= _MIN_VARIANCE)


@dataclass(frozen=True, eq=False)
class DoseOverlapModel:
    """Tells for which new rows the dose varies."""

    mean_model: ArmModel
    dispersion_model: ArmModel
    variance_model: TreatmentVarianceModel

    def predict_overlap(self, covariates: Table) -> np.ndarray:
        expected, dispersion = (
            model.predict_arms(covariates)[:, 0]
            for model in (self.mean_model, self.dispersion_model)
        )
        return self.variance_model.predict_overlap(expected, dispersion, covariates)[:, None]


def compute_log_dispersion(residuals: np.ndarray) -> np.ndarray:
    """Log squared residuals: a variance is a divisor, so its relative error is what matters."""
    squares = residuals**2
    return np.log(squares + squares.mean() / 100 + 1e-12)


def fit_variance_model(
    study: StudyData, expected: np.ndarray, dispersion: np.ndarray
) -> TreatmentVarianceModel:
    """The predicted `dispersion` only ranks the rows. Each bin of them gives its own variance."""
    dose = study.treatment_basis[:, 1]
    bin_count = int(np.clip(study.row_count // _ROWS_PER_BIN, 1, _MAX_BINS))
    edges = np.quantile(dispersion, np.arange(1, bin_count) / bin_count, method="lower")
    bins = np.unique(np.searchsorted(edges, dispersion), return_inverse=True)[1]
    bin_weights = np.bincount(bins, study.weights)
    dispersions, squares = (
        np.bincount(bins, study.weights * values) / bin_weights
        for values in (dispersion, (dose - expected) ** 2)
    )
    variances = isotonic_regression(squares, weights=bin_weights).x.clip(min=1e-12)
    common = _find_common_doses(study)
    distances = dose.var() + (dose.mean() - common) ** 2 + 1e-12
    model = TreatmentVarianceModel(
        dispersions, variances, common, distances, build_full_overlap(len(common))
    )

    # Model error looks like variation, so only the observed doses can show that there is none.
    def find_region(model: TreatmentVarianceModel) -> OverlapRegion:
        return find_overlap_region(
            study.covariates.select(study.spec.features),
            (dose[:, None] != model.fixed_doses).astype(float),
            model.compute_departures(expected, dispersion),
            study.unit_keys if study.spec.is_assigned_by_cluster else None,
        )

    is_fixed = find_region(model).cutoffs > 0
    model = replace(model, fixed_doses=common[is_fixed], distances=distances[is_fixed])
    return replace(model, overlap_region=find_region(model))


def _find_common_doses(study: StudyData) -> np.ndarray:
    dose = study.treatment_basis[:, 1]
    values, counts = np.unique(dose, return_counts=True)
    common = values[counts >= _MIN_COMMON_SHARE * study.row_count]
    if study.spec.cluster_column:
        cluster_counts = [len(np.unique(study.unit_keys[dose == value])) for value in common]
        common = common[np.array(cluster_counts) >= _MIN_COMMON_CLUSTERS]
    return common
