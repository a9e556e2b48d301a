"""Rendering of a result as a self-contained HTML page, or as a fragment for a notebook."""

import io
import re
import warnings
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
lazy import matplotlib as mpl
lazy from matplotlib.backends.backend_svg import FigureCanvasSVG

from whobenefits.records.results import ResultRecord
from whobenefits.report.elements import ChartSpec
from whobenefits.report.formatting import escape_control_characters
from whobenefits.report.summary import build_summary
lazy from whobenefits.report import charts

_SVG_START_TAG = re.compile(r'.*?<svg [^>]*?(viewBox="[^"]*")[^>]*>', re.DOTALL)


def render_page(result: ResultRecord) -> str:
    """Return the report on `result` as an HTML document with inline SVG charts."""
    template = _get_environment().get_template("report.html.j2")
    return template.render(summary=build_summary(result), render_svg=partial(_render_svg, result))


def render_notebook_html(result: ResultRecord) -> str:
    """Return the headline and main table of `result` as an HTML fragment, without charts."""
    return _get_environment().get_template("notebook.html.j2").render(summary=build_summary(result))


@cache
def _get_environment() -> Environment:
    return Environment(
        loader=PackageLoader("whobenefits.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_template_value,
    )


def _escape_template_value(value: Any) -> Any:
    # Markup is a subclass of str, and its line breaks must be kept.
    return escape_control_characters(value) if type(value) is str else value


def _render_svg(result: ResultRecord, chart: ChartSpec) -> Markup:
    """Text stays in <text> elements, so that the browser renders it in any script."""
    # The defaults override the user's style, and a fixed salt makes element ids deterministic.
    settings: Any = {
        name: value for name, value in mpl.rcParamsDefault.items() if name != "backend"
    }
    settings |= {"svg.fonttype": "none", "svg.hashsalt": f"{chart.function_name} {chart.options}"}
    buffer = io.StringIO()
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = getattr(charts, chart.function_name)(result, **chart.options)
        # `savefig` would draw a figure that has a layout engine twice.
        FigureCanvasSVG(figure).print_svg(
            buffer, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    # Matplotlib restarts its group ids in each figure, and the ids in a page must be unique.
    svg = re.sub(r'<g id="[^"]*"', "<g", buffer.getvalue())
    return Markup(_SVG_START_TAG.sub(r'<svg \1 role="img">', svg, count=1))
