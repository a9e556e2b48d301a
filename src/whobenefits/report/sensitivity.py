"""The section on sensitivity to unmeasured confounding."""

from collections.abc import Iterator, Sequence

from whobenefits.records.estimates import GroupEffect
from whobenefits.report.effects import EffectEntry
from whobenefits.report.elements import Row, Section, Table
from whobenefits.report.formatting import StudyFormatter, format_list, format_percent


def build_sensitivity_section(
    entries: Sequence[EffectEntry], group_phrase: str, group: GroupEffect, formatter: StudyFormatter
) -> Section | None:
    """The table covers all `entries`. The sentence covers `group`, which `group_phrase` names."""
    rows = tuple(_generate_sensitivity_rows(entries, formatter))
    if not rows or (sensitivity := group.sensitivity) is None:
        return None
    e_value = f"; E-value {sensitivity.e_value:.2f}" if sensitivity.e_value else ""
    text = (
        f"{group_phrase}, an unmeasured confounder could explain the effect away if it accounted "
        f"for {format_percent(sensitivity.robustness_value)} of the unexplained variation in both "
        f"treatment and outcome (the robustness value{e_value})."
    )
    if not sensitivity.robustness_of_interval:
        text += " Its confidence interval already includes zero."
    headers = ["", "To remove the estimate", "To reach the interval", "E-value"]
    if sensitivity.confounder and sensitivity.low is not None and sensitivity.high is not None:
        benchmarks = format_list([f'"{name}"' for name in sensitivity.confounder.like])
        text += (
            f" One as strong as {benchmarks} would leave it between "
            f"{formatter.format_value(sensitivity.low, True)} and "
            f"{formatter.format_value(sensitivity.high, True)}{formatter.unit_suffix}."
        )
        if sensitivity.interval_low is not None and sensitivity.interval_high is not None:
            bounds = formatter.format_range(sensitivity.interval_low, sensitivity.interval_high)
            text += f" Allowing for sampling error as well, that range is {bounds}."
        headers.append(f"With one like {benchmarks}")
    caption = (
        "Robustness values: the share of unexplained variation that a hidden confounder would need "
        "to bring the estimate, or the nearer end of its confidence interval, to zero. Larger is "
        "more robust. The E-value is the same idea as a risk ratio"
        + ("." if formatter.is_binary else ", and is approximate as the outcome is not binary.")
    )
    table = Table("sensitivity", tuple(headers), rows, caption, is_dense=True)
    return Section("Sensitivity to hidden confounding", (text,), tables=(table,))


def _generate_sensitivity_rows(
    entries: Sequence[EffectEntry], formatter: StudyFormatter
) -> Iterator[Row]:
    for entry in entries:
        if entry.group is None or (sensitivity := entry.group.sensitivity) is None:
            continue
        cells = [
            entry.label,
            format_percent(sensitivity.robustness_value),
            format_percent(sensitivity.robustness_of_interval),
            f"{sensitivity.e_value:.2f}" if sensitivity.e_value else "",
        ]
        if sensitivity.low is not None and sensitivity.high is not None:
            cells.append(formatter.format_range(sensitivity.low, sensitivity.high))
        values = {name: value for name, value in vars(sensitivity).items() if name != "confounder"}
        yield Row(tuple(cells), entry.key_columns | values, entry.heading)
