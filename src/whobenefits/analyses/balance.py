"""Covariate balance between the arms, before and after weighting."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from whobenefits.analyses.mmd import measure_mmd
from whobenefits.data.grouping import encode_levels
from whobenefits.io.columns import MIN_ROWS_TO_NAME, Column, Table
from whobenefits.records.balance import (
    MAX_BALANCED_DIFFERENCE,
    MAX_LISTED_LEVELS,
    MIN_PROPENSITY,
    MMD,
    Balance,
    BalanceStatistics,
    CovariateBalance,
    JointBalance,
    PropensityHistogram,
    Role,
)
from whobenefits.records.estimates import Estimand
from whobenefits.rules.literals import format_value

_PROPENSITY_BIN_COUNT = 25
_KOLMOGOROV_QUANTILE_99 = 1.6276236115189504


@dataclass(frozen=True)
class _ArmWeights:
    """Weights for four groups of rows: treated and control before, treated and control after."""

    weights: np.ndarray  # (4, rows); each sums to 1, or is all zero
    effective_sizes: list[float]
    contrasts: np.ndarray  # (2, rows): treated minus control

    @staticmethod
    def from_weights(weights: np.ndarray) -> _ArmWeights:
        totals = weights.sum(axis=1, keepdims=True)
        weights = weights / np.where(totals > 0, totals, 1.0)
        squares = np.einsum("ij,ij->i", weights, weights).tolist()
        effective_sizes = [1 / square if square else 0.0 for square in squares]
        return _ArmWeights(weights, effective_sizes, weights[::2] - weights[1::2])

    def has_both_arms(self, stage: int) -> bool:
        return min(self.effective_sizes[2 * stage : 2 * stage + 2]) > 0

    def is_ks_significant(self, ks: float, stage: int) -> bool:
        """The asymptotic Kolmogorov-Smirnov test at 1%, with Stephens' small-sample correction."""
        treated, control = self.effective_sizes[2 * stage : 2 * stage + 2]
        root = math.sqrt(treated * control / (treated + control))
        return ks * (root + 0.12 + 0.11 / root) > _KOLMOGOROV_QUANTILE_99


def measure_balance(
    covariates: Table,
    treated: np.ndarray,
    weights: np.ndarray,
    *,
    base_weights: np.ndarray | None = None,
    estimand: Estimand = "ate",
    propensity: np.ndarray | None = None,
    units: np.ndarray | None = None,
    factors: tuple[str, ...] = (),
    seed: int = 0,
) -> Balance:
    """Compute balance statistics before and after weighting.

    Args:
        covariates: The columns to compare.
        treated: Mask of the treated rows.
        weights: The weights after adjustment, `base_weights` included.
        base_weights: The weights before adjustment; ones by default.
        estimand: Determines whose standard deviation standardises the differences.
        propensity: Propensity scores, for the overlap histogram.
        units: Each row's cluster, if whole clusters were assigned.
        factors: Columns with fixed effects, which get a "joint" record whatever their type.
        seed: Seeds the random features of the maximum mean discrepancy.
    """
    treated = np.asarray(treated, dtype=bool)
    base = np.ones(covariates.row_count) if base_weights is None else base_weights
    stage_weights = [stage * arm for stage in (base, weights) for arm in (treated, ~treated)]
    arm_weights = _ArmWeights.from_weights(np.array(stage_weights, dtype=float))
    denominator: Literal["pooled", "treated", "control"] = (
        "treated" if estimand == "att" else "control" if estimand == "atc" else "pooled"
    )
    records: list[CovariateBalance] = []
    for column in covariates:
        records += _compare_column(column, arm_weights, denominator)
        level_count = column.group_values.max(initial=0) + 1 if column.labels else 0
        if column.name in factors or level_count > MAX_LISTED_LEVELS:
            records += _compare_level_shares(column, treated, base, units, arm_weights, denominator)
    mmd = measure_mmd(covariates, arm_weights.contrasts, seed)
    return Balance(
        estimand=estimand,
        denominator=denominator,
        treated_rows=int(treated.sum()),
        control_rows=int((~treated).sum()),
        covariates=tuple(records),
        before=_summarise_joint_balance(
            [record.before for record in records], arm_weights, 0, mmd[0]
        ),
        after=_summarise_joint_balance(
            [record.after for record in records], arm_weights, 1, mmd[1]
        ),
        overlap=None
        if propensity is None or not len(treated)
        else _compute_propensity_histogram(propensity, treated),
    )


def _compare_column(
    column: Column, all_row_weights: _ArmWeights, denominator: str
) -> list[CovariateBalance]:
    def build_record(
        role: Role, comparisons: list[BalanceStatistics], level: str = ""
    ) -> CovariateBalance:
        suffix = {"level": f" = {level}", "other": " (other levels)", "missing": " (missing)"}
        label, level_label = column.name + suffix.get(role, ""), level if role == "level" else None
        return CovariateBalance(column.name, column.kind, role, level_label, label, *comparisons)

    values, arm_weights, missing_records = column.values, all_row_weights, []
    missing_mask = column.missing
    if missing_mask.any():
        missing_records = [
            build_record(
                "missing",
                _compare_shares(
                    all_row_weights.weights @ missing_mask, all_row_weights, denominator
                ),
            )
        ]
        values = values[~missing_mask]
        arm_weights = _ArmWeights.from_weights(
            all_row_weights.weights.compress(~missing_mask, axis=1)
        )
    if len(values) == 0:
        return missing_records

    if column.kind == "category":
        counts = np.bincount(values)
        shares = np.array([np.bincount(values, weights) for weights in arm_weights.weights])
        ranked_codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        rare_codes = ranked_codes[MAX_LISTED_LEVELS:]
        share_differences = np.abs(shares[2, rare_codes] - shares[3, rare_codes])
        differences = share_differences / _compute_share_sd(shares[:, rare_codes], denominator)
        differences[counts[rare_codes] < MIN_ROWS_TO_NAME] = 0
        largest_indices = np.argsort(-differences, kind="stable")[:MAX_LISTED_LEVELS]
        imbalanced_codes = rare_codes[
            largest_indices[differences[largest_indices] > MAX_BALANCED_DIFFERENCE]
        ]
        listed_codes = sorted([*ranked_codes[:MAX_LISTED_LEVELS], *imbalanced_codes])
        rare_codes = np.setdiff1d(rare_codes, imbalanced_codes)
        if len(listed_codes) == 2:
            listed_codes = listed_codes[1:]  # of two levels, one is redundant
        records = [
            build_record(
                "level",
                _compare_shares(shares[:, code], arm_weights, denominator),
                column.labels[code],
            )
            for code in listed_codes
        ]
        if len(rare_codes):
            records.append(
                build_record(
                    "other",
                    _compare_shares(shares[:, rare_codes].sum(axis=1), arm_weights, denominator),
                )
            )
        return records + missing_records

    minimum, maximum = values.min(), values.max()
    level_mask = values == maximum
    if (level_mask | (values == minimum)).all():
        if level_mask.sum() < MIN_ROWS_TO_NAME:
            maximum, level_mask = minimum, values == minimum
        level = format_value(float(maximum), column.kind == "date")
        return [
            build_record(
                "level",
                _compare_shares(arm_weights.weights @ level_mask, arm_weights, denominator),
                level,
            ),
            *missing_records,
        ]
    return [
        build_record("value", _compare_values(values, arm_weights, denominator)),
        *missing_records,
    ]


def _compute_share_sd(shares: np.ndarray, denominator: str) -> np.ndarray:
    """An indicator's standard deviation before weighting, from each group's `shares` of it."""
    treated, control = shares[:2] * (1 - shares[:2])
    pooled_share = shares[:2].mean(axis=0)
    variance = {"treated": treated, "control": control}.get(denominator, (treated + control) / 2)
    # An arm with one value has no variance, so that of both arms together is used.
    variance = np.where(variance > 1e-12, variance, pooled_share * (1 - pooled_share))
    return np.sqrt(np.maximum(variance, 1e-12))


def _compare_shares(
    shares: np.ndarray, arm_weights: _ArmWeights, denominator: str
) -> list[BalanceStatistics]:
    comparisons, standard_deviation = [], float(_compute_share_sd(shares, denominator))
    for stage, (treated, control) in enumerate(shares.reshape(2, 2).tolist()):
        absolute_difference = abs(treated - control)
        difference = (treated - control) / standard_deviation
        comparisons.append(
            BalanceStatistics(
                treated,
                control,
                difference,
                None,
                absolute_difference,
                absolute_difference,
                arm_weights.is_ks_significant(absolute_difference, stage),
            )
            if arm_weights.has_both_arms(stage)
            else BalanceStatistics()
        )
    return comparisons


def _compare_level_shares(
    column: Column,
    treated: np.ndarray,
    base_weights: np.ndarray,
    units: np.ndarray | None,
    arm_weights: _ArmWeights,
    denominator: str,
) -> list[CovariateBalance]:
    """The "joint" record of `column`: the treated share of each row's level, less its own unit."""
    if len(treated) == 0:
        return []
    codes = encode_levels(column.group_values)
    cells = np.arange(len(codes))
    if units is not None:
        cells = encode_levels(encode_levels(units) * (codes.max() + 1) + codes)
    treated_weight, total_weight = (
        np.bincount(codes, weights)[codes] - np.bincount(cells, weights)[cells]
        for weights in (base_weights * treated, base_weights)
    )
    has_peers = total_weight > 1e-9 * base_weights.mean()
    shares = treated_weight[has_peers] / total_weight[has_peers]
    if len(shares) < 2 or np.ptp(shares) < 1e-9:
        return []
    peer_weights = _ArmWeights.from_weights(arm_weights.weights.compress(has_peers, axis=1))
    comparisons = _compare_values(shares, peer_weights, denominator)
    # Leaving a row out biases the difference below 0, so only a positive one is imbalance.
    if (comparisons[0].standardised_difference or 0) < 0:
        comparisons = [
            replace(comparison, standardised_difference=0.0) for comparison in comparisons
        ]
    label = f"{column.name} (treated share of its level)"
    return [CovariateBalance(column.name, column.kind, "joint", None, label, *comparisons)]


def _compare_values(
    values: np.ndarray, arm_weights: _ArmWeights, denominator: str
) -> list[BalanceStatistics]:
    order = np.argsort(values)
    # On a scale of about 1, so that neither squares nor sums overflow or cancel.
    centre = float(values[order[len(order) // 2]])
    scale = float(max(values[order[-1]] / 2 - centre / 2, centre / 2 - values[order[0]] / 2)) or 1.0
    scaled = (values / 2 - centre / 2) / scale
    increments = np.diff(scaled[order])
    means = (arm_weights.weights @ scaled).tolist()
    squares = (arm_weights.weights @ scaled**2).tolist()
    variances = list(
        map(_compute_unbiased_variance, means, squares, arm_weights.effective_sizes, strict=True)
    )
    variance = {"treated": variances[0], "control": variances[1]}.get(
        denominator, (variances[0] + variances[1]) / 2
    )
    # An arm with one value has no variance, so that of the whole sample is used.
    standard_deviation = math.sqrt(variance or scaled.var(ddof=1))

    comparisons = []
    for stage in (0, 1):
        if not arm_weights.has_both_arms(stage):
            comparisons.append(BalanceStatistics())
            continue
        treated, control = 2 * stage, 2 * stage + 1
        cdf_distances = np.abs(np.cumsum(arm_weights.contrasts[stage][order[:-1]]))
        ks = min(float((cdf_distances * (increments > 0)).max()), 1.0)
        comparisons.append(
            BalanceStatistics(
                treated_mean=_discard_non_finite(centre + means[treated] * scale * 2),
                control_mean=_discard_non_finite(centre + means[control] * scale * 2),
                standardised_difference=_compute_ratio(
                    means[treated] - means[control], standard_deviation
                ),
                variance_ratio=_compute_ratio(variances[treated], variances[control]),
                ks=ks,
                wasserstein=_discard_non_finite(float(cdf_distances @ increments) * scale * 2),
                ks_rejected=arm_weights.is_ks_significant(ks, stage),
            )
        )
    return comparisons


def _compute_unbiased_variance(mean: float, mean_square: float, effective_size: float) -> float:
    """Unbiased under weights; 0 where what is left is rounding error."""
    variance = mean_square - mean**2
    return (
        variance / (1 - 1 / effective_size)
        if variance > 1e-12 * mean_square and effective_size > 1
        else 0.0
    )


def _discard_non_finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return _discard_non_finite(numerator / denominator) if denominator else None


def _summarise_joint_balance(
    comparisons: list[BalanceStatistics], arm_weights: _ArmWeights, stage: int, mmd: MMD
) -> JointBalance:
    differences = (comparison.standardised_difference for comparison in comparisons)
    rejections = [
        comparison.ks_rejected for comparison in comparisons if comparison.ks_rejected is not None
    ]
    return JointBalance(
        effective_treated=arm_weights.effective_sizes[2 * stage],
        effective_control=arm_weights.effective_sizes[2 * stage + 1],
        largest_difference=max(
            (abs(difference) for difference in differences if difference is not None), default=None
        ),
        ks_rejected_share=_compute_ratio(sum(rejections), len(rejections)),
        mmd=mmd if arm_weights.has_both_arms(stage) else None,
    )


def _compute_propensity_histogram(
    propensity: np.ndarray, treated: np.ndarray
) -> PropensityHistogram:
    bins = np.minimum((propensity * _PROPENSITY_BIN_COUNT).astype(int), _PROPENSITY_BIN_COUNT - 1)
    share_below = float(np.mean(propensity < MIN_PROPENSITY))
    share_above = float(np.mean(propensity > 1 - MIN_PROPENSITY))
    return PropensityHistogram(
        edges=tuple(edge / _PROPENSITY_BIN_COUNT for edge in range(_PROPENSITY_BIN_COUNT + 1)),
        treated=tuple(np.bincount(bins[treated], minlength=_PROPENSITY_BIN_COUNT).tolist()),
        control=tuple(np.bincount(bins[~treated], minlength=_PROPENSITY_BIN_COUNT).tolist()),
        share_below=share_below,
        share_above=share_above,
        share_outside=share_below + share_above,
    )
