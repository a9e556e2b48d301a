"""Removing the regularisation bias of an outcome model that adjusts for confounding.

An AIPW estimate is biased by the product of the errors of its two models. Models tuned for
prediction shrink the same weak confounders, so their errors are correlated, and the bias can equal
the standard error. A nearly unpenalised regression of the residuals on a rich basis replaces that
bias by a little variance, which the standard error counts.

The basis has a core, fitted in full, and a truncated series of hinges and products. The change
that the series makes serves as an estimate of the bias that remains. The tuned model's own selected
terms can be spurious, so it is kept only as far as it predicts better than the basis alone.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.learners.crossfit import ArmModel, FoldModels, Task, split_folds
from whobenefits.learners.encoder import FeatureEncoder, fit_encoder
from whobenefits.learners.fixed_effects import Factors, absorb_factors
from whobenefits.learners.moderators import find_moderated_terms, list_hinges
from whobenefits.learners.terms import LINE, Term, TermFactor, compute_term_basis
from whobenefits.parallel import map_jobs

_ROWS_PER_SERIES_TERM = 4.5
_MAX_SERIES_TERMS = 160
_ROWS_PER_CORE_TERM = 2
_MAX_CORE_TERMS = 600
_MAX_ROWS = 30_000
_PENALTY = 3.0  # in rows
_CORE_PENALTY = 0.3
_MAX_MODERATED_COLUMNS = 60
_MAX_MODERATOR_ROWS = 5_000
_INPUT_CLIP_LIMIT = 3.0  # in standard deviations
# With fewer rows, a tuned model memorises the confounding that it shrinks, so that its training
# residuals understate the correction. It then keeps only its weight's excess over the basis's.
_MIN_ROWS_PER_CORE_TERM = 20
_BASE_MODEL_Z = 2.0
# With few clusters, a model tuned on rows overfits cluster noise and extrapolates it across arms.
_MIN_CLUSTERS_FOR_BASE_MODEL = 200


@dataclass(frozen=True, eq=False)
class ConfoundingStructure:
    """The known structure of the confounding.

    Attributes:
        factors: Fixed effects to absorb.
        cluster_codes: Each row's cluster code, if whole clusters were assigned.
        moderated_terms: The products with the first moderator, which belong in the core.
        further_terms: Those with later moderators. They open the series, so that the change that
            they make counts towards the remaining bias.
    """

    factors: Factors | None
    cluster_codes: np.ndarray | None
    moderated_terms: tuple[Term, ...] = ()
    further_terms: tuple[Term, ...] = ()

    def take(self, row_indices: np.ndarray) -> ConfoundingStructure:
        return replace(
            self,
            factors=self.factors and self.factors.take(row_indices),
            cluster_codes=None if self.cluster_codes is None else self.cluster_codes[row_indices],
        )


@dataclass(frozen=True, eq=False)
class BiasCorrection:
    """An additive correction to the predictions of one fold's model.

    Attributes:
        encoder: Its columns, then the base model's prognostic score, are the terms' inputs.
        prognostic_scaling: The centre and scale of that score.
        terms: The core's `core_size` terms, then the series.
        coefficients: [term, (to the residual, to the outcome), (all terms, less the core alone)].
            After those of `terms` come an intercept for each arm, then each arm's slope on the
            prognostic score.
        base_weight: The weight of the corrected base model, against the fit to the outcome.
    """

    encoder: FeatureEncoder
    prognostic_scaling: tuple[float, float]
    terms: tuple[Term, ...]
    core_size: int
    coefficients: np.ndarray
    base_weight: float = 1.0

    def predict_shifts(self, means: np.ndarray, covariates: Table) -> np.ndarray:
        """[row, arm, (the correction, the part of it that the series adds)]."""
        return _mix_shifts(self.predict_shifts_by_fit(means, covariates), self.base_weight)

    def predict_shifts_by_fit(self, means: np.ndarray, covariates: Table) -> np.ndarray:
        """[row, arm, fit, part]: the shifts of `means` under each of the two fits."""
        inputs = _build_inputs(self.encoder, covariates, means, self.prognostic_scaling)
        shared, by_arm = np.split(self.coefficients.reshape(-1, 4), [len(self.terms)])
        intercepts, slopes = np.split(by_arm, 2)
        shifts = compute_term_basis(self.terms, inputs) @ shared.astype(np.float32)
        shifts = shifts[:, None] + intercepts + inputs[:, -1:, None] * slopes
        shifts[:, :, 2] -= means
        return shifts.reshape(*means.shape, 2, 2)


def _mix_shifts(shifts_by_fit: np.ndarray, base_weight: float) -> np.ndarray:
    return base_weight * shifts_by_fit[:, :, 0] + (1 - base_weight) * shifts_by_fit[:, :, 1]


def fit_bias_corrections(
    model: FoldModels, out_of_fold: np.ndarray, task: Task, structure: ConfoundingStructure
) -> tuple[list[BiasCorrection], np.ndarray]:
    """Fit each fold's correction to its own training rows.

    Args:
        model: The cross-fitted outcome model.
        out_of_fold: Its prediction for each row and arm.
        task: The task that it was fitted to.
        structure: The confounding structure that all folds share.

    Returns:
        The corrections, and `predict_shifts` of each row by the correction that did not see it.
    """
    encoder, splits = fit_encoder(task.covariates), split_folds(task)
    shifts_by_fit = np.empty((*out_of_fold.shape, 2, 2))

    def fit_fold(fold: int) -> BiasCorrection:
        training, test = splits[fold]
        training = _limit_rows(training, structure.factors)
        correction = _fit_correction(
            model.get_fold_model(fold), encoder, task.take(training), structure.take(training)
        )
        shifts_by_fit[test] = correction.predict_shifts_by_fit(
            out_of_fold[test], task.covariates.take(test)
        )
        return correction

    corrections = map_jobs(fit_fold, range(len(splits)))
    predictions = out_of_fold[:, :, None] + shifts_by_fit[..., 0]
    base_weight = _choose_base_weight(predictions, task, structure)
    if corrections[0].core_size * _MIN_ROWS_PER_CORE_TERM > np.count_nonzero(~np.isnan(task.y)):
        base_weight = max(2 * base_weight - 1, 0.0)
    return [replace(c, base_weight=base_weight) for c in corrections], _mix_shifts(
        shifts_by_fit, base_weight
    )


def _choose_base_weight(
    predictions: np.ndarray, task: Task, structure: ConfoundingStructure
) -> float:
    """The stacking weight of the first of two out-of-fold `predictions`, if clearly above 0."""
    if (
        structure.cluster_codes is not None
        and structure.cluster_codes.max() < _MIN_CLUSTERS_FOR_BASE_MODEL
    ):
        return 0.0
    observed = np.flatnonzero(~np.isnan(task.y))
    with_base, without_base = np.einsum(
        "iaf,ia->fi", predictions[observed], task.treatment_basis[observed]
    )
    difference, residual = _weight_and_absorb(
        with_base - without_base,
        task.y[observed] - without_base,
        task.weights[observed],
        structure.take(observed).factors,
    ).T
    products = difference * residual
    if structure.cluster_codes is not None:
        products = np.bincount(structure.cluster_codes[observed], products)
    if products.sum() <= _BASE_MODEL_Z * np.sqrt(products @ products):
        return 0.0
    return min(float(products.sum() / (difference @ difference)), 1.0)


def compute_within_residuals(task: Task, factors: Factors) -> np.ndarray:
    """The outcome less a linear fit on treatment and covariates within the levels of `factors`."""
    observed = np.random.default_rng(task.seed).permutation(np.flatnonzero(~np.isnan(task.y)))
    training = _limit_rows(observed, factors)
    encoder, sample = fit_encoder(task.covariates), task.take(training)
    columns = _rank_columns(encoder.encode(sample.covariates), sample)
    columns = columns[: min(int(len(training) / _ROWS_PER_SERIES_TERM), _MAX_SERIES_TERMS)]
    encoder = FeatureEncoder(tuple(encoder.features[column] for column in columns))
    basis = np.column_stack([encoder.encode(task.covariates), task.treatment_basis[:, 1:]])
    matrix = _weight_and_absorb(basis[training], sample.y, sample.weights, factors.take(training))
    gram = matrix.T @ matrix
    return task.y - basis @ _solve_ridge(gram, np.full(basis.shape[1], _CORE_PENALTY))


def find_confounding_structure(
    task: Task, factors: Factors | None, cluster_codes: np.ndarray | None
) -> ConfoundingStructure:
    """Find the confounding structure that the corrections of all folds share."""
    structure = ConfoundingStructure(factors, cluster_codes)
    observed = np.random.default_rng(task.seed).permutation(np.flatnonzero(~np.isnan(task.y)))
    training, encoder = observed[:_MAX_MODERATOR_ROWS], fit_encoder(task.covariates)
    # The folds have about two thirds of the rows, or more.
    budget = min(2 * len(observed) // 3 // _ROWS_PER_CORE_TERM, _MAX_CORE_TERMS) - len(
        encoder.features
    )
    if cluster_codes is not None or budget <= 0 or not encoder.features:
        return structure
    sample = task.take(training)
    inputs = encoder.encode(sample.covariates).clip(-_INPUT_CLIP_LIMIT, _INPUT_CLIP_LIMIT)
    linear_factors = [TermFactor(column, LINE, 0.0) for column in _rank_columns(inputs, sample)]
    targets = _standardise_targets(sample)[:, [0, -1]]
    moderated = find_moderated_terms(
        inputs, targets, linear_factors[:_MAX_MODERATED_COLUMNS], budget
    )
    block_size = len(linear_factors[:_MAX_MODERATED_COLUMNS]) + 1
    return replace(
        structure,
        moderated_terms=tuple(moderated[:block_size]),
        further_terms=tuple(moderated[block_size:]),
    )


def _limit_rows(row_indices: np.ndarray, factors: Factors | None) -> np.ndarray:
    """At most _MAX_ROWS of the shuffled `row_indices`, with small levels kept whole."""
    if factors is not None and len(row_indices) > _MAX_ROWS:
        codes = factors.codes[factors.level_counts.argmax(), row_indices]
        if codes.max() > _MAX_ROWS / 20:
            row_indices = row_indices[np.argsort(codes, kind="stable")]
    return row_indices[:_MAX_ROWS]


def _build_inputs(
    encoder: FeatureEncoder,
    covariates: Table,
    means: np.ndarray,
    prognostic_scaling: tuple[float, float],
) -> np.ndarray:
    inputs = np.empty(
        (covariates.row_count, len(encoder.features) + 1), dtype=np.float32, order="F"
    )
    inputs[:, :-1] = encoder.encode(covariates)
    inputs[:, -1] = (means.mean(axis=1) - prognostic_scaling[0]) / prognostic_scaling[1]
    return inputs.clip(-_INPUT_CLIP_LIMIT, _INPUT_CLIP_LIMIT, out=inputs)


def _fit_correction(
    base: ArmModel, encoder: FeatureEncoder, task: Task, structure: ConfoundingStructure
) -> BiasCorrection:
    means, factors = base.predict_arms(task.covariates), structure.factors
    score, outcome_sd = means.mean(axis=1), float(np.std(task.y))
    prognostic_scaling = (float(score.mean()), max(float(score.std()), 0.01 * outcome_sd, 1e-300))
    inputs = _build_inputs(encoder, task.covariates, means, prognostic_scaling)
    residual = task.y - (means * task.treatment_basis).sum(axis=1)
    row_count = len(inputs) - (
        0 if factors is None else sum(len(np.unique(c)) for c in factors.codes)
    )
    core, series = _choose_terms(inputs, task, max(row_count, 0), structure)
    terms = (*core, *series)
    basis = np.column_stack(
        [
            compute_term_basis(terms, inputs),
            task.treatment_basis,
            task.treatment_basis * inputs[:, -1:],
        ]
    )
    outcome_mean = np.average(task.y, weights=task.weights)
    responses = np.column_stack([residual, task.y - outcome_mean])
    matrix = _weight_and_absorb(basis, responses, task.weights, factors)
    gram, arm_count = matrix.T @ matrix, task.treatment_basis.shape[1]
    is_series = np.zeros(basis.shape[1], dtype=bool)
    is_series[len(core) : len(terms)] = True
    uses_base = np.array(
        [any(factor.column == len(encoder.features) for factor in term) for term in terms]
        + [False] * arm_count
        + [True] * arm_count
    )
    penalties = np.where(is_series | uses_base, _PENALTY, _CORE_PENALTY)
    coefficients = np.zeros((basis.shape[1], 2, 2))
    for response, is_used in enumerate((np.ones_like(uses_base), ~uses_base)):
        for part, column_mask in enumerate((is_used, is_used & ~is_series)):
            columns = np.append(np.flatnonzero(column_mask), basis.shape[1] + response)
            solution = _solve_ridge(gram[np.ix_(columns, columns)], penalties[column_mask])
            coefficients[column_mask, response, part] = solution
    coefficients[:, :, 1] = coefficients[:, :, 0] - coefficients[:, :, 1]
    coefficients[len(terms) : len(terms) + arm_count, 1, 0] += outcome_mean
    return BiasCorrection(encoder, prognostic_scaling, terms, len(core), coefficients)


def _weight_and_absorb(
    basis: np.ndarray, response: np.ndarray, weights: np.ndarray, factors: Factors | None
) -> np.ndarray:
    matrix = np.column_stack([basis, response])
    if factors is not None:
        matrix = absorb_factors(factors, matrix)
    matrix *= np.sqrt(weights / weights.mean())[:, None]
    return matrix


def _solve_ridge(gram: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """`gram` holds the cross-products of the basis and, last, the response."""
    return np.linalg.solve(gram[:-1, :-1] + np.diag(penalties), gram[:-1, -1])


def _standardise_targets(task: Task) -> np.ndarray:
    targets = np.column_stack([task.y, task.treatment_basis])
    return ((targets - targets.mean(axis=0)) / (targets.std(axis=0) + 1e-300)).astype(np.float32)


def _rank_columns(inputs: np.ndarray, task: Task) -> list[int]:
    """Column indices, those most correlated with both the outcome and the treatment first."""
    z = np.abs((inputs - inputs.mean(axis=0)).T @ _standardise_targets(task))
    z = z / np.sqrt(len(inputs)) + 1
    return np.argsort(-z[:, 0] * z[:, 1:].max(axis=1), kind="stable").tolist()


def _choose_terms(
    inputs: np.ndarray, task: Task, row_count: int, structure: ConfoundingStructure
) -> tuple[list[Term], list[Term]]:
    """The core and the series. If there are too many columns to fit all, there is no core."""
    linear_factors = [TermFactor(column, LINE, 0.0) for column in _rank_columns(inputs, task)]
    prognostic_factor = TermFactor(inputs.shape[1] - 1, LINE, 0.0)
    core_budget = min(row_count // _ROWS_PER_CORE_TERM, _MAX_CORE_TERMS)
    cluster_count = (
        row_count if structure.cluster_codes is None else len(np.unique(structure.cluster_codes))
    )
    budget = min(int(cluster_count / _ROWS_PER_SERIES_TERM), _MAX_SERIES_TERMS)
    core: list[Term] = []
    series: list[Term] = []
    if len(linear_factors) <= core_budget:
        core = [
            *((factor,) for factor in linear_factors if factor != prognostic_factor),
            *structure.moderated_terms,
        ]
        series = [(prognostic_factor,)]
    else:
        series = [(factor,) for factor in linear_factors[: budget // 2]]
    linear_factors = linear_factors[: budget // 2]
    hinges = list_hinges([f for f in linear_factors if len(np.unique(inputs[:200, f.column])) > 3])
    pairs = sorted(combinations(range(len(linear_factors)), 2), key=sum)
    series += [
        *hinges[: budget // 3],
        *((linear_factors[first], linear_factors[second]) for first, second in pairs),
    ]
    further = structure.further_terms if core else ()
    return core, [*further, *series[: max(budget - len(core) - len(further), 0)]]
