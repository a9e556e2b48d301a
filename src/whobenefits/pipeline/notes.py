"""The wording of a result's notes on its events, its assumptions and its adjustments."""

from collections.abc import Iterator

from whobenefits.analyses.aggregation import ArmCounts
from whobenefits.analyses.fitted_study import FittedStudy
from whobenefits.data.spec import StudySpec
from whobenefits.data.study import NO_OUTCOME
from whobenefits.records.study import RowCounts


def write_notes(fitted: FittedStudy, row_counts: RowCounts, arm_counts: ArmCounts) -> Iterator[str]:
    spec = fitted.study.spec
    if spec.outcome.has_events:
        by_arm = ", ".join(f'{arm.event_count:,} with "{arm.label}"' for arm in row_counts.arms)
        column, value = spec.options.status_column or spec.options.outcome, spec.outcome.positive
        counts = by_arm or f"{arm_counts.events.sum():,} in all"
        yield f'The event is "{column}" = {value or "1"}. Events: {counts}.'
    yield from _describe_assumptions(spec, row_counts)
    capped_count, cap = fitted.predictions.treatment.count_capped_weights(fitted.study)
    if capped_count:
        yield (
            f"{capped_count:,} rows had a very low propensity score for their own arm. Their "
            f"weights were capped, at {cap:.0f} or less."
        )
    if row_counts.sampled is not None:
        yield (
            "The models, the search and the diagnostics used a random sample of "
            f"{row_counts.sampled:,} rows (sample_rows= changes this). The estimates use every row."
        )
    if names := ", ".join(f'"{name}"' for name in fitted.nuisance.confounding_factors):
        yield f"Rows were compared within each level of {names} (fixed effects)."
    if singleton_count := arm_counts.singletons.sum():
        yield (
            f"{singleton_count:,} rows have no other row in their level to be compared with, so "
            "the estimates are for the others."
        )
    if spec.is_assigned_by_cluster and not spec.options.is_assignment_known:
        yield (
            f'Treatment hardly varies within "{spec.cluster_column}", so its levels are compared '
            "with each other, by their covariates."
        )


def _describe_assumptions(spec: StudySpec, row_counts: RowCounts) -> Iterator[str]:
    options = spec.options
    if options.lower_is_better:
        yield f'Lower was taken as better for "{options.outcome}".'
    elif options.outcome is not None:
        yield (
            f'Higher was taken as better for "{options.outcome}" '
            "(lower_is_better=True changes this)."
        )
    if options.blocks:
        yield f'Treatment was taken as randomised within "{options.blocks}".'
    elif options.is_assignment_known:
        yield "Treatment was taken as randomised."
    else:
        yield (
            "Treatment was not taken as randomised: the result assumes that the covariates include "
            "everything that affects both treatment and outcome (randomized=True changes this)."
        )
    if options.cluster:
        yield f'Rows with the same "{options.cluster}" were not taken as independent.'
    if options.weights:
        yield f'Rows were weighted by "{options.weights}".'
    if spec.outcome.horizon is not None:
        default = ", where a fifth of each arm is still followed (horizon= changes this)"
        yield (
            f"Time is counted up to {spec.outcome.horizon:g}{'' if options.horizon else default}. "
            "Censoring was taken as independent, given arm and covariates."
        )
    if NO_OUTCOME in row_counts.reasons and options.missing_outcomes == "weight":
        by_arm = ", ".join(
            f'{arm.no_outcome / (arm.used + arm.no_outcome):.1%} of "{arm.label}"'
            for arm in row_counts.arms
        )
        yield (
            f"Outcomes are missing{f' for {by_arm}' if by_arm else ''}. Inverse probability "
            "weights adjust for them, which assumes that they are missing at random, given arm "
            "and covariates."
        )
