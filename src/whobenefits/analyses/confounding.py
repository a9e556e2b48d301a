"""Benchmarking an unmeasured confounder against measured covariates."""

from collections.abc import Sequence
from dataclasses import replace

from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import ArmContrast
from whobenefits.designs.fitting import Learners
from whobenefits.designs.nuisance import NuisancePredictions, fit_nuisance
from whobenefits.designs.scores import compute_scores
from whobenefits.inference.moments import compute_moments
from whobenefits.inference.sensitivity import (
    MeanSquares,
    benchmark_confounder,
    compute_mean_squares,
)
from whobenefits.records.estimates import Confounder


def benchmark_covariates(
    study: StudyData, learners: Learners, names: tuple[str, ...], contrasts: Sequence[ArmContrast]
) -> list[Confounder]:
    """For each contrast, what the covariates `names` explain, by fits with and without them."""
    others = study.covariates.select(n for n in study.covariates.columns if n not in names)
    spec = replace(study.spec, covariates=tuple(others.columns))
    # The bias correction adds noise with every term, which would hide what the covariates explain.
    learners = replace(learners, corrects_bias=False)
    long, short = (
        fit_nuisance(each, learners)[1]
        for each in (study, replace(study, spec=spec, covariates=others))
    )

    def measure_squares(predictions: NuisancePredictions, contrast: ArmContrast) -> MeanSquares:
        moments = compute_moments(study, compute_scores(study, predictions, contrast), {})
        return compute_mean_squares(moments, moments.select_all())

    return [
        benchmark_confounder(names, measure_squares(long, each), measure_squares(short, each))
        for each in contrasts
    ]
