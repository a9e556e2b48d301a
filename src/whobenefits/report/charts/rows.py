"""Charts with a categorical y axis: one labelled row per item, optionally under headings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from whobenefits.report.charts.axes import (
    CONTENT_WIDTH,
    FIGURE_PADDING,
    FIGURE_WIDTH,
    MUTED_COLOUR,
    TEXT_COLOUR,
    X_AXIS_HEIGHT,
    create_figure,
    increase_height,
    set_x_label,
    style_axes,
)
from whobenefits.report.charts.text import FONT_SIZE, WrappedText, estimate_text_width, wrap_text

_MAX_TICK_LABEL_WIDTH = 140.0
_MAX_TICK_LABEL_LINES = 3
_LABEL_PADDING = 8.0


@dataclass(frozen=True)
class RowLabel:
    text: str
    heading: str = ""  # drawn above the first of the consecutive rows that share it
    value: str = ""  # drawn to the right of the axes
    is_emphasised: bool = False


@dataclass(frozen=True)
class RowChart:
    figure: Figure
    axes: Axes
    positions: np.ndarray  # each row's y coordinate; a unit is about one point, increasing downward
    axes_width: float  # an estimate in points, since the layout is solved at draw time


def create_row_chart(labels: Sequence[RowLabel], x_label: str, row_height: float) -> RowChart:
    """Create axes with a y tick for each of `labels`, at least `row_height` points apart.

    A label that is too long for a tick label is drawn above its row, across the figure.
    """
    figure = create_figure(X_AXIS_HEIGHT)
    axes = figure.add_subplot()
    style_axes(axes)
    positions: list[float] = []
    tick_labels: list[WrappedText] = []
    y, heading = 0.0, ""
    for label in labels:
        if label.heading and label.heading != heading:
            y = _add_spanning_text(axes, label.heading, y + 3, MUTED_COLOUR, "italic")
        heading = label.heading
        tick_label = wrap_text(label.text, _MAX_TICK_LABEL_WIDTH)
        if tick_label.font_size < FONT_SIZE or len(tick_label.lines) > _MAX_TICK_LABEL_LINES:
            y = _add_spanning_text(axes, label.text, y + 2, TEXT_COLOUR, "normal")
            tick_label = WrappedText(("",), FONT_SIZE)
        height = max(row_height, tick_label.height + 4)
        positions.append(y + height / 2)
        tick_labels.append(tick_label)
        y += height
    axes.tick_params("y", labelcolor=TEXT_COLOUR)
    axes.set_yticks(positions, [label.text for label in tick_labels], **tick_labels[0].properties)
    for text, label in zip(axes.get_yticklabels(), labels, strict=True):
        text.set_fontweight("bold" if label.is_emphasised else "normal")
    axes.set_ylim(y + 2, 0)
    increase_height(figure, y + 2)
    left_width = max(label.width for label in tick_labels) + _LABEL_PADDING
    right_width = _add_values(axes, labels, positions)
    # The x label is centred on the axes, and must end inside the figure on both sides.
    set_x_label(figure, axes, x_label, CONTENT_WIDTH - abs(left_width - right_width))
    return RowChart(figure, axes, np.array(positions), CONTENT_WIDTH - left_width - right_width)


def _add_spanning_text(axes: Axes, text: str, top: float, colour: str, font_style: str) -> float:
    """Draw `text` from the figure's left edge, below y = `top`, and return the y below it."""
    wrapped = wrap_text(text, CONTENT_WIDTH)
    y = top + wrapped.height / 2
    axes.annotate(
        wrapped.text,
        xy=(0.5, y),
        xycoords=("axes fraction", "data"),
        xytext=(FIGURE_PADDING / FIGURE_WIDTH, y),
        textcoords=("figure fraction", "data"),
        annotation_clip=True,
        in_layout=False,
        va="center",
        color=colour,
        fontstyle=font_style,
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},  # covers the grid lines
        **wrapped.properties,
    )
    return top + wrapped.height


def _add_values(axes: Axes, labels: Sequence[RowLabel], positions: Sequence[float]) -> float:
    """Draw the values as a right-aligned column beside the axes, and return the column's width."""
    if not any(label.value for label in labels):
        return 0
    width = max(estimate_text_width(label.value) for label in labels) + _LABEL_PADDING
    for label, y in zip(labels, positions, strict=True):
        add_right_column_text(axes, label.value, y, width, TEXT_COLOUR)
    return width


def add_right_column_text(
    axes: Axes, text: str, y: float, offset: float, colour: str, font_weight: str = "normal"
) -> None:
    """Draw `text` at data coordinate `y`, ending `offset` points to the right of the axes."""
    axes.annotate(
        text,
        xy=(1, y),
        xycoords=("axes fraction", "data"),
        xytext=(offset, 0),
        textcoords="offset points",
        annotation_clip=True,
        ha="right",
        va="center_baseline",
        color=colour,
        fontsize=FONT_SIZE,
        fontweight=font_weight,
        usetex=False,
    )
