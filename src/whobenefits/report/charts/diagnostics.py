"""Charts of a subgroup's covariate profile, its stability, covariate balance and overlap."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from whobenefits.records.averages import ArmEffects
from whobenefits.records.balance import MAX_BALANCED_DIFFERENCE, Balance
from whobenefits.records.results import ResultRecord
from whobenefits.records.subgroups import ArmFindings
from whobenefits.report.balance import MAX_DISPLAYED_COVARIATES, sort_by_imbalance
from whobenefits.report.charts.axes import (
    BLUE,
    GREY,
    ORANGE,
    X_AXIS_HEIGHT,
    XY_AXES_WIDTH,
    add_legend,
    configure_numeric_axis,
    configure_share_axis,
    create_figure,
    format_percent_tick,
    set_x_label,
    set_y_label,
    style_axes,
)
from whobenefits.report.charts.rows import RowChart, RowLabel, create_row_chart
from whobenefits.report.charts.selection import (
    require_data,
    select_arm,
    select_arm_findings,
    select_best_subgroup,
)
from whobenefits.report.formatting import create_formatter, format_percent
from whobenefits.report.labels import get_covariate_label

_MAX_STABILITY_COLUMNS = 6


def profile(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw the covariates on which the best subgroup differs most from the rest.

    Args:
        result: A result of `find` or `evaluate` that has a subgroup.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes. The x axis is the difference in standard deviations.
    """
    covariates = select_best_subgroup(result, arm).profile
    require_data(covariates, "subgroup profile", "It needs a result with a subgroup.")
    labels = [RowLabel(get_covariate_label(covariate)) for covariate in covariates]
    x_label = "Above or below the rest, in standard deviations"
    chart = create_row_chart(labels, x_label, row_height=19)
    _draw_bars(chart, [covariate.difference for covariate in covariates])
    configure_numeric_axis(chart.axes.xaxis, chart.axes_width)
    return chart.figure


def stability(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw the selection frequency of each condition and column over resampled searches.

    Args:
        result: A result of `find` with `stability=True`, or of `with_stability()`.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes. The x axis is the fraction of resamples.
    """
    record = require_data(
        select_arm_findings(result, arm).stability,
        "stability",
        "Call .with_stability(), or pass stability=True to find.",
    )
    items = [("The rule's conditions", item) for item in record.conditions]
    items += [("Columns in any rule", item) for item in record.columns[:_MAX_STABILITY_COLUMNS]]
    require_data(items, "recurring conditions", "No repeat of the search found a subgroup.")
    labels = [RowLabel(i.name, heading, format_percent(i.frequency)) for heading, i in items]
    x_label = f"Share of {len(record.rules)} repeats of the search"
    chart = create_row_chart(labels, x_label, row_height=17)
    _draw_bars(chart, [item.frequency for _, item in items])
    configure_share_axis(chart.axes, chart.axes_width)
    return chart.figure


def _draw_bars(chart: RowChart, values: Sequence[float]) -> None:
    chart.axes.barh(chart.positions, values, height=9, color=BLUE, alpha=0.85)
    chart.axes.axvline(0, color=GREY, lw=0.9)


def love(result: ResultRecord, arm: str | None = None, within: bool = False) -> Figure:
    """Draw a Love plot of the 15 least balanced covariates, before and after weighting.

    Args:
        result: Any result for arms and not a dose.
        arm: The label of a treated arm. The default is the arm that the report shows.
        within: Whether to draw the balance within the best subgroup, instead of overall.

    Returns:
        A figure with one axes. The x axis is the standardised mean difference.
    """
    covariates = sort_by_imbalance(_select_balance(result, arm, within))[:MAX_DISPLAYED_COVARIATES]
    require_data(covariates, "covariates", "Pass some with covariates=.")
    before = np.array([c.before.standardised_difference for c in covariates], dtype=float)
    after = np.array([c.after.standardised_difference for c in covariates], dtype=float)
    limit = MAX_BALANCED_DIFFERENCE
    x_label = f"Standardised mean difference (shaded: within {limit})"
    chart = create_row_chart([RowLabel(c.label) for c in covariates], x_label, row_height=14)
    axes = chart.axes
    axes.axvspan(-limit, limit, color=BLUE, alpha=0.08, lw=0)
    axes.axvline(0, color=GREY, lw=0.9)
    handles = [
        *axes.plot(before, chart.positions, "o", mec=GREY, mfc="white", ms=7, mew=1),
        *axes.plot(after, chart.positions, "o", color=BLUE, ms=4.2),
    ]
    axes.update_datalim([(-1.5 * limit, 0), (1.5 * limit, 0)], updatey=False)
    add_legend(chart.figure, handles, ["Before weighting", "After"])
    configure_numeric_axis(axes.xaxis, chart.axes_width)
    return chart.figure


def overlap(result: ResultRecord, arm: str | None = None, within: bool = False) -> Figure:
    """Draw mirrored histograms of the propensity score: the treated above, the controls below.

    Args:
        result: Any result for arms and not a dose.
        arm: The label of a treated arm. The default is the arm that the report shows.
        within: Whether to draw the overlap within the best subgroup, instead of overall.

    Returns:
        A figure with one axes: the fraction of each arm's rows against the propensity score.
    """
    formatter = create_formatter(result)
    histogram = require_data(
        _select_balance(result, arm, within).overlap, "overlap", "It needs propensity scores."
    )
    treated, control = (
        np.array(counts) / max(sum(counts), 1) for counts in (histogram.treated, histogram.control)
    )
    axes_height = 64 if np.count_nonzero(treated + control) == 1 else 110
    figure = create_figure(axes_height + X_AXIS_HEIGHT)
    axes = figure.add_subplot()
    style_axes(axes)
    handles = [
        axes.stairs(treated, histogram.edges, fill=True, color=BLUE, alpha=0.85),
        axes.stairs(-control, histogram.edges, fill=True, color=ORANGE, alpha=0.85),
    ]
    y_limit = 1.08 * max(treated.max(), control.max())
    axes.set_ylim(-y_limit, y_limit)
    configure_share_axis(axes, XY_AXES_WIDTH)
    configure_numeric_axis(axes.yaxis, axes_height, FuncFormatter(_format_mirrored_tick))
    arm_name = formatter.format_arm(select_arm(result, arm).arm)
    set_x_label(figure, axes, f"Probability of {arm_name} (propensity score)", XY_AXES_WIDTH)
    set_y_label(axes, "Share of the arm's rows", axes_height + 10)
    add_legend(figure, handles, [arm_name, formatter.control])
    return figure


def _format_mirrored_tick(share: float, _position: int | None) -> str:
    return format_percent_tick(abs(share))


def _select_balance(result: ResultRecord, arm: str | None, within: bool) -> Balance:
    selected = select_arm(result, arm)
    if within:
        balance = select_best_subgroup(result, arm).balance
    elif isinstance(selected, ArmFindings):
        balance = selected.everyone.balance
    elif isinstance(selected, ArmEffects):
        balance = selected.supported.balance
    else:
        balance = selected.balance
    hint = "There is none for a dose, or for a group without an estimate."
    return require_data(balance, "balance", hint)
