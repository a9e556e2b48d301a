"""Rendering of results as terminal text, dataframes, charts and HTML."""

import io
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from html import unescape

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from rich.cells import cell_len

import whobenefits as wb
from whobenefits.records.estimates import Estimate
from whobenefits.report import charts, frames
from whobenefits.report.charts.axes import GREEN
from whobenefits.report.formatting import StudyFormatter, format_number, format_percent
from whobenefits.report.html import render_page
from whobenefits.report.summary import build_summary
from whobenefits.report.terminal import print_result, render_text

LONG_NAME = "a_very_long_column_name_" + "x" * 56
SCRIPT_TAG = "<script>alert(1)</script>"
SPECIAL_LABELS = [SCRIPT_TAG, "$5-$10", "[red]", LONG_NAME, "地域", "Ψυχή"]


def simulate_study(row_count=1200, arms=("placebo", "drug")):
    """The effect of the last arm on y is 3 where x > 0.5, and 0 elsewhere."""
    rng = np.random.default_rng(1)
    x, z = rng.random((2, row_count)).round(2)
    arm = rng.integers(len(arms), size=row_count)
    is_responder = (arm == len(arms) - 1) * (x > 0.5)
    noise = rng.normal(size=row_count)
    time, censored = rng.exponential(10 + 50 * is_responder), rng.exponential(80, row_count)
    confounded = rng.random(row_count) < np.where(z < 0.3, 0, 0.2 + 0.4 * z)
    dose = rng.random(row_count) * 4
    return {
        "x": x,
        "z": z,
        "arm": np.array(arms, dtype=object)[arm],
        "y": 3 * is_responder + z + noise,
        "flat": arm + noise,
        "died": (rng.random(row_count) < 0.6 - 0.4 * is_responder).astype(int),
        "time": np.minimum(time, censored),
        "event": (time <= censored).astype(int),
        "took": confounded.astype(int),
        "seen": 3 * confounded * (x > 0.5) + z + noise,
        "mg": dose,
        "response": dose * (x > 0.5) + noise,
    }


def run_find(outcome="y", treatment="arm", table=None, **options):
    options = {"randomized": treatment == "arm"} | options
    return wb.find(table or simulate_study(), treatment, outcome, ["x", "z"], **options)


def run_find_with_special_labels():
    table = simulate_study(arms=("[red]", SCRIPT_TAG))
    table = {
        "arm": table["arm"],
        "$5-$10": table["y"],
        LONG_NAME: table["x"],
        "地域": np.where(table["z"] > 0.5, "Ψυχή", "bell\x07\x1b[2J").astype(object),
        "Ψυχή\x1b[31m": table["z"],
    }
    return wb.find(table, "arm", "$5-$10", "all", control="[red]", method="cart", cost=1)


def rename_with_long_labels(findings):
    """Long outcome and arm names. Matplotlib's legends can skip a label with a leading "_"."""
    about = replace(findings.about, outcome=LONG_NAME, treatment="_arm", arms=("0", "1"))
    return replace(replace_lead_arm(findings, arm="1"), about=about)


RESULT_FACTORIES = {
    "confirmed": lambda: run_find(cost=1, at_least=2),
    "unconfirmed": lambda: run_find("flat", at_least=50),
    "risk": lambda: run_find("died", lower_is_better=True),
    "survival": lambda: run_find("time", event="event", horizon=30),
    "arms": lambda: run_find(table=simulate_study(1500, ("placebo", "low", "high"))),
    "cart": lambda: run_find(method="cart"),
    "sahr": lambda: run_find(method="sahr"),
    "trimmed": lambda: run_find("seen", "took", benchmark="z"),
    "millions": lambda: run_find(table=simulate_study() | {"y": simulate_study()["y"] * 1e7}),
    "millionths": lambda: run_find(table=simulate_study() | {"y": simulate_study()["y"] * 1e-6}),
    "long_labels": lambda: rename_with_long_labels(get_result("millions")),
    "stability": lambda: get_result("confirmed").with_stability(),
    "dose": lambda: run_find("response", "mg", dose=True),
    "evaluate": lambda: wb.evaluate(
        simulate_study(),
        ["x > 0.5", "x > 0.99 and z > 0.9"],
        "arm",
        "y",
        ["x", "z"],
        randomized=True,
    ),
    "effect": lambda: wb.effect(simulate_study(), "took", "seen", ["x", "z"]),
    "balance": lambda: wb.balance(simulate_study(), "took", ["x", "z"]),
    "special_labels": run_find_with_special_labels,
}


@cache
def get_result(name):
    return RESULT_FACTORIES[name]()


@cache
def get_html(name):
    return render_page(get_result(name))


def get_text(findings):
    """The terminal text of a result or of a named result, without line breaks."""
    return " ".join(
        render_text(get_result(findings) if isinstance(findings, str) else findings).split()
    )


def replace_lead_arm(findings, **changes):
    return replace(findings, arms=(replace(findings.lead, **changes),))


@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_terminal_fits_80_columns_and_is_plain_when_piped(name, capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    print_result(get_result(name))
    output = capsys.readouterr().out
    assert output == render_text(get_result(name)) + "\n"
    # Only a name that is too long by itself may exceed the width: it is never split.
    assert {line.strip('".') for line in output.splitlines() if cell_len(line) > 80} <= {LONG_NAME}
    assert not re.search(r"[\x00-\x09\x0b-\x1f]| $|\bNone\b(?! of)|\bnan\b", output, re.MULTILINE)


def test_terminal_does_not_import_matplotlib():
    code = "import sys, whobenefits.report.terminal; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_confirmed_result_starts_with_verdict_rule_and_estimate():
    findings = get_result("confirmed")
    text, effect = get_text(findings), findings.best.effect
    assert text.startswith('Confirmed. This group benefits more from "drug" than the rest.')
    assert f"Who: {findings.best.rule}" in text
    match = re.search(
        r'"drug" raised "y" by (\S+) \(95% confidence interval (\S+) to (\S+)\)', text
    )
    assert list(map(float, match.groups())) == pytest.approx(
        [effect.value, effect.low, effect.high], abs=0.05
    )


def test_unconfirmed_result_omits_subgroup_label_and_colour():
    findings = get_result("unconfirmed")
    text = get_text(findings)
    assert text.startswith("Not confirmed. No group was shown")
    assert "Who:" not in text and "Subgroup" not in text
    detectable = float(re.search(r"\(80% power\) is ([\d.]+);", text)[1])
    assert detectable == pytest.approx(findings.detectable, abs=0.05)
    assert GREEN in get_html("confirmed").partition("</style>")[2]
    assert GREEN not in get_html("unconfirmed").partition("</style>")[2]


def test_binary_outcome_uses_percentage_points_and_benefit_direction():
    findings = get_result("risk")
    text = get_text(findings)
    points = re.search(r"lowered the probability of died = 1 by (\S+) percentage points", text)[1]
    assert float(points) == pytest.approx(-100 * findings.best.effect.value, abs=0.5)
    assert "benefits more" in text and "number needed to treat is 2." in text
    reversed_text = get_text(
        replace(findings, about=replace(findings.about, lower_is_better=False))
    )
    assert "number needed to harm" in reversed_text and "harmed less" in reversed_text


def test_dose_and_survival_text_states_the_effect_scale():
    assert 'each extra unit of "mg" raised "response"' in get_text("dose")
    assert 'raised event-free time (RMST of "time", up to 30)' in get_text("survival")


def test_missing_estimate_shows_reason_and_omits_unadjusted_difference():
    findings = get_result("evaluate")
    small_subgroup = findings.subgroups[1]
    assert small_subgroup.effect is None and small_subgroup.reason in get_text(findings)
    small_subgroup = replace(small_subgroup, unadjusted=123.0)
    findings = replace_lead_arm(findings, subgroups=(findings.best, small_subgroup))
    assert 123.0 not in findings.table("scales", "dict")["unadjusted"]


def test_trimmed_population_is_labelled_comparable_rows():
    findings = get_result("trimmed")
    assert findings.lead.trimmed
    assert findings.table(kind="dict")["group"][1::2] == [
        "The comparable rest",
        "All comparable rows",
    ]
    assert "everyone" not in get_text(findings).lower()


def test_unestimable_ate_lists_supported_estimands():
    fit = get_result("effect")
    assert fit.ate is None
    assert "Among those who were treated (ATT), took = 1 raised" in get_text(fit)
    assert f"(ATE) cannot be estimated: {fit.averages['ate'].reason}" in get_text(fit)
    assert "effects only if the covariates" in get_html("effect")
    assert "support an estimate for the treated (ATT)" in get_text(fit)


@pytest.mark.parametrize(
    ("low", "high", "expected_phrase"),
    [(-3, -1, "it is harmed"), (-3, 0.1, "neither benefit nor harm"), (1, 3, "still benefits")],
)
def test_harm_is_reported_only_if_confidence_interval_excludes_zero(low, high, expected_phrase):
    findings = get_result("confirmed")
    least = replace(findings.best, effect=Estimate((low + high) / 2, 0.5, low, high))
    text = get_text(replace_lead_arm(findings, least=least))
    assert expected_phrase in text
    assert ("harmed" in text) == (high < 0)


@pytest.mark.parametrize(
    ("low", "expected_phrase"), [(2.1, "interval clears"), (1.9, "does not clear")]
)
def test_at_least_threshold_is_compared_with_confidence_interval(low, expected_phrase):
    findings = get_result("confirmed")
    group = replace(findings.best, effect=Estimate(3, 0.5, low, 4))
    assert f"{expected_phrase} that amount" in get_text(replace_lead_arm(findings, at_least=group))
    assert "No group was found with a benefit of at least 50." in get_text("unconfirmed")


def test_selection_and_multiplicity_corrections_are_reported():
    assert "best of 4 candidates was picked" in get_text(
        replace_lead_arm(get_result("cart"), candidates=4)
    )
    assert "was picked" not in get_text("confirmed")
    assert "hold across all arms" in get_text("arms")
    unconfirmed_text = get_text(
        run_find(
            "z2",
            table=simulate_study(600, ("a", "b", "c")) | {"z2": simulate_study(600)["z"][::-1]},
            control="a",
        )
    )
    assert re.search(r"was \S+ \(.*?\) for arm = b and \S+ \(.*?\) for arm = c\.", unconfirmed_text)
    assert re.search(r'favours "high"\. Held-out rows (do not )?confirm', get_text("arms"))


def test_excluded_rows_are_counted_by_reason():
    findings = get_result("confirmed")
    rows = replace(findings.rows, dropped=1203, reasons={"no outcome": 1200, "no treatment": 3})
    text = get_text(replace(findings, about=replace(findings.about, rows=rows)))
    assert "1,203 left out (no outcome: 1,200; no treatment: 3)" in text


def test_rounding_preserves_sign_and_partial_percentages():
    formatter = StudyFormatter(get_result("confirmed").about, Estimate(5, 1, 3, 7))
    assert (
        formatter.format_estimate(Estimate(2.04, 1, 0.003, 4.08)) == "+2.0 (95% CI +0.003 to +4.1)"
    )
    assert formatter.format_value(-0.0, True) == "0.0"
    assert list(map(format_percent, [0.0004, 0.996, 1 - 1e-16])) == ["under 0.1%", "99.6%", "100%"]


def test_special_labels_are_escaped_in_terminal_and_notebook():
    findings = get_result("special_labels")
    text = render_text(findings)
    assert all(label in text for label in (SCRIPT_TAG, "$5-$10", "[red]", LONG_NAME))
    balance = render_text(
        wb.balance({"t": [0, 1] * 50, "地域\x1b[2J": np.arange(100) % 7}, "t", "all")
    )
    assert "地域\\x1b[2J" in balance and "\x1b" not in text + balance
    fragment = findings._repr_html_()
    assert "<script" not in fragment and SCRIPT_TAG in unescape(fragment)


@pytest.mark.parametrize("kind", ["pandas", "polars", "pyarrow"])
def test_every_table_converts_to_dataframe(kind):
    for name in RESULT_FACTORIES:
        for table_name, table in build_summary(get_result(name)).tables.items():
            frame = get_result(name).table(table_name, kind)
            assert type(frame).__module__.startswith(kind) and len(frame) == len(table.rows)


def test_tables_are_unrounded_and_default_to_input_library(monkeypatch):
    findings = get_result("risk")
    polars = replace(findings, about=replace(findings.about, table_kind="polars")).table()
    assert polars.row(0, named=True)["effect"] == findings.best.effect.value
    monkeypatch.setattr(frames, "find_spec", lambda name: None)
    assert findings.table()["low"][-1] == findings.overall.low
    with pytest.raises(wb.InputError, match="pip install polars"):
        findings.table(kind="polars")
    with pytest.raises(wb.InputError, match="Choose from: effects"):
        findings.table("nonsense")


def test_forest_plot_draws_intervals_and_preserves_rcparams():
    findings, settings = get_result("risk"), dict(mpl.rcParams)
    figure = charts.forest(findings)
    assert isinstance(figure, Figure)
    segments = [s for lines in figure.axes[0].collections for s in lines.get_segments()]
    intervals = {tuple(segment[:, 0]) for segment in segments}
    for effect in (findings.best.effect, findings.best.versus_rest, findings.overall):
        assert (100 * effect.low, 100 * effect.high) in intervals
    get_html("risk")
    assert dict(mpl.rcParams) == settings


def test_inapplicable_chart_raises_error_naming_required_option():
    for chart, hint in ((charts.tree, "cart"), (charts.survival, "event="), (charts.qini, "cost=")):
        with pytest.raises(wb.InputError, match=hint):
            chart(get_result("risk"))
    with pytest.raises(wb.InputError, match='"high"'):
        charts.love(get_result("arms"), arm="medium")
    assert '"low"' in get_legend_labels(charts.outcomes(get_result("arms"), "low"))


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def get_x_tick_labels(axes):
    """The label of each major tick within the limits, by its value."""
    low, high = axes.get_xlim()
    labels = axes.get_xticklabels()
    ticks = zip(axes.get_xticks(), labels, strict=True)
    return {value: label.get_text() for value, label in ticks if low <= value <= high}


RESULT_BY_CHART = dict.fromkeys(sorted(set(charts.__all__) - {"tree"}), "confirmed") | {
    "components": "sahr",
    "stability": "stability",
    "survival": "survival",
}


@pytest.mark.parametrize(("chart_name", "result_name"), RESULT_BY_CHART.items())
def test_chart_ticks_follow_changed_limits(chart_name, result_name):
    figure = getattr(charts, chart_name)(get_result(result_name))
    assert isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine)
    figure.axes[0].set_xlim(0.31, 0.39)
    figure.savefig(io.BytesIO(), format="svg")
    axes = figure.axes[-1]  # the survival panels share an x axis, labelled on the last
    labels = get_x_tick_labels(axes)
    assert axes.get_xlabel() and not figure.texts and len(labels) >= 2
    for value, label in labels.items():
        divisor = 100 if label.endswith("%") else 1
        assert float(label.removesuffix("%")) / divisor == pytest.approx(value)


@pytest.mark.parametrize(("chart_name", "result_name"), RESULT_BY_CHART.items())
def test_chart_autoscales_to_positive_data_on_log_scale(chart_name, result_name):
    figure = getattr(charts, chart_name)(get_result(result_name))
    axes = figure.axes[0]
    axes.set_xscale("log")
    figure.savefig(io.BytesIO(), format="svg")
    low, high = axes.get_xlim()
    values = [x for line in axes.lines if line.get_marker() != "None" for x in line.get_xdata()]
    assert 0 < low < high
    assert all(low <= x <= high for x in values if x > 0)


def test_forest_plot_on_log_scale_contains_positive_bounds():
    findings = get_result("survival")
    axes = charts.forest(findings).axes[0]
    axes.set_xscale("log")
    assert 0 < axes.get_xlim()[0] < findings.best.rest.effect.low
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels == findings.table(kind="dict")["group"]


def test_legend_keeps_labels_with_leading_underscore():
    figure = charts.outcomes(get_result("long_labels"))
    assert get_legend_labels(figure) == ["_arm = 1", "_arm = 0"]


@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_report_has_no_scientific_notation(name):
    text = re.sub(r"<[^>]*>", " ", get_html(name)) + get_text(name)
    assert re.findall(r"\b\d[\d.]*e[-+−]?\d+\b", text) == []


def test_extreme_values_are_formatted_without_exponent():
    about = get_result("confirmed").about
    formatter = StudyFormatter(about, Estimate(5, 1, 3, 7))
    assert formatter.format_value(-0.00002, True) == "-0.00002"
    assert formatter.format_value(-3e-17, True) == "-0.0"
    assert formatter.format_exact_amount(0.00001) == "0.00001"
    assert StudyFormatter(about).format_value(18284.0) == "18,280"
    assert list(map(format_number, [1.234e-5, 2e15])) == ["0.0000123", "2,000,000,000,000,000"]


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("confirmed", ["95% confidence interval", "(the interaction)", "AIPW"]),
        ("unconfirmed", ["average treatment effect, ATE"]),
        ("risk", ["binary outcome"]),
        ("survival", ["restricted mean survival time (RMST)"]),
        ("trimmed", ["overlap (positivity)", "standardised mean difference"]),
    ],
)
def test_report_uses_standard_terms(name, terms):
    assert [term for term in terms if term not in get_html(name)] == []


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("confirmed", ["Size against effect", "Who is in the", "Qini", "Unadjusted", "within the"]),
        ("survival", ["Kaplan-Meier", "Survival at 30"]),
        ("cart", ["The tree", "All discovery rows"]),
        ("sahr", ["Component 0"]),
        ("trimmed", ["Sensitivity", 'One as strong as "z"']),
        ("balance", ["MMD, RBF kernel", "Overlap for", "Love plot"]),
    ],
)
def test_report_contains_applicable_sections(name, phrases):
    text = unescape(get_html(name))
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert get_result(name).about.data_hash in text


def test_report_includes_stability_and_is_deterministic(tmp_path):
    findings = get_result("confirmed")
    findings.report(tmp_path / "report.html")
    assert "repeats of the search" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    with mpl.rc_context({"lines.linewidth": 9, "text.usetex": True}):
        assert render_page(get_result("survival")) == get_html("survival")
    with pytest.raises(wb.InputError, match="does not exist"):
        findings.report(tmp_path / "absent" / "report.html")


def test_report_size_is_bounded_with_many_covariates_and_arms():
    findings = get_result("arms")
    balance = findings.lead.everyone.balance
    lines = tuple(replace(balance.covariates[0], label=f"{LONG_NAME}{k}") for k in range(2000))
    everyone = replace(findings.lead.everyone, balance=replace(balance, covariates=lines))
    arms = tuple(replace(findings.lead, everyone=everyone) for _ in range(10))
    about = replace(findings.about, covariates=tuple(line.label for line in lines))
    assert len(render_page(replace(findings, arms=arms, about=about)).encode()) < 400_000


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


# Finds elements wider than the viewport, tables that scroll, and clipped chart text.
FIND_OVERFLOW_SCRIPT = """() => {
  const wide = [document.documentElement, ...document.querySelectorAll('.scroll')]
    .filter(e => e.scrollWidth > e.clientWidth + 1);
  const clipped = [...document.querySelectorAll('svg text')].filter(e => {
    const text = e.getBoundingClientRect(), chart = e.ownerSVGElement.getBoundingClientRect();
    return text.left < chart.left - 1 || text.right > chart.right + 1
      || text.top < chart.top - 1 || text.bottom > chart.bottom + 1;
  });
  return [...wide, ...clipped].map(e => e.tagName + ': ' + e.textContent.trim().slice(0, 60));
}"""


@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_report_renders_in_browser_without_overflow_or_requests(name, browser, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(get_html(name), encoding="utf-8")
    page, page_events, requests = browser.new_page(), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda page_event: page_events.append(str(page_event)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    # At a phone's width, a table of values with eight decimal places scrolls horizontally.
    for width in (600 if name == "millionths" else 400, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
    assert page_events == [] and requests == [path.as_uri()]
    assert page.locator("script").count() == 0 and page.locator("svg").count() > 0
    if name == "special_labels":
        chart_text = "\n".join(page.locator("svg text").all_text_contents())
        page_text = "\n".join(page.locator("p, th").all_inner_texts())
        assert [label for label in SPECIAL_LABELS if label not in chart_text] == []
        assert [label for label in SPECIAL_LABELS if label not in page_text] == []
    page.close()
