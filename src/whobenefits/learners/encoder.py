"""Encoding covariates as a standardised numeric matrix, for linear and kernel models."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from whobenefits.data.factors import MAX_INDICATOR_LEVELS
from whobenefits.io.columns import Column, Table

# Past this many standard deviations a value has leverage but no neighbours.
_MAX_STANDARDISED_VALUE = 8.0
# Scaling a rare indicator to unit variance would let a few rows dominate every distance.
_MIN_INDICATOR_SCALE = 0.25
# An outlier lies this many times the range of the middle 90% of values beyond that range.
_OUTLIER_DISTANCE = 5
_MAX_ROWS_FOR_QUANTILES = 5_000


@dataclass(frozen=True)
class Feature:
    """One matrix column: a covariate's value, whether it is missing, or whether it is one level."""

    source: str
    role: Literal["value", "missing", "level"]
    centre: float
    scale: float
    code: int = 0
    low: float = -_MAX_STANDARDISED_VALUE  # standardised values are winsorised to these bounds
    high: float = _MAX_STANDARDISED_VALUE

    def encode(self, column: Column) -> np.ndarray:
        if self.role == "value":
            scaled = np.clip((column.values - self.centre) / self.scale, self.low, self.high)
            scaled[np.isnan(scaled)] = 0.0
            return scaled
        indicator = column.missing if self.role == "missing" else column.values == self.code
        return (indicator - self.centre) / self.scale


@dataclass(frozen=True)
class FeatureEncoder:
    features: tuple[Feature, ...]

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(feature.source for feature in self.features)

    def encode(self, table: Table) -> np.ndarray:
        matrix = np.empty((table.row_count, len(self.features)), dtype=np.float32, order="F")
        for index, feature in enumerate(self.features):
            matrix[:, index] = feature.encode(table[feature.source])
        return matrix


def fit_encoder(table: Table, max_levels: int = MAX_INDICATOR_LEVELS) -> FeatureEncoder:
    """Encode standardised values, and indicators of missingness and of the most frequent levels."""
    columns = sorted(table, key=lambda column: column.name)
    return FeatureEncoder(
        tuple(feature for column in columns for feature in _fit_column_features(column, max_levels))
    )


def find_inlier_range(values: np.ndarray) -> tuple[float, float]:
    """The smallest and the largest of `values` that are not extreme outliers."""
    low, high = float(values.min()), float(values.max())
    distinct = np.unique(values[:: -(-len(values) // _MAX_ROWS_FOR_QUANTILES)])
    lower, upper = distinct[[len(distinct) // 20, -1 - len(distinct) // 20]]
    distance = _OUTLIER_DISTANCE * (upper - lower)
    if distance > 0 and (low < lower - distance or high > upper + distance):
        inliers = values[(values >= lower - distance) & (values <= upper + distance)]
        return float(inliers.min()), float(inliers.max())
    return low, high


def _standardise_values(name: str, values: np.ndarray) -> Feature:
    """Outliers are winsorised first, or they would compress every other value to a point."""
    low, high = find_inlier_range(values)
    winsorised = values.clip(low, high)
    centre = float(winsorised.mean())
    # Divided by the range first, as the squares of very small values would underflow.
    scale = float((winsorised / (high - low)).std() * (high - low))
    return Feature(
        name,
        "value",
        centre,
        scale,
        low=max((low - centre) / scale, -_MAX_STANDARDISED_VALUE)
        if values.min() < low
        else -_MAX_STANDARDISED_VALUE,
        high=min((high - centre) / scale, _MAX_STANDARDISED_VALUE)
        if values.max() > high
        else _MAX_STANDARDISED_VALUE,
    )


def _fit_column_features(column: Column, max_levels: int) -> list[Feature]:
    missing_mask = column.missing
    observed_values = column.values[~missing_mask]
    if len(observed_values) == 0:
        return []
    features = []
    if column.kind == "category":
        counts = np.bincount(observed_values)
        codes = np.argsort(-counts, kind="stable")[: min(max_levels, np.count_nonzero(counts))]
        # With one or two levels, the indicator of the most frequent is redundant.
        for code in sorted(codes[1:] if len(codes) <= 2 else codes):
            features.append(
                _build_indicator(column, "level", counts[code] / len(missing_mask), int(code))
            )
    elif observed_values.min() < observed_values.max():
        features.append(_standardise_values(column.name, observed_values))
    if missing_mask.any():
        features.append(_build_indicator(column, "missing", float(missing_mask.mean())))
    return features


def _build_indicator(
    column: Column, role: Literal["missing", "level"], share: float, code: int = 0
) -> Feature:
    scale = max(float(np.sqrt(share * (1 - share))), _MIN_INDICATOR_SCALE)
    return Feature(column.name, role, float(share), scale, code)
