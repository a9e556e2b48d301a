"""Each discovery row's evidence of benefit, in the additive form that a search needs."""

from dataclasses import dataclass, fields, replace

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import ArmContrast
from whobenefits.designs.nuisance import NuisancePredictions
from whobenefits.designs.scores import compute_scores
from whobenefits.io.columns import Column, Table

MANY_LEVELS = 6
_MAX_RARE_EVENT_RATE = 0.2
_MIN_LEVEL_EFFECT_Z = 3.5


@dataclass(frozen=True, eq=False)
class SearchInputs:
    """Arrays by row, and the constants that scale their errors.

    Attributes:
        guide: The benefit that the CATE model predicts: smooth, but possibly biased.
        scores: Doubly robust scores of the benefit: unbiased, but noisy.
        outcome: The outcome less its arm's mean.
        leverage: [row, side]: the variance of a score per unit of the outcome's noise variance.
        supported: Whether the row has overlap.
        noise: The standard deviation of the outcome's residuals.
        clustering: The factor by which clusters widen a standard error.
        events: The rows with the rarer kind of outcome, if one is rare; otherwise all rows.
        units: Each row's cluster code.
        arms: 1 for the treated rows that are compared, -1 for the controls, otherwise 0.
        is_calibrated: Whether `guide` was rescaled to fit out-of-fold rows.
    """

    covariates: Table
    weights: np.ndarray
    guide: np.ndarray
    scores: np.ndarray
    outcome: np.ndarray
    leverage: np.ndarray
    has_overlap: np.ndarray
    noise_sd: float
    cluster_se_ratio: float
    event_mask: np.ndarray
    cluster_codes: np.ndarray | None
    arm_signs: np.ndarray
    is_calibrated: bool = False

    @property
    def precision(self) -> np.ndarray:
        """Weights under which a sum of scores has variance `noise` squared times their own sum."""
        precision = self.weights * self.has_overlap / self.leverage.sum(axis=1)
        return precision / np.mean(self.weights**2)

    def compute_se_inflation(self, column: Column) -> float:
        """The factor by which clusters widen the standard error of a split on `column`."""
        if self.cluster_codes is None:
            return 1.0
        ranks = np.unique(column.values, return_inverse=True)[1].astype(float)
        ranks -= ranks.mean()
        sizes = np.bincount(self.cluster_codes)
        between = np.sum(np.bincount(self.cluster_codes, ranks) ** 2 / sizes.clip(min=1))
        null_share = np.count_nonzero(sizes) / len(ranks)
        icc = (between / max(ranks @ ranks, 1e-300) - null_share) / max(1 - null_share, 1e-9)
        return float(np.sqrt(1 + np.clip(icc, 0, 1) * (self.cluster_se_ratio**2 - 1)))

    def count_clusters_per_arm(self, row_mask: np.ndarray) -> float:
        """The effective number of clusters in the smaller arm of `row_mask`."""
        if self.cluster_codes is None:
            return np.inf
        weights = self.weights * row_mask
        sizes = [
            np.bincount(self.cluster_codes, weights * (self.arm_signs == arm)) for arm in (1, -1)
        ]
        return min(float(size.sum() ** 2 / max(size @ size, 1e-300)) for size in sizes)

    def take(self, row_mask: np.ndarray) -> SearchInputs:
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        arrays = {name: a[row_mask] for name, a in values.items() if isinstance(a, np.ndarray)}
        return replace(self, covariates=self.covariates.take(row_mask), **arrays)


def build_search_inputs(
    study: StudyData, predictions: NuisancePredictions, contrast: ArmContrast, effects: np.ndarray
) -> SearchInputs:
    """`effects` is the CATE model's effect for each row."""
    spec, scores = study.spec, compute_scores(study, predictions, contrast)
    weights, is_compared = study.weights / study.weights.mean(), scores.balancing_weights != 0
    squares = np.average(scores.residuals[is_compared] ** 2, weights=weights[is_compared])
    errors, clustering, units = weights * scores.balancing_weights * scores.residuals, 1.0, None
    if spec.cluster_column:
        units = np.unique(study.unit_keys, return_inverse=True)[1]
        if errors.any():
            by_unit = np.bincount(units, errors)
            clustering = max(float(np.sqrt(by_unit @ by_unit / (errors @ errors))), 1.0)
    guide, benefit = spec.benefit_sign * effects, spec.benefit_sign * scores.effect
    for column in study.covariates:
        if column.kind == "category" and len(column.labels) > MANY_LEVELS:
            guide = guide + _estimate_level_effects(column, benefit - guide, weights, clustering)
    y, basis = predictions.outcome.y[study.is_observed], study.treatment_basis[study.is_observed]
    outcome = np.zeros(study.row_count)
    outcome[study.is_observed] = y - basis @ np.linalg.lstsq(basis, y)[0]
    events = spec.outcome.find_events(study)
    if spec.outcome.is_binary and events[is_compared].mean() > 0.5:
        events = ~events
    is_rare = events[is_compared].mean() < _MAX_RARE_EVENT_RATE
    # In units of the treatment's scale, so that leverage still counts effective rows.
    scale = spec.treatment.scale
    return SearchInputs(
        study.covariates.select(spec.covariates),
        weights,
        guide,
        benefit,
        outcome,
        scores.leverage * scale**2 / study.is_observed.mean(),
        scores.has_overlap & predictions.has_peers,
        max(float(np.sqrt(squares)) / scale, 1e-6 * float(np.abs(benefit).mean()), 1e-300),
        clustering,
        events & is_compared if is_rare else np.ones(study.row_count, dtype=bool),
        units,
        np.sign(scores.balancing_weights),
    )


def _estimate_level_effects(
    column: Column, residuals: np.ndarray, weights: np.ndarray, clustering: float
) -> np.ndarray:
    """Random effects of each level on the guide's `residuals`; zero unless they are significant.

    Models see only the commonest levels one by one, and a rule may need hundreds.
    """
    levels = np.unique(column.values, return_inverse=True)[1]
    errors = weights * (residuals - np.average(residuals, weights=weights))
    sizes = np.bincount(levels, weights)
    means = np.bincount(levels, errors) / sizes
    variances = np.mean(errors**2) * clustering**2 * np.bincount(levels) / sizes**2 + 1e-300
    excess = np.sum(means**2 / variances) - (len(sizes) - 1)
    if excess <= _MIN_LEVEL_EFFECT_Z * np.sqrt(2 * len(sizes)):
        return np.zeros(len(residuals))
    between = excess / np.sum(1 / variances)
    return (means * between / (between + variances))[levels]
