"""A study's fixed effects: its confounding factors and its randomisation blocks.

Level effects are estimated within whichever rows are being scored, from the other rows of each
level. They are therefore never stored, and separate chunks of a table have independent errors.
"""

from dataclasses import dataclass, replace

import numpy as np

from whobenefits.data import hashing
from whobenefits.data.grouping import encode_levels
from whobenefits.data.study import StudyData
from whobenefits.io.columns import MIN_ROWS_TO_NAME, Table
from whobenefits.learners.fixed_effects import (
    Factors,
    cross_fit_level_effects,
    cross_fit_level_odds,
)

_FOLD_COUNT = 10


@dataclass(frozen=True, eq=False)
class LevelOdds:
    """A factor's log odds ratios of one arm, for judging the overlap of new rows."""

    column: str
    values: np.ndarray  # sorted; the codes of a categorical column
    offsets: np.ndarray

    def get_offsets(self, table: Table) -> np.ndarray:
        """Each row's log odds ratio; 0 for a level that is not among `values`."""
        values = table[self.column].values
        indices = np.searchsorted(self.values, values)
        is_known = np.append(self.values, np.nan)[indices] == values
        return np.append(self.offsets, 0.0)[indices] * is_known


@dataclass(frozen=True, eq=False)
class ConfoundingFactors:
    """The columns that have an effect for each level, and their codes if there are any."""

    names: tuple[str, ...]
    levels: Factors | None


def build_confounding_factors(study: StudyData, names: tuple[str, ...]) -> ConfoundingFactors:
    return ConfoundingFactors(names, _build_factors(study, names))


def build_outcome_factors(study: StudyData, names: tuple[str, ...]) -> Factors | None:
    """The confounding factors `names`, and the blocks unless they are also the clusters."""
    blocks = study.spec.options.blocks
    has_blocks = blocks is not None and blocks != study.spec.cluster_column
    return _build_factors(study, (*names, str(blocks)) if has_blocks else names)


def add_random_effects(
    factors: ConfoundingFactors, target: np.ndarray, predicted: np.ndarray
) -> np.ndarray:
    """`predicted`, a column of expected values of `target`, plus random level effects."""
    if factors.levels is None:
        return predicted
    levels = replace(factors.levels, is_random=(True,) * len(factors.names))
    return predicted + cross_fit_level_effects(levels, target - predicted[:, 0])[0][:, None]


def add_level_odds(
    study: StudyData, factors: ConfoundingFactors, target: np.ndarray, predicted: np.ndarray
) -> tuple[np.ndarray, tuple[LevelOdds, ...]]:
    """`predicted`, a column of probabilities of `target`, with random level effects; and those."""
    if factors.levels is None:
        return predicted, ()
    adjusted, offsets = cross_fit_level_odds(factors.levels, target, predicted[:, 0])
    odds = []
    for name, level_offsets in zip(factors.names, offsets, strict=True):
        column = study.covariates[name]
        _, first_rows, counts = np.unique(
            column.group_values, return_index=True, return_counts=True
        )
        values, is_stored = column.values[first_rows], counts >= MIN_ROWS_TO_NAME
        if column.has_rare_levels:
            is_stored &= values != len(column.labels) - 1
        odds.append(LevelOdds(name, values[is_stored], level_offsets[is_stored]))
    return adjusted[:, None], tuple(odds)


def _build_factors(study: StudyData, names: tuple[str, ...]) -> Factors | None:
    """Randomisation blocks only add precision, so their effects are always random."""
    if not names or study.row_count == 0:
        return None
    spec = study.spec
    codes = np.array([encode_levels(study.covariates[name].group_values) for name in names])
    unit_keys = study.unit_keys if spec.is_assigned_by_cluster else study.row_keys
    finest_codes = codes[codes.max(axis=1).argmax()]
    uniforms = hashing.draw_stratified_uniform(
        unit_keys, finest_codes, spec.options.seed, hashing.LEVEL_FOLD_STREAM
    )
    return Factors(
        codes,
        tuple(name == spec.options.blocks for name in names),
        (uniforms * _FOLD_COUNT).astype(np.intp),
        study.weights,
    )
