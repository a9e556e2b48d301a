"""The default learner: base learners stacked by cross-validation, then boosted."""

from dataclasses import dataclass, replace

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.learners.base_learners import BaseLearner, BaseLearnerKind, fit_base_learner
from whobenefits.learners.boosting import BoostedTrees, build_raw_matrix, fit_boosted_trees
from whobenefits.learners.crossfit import Task, split_folds
from whobenefits.learners.encoder import FeatureEncoder, fit_encoder
from whobenefits.parallel import map_jobs

_MAX_FEATURES = 150
_MAX_ROWS_FOR_OPTIONAL_LEARNERS = 20_000
_MIN_ROWS_FOR_BOOSTING = 600
_BLOCK_ROW_COUNT = 50_000


@dataclass(frozen=True, eq=False)
class EnsembleFold:
    feature_indices: np.ndarray  # columns of the encoded matrix
    base_learners: tuple[BaseLearner, ...]
    boosted_trees: BoostedTrees | None


@dataclass(frozen=True, eq=False)
class StackedEnsemble:
    encoder: FeatureEncoder
    centres: dict[str, float]
    stacking_weights: np.ndarray  # [base learner, arm]
    folds: tuple[EnsembleFold, ...]
    origin: float
    scale: float
    is_binary: bool
    arm_indices: np.ndarray  # of the task's arms among the model's own

    def get_fold_model(self, fold_index: int) -> StackedEnsemble:
        return replace(self, folds=(self.folds[fold_index],))

    def predict_arms(self, covariates: Table) -> np.ndarray:
        """The mean outcome of each row under each arm, averaged over the folds' models."""
        total = np.zeros((covariates.row_count, self.stacking_weights.shape[1]))
        for start in range(0, covariates.row_count, _BLOCK_ROW_COUNT):
            block = covariates.take(
                np.arange(start, min(start + _BLOCK_ROW_COUNT, covariates.row_count))
            )
            x = self.encoder.encode(block)
            raw = build_raw_matrix(block, self.centres) if self.folds[0].boosted_trees else x
            for fold in self.folds:
                screened_x = x[:, fold.feature_indices]
                predictions = [
                    learner.predict_arms(screened_x, total.shape[1])
                    for learner in fold.base_learners
                ]
                base = _stack_predictions(predictions, self.stacking_weights, self.is_binary)
                total[start : start + _BLOCK_ROW_COUNT] += (
                    fold.boosted_trees.update_predictions(base, raw) if fold.boosted_trees else base
                )
        return self.origin + total[:, self.arm_indices] * self.scale / len(self.folds)


def cross_fit_ensemble(task: Task, *, thorough: bool) -> tuple[StackedEnsemble, np.ndarray]:
    """Cross-fit the stacked ensemble.

    Args:
        task: The training data.
        thorough: Whether to use more base learners, terms and trees. CATE estimation needs them;
            covariate adjustment does not.

    Returns:
        The model, and its [row, arm] out-of-fold predictions.
    """
    arm_count = task.treatment_basis.shape[1]
    # Arms are ordered by first appearance, so that the fit is invariant to the choice of control.
    order = (
        np.arange(arm_count)
        if task.has_continuous_basis
        else np.argsort(task.treatment_basis.argmax(axis=0))
    )
    treatment_basis, arm_indices = task.treatment_basis[:, order], np.argsort(order)
    is_observed = ~np.isnan(task.y)
    scale = 1.0 if task.is_binary else float(task.y[is_observed].std()) or 1.0
    # The log-linear learner depends on the origin, so y is centred only to avoid precision loss.
    mean = float(task.y[is_observed].mean())
    origin = mean if abs(mean) > 100 * scale else 0.0
    # Rounding makes every discrete choice below the same in any unit of outcome or weight.
    y = np.nan_to_num((task.y - origin) / scale).round(6)
    weights = (task.weights / task.weights[is_observed].mean()).astype(np.float32).astype(float)
    encoder = fit_encoder(task.covariates)
    x = encoder.encode(task.covariates)
    splits = split_folds(task)
    kinds = _choose_learner_kinds(task, y[is_observed], x.shape[1], thorough)

    def fit_fold(
        split: tuple[np.ndarray, np.ndarray],
    ) -> tuple[np.ndarray, list[BaseLearner], np.ndarray]:
        training = split[0]
        feature_indices = _screen_features(x, treatment_basis, y, training)
        screened_x = x if len(feature_indices) == x.shape[1] else x[:, feature_indices]
        data = (screened_x[training], treatment_basis[training], y[training], weights[training])
        base_learners = [
            fit_base_learner(
                kind,
                *data,
                is_binary=task.is_binary,
                max_rounds=10 if thorough else 5,
                seed=task.seed,
                unscreened_column_count=x.shape[1],
            )
            for kind in kinds
        ]
        return (
            feature_indices,
            base_learners,
            np.array([learner.predict_arms(screened_x, arm_count) for learner in base_learners]),
        )

    fits = map_jobs(fit_fold, splits)
    learner_predictions = np.empty((len(kinds), len(y), arm_count))
    for (_, test), (_, _, predictions) in zip(splits, fits, strict=True):
        learner_predictions[:, test] = predictions[:, test]
    stacking_weights = _fit_stacking_weights(
        learner_predictions[:, is_observed],
        treatment_basis[is_observed],
        y[is_observed],
        weights[is_observed],
        task.has_continuous_basis,
    )
    used_indices = np.flatnonzero(stacking_weights.any(axis=1))
    base_predictions = [
        _stack_predictions(predictions, stacking_weights, task.is_binary)
        for _, _, predictions in fits
    ]

    columns = sorted(task.covariates, key=lambda column: column.name)
    centres = {
        column.name: 0.0 if column.kind == "category" else float(np.nanmean(column.values))
        for column in columns
        if not column.missing.all()
    }
    raw = build_raw_matrix(task.covariates, centres)
    categorical_mask = np.array([task.covariates[name].kind == "category" for name in centres])
    boosters: list[BoostedTrees | None] = [None] * len(splits)
    if x.shape[1] and is_observed.sum() >= _MIN_ROWS_FOR_BOOSTING:
        validation_splits = [(training, test[is_observed[test]]) for training, test in splits]
        sources = np.array(encoder.sources)
        fold_columns = [
            np.flatnonzero(categorical_mask | np.isin(list(centres), sources[feature_indices]))
            for feature_indices, _, _ in fits
        ]
        boosters = fit_boosted_trees(
            raw,
            categorical_mask,
            fold_columns,
            treatment_basis,
            y,
            weights,
            validation_splits,
            base_predictions,
            is_binary=task.is_binary,
            max_trees=150 if thorough else 60,
            seed=task.seed,
        )

    def predict_fold(fold_index: int) -> np.ndarray:
        test, booster = splits[fold_index][1], boosters[fold_index]
        base = base_predictions[fold_index][test]
        return booster.update_predictions(base, raw[test]) if booster else base

    out_of_fold = np.empty((len(y), arm_count))
    fold_predictions = map_jobs(predict_fold, range(len(splits)))
    for (_, test), predictions in zip(splits, fold_predictions, strict=True):
        out_of_fold[test] = origin + predictions * scale
    folds = tuple(
        EnsembleFold(
            feature_indices, tuple(base_learners[index] for index in used_indices), booster
        )
        for (feature_indices, base_learners, _), booster in zip(fits, boosters, strict=True)
    )
    ensemble = StackedEnsemble(
        encoder,
        centres,
        stacking_weights[used_indices],
        folds,
        origin,
        scale,
        task.is_binary,
        arm_indices,
    )
    return ensemble, out_of_fold[:, arm_indices]


def _choose_learner_kinds(
    task: Task, y: np.ndarray, feature_count: int, thorough: bool
) -> list[BaseLearnerKind]:
    if feature_count == 0:
        return ["mean"]
    kinds: list[BaseLearnerKind] = ["mean", "linear", "terms"]
    if thorough and len(y) <= _MAX_ROWS_FOR_OPTIONAL_LEARNERS:
        kinds.append("kernel")
        if not task.has_continuous_basis and not task.is_binary:
            kinds.append("separate")
            means = task.treatment_basis[~np.isnan(task.y)].T @ y
            if (means > 0).all() and np.mean(y >= 0) > 0.7:
                kinds.append("multiplicative")
    return kinds


def _screen_features(
    x: np.ndarray, treatment_basis: np.ndarray, y: np.ndarray, training: np.ndarray
) -> np.ndarray:
    """On wide tables, the features most correlated with the outcome in some arm."""
    if x.shape[1] <= _MAX_FEATURES:
        return np.arange(x.shape[1])
    row_indices = training[:20_000]
    x, treatment_basis, y = x[row_indices], treatment_basis[row_indices], y[row_indices]
    residual = y - treatment_basis @ np.linalg.lstsq(treatment_basis, y)[0]
    targets = (treatment_basis * residual[:, None]).astype(np.float32)
    scores = np.zeros(x.shape[1])
    for transformed in (x, np.abs(x)):
        centred = transformed - transformed.mean(axis=0)
        sum_of_squares = np.einsum("ij,ij->j", centred, centred) + 1e-3
        scores = np.maximum(scores, ((centred.T @ targets) ** 2).sum(axis=1) / sum_of_squares)
    return np.sort(np.argsort(-scores, kind="stable")[:_MAX_FEATURES])


def _stack_predictions(
    predictions: np.ndarray | list[np.ndarray], stacking_weights: np.ndarray, is_binary: bool
) -> np.ndarray:
    stacked = sum(
        prediction * weight
        for prediction, weight in zip(predictions, stacking_weights, strict=True)
    )
    return np.clip(stacked, 0, 1) if is_binary else np.asarray(stacked)


def _fit_stacking_weights(
    learner_predictions: np.ndarray,
    treatment_basis: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    has_continuous_basis: bool,
) -> np.ndarray:
    errors = ((learner_predictions * treatment_basis).sum(axis=2) - y) * np.sqrt(weights)
    common_weights = _solve_simplex_weights(errors)
    stacking_weights = np.tile(common_weights[:, None], treatment_basis.shape[1])
    if has_continuous_basis or treatment_basis.shape[1] == 1:
        return stacking_weights
    # Weights per arm add the learners' disagreement to the effect, so need a clear drop in loss.
    arm_weights = np.column_stack(
        [_solve_simplex_weights(errors[:, arm_mask]) for arm_mask in (treatment_basis > 0).T]
    )
    arm_specific_loss = ((errors * (arm_weights @ treatment_basis.T)).sum(axis=0) ** 2).sum()
    loss_reduction = ((common_weights @ errors) ** 2).sum() - arm_specific_loss
    is_improved = loss_reduction * len(y) > 8 * treatment_basis.shape[1] * arm_specific_loss
    return arm_weights if is_improved else stacking_weights


def _solve_simplex_weights(errors: np.ndarray) -> np.ndarray:
    """Non-negative weights that sum to one and minimise squared error, by enumerating subsets."""
    gram, learner_count = errors @ errors.T, len(errors)
    gram += np.eye(learner_count) * (1e-9 * gram.diagonal().min() + 1e-12)
    best_weights, best_loss = np.eye(learner_count)[0], np.inf
    for subset in range(1, 2**learner_count):
        subset_indices = np.flatnonzero([subset >> index & 1 for index in range(learner_count)])
        solution = np.linalg.solve(
            gram[np.ix_(subset_indices, subset_indices)], np.ones(len(subset_indices))
        )
        if (solution > 0.02 * solution.sum()).all() and 0 < 1 / solution.sum() < best_loss:
            best_weights, best_loss = np.zeros(learner_count), 1 / solution.sum()
            best_weights[subset_indices] = solution * best_loss
    return best_weights
