"""Lists of effect estimates, and the table that displays them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from whobenefits.records.estimates import Estimate, GroupEffect
from whobenefits.records.results import EffectRecord, FindingsRecord
from whobenefits.records.subgroups import ArmFindings, Subgroup
from whobenefits.report.elements import ColumnValue, Row, Table
from whobenefits.report.formatting import StudyFormatter, format_count, format_percent
from whobenefits.report.labels import (
    get_complement_label,
    get_overall_label,
    get_population_label,
    get_subgroup_label,
    is_proper_subgroup,
)
from whobenefits.rules.rule import Rule

_MAX_ARM_HEADER_LENGTH = 14


@dataclass(frozen=True)
class EffectEntry:
    """One estimate: a row of a table or of a forest plot."""

    label: str
    arm: str | None
    effect: Estimate | None
    group: GroupEffect | None = None  # None for a difference between two groups
    rule: Rule | None = None
    heading: str = ""
    confirmed: bool | None = None  # None except for a reported subgroup
    is_emphasised: bool = False

    @property
    def key_columns(self) -> dict[str, ColumnValue]:
        """The dataframe columns that identify this entry."""
        return {"arm": self.arm, "group": self.label, "rule": str(self.rule) if self.rule else None}


def list_component_entries(arm: ArmFindings) -> list[EffectEntry]:
    entries = []
    for component in arm.components:
        heading = f"Roughly: {component.rule} (fidelity {format_percent(component.fidelity)})"
        if not component.rule.conditions and len(arm.components) > 1:
            heading = "No short rule describes it"
        label, members = f"Component {component.number}", component.members
        entries.append(
            EffectEntry(label, arm.arm, members.effect, members, component.rule, heading)
        )
    return entries


def list_subgroup_entries(findings: FindingsRecord, formatter: StudyFormatter) -> list[EffectEntry]:
    """Confirmed subgroups are emphasised; in an arm without any, the overall effect is."""
    arms = sorted(findings.arms, key=lambda arm: arm is not findings.lead)
    return [entry for arm in arms for entry in _generate_arm_entries(findings, arm, formatter)]


def _generate_arm_entries(
    findings: FindingsRecord, arm: ArmFindings, formatter: StudyFormatter
) -> Iterator[EffectEntry]:
    subgroups = list(filter(is_proper_subgroup, arm.subgroups))
    has_several_arms, contrast = len(findings.arms) > 1, formatter.format_contrast(arm.arm)
    heading = f"{contrast}, no subgroup found" if has_several_arms else ""
    for subgroup in subgroups:
        verdict = "confirmed" if subgroup.confirmed else "not confirmed"
        if has_several_arms:
            heading = f"{contrast}, in {subgroup.rule}: {verdict}"
        elif len(subgroups) > 1:
            heading = f"{subgroup.rule}: {verdict}"
        entry = EffectEntry(get_complement_label(arm), arm.arm, None, None, subgroup.rule, heading)
        yield replace(
            entry,
            label=get_subgroup_label(findings, subgroup),
            effect=subgroup.effect,
            group=subgroup,
            confirmed=subgroup.confirmed,
            is_emphasised=subgroup.confirmed,
        )
        if subgroup.rest is not None:
            yield replace(entry, effect=subgroup.rest.effect, group=subgroup.rest)
        if subgroup.versus_rest is not None:
            yield replace(entry, label="Difference", effect=subgroup.versus_rest)
    if len(subgroups) > 1:
        heading = f"{contrast}, overall" if has_several_arms else "Overall"
    yield EffectEntry(
        get_overall_label(arm),
        arm.arm,
        arm.everyone.effect,
        arm.everyone,
        heading=heading,
        is_emphasised=not any(subgroup.confirmed for subgroup in subgroups),
    )


def list_average_entries(fit: EffectRecord, formatter: StudyFormatter) -> list[EffectEntry]:
    return [
        EffectEntry(
            get_population_label(estimand, fit.about.dose),
            arm.arm,
            average.effect,
            average,
            heading=formatter.format_contrast(arm.arm) if len(fit.arms) > 1 else "",
            is_emphasised=average is arm.supported,
        )
        for arm in fit.arms
        for estimand, average in arm.averages.items()
    ]


def flatten_estimate(name: str, estimate: Estimate | None) -> dict[str, ColumnValue]:
    """The dataframe columns of an estimate: its value, standard error and confidence bounds."""
    prefix = "" if name == "effect" else f"{name}_"
    columns = (name, f"{prefix}se", f"{prefix}low", f"{prefix}high")
    if estimate is None:
        return dict.fromkeys(columns)
    values = (estimate.value, estimate.se, estimate.low, estimate.high)
    return dict(zip(columns, values, strict=True))


def count_compared_rows(group: GroupEffect) -> int:
    """Rows with an outcome in the two compared arms. `group.rows` includes the other arms."""
    return group.treated.rows + group.control.rows


def build_effect_table(
    name: str, entries: Iterable[EffectEntry], formatter: StudyFormatter, caption: str = ""
) -> Table:
    arms = formatter.study.arms
    arm_headers: tuple[str, ...] = () if formatter.study.dose else ("Treated", "Control")
    if len(arms) == 2:
        arm_names = tuple(formatter.format_arm(label, quote="") for label in reversed(arms))
        if max(map(len, arm_names)) <= _MAX_ARM_HEADER_LENGTH:
            arm_headers = arm_names
    effect_header = f"Effect{formatter.header_suffix} ({formatter.confidence_level} CI)"
    rows = tuple(_build_effect_row(entry, formatter) for entry in entries)
    return Table(name, ("", "Rows", *arm_headers, effect_header), rows, caption)


def _build_effect_row(entry: EffectEntry, formatter: StudyFormatter) -> Row:
    group = entry.group
    row_count = count_compared_rows(group) if group else None
    reason = group.reason if group else None
    mean_estimates = (group.treated.mean, group.control.mean) if group else (None, None)
    means = [mean.value if mean else None for mean in mean_estimates]
    cells = (
        entry.label,
        "" if row_count is None else f"{row_count:,}",
        *(() if formatter.study.dose else map(formatter.format_mean, means)),
        formatter.format_estimate_cell(entry.effect),
    )
    values: dict[str, ColumnValue] = {
        **entry.key_columns,
        "confirmed": entry.confirmed,
        "rows": row_count,
        "share": group.share if group else None,
        "treated_mean": means[0],
        "control_mean": means[1],
        **flatten_estimate("effect", entry.effect),
        "reason": reason,
    }
    notes = [f"Why: {reason.rstrip('.')}."] if reason else []
    if group and group.unknown_rows:
        values["unknown_rows"] = group.unknown_rows
        unknown_rows = format_count(group.unknown_rows, "row")
        notes.append(f"Includes {unknown_rows} with an unknown value in the rule.")
    if isinstance(group, Subgroup) and group.trimmed_share:
        values["trimmed_share"] = group.trimmed_share
        share = format_percent(group.trimmed_share)
        notes.append(f"Leaves out {share} of the rule's rows, without overlap.")
    return Row(cells, values, entry.heading, " ".join(notes), entry.is_emphasised)
