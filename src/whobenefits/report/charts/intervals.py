"""Charts with one estimate and its confidence interval in each row."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from whobenefits.records.estimates import Estimate
from whobenefits.records.results import EffectRecord, FindingsRecord, ResultRecord
from whobenefits.report.charts.axes import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    TEXT_COLOUR,
    add_legend,
    configure_numeric_axis,
)
from whobenefits.report.charts.rows import RowLabel, create_row_chart
from whobenefits.report.charts.selection import require_data, select_arm, select_arm_findings
from whobenefits.report.effects import (
    EffectEntry,
    list_average_entries,
    list_component_entries,
    list_subgroup_entries,
)
from whobenefits.report.formatting import StudyFormatter, create_formatter

_MAX_ROW_COUNT = 44


@dataclass(frozen=True)
class _MarkerStyle:
    colour: str
    shape: str = "o"
    is_filled: bool = True


def forest(result: ResultRecord) -> Figure:
    """Draw a forest plot of the effects in the main table.

    A subgroup and its difference from the rest are green if confirmed, and grey otherwise.

    Args:
        result: A result of `find`, `evaluate` or `effect`.

    Returns:
        A figure with one axes. The x axis is the effect, in percentage points for a binary outcome.
    """
    formatter = create_formatter(result)
    return _draw_forest_plot(_list_entries(result, formatter), formatter)


def components(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw a forest plot of the effect in each SAHR component.

    Args:
        result: A result of `find` with `method="sahr"`.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes. The x axis is the effect, in percentage points for a binary outcome.
    """
    entries = list_component_entries(select_arm_findings(result, arm))
    require_data(entries, "components", 'Pass method="sahr" to find.')
    entries = [replace(entry, heading="") for entry in entries]
    return _draw_forest_plot(entries, create_formatter(result))


def outcomes(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw each arm's adjusted mean outcome, with its confidence interval, in each group.

    Args:
        result: A result of `find`, `evaluate` or `effect`, for arms and not a dose.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes. The x axis is the mean, as a percentage for a binary outcome.
    """
    formatter, arm_label = create_formatter(result), select_arm(result, arm).arm
    rows = [
        (entry, group.treated.mean, group.control.mean)
        for entry in _list_entries(result, formatter)
        if entry.arm == arm_label
        and (group := entry.group)
        and group.treated.mean
        and group.control.mean
    ]
    require_data(rows, "means by arm", "For a dose, draw its slope with forest.")
    entries, treated_means, control_means = zip(*rows[:_MAX_ROW_COUNT], strict=True)
    has_several_rules = len({entry.rule for entry in entries} - {None}) > 1
    labels = [RowLabel(e.label, e.heading if has_several_rules else "") for e in entries]
    x_label = f"Adjusted mean {formatter.outcome}"
    if formatter.is_binary:
        x_label = f"Adjusted probability of {formatter.event}, in percent"
    chart = create_row_chart(labels, x_label, row_height=34)
    handles = [
        _draw_intervals(
            chart.axes, chart.positions + offset, means, formatter, _MarkerStyle(colour)
        )
        for means, colour, offset in ((treated_means, BLUE, -5), (control_means, ORANGE, 5))
    ]
    add_legend(chart.figure, handles, [formatter.format_arm(arm_label), formatter.control])
    configure_numeric_axis(chart.axes.xaxis, chart.axes_width)
    return chart.figure


def _list_entries(result: ResultRecord, formatter: StudyFormatter) -> list[EffectEntry]:
    entries = []
    if isinstance(result, FindingsRecord):
        entries = list_subgroup_entries(result, formatter)
    elif isinstance(result, EffectRecord):
        entries = list_average_entries(result, formatter)
    return require_data(entries, "effects", "Pass the result of find, evaluate or effect.")


def _draw_forest_plot(entries: list[EffectEntry], formatter: StudyFormatter) -> Figure:
    x_label = formatter.effect_label
    if (omitted_count := len(entries) - _MAX_ROW_COUNT) > 0:
        x_label += f". {omitted_count:,} more are not drawn."
        entries = entries[:_MAX_ROW_COUNT]
    labels = [
        RowLabel(
            entry.label,
            entry.heading,
            formatter.format_value(entry.effect.value, True) if entry.effect else "no estimate",
            entry.is_emphasised,
        )
        for entry in entries
    ]
    chart = create_row_chart(labels, x_label, row_height=24 if len(entries) < 7 else 16)
    points_by_style: dict[_MarkerStyle, dict[float, Estimate]] = defaultdict(dict)
    subgroup_style = _MarkerStyle(GREY, is_filled=False)
    for y, entry in zip(chart.positions, entries, strict=True):
        style = _MarkerStyle(TEXT_COLOUR)
        if entry.confirmed is not None:
            style = subgroup_style = _MarkerStyle(
                GREEN if entry.confirmed else GREY, is_filled=entry.confirmed
            )
        elif entry.group is None:  # the difference between the preceding subgroup and the rest
            style = replace(subgroup_style, shape="D")
        if entry.effect:
            points_by_style[style][y] = entry.effect
    for style, points in points_by_style.items():
        _draw_intervals(chart.axes, np.array(list(points)), list(points.values()), formatter, style)
    chart.axes.axvline(0, color=GREY, lw=0.9, zorder=1)
    configure_numeric_axis(chart.axes.xaxis, chart.axes_width)
    return chart.figure


def _draw_intervals(
    axes: Axes,
    positions: np.ndarray,
    estimates: Sequence[Estimate],
    formatter: StudyFormatter,
    style: _MarkerStyle,
) -> Line2D:
    """Return the markers of the point estimates, as a legend handle."""
    values, lows, highs = scale_estimates(estimates, formatter)
    axes.hlines(positions, lows, highs, color=style.colour, lw=1.6)
    # `hlines` records only the extremes, and a log scale needs the smallest positive bound too.
    axes.update_datalim([(bound, 0) for bound in (*lows, *highs)], updatey=False)
    fill_colour = style.colour if style.is_filled else "white"
    return axes.plot(
        values, positions, style.shape, ms=5.5, mec=style.colour, mfc=fill_colour, mew=1.2
    )[0]


def scale_estimates(estimates: Sequence[Estimate], formatter: StudyFormatter) -> np.ndarray:
    """The values, lower bounds and upper bounds in display units, with shape [3, estimate]."""
    return np.array([[e.value, e.low, e.high] for e in estimates]).T * formatter.display_factor
