"""In a randomised study, covariate adjustment may move an estimate only by chance.

The move is the imbalance between the arms in the predicted outcome. One far beyond its own
sampling error points to a covariate that the treatment has changed.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from whobenefits.data.grouping import encode_levels
from whobenefits.data.study import NO_OUTCOME, StudyData
from whobenefits.designs.estimands import ArmContrast
from whobenefits.designs.nuisance import NuisancePredictions
from whobenefits.designs.scores import compute_scores
from whobenefits.io.cells import quote_for_message
from whobenefits.learners.encoder import fit_encoder
from whobenefits.messages import format_notice
from whobenefits.notices import InputError, Notice, NoticeCode

_MAX_MOVE_Z = 3.1  # two-sided p = 0.002, before the division among arms
_MIN_MOVE = 1.5  # in standard errors of the adjusted estimate
_MAX_DROPPED_SHARE = 0.02
_MAX_ROWS = 100_000


def check_adjustment(
    study: StudyData,
    predictions: NuisancePredictions,
    kept_columns: frozenset[str],
    excluded_counts: Counter[str],
) -> None:
    """Refuse a randomised study whose adjustment moves the estimate beyond chance.

    Args:
        study: The rows in memory.
        predictions: Their out-of-fold predictions.
        kept_columns: Columns that the user has declared to be measured before treatment.
        excluded_counts: Counts of the rows that were left out, by reason.
    """
    spec, options = study.spec, study.spec.options
    dropped_count = excluded_counts[NO_OUTCOME] if options.missing_outcomes == "drop" else 0
    if not (options.is_assignment_known and options.outcome) or (
        dropped_count > _MAX_DROPPED_SHARE * study.row_count
    ):
        return
    units = encode_levels(study.unit_keys) if spec.cluster_column else np.arange(study.row_count)
    limit = np.sqrt(_MAX_MOVE_Z**2 + 2 * np.log(len(spec.arms) - 1))
    as_assigned = replace(predictions, missingness_weights=np.ones(study.row_count))
    for arm in range(1, len(spec.arms)):
        contrast = ArmContrast(arm)
        weights = study.weights * compute_scores(study, as_assigned, contrast).balancing_weights
        prognosis = predictions.outcome.means[:, [0, arm]].mean(axis=1)
        prognosis -= np.average(prognosis, weights=study.weights)
        effects = compute_scores(study, predictions, contrast).effect
        errors = study.weights * (effects - np.average(effects, weights=study.weights))
        moves, errors = (np.bincount(units, values) for values in (weights * prognosis, errors))
        move, move_se = moves.sum(), np.sqrt(moves @ moves)
        if abs(move) <= max(limit * move_se, _MIN_MOVE * np.sqrt(errors @ errors)):
            continue
        name = _find_responsible_column(study, weights * np.sign(move), prognosis)
        if name is not None and name not in kept_columns:
            notice = Notice(
                NoticeCode.ADJUSTMENT_BEYOND_CHANCE,
                column=quote_for_message(name),
                shift=-move / study.weights.sum(),
                z=abs(move) / move_se,
            )
            raise InputError(format_notice(notice))


def _find_responsible_column(
    study: StudyData, weights: np.ndarray, prognosis: np.ndarray
) -> str | None:
    """The covariate with the largest product of its imbalance and its slope in `prognosis`."""
    row_indices = np.arange(0, study.row_count, -(-study.row_count // _MAX_ROWS))
    names = [name for name in study.spec.features if name != study.spec.options.blocks]
    table = study.covariates.select(names).take(row_indices)
    encoder = fit_encoder(table)
    matrix = encoder.encode(table).astype(float)
    gram = matrix.T @ matrix + 0.01 * len(matrix) * np.eye(matrix.shape[1])
    slopes = np.linalg.solve(gram, matrix.T @ prognosis[row_indices])
    contributions = dict.fromkeys(encoder.sources, 0.0)
    for name, part in zip(encoder.sources, slopes * (weights[row_indices] @ matrix), strict=True):
        contributions[name] += part
    return max(contributions, key=contributions.__getitem__, default=None)
