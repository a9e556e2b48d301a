"""Charts with two numeric axes: Kaplan-Meier, size, Qini and targeting curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from whobenefits.records.averages import ArmEffects
from whobenefits.records.estimates import Estimate, SurvivalCurves
from whobenefits.records.policy import PolicyPoint
from whobenefits.records.results import ResultRecord
from whobenefits.records.subgroups import ArmFindings
from whobenefits.report.charts.axes import (
    BLUE,
    GREY,
    ORANGE,
    TEXT_COLOUR,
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
from whobenefits.report.charts.intervals import scale_estimates
from whobenefits.report.charts.selection import (
    require_data,
    require_findings,
    select_arm,
    select_arm_findings,
    select_best_subgroup,
)
from whobenefits.report.charts.text import FONT_SIZE
from whobenefits.report.formatting import StudyFormatter, create_formatter
from whobenefits.report.labels import (
    get_complement_label,
    get_overall_label,
    get_population_label,
    get_subgroup_label,
    is_proper_subgroup,
)

_AXES_HEIGHT = 160.0
_STACKED_AXES_HEIGHT = 95.0
_TITLE_HEIGHT = 22.0
_TREATED_SHARE_LABEL = "Share treated, highest predicted benefit first"


def survival(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw weighted Kaplan-Meier curves by arm, up to the horizon.

    Args:
        result: A result of `find`, `evaluate` or `effect` with `event=`, for arms and not a dose.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes for the subgroup and one for the rest, or a single axes if there is
        no subgroup. They share both scales: time, and the survival probability as a fraction.
    """
    formatter, panels = create_formatter(result), _list_survival_panels(result, arm)
    require_data(panels, "survival curves", "They need event=, and arms rather than a dose.")
    axes_height = _AXES_HEIGHT if len(panels) == 1 else _STACKED_AXES_HEIGHT
    figure = create_figure(len(panels) * (axes_height + _TITLE_HEIGHT) + X_AXIS_HEIGHT)
    grid = figure.subplots(len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, curves) in zip(grid[:, 0], panels, strict=True):
        style_axes(axes)
        axes.set_title(title, loc="left", color=TEXT_COLOUR, size=FONT_SIZE, weight="bold", y=1)
        (control,) = axes.step(curves.times, curves.control, "--", where="post", color=ORANGE)
        (treated,) = axes.step(curves.times, curves.treated, where="post", color=BLUE)
        axes.set_xmargin(0)
        configure_numeric_axis(axes.xaxis, XY_AXES_WIDTH)
        configure_numeric_axis(axes.yaxis, axes_height, FuncFormatter(format_percent_tick))
        set_y_label(axes, "Share event-free", axes_height)
    set_x_label(figure, grid[-1, 0], f'Time ("{formatter.study.outcome}")', XY_AXES_WIDTH)
    arm_names = [formatter.format_arm(select_arm(result, arm).arm), formatter.control]
    add_legend(figure, [treated, control], arm_names)
    return figure


def _list_survival_panels(
    result: ResultRecord, arm: str | None
) -> list[tuple[str, SurvivalCurves]]:
    selected = select_arm(result, arm)
    panels: list[tuple[str, SurvivalCurves | None]] = []
    if isinstance(selected, ArmEffects):
        average = selected.supported
        panels.append((get_population_label(average.estimand), average.curves))
    elif isinstance(selected, ArmFindings):
        best = select_best_subgroup(result, arm)
        if is_proper_subgroup(best):
            panels.append((get_subgroup_label(require_findings(result), best), best.curves))
            panels.append((get_complement_label(selected), best.rest_curves))
        if not (panels and all(curves for _, curves in panels)):
            panels.append((get_overall_label(selected), selected.everyone.curves))
    return [(title, curves) for title, curves in panels if curves]


def size_curve(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw the effect in the best rule of each size, with the overall effect as a dashed line.

    Args:
        result: A result of `find`.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes: the effect against the fraction of rows in the subgroup.
    """
    formatter, selected = create_formatter(result), select_arm_findings(result, arm)
    points = [(group.share, group.effect) for group in selected.curve if group.effect]
    require_data(points, "size curve", "It needs a search that found a subgroup.")
    shares, effects = zip(*points, strict=True)
    values, lows, highs = scale_estimates(effects, formatter)
    assert selected.everyone.effect is not None
    overall = selected.everyone.effect.value * formatter.display_factor
    figure, axes = _create_share_chart("Share of rows in the group", formatter.effect_label)
    axes.vlines(shares, lows, highs, color=BLUE, lw=1.4)
    axes.plot(shares, values, "o", color=BLUE, ms=5)
    axes.axhline(overall, color=TEXT_COLOUR, ls="--", lw=0.9, zorder=1)
    return figure


def qini(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw the Qini curve: the net gain as rows are treated in order of predicted benefit.

    Args:
        result: A result of `find` with `cost=`.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes: the net gain per head, with pointwise confidence intervals, against
        the fraction of rows treated. The dashed line is treatment at random.
    """
    formatter, points = create_formatter(result), _get_policy_points(result, arm)
    shares = [0, *(point.share for point in points)]
    gains = [Estimate(0, 0, 0, 0), *(point.qini for point in points)]
    y_label = f"Net gain per head, in {_format_unit(formatter)}"
    figure, axes = _create_share_chart(_TREATED_SHARE_LABEL, y_label)
    _draw_confidence_band(axes, shares, gains, formatter)
    # A vertex at each share keeps the line correct on a log scale.
    random_gains = np.array(shares) / shares[-1] * gains[-1].value * formatter.display_factor
    axes.plot(shares, random_gains, color=TEXT_COLOUR, ls="--", lw=0.9, zorder=1)
    return figure


def targeting(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw the targeting operator characteristic (TOC) curve.

    Args:
        result: A result of `find` with `cost=`.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes: the benefit among the highest-ranked rows minus the average
        benefit, with pointwise confidence intervals, against the fraction of rows treated.
    """
    formatter, points = create_formatter(result), _get_policy_points(result, arm)
    y_label = f"Benefit above the average, in {_format_unit(formatter)}"
    figure, axes = _create_share_chart(_TREATED_SHARE_LABEL, y_label)
    shares, estimates = [point.share for point in points], [point.targeting for point in points]
    _draw_confidence_band(axes, shares, estimates, formatter)
    return figure


def _get_policy_points(result: ResultRecord, arm: str | None) -> list[PolicyPoint]:
    policy = select_arm_findings(result, arm).policy
    points = require_data(policy.curve if policy else None, "policy curve", "Pass cost= to find.")
    return sorted(points, key=lambda point: point.share)


def _format_unit(formatter: StudyFormatter) -> str:
    return "percentage points" if formatter.is_binary else formatter.outcome


def _create_share_chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = create_figure(_AXES_HEIGHT + X_AXIS_HEIGHT)
    axes = figure.add_subplot()
    style_axes(axes)
    axes.axhline(0, color=GREY, lw=0.9, zorder=1)
    configure_share_axis(axes, XY_AXES_WIDTH)
    configure_numeric_axis(axes.yaxis, _AXES_HEIGHT)
    set_x_label(figure, axes, x_label, XY_AXES_WIDTH)
    set_y_label(axes, y_label, _AXES_HEIGHT)
    return figure, axes


def _draw_confidence_band(
    axes: Axes, shares: Sequence[float], estimates: Sequence[Estimate], formatter: StudyFormatter
) -> None:
    values, lows, highs = scale_estimates(estimates, formatter)
    axes.fill_between(shares, lows, highs, color=BLUE, alpha=0.15, lw=0)
    axes.plot(shares, values, "o-", color=BLUE, ms=3.5)
