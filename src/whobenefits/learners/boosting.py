"""Gradient boosting from the stacked predictions, with cross-validated early stopping."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from whobenefits.io.columns import Table
from whobenefits.parallel import map_jobs

_TREES_PER_BATCH = 10
_MAX_TRAINING_ROWS = 100_000
_MAX_VALIDATION_ROWS = 40_000
_MIN_RELATIVE_GAIN = 5e-4  # of the cross-validated loss, per batch


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    model: str  # LightGBM's own text format
    is_binary: bool
    column_indices: np.ndarray  # the columns of the raw matrix that the trees use

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.model)

    def update_predictions(self, base: np.ndarray, raw: np.ndarray) -> np.ndarray:
        shift = _predict_shifts(self._booster, raw[:, self.column_indices], base.shape[1], 0)
        return _apply_shifts(base, shift, self.is_binary)


def build_raw_matrix(table: Table, centres: dict[str, float]) -> np.ndarray:
    """Unencoded columns for the trees. Centring keeps dates and long codes exact in 32 bits."""
    matrix = np.empty((table.row_count, len(centres)), dtype=np.float32)
    for index, (name, centre) in enumerate(centres.items()):
        matrix[:, index] = table[name].values - centre
    return matrix


def fit_boosted_trees(
    raw: np.ndarray,
    categorical_mask: np.ndarray,
    fold_columns: list[np.ndarray],
    treatment_basis: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    splits: list[tuple[np.ndarray, np.ndarray]],
    base_predictions: list[np.ndarray],
    *,
    is_binary: bool,
    max_trees: int,
    seed: int,
) -> list[BoostedTrees | None]:
    """One booster per (training, validation) split, all of equal length; None if none lowers loss.

    `base_predictions` holds each split's [row, arm] initial scores, and `fold_columns` the indices
    of the columns of `raw` that it may use. `categorical_mask` covers all columns of `raw`.
    """
    import lightgbm

    arm_count = treatment_basis.shape[1]
    splits = [
        (training[:_MAX_TRAINING_ROWS], validation[:_MAX_VALIDATION_ROWS])
        for training, validation in splits
    ]
    row_count = len(splits[0][0])
    parameters = {
        "objective": "binary" if is_binary else "l2",
        "learning_rate": 0.1 if row_count < 20_000 else 0.25,
        "num_leaves": 6 if row_count < 1_000 else 12 if row_count < 20_000 else 31,
        "min_data_in_leaf": int(np.clip(row_count // 100, 10, 50)),
        "min_sum_hessian_in_leaf": 3.0,
        "lambda_l2": 5.0,
        "max_bin": 63,
        "feature_fraction": 0.7 if raw.shape[1] > 10 else 1.0,
        "max_cat_threshold": 128,
        "min_data_per_group": 20,
        "bin_construct_sample_cnt": 20_000,
        "boost_from_average": False,
        "force_col_wise": True,
        "num_threads": 1,
        "seed": seed % 2**31,
        "verbose": -1,
    }

    def create_booster(fold: int) -> Any:
        training = splits[fold][0]
        base = (base_predictions[fold][training] * treatment_basis[training]).sum(axis=1)
        data = lightgbm.Dataset(
            _append_treatment(raw[training][:, fold_columns[fold]], treatment_basis[training]),
            y[training],
            weight=weights[training],
            init_score=_compute_clipped_logit(base) if is_binary else base,
            categorical_feature=np.flatnonzero(categorical_mask[fold_columns[fold]]).tolist(),
            params=parameters,
        )
        return lightgbm.Booster(parameters, data)

    boosters = map_jobs(create_booster, range(len(splits)))
    shifts = [np.zeros((len(validation), arm_count)) for _, validation in splits]

    def compute_validation_loss(fold: int) -> float:
        validation = splits[fold][1]
        predicted = (
            _apply_shifts(base_predictions[fold][validation], shifts[fold], is_binary)
            * treatment_basis[validation]
        ).sum(axis=1)
        return float(weights[validation] @ (y[validation] - predicted) ** 2)

    def train_batch(fold: int) -> float:
        # LightGBM's log level is thread-local, and its log goes to standard output.
        boosters[fold].reset_parameter({"verbose": -1})
        previous_tree_count = boosters[fold].current_iteration()
        for _ in range(_TREES_PER_BATCH):
            if boosters[fold].update():
                break
        if boosters[fold].current_iteration() > previous_tree_count:
            shifts[fold] += _predict_shifts(
                boosters[fold],
                raw[splits[fold][1]][:, fold_columns[fold]],
                arm_count,
                previous_tree_count,
            )
        return compute_validation_loss(fold)

    best_loss, tree_count = sum(compute_validation_loss(fold) for fold in range(len(splits))), 0
    while tree_count < max_trees:
        loss = sum(map_jobs(train_batch, range(len(splits))))
        if loss > best_loss * (1 - _MIN_RELATIVE_GAIN):
            break
        best_loss, tree_count = loss, tree_count + _TREES_PER_BATCH
    return [
        BoostedTrees(booster.model_to_string(num_iteration=tree_count), is_binary, column_indices)
        if tree_count
        else None
        for booster, column_indices in zip(boosters, fold_columns, strict=True)
    ]


def _append_treatment(raw: np.ndarray, treatment_basis: np.ndarray) -> np.ndarray:
    treatment = treatment_basis if treatment_basis.shape[1] > 2 else treatment_basis[:, 1:]
    return np.hstack([raw, treatment], dtype=np.float32)


def _predict_shifts(booster: Any, raw: np.ndarray, arm_count: int, first_tree: int) -> np.ndarray:
    arm_bases = (
        np.broadcast_to(unit_vector, (len(raw), arm_count)) for unit_vector in np.eye(arm_count)
    )
    return np.column_stack(
        [
            booster.predict(
                _append_treatment(raw, arm_basis),
                start_iteration=first_tree,
                raw_score=True,
                num_threads=1,
            )
            for arm_basis in arm_bases
        ]
    )


def _compute_clipped_logit(risk: np.ndarray) -> np.ndarray:
    return logit(np.clip(risk, 1e-4, 1 - 1e-4))


def _apply_shifts(base: np.ndarray, shift: np.ndarray, is_binary: bool) -> np.ndarray:
    return expit(_compute_clipped_logit(base) + shift) if is_binary else base + shift
