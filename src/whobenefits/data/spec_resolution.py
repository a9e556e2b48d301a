"""From options and a table to a `StudySpec`: the treatment, the outcome and known propensities."""

from dataclasses import replace
from functools import partial

import numpy as np

from whobenefits.data.arms import encode_labels, read_outcome
from whobenefits.data.blocks import add_block_shares, count_blocks
from whobenefits.data.dose import DoseTreatment
from whobenefits.data.spec import StudySpec
from whobenefits.data.study import encode_study
from whobenefits.data.time_to_event import TimeToEventOutcome, read_status
from whobenefits.data.variables import OutcomeType, TreatmentType
from whobenefits.io.columns import Table
from whobenefits.io.schema import build_schema
from whobenefits.io.source import Source
from whobenefits.notices import InputError
from whobenefits.options.study import StudyOptions

Notes = tuple[str, ...]


def resolve_spec(
    table: Table, options: StudyOptions, covariates: list[str], source: Source | None = None
) -> tuple[StudySpec, list[str]]:
    """The spec, and a note for each setting that was inferred.

    `source` is the whole table, if `table` is only a sample of it.
    """
    treatment, treatment_notes = get_treatment_type(options).read(table[options.treatment], options)
    outcome, outcome_notes = _resolve_outcome(table, options, is_sample=source is not None)
    spec = StudySpec(options, tuple(covariates), treatment, outcome, cluster_column=options.cluster)
    notes = [*treatment_notes, *outcome_notes]
    if options.propensity is not None and len(spec.arms) > 2:
        raise InputError(
            f"propensity= cannot be combined with the {len(spec.arms)} arms of "
            f'"{options.treatment}". '
            "Use randomized=True or blocks=, or pick one arm with treated=."
        )
    if not (treatment.has_arms and options.is_assignment_known):
        return spec, notes
    if isinstance(options.propensity, str):
        return spec, notes
    if options.propensity is not None:
        shares = np.array([[1 - options.propensity, options.propensity]])
        return replace(spec, arm_shares=shares), notes
    spec, block_notes = _add_arm_shares(table, spec, source)
    return spec, notes + block_notes


def get_treatment_type(options: StudyOptions) -> type[TreatmentType]:
    return DoseTreatment if options.dose else TreatmentType


def _resolve_outcome(
    table: Table, options: StudyOptions, is_sample: bool
) -> tuple[OutcomeType, Notes]:
    if options.outcome is None:
        return OutcomeType(), ()
    outcome: OutcomeType
    if options.status_column:
        coding = read_status(table, options)
        outcome = TimeToEventOutcome(positive=coding.positive)
    else:
        coding = read_outcome(table[options.outcome], options.positive)
        outcome = OutcomeType(coding.is_binary, coding.positive)
    if coding.is_binary and is_sample and not options.censor:
        labels = encode_labels(table[options.event or options.outcome])[0]
        outcome = replace(outcome, sampled_labels=tuple(labels))
    return outcome, coding.notes


def _add_arm_shares(
    table: Table, spec: StudySpec, source: Source | None
) -> tuple[StudySpec, list[str]]:
    if not spec.options.blocks:
        study, _ = encode_study(table, replace(spec, covariates=()))
        totals = study.weights @ study.treatment_basis
        return replace(spec, arm_shares=totals[None] / (totals.sum() or 1.0)), []
    if source is None:
        return add_block_shares(spec, [count_blocks(spec, table, 0)])
    design = table.select(sorted(set(spec.options.roles.values())))
    counts = source.map_chunks(
        partial(count_blocks, spec), list(design.columns), build_schema(design)
    )
    return add_block_shares(spec, counts)
