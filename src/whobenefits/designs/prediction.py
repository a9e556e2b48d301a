"""CATE predictions for new rows."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from scipy.special import expit, logit

from whobenefits.data.study import StudyData
from whobenefits.designs.level_adjustment import LevelOdds
from whobenefits.designs.overlap import OverlapRegion, build_full_overlap, compute_propensities
from whobenefits.io.columns import Table
from whobenefits.io.drift import check_drift
from whobenefits.io.read import read_table
from whobenefits.io.schema import Schema, build_schema
from whobenefits.learners.crossfit import ArmModel
from whobenefits.learners.encoder import find_inlier_range

_TAIL_ROWS = 10
_TAIL_MARGIN = 2


def compute_ranges(covariates: Table) -> dict[str, tuple[float, float]]:
    """For each numeric or date column, the values for which a prediction is no extrapolation.

    The extremes of two samples differ by chance, so each end is moved out by twice its distance
    from the tenth most extreme value. That is next to nothing for a bounded column.
    """
    ranges = {}
    for column in covariates:
        if column.kind != "category" and not column.missing.all():
            low, high = find_inlier_range(column.values[~column.missing])
            inliers = column.values[(column.values >= low) & (column.values <= high)]
            rank = min(_TAIL_ROWS, len(inliers) // 4)
            lower, upper = np.partition(inliers, [rank, -1 - rank])[[rank, -1 - rank]].tolist()
            ranges[column.name] = (
                low - _TAIL_MARGIN * (lower - low),
                high + _TAIL_MARGIN * (high - upper),
            )
    return ranges


class OverlapModel(Protocol):
    def predict_overlap(self, covariates: Table) -> np.ndarray:
        """[row, treated arm]."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A CATE model, with what is needed to read new rows and to tell where it extrapolates.

    Attributes:
        treatment_scale: See `TreatmentType.scale`.
        ranges: See `compute_ranges`.
        treatment_models: The propensity models; empty if the arms overlap everywhere.
        level_odds: The level effects of each of those.
        overlap_model: Replaces them for a treatment that has no propensity scores.
    """

    schema: Schema
    model: ArmModel
    treatment_scale: float
    ranges: dict[str, tuple[float, float]]
    overlap_region: OverlapRegion
    treatment_models: dict[str, ArmModel] = field(default_factory=dict)
    level_odds: dict[str, tuple[LevelOdds, ...]] = field(default_factory=dict)
    overlap_model: OverlapModel | None = None

    def read_covariates(self, table: Any, allow_drift: bool = True) -> Table:
        """The columns that the model needs, matched by name and typed as in the study."""
        typed = read_table(table, like=self.schema)
        if not allow_drift:
            check_drift(typed, self.schema)
        return typed

    def pool_unseen_labels(self, table: Table) -> Table:
        """`table` with every unseen label under the one code that rare levels had in training."""
        pooled = {
            known.name: replace(
                table[known.name], values=table[known.name].values.clip(max=len(known.labels))
            )
            for known in self.schema.columns
            if known.has_rare_levels
        }
        return replace(table, columns=table.columns | pooled)

    def predict_effects(self, table: Table) -> np.ndarray:
        """[row, treated arm], for a table typed like `schema`."""
        means = self.model.predict_arms(self.pool_unseen_labels(table))
        return (means[:, 1:] - means[:, :1]) / self.treatment_scale

    def predict_support(self, table: Table) -> np.ndarray:
        """[row, treated arm]: whether the row has overlap and is within the training ranges."""
        is_in_range = np.ones(table.row_count, dtype=bool)
        for name, (low, high) in self.ranges.items():
            is_in_range &= ~((table[name].values < low) | (table[name].values > high))
        return self.predict_overlap(table) & is_in_range[:, None]

    def predict_overlap(self, table: Table) -> np.ndarray:
        """[row, treated arm]: whether the study had such rows in that arm and the control."""
        table, region = self.pool_unseen_labels(table), self.overlap_region
        if self.overlap_model is not None:
            return self.overlap_model.predict_overlap(table)
        if not self.treatment_models:
            return np.ones((table.row_count, len(region.floors) - 1), dtype=bool)
        outputs = {name: model.predict_arms(table) for name, model in self.treatment_models.items()}
        for name, factors in self.level_odds.items():
            offsets = sum((odds.get_offsets(table) for odds in factors), np.zeros(table.row_count))
            outputs[name] = expit(logit(outputs[name].clip(1e-6, 1 - 1e-6)) + offsets[:, None])
        propensities = compute_propensities(list(outputs.values()))
        is_possible = region.contains(region.apply_boundaries(propensities, table))
        return is_possible[:, 1:] & is_possible[:, :1]


def build_predictor(study: StudyData, model: ArmModel) -> Predictor:
    """A predictor under which every row has overlap."""
    spec = study.spec
    return Predictor(
        schema=build_schema(study.covariates.select(sorted({*spec.features, *spec.covariates}))),
        model=model,
        treatment_scale=spec.treatment.scale,
        ranges=compute_ranges(study.covariates.select(spec.features)),
        overlap_region=build_full_overlap(len(spec.arms)),
    )
