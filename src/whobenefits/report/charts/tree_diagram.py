"""The diagram of a pruned regression tree."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from whobenefits.records.results import ResultRecord
from whobenefits.records.tree import Node
from whobenefits.report.charts.axes import (
    BLUE,
    CONTENT_WIDTH,
    GREY,
    MUTED_COLOUR,
    TEXT_COLOUR,
    create_figure,
    increase_height,
    set_x_label,
)
from whobenefits.report.charts.rows import add_right_column_text
from whobenefits.report.charts.selection import require_data, select_arm_findings
from whobenefits.report.charts.text import LINE_HEIGHT, estimate_text_width, wrap_text
from whobenefits.report.formatting import StudyFormatter, create_formatter
from whobenefits.rules.conditions import Range

_MAX_NODE_COUNT = 63
_MAX_INDENT_DEPTH = 9
_INDENT = 13.0
_COLUMN_PADDING = 12.0
_ROW_PADDING = 5.0


def tree(result: ResultRecord, arm: str | None = None) -> Figure:
    """Draw the pruned regression tree as an indented list, with each node's mean and row count.

    Treatment conditions are blue, and the means of leaves are bold.

    Args:
        result: A result of `find` with `method="cart"`.
        arm: The label of a treated arm. The default is the arm that the report shows.

    Returns:
        A figure with one axes, which has no ticks. It shows at most 63 nodes.
    """
    selected, formatter = select_arm_findings(result, arm), create_formatter(result)
    root = require_data(selected.tree, "tree", 'Pass method="cart" to find.').root
    nodes = list(islice(_traverse_preorder(root, 0), _MAX_NODE_COUNT + 1))
    is_truncated, nodes = len(nodes) > _MAX_NODE_COUNT, nodes[:_MAX_NODE_COUNT]
    means = [formatter.format_mean(node.mean) for node, _ in nodes]
    row_counts = [f"{node.rows:,}" for node, _ in nodes]
    mean_offset = _COLUMN_PADDING + max(map(estimate_text_width, [*means, "Mean"]))
    count_offset = mean_offset + _COLUMN_PADDING
    count_offset += max(map(estimate_text_width, [*row_counts, "Rows"]))
    axes_width = CONTENT_WIDTH - count_offset

    # A data unit is about one point on both axes, and y increases downward.
    figure = create_figure(0)
    axes = figure.add_subplot(frame_on=False, xticks=[], yticks=[])
    for header, offset in (("Mean", mean_offset), ("Rows", count_offset)):
        add_right_column_text(axes, header, LINE_HEIGHT / 2, offset, MUTED_COLOUR)
    top = LINE_HEIGHT + _ROW_PADDING
    bottom_by_depth: dict[int, float] = {}
    edge_vertices: list[tuple[float, float]] = []
    for (node, depth), mean, row_count in zip(nodes, means, row_counts, strict=True):
        x = _INDENT * min(depth, _MAX_INDENT_DEPTH)
        label = wrap_text(_format_node(node, selected.arm, formatter), axes_width - x)
        y = top + label.height / 2
        if depth:
            parent_x, parent_y = x - _INDENT + 3, bottom_by_depth[depth - 1]
            edge_vertices += [(parent_x, parent_y), (parent_x, y), (x - 3, y), (np.nan, np.nan)]
        colour = BLUE if node.on_treatment else TEXT_COLOUR
        axes.annotate(
            label.text, (x, y), va="center", color=colour, in_layout=False, **label.properties
        )
        font_weight = "normal" if node.children else "bold"
        add_right_column_text(axes, mean, y, mean_offset, TEXT_COLOUR, font_weight)
        add_right_column_text(axes, row_count, y, count_offset, MUTED_COLOUR)
        bottom_by_depth[depth] = top + label.height + 1
        top += label.height + _ROW_PADDING
    axes.plot(*np.reshape(edge_vertices, (-1, 2)).T, color=GREY, lw=0.8)
    axes.set(xlim=(0, axes_width), ylim=(top, 0))
    increase_height(figure, top)
    if is_truncated:
        set_x_label(figure, axes, f"The first {_MAX_NODE_COUNT} nodes", axes_width)
    return figure


def _traverse_preorder(node: Node, depth: int) -> Iterator[tuple[Node, int]]:
    yield node, depth
    for child in node.children:
        yield from _traverse_preorder(child, depth + 1)


def _format_node(node: Node, arm: str | None, formatter: StudyFormatter) -> str:
    if node.condition is None:
        return "All discovery rows"
    if not node.on_treatment or formatter.study.dose:
        return str(node.condition)
    # The tree was fitted to an indicator: 0 for the control and 1 for the treated arm.
    assert isinstance(node.condition, Range)
    return formatter.control if node.condition.above is None else formatter.format_arm(arm)
