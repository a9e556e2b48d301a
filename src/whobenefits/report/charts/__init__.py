"""The report's charts, each a function from a result to a matplotlib `Figure`.

The figures use ordinary axes and constrained layout, and are not registered with `pyplot`. A chart
that does not apply to a result raises `InputError`.
"""

from whobenefits.report.charts.curves import qini, size_curve, survival, targeting
from whobenefits.report.charts.diagnostics import love, overlap, profile, stability
from whobenefits.report.charts.intervals import components, forest, outcomes
from whobenefits.report.charts.tree_diagram import tree

__all__ = [
    "components",
    "forest",
    "love",
    "outcomes",
    "overlap",
    "profile",
    "qini",
    "size_curve",
    "stability",
    "survival",
    "targeting",
    "tree",
]
