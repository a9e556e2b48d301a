"""The section on outcomes by arm, with each effect on its other scales."""

import math
from collections.abc import Sequence

from whobenefits.records.estimates import ArmSummary, Estimate, GroupEffect
from whobenefits.report.effects import EffectEntry, flatten_estimate
from whobenefits.report.elements import (
    AnnotatedCell,
    Cell,
    ChartSpec,
    ColumnValue,
    Row,
    Section,
    Table,
)
from whobenefits.report.formatting import (
    StudyFormatter,
    format_list,
    format_number,
    format_significant,
)


def build_outcomes_section(
    entries: Sequence[EffectEntry],
    group_phrase: str,
    group: GroupEffect,
    has_survival_curves: bool,
    formatter: StudyFormatter,
) -> Section | None:
    """The table covers all `entries`. The sentence covers `group`, which `group_phrase` names."""
    if formatter.study.dose:
        return None
    clauses = []
    if group.risk_ratio:
        clauses.append(f"the risk ratio is {_format_ratio(group.risk_ratio)}")
    if group.number_needed and (direction := _get_number_needed_direction(group, formatter)):
        number_needed = _format_number_needed(group.number_needed)
        clauses.append(f"the number needed to {direction} is {number_needed}")
    if group.survival:
        clauses.append(
            f"the probability of being event-free at {formatter.horizon} differs by "
            f"{_format_survival_difference(group.survival)} percentage points"
        )
    caption = f"Each arm's adjusted mean, with its {formatter.interval_name}."
    charts = [ChartSpec("outcomes", caption)]
    if has_survival_curves:
        charts.insert(0, ChartSpec("survival", "Weighted Kaplan-Meier curves, up to the horizon."))
    sentences = (f"{group_phrase}, {format_list(clauses)}.",) if clauses else ()
    table = _build_scales_table(entries, formatter)
    return Section("Outcomes by arm", sentences, (), tuple(charts), (table,))


def _build_scales_table(entries: Sequence[EffectEntry], formatter: StudyFormatter) -> Table:
    study = formatter.study
    headers = ["", "Treated rows", "Control rows"]
    units = f'clusters of "{study.cluster}"' if study.cluster else "rows"
    caption = f"Beside each count: the effective sample size after weighting, in {units}."
    if study.scale == "survival":
        headers.append(f"Survival at {formatter.horizon}, points")
    else:
        headers.append(f"Unadjusted difference{formatter.header_suffix}")
        caption += " The unadjusted difference is of raw means, with no correction of any kind."
    if formatter.is_binary:
        headers += ["Risk ratio", "Number needed"]
    rows = tuple(_build_scales_row(e, e.group, formatter) for e in entries if e.group)
    return Table("scales", tuple(headers), rows, caption, is_dense=True)


def _build_scales_row(entry: EffectEntry, group: GroupEffect, formatter: StudyFormatter) -> Row:
    # Without an estimate, a reader could mistake the unadjusted difference for one.
    unadjusted = group.unadjusted if group.effect else None
    cells: list[Cell] = [entry.label, *map(_format_sample_size, (group.treated, group.control))]
    values: dict[str, ColumnValue] = {
        **entry.key_columns,
        "treated_rows": group.treated.rows,
        "control_rows": group.control.rows,
        "treated_effective": group.treated.effective_rows,
        "control_effective": group.control.effective_rows,
        "unadjusted": unadjusted,
    }
    if formatter.study.scale == "survival":
        cells.append(_format_survival_difference(group.survival) if group.survival else "")
        values |= flatten_estimate("survival", group.survival)
    else:
        cells.append("" if unadjusted is None else formatter.format_value(unadjusted, True))
    if formatter.is_binary:
        direction = _get_number_needed_direction(group, formatter)
        cells.append(_format_ratio(group.risk_ratio) if group.risk_ratio else "")
        if group.number_needed and direction:
            cells.append(_format_number_needed(group.number_needed, f" to {direction}"))
        else:
            cells.append("")
        values |= flatten_estimate("risk_ratio", group.risk_ratio)
        values |= flatten_estimate("number_needed", group.number_needed) | {"needed_to": direction}
    return Row(tuple(cells), values, entry.heading)


def _format_sample_size(arm: ArmSummary) -> AnnotatedCell:
    return AnnotatedCell(f"{arm.rows:,}", f"{arm.effective_rows:,.0f}")


def _format_ratio(ratio: Estimate) -> AnnotatedCell:
    value, low, high = (
        f"{number:.2f}" if 0.1 <= number < 100 else format_number(number)
        for number in (ratio.value, ratio.low, ratio.high)
    )
    return AnnotatedCell(value, f"{low} to {high}")


def _get_number_needed_direction(group: GroupEffect, formatter: StudyFormatter) -> str | None:
    if group.number_needed is None or group.effect is None:
        return None
    return "treat" if group.effect.value * formatter.benefit_sign > 0 else "harm"


def _format_number_needed(estimate: Estimate, suffix: str = "") -> AnnotatedCell:
    """Rounded up, as is the convention for a number needed to treat."""
    value, low, high = (
        format_significant(math.ceil(n * 10) / 10, 3) if n < 10 else f"{math.ceil(n):,}"
        for n in (estimate.value, estimate.low, estimate.high)
    )
    return AnnotatedCell(value + suffix, f"{low} to {high}")


def _format_survival_difference(difference: Estimate) -> AnnotatedCell:
    """In percentage points."""
    interval = f"{difference.low * 100:+.1f} to {difference.high * 100:+.1f}"
    return AnnotatedCell(f"{difference.value * 100:+.1f}", interval)
