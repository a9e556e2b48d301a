"""Creation and styling of figures and axes. Lengths are in points.

Charts leave the limits of a numeric x axis to autoscaling. Fixed limits that include zero would
stay in force, and be invalid, after the user selects a log scale.
"""

from collections.abc import Sequence
from decimal import Decimal

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, FuncFormatter, MaxNLocator, ScalarFormatter

from whobenefits.report.charts.text import FONT_SIZE, estimate_text_width, wrap_text
from whobenefits.report.formatting import format_significant

TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR = "#1c2530", "#5b6673", "#dde2e8"
GREEN, BLUE, ORANGE, GREY = "#0b7a5c", "#1f62b0", "#c8690f", "#7b8591"

FIGURE_WIDTH = 340.0  # legible on a phone; a wide page shows two figures side by side
FIGURE_PADDING = 6.0
CONTENT_WIDTH = FIGURE_WIDTH - 2 * FIGURE_PADDING
X_AXIS_HEIGHT = 20.0  # of the ticks and tick labels
XY_AXES_WIDTH = 240.0  # roughly what a numeric y axis and its label leave for the axes
_POINTS_PER_INCH = 72
_LEGEND_HANDLE_WIDTH = 36.0


class _DecimalFormatter(ScalarFormatter):
    """Tick labels with thousands separators, and without an offset or scientific notation."""

    def __init__(self) -> None:
        super().__init__(useOffset=False, useMathText=False, useLocale=False, usetex=False)
        self.set_scientific(False)

    def __call__(self, x: float, pos: int | None = None) -> str:
        label = super().__call__(x, pos).replace("\N{MINUS SIGN}", "-")
        return label and self.fix_minus(f"{Decimal(label):,f}")


def format_percent_tick(share: float, _position: int | None = None) -> str:
    return f"{format_significant(round(share * 100, 9), 6)}%"


def create_figure(height: float) -> Figure:
    """A figure with `height` points for its content. Adding labels enlarges it."""
    size = FIGURE_WIDTH / _POINTS_PER_INCH, (height + 2 * FIGURE_PADDING) / _POINTS_PER_INCH
    figure = Figure(size, facecolor="white")
    padding = FIGURE_PADDING / _POINTS_PER_INCH
    figure.set_layout_engine("constrained", w_pad=padding, h_pad=padding)
    return figure


def increase_height(figure: Figure, height: float) -> None:
    figure.set_figheight(figure.get_figheight() + height / _POINTS_PER_INCH)


def style_axes(axes: Axes) -> None:
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.spines["bottom"].set_color(GREY)
    axes.set_axisbelow(True)
    axes.tick_params(
        which="both",
        left=False,
        color=GREY,
        labelcolor=MUTED_COLOUR,
        labelsize=FONT_SIZE,
        grid_color=GRID_COLOUR,
        grid_linewidth=0.6,
    )


def configure_numeric_axis(axis: Axis, length: float, formatter: Formatter | None = None) -> None:
    """Add grid lines, and as many ticks as fit in about `length` points.

    For an x axis, call it after plotting: the data determine the width of the tick labels.
    """
    tick_spacing = 24.0
    if isinstance(axis, XAxis):
        magnitude = max(map(abs, axis.get_data_interval()))
        widest_label = format_significant(-magnitude, 2, ",")
        tick_spacing = max(estimate_text_width(widest_label) + 10, 30)
    bin_count = min(max(int(length / tick_spacing), 2), 6)
    axis.set_major_locator(MaxNLocator(bin_count, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(formatter or _DecimalFormatter())
    axis.grid(True)


def configure_share_axis(axes: Axes, length: float) -> None:
    """Make the x axis span 0% to 100%."""
    axes.update_datalim([(0, 0), (1, 0)], updatey=False)
    axes.set_xmargin(0.02)
    configure_numeric_axis(axes.xaxis, length, FuncFormatter(format_percent_tick))


def set_x_label(figure: Figure, axes: Axes, text: str, max_width: float) -> None:
    label = wrap_text(text, max_width)
    axes.set_xlabel(label.text, color=MUTED_COLOUR, **label.properties)
    increase_height(figure, label.height + 4)


def set_y_label(axes: Axes, text: str, max_height: float) -> None:
    label = wrap_text(text, max_height)
    axes.set_ylabel(label.text, color=MUTED_COLOUR, **label.properties)


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend above the axes, on one line if it fits."""
    wrapped = [wrap_text(label, CONTENT_WIDTH - _LEGEND_HANDLE_WIDTH) for label in labels]
    is_one_line = sum(label.width + _LEGEND_HANDLE_WIDTH for label in wrapped) <= CONTENT_WIDTH
    legend = figure.legend(
        handles,
        [label.text for label in wrapped],
        loc="outside upper left",
        ncols=len(labels) if is_one_line else 1,
        frameon=False,
        fontsize=FONT_SIZE,
        labelcolor=TEXT_COLOUR,
        borderpad=0,
        handlelength=1.6,
        handletextpad=0.5,
        columnspacing=1.4,
    )
    for text, label in zip(legend.get_texts(), wrapped, strict=True):
        text.set(**label.properties)
    heights = [label.height + 4 for label in wrapped]
    increase_height(figure, (max(heights) if is_one_line else sum(heights)) + FIGURE_PADDING)
