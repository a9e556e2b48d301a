"""Parsing of arms, outcomes and options, and table inspection."""

import shlex

import numpy as np
import pandas as pd
import pytest

import whobenefits as wb
from whobenefits.data.arms import read_arms, read_outcome
from whobenefits.data.inspection import inspect_table
from whobenefits.io.read import read_table
from whobenefits.io.source import open_source
from whobenefits.options.study import StudyOptions


def make_column(*labels, counts=100):
    return read_table({"c": np.repeat(np.array(labels, dtype=object), counts)})["c"]


def make_table(row_count=400):
    rng = np.random.default_rng(0)
    treated = rng.random(row_count) < 0.5
    return {
        "id": np.arange(row_count),
        "arm": np.where(treated, "drug", "placebo"),
        "age": np.where(np.arange(row_count) % 4, rng.integers(20, 80, row_count), np.nan),
        "site": ["north"] * row_count,
        "dose, it's mg": treated * 20,
        "outcome": rng.standard_normal(row_count) + treated,
    }


@pytest.mark.parametrize(
    ("control", "treated"),
    [(0, 1), (False, True), ("No", "yes"), ("placebo", "drug"), ("1_Control group", "0_new")],
)
def test_unambiguous_control_is_inferred_with_note(control, treated):
    arms = read_arms(make_column(treated, control))
    assert arms.codes[0] == 1
    assert f'Read "{arms.labels[0]}" as control' in arms.notes[0]


@pytest.mark.parametrize(
    "labels",
    [
        (1, 2),
        ("A", "B"),
        (-1, 1),
        (0, 1, 2),
        ("placebo", "control"),
        ("birth control", "none"),
        ("N0", "Y1"),
    ],
)
def test_ambiguous_arms_require_control(labels):
    with pytest.raises(wb.InputError, match=r'arm of "c" is the control.*control='):
        read_arms(make_column(*labels))
    assert read_arms(make_column(*labels), control=labels[1]).labels[0] == str(labels[1])


def test_arm_label_typo_is_reported_with_row_count():
    arms = make_column("drug", "placebo", "plcebo", counts=[200, 200, 30])
    for options in ({}, {"control": "placebo"}, {"treated": "drug"}):
        with pytest.raises(wb.InputError, match=r'typo for "placebo".*"plcebo" \(30 rows\)'):
            read_arms(arms, **options)
    assert '"plcebo" (30 rows)' in read_arms(arms, "placebo", "drug").notes[0]


@pytest.mark.parametrize("labels", [("drug 10 mg", "drug 20 mg"), ("variant B", "variant C")])
def test_small_arm_is_not_a_typo(labels):
    assert len(read_arms(make_column("control", *labels, counts=[900, 900, 50])).labels) == 3


@pytest.mark.parametrize("labels", [(1, 2), ("dead", "alive")])
def test_ambiguous_binary_outcome_requires_positive(labels):
    with pytest.raises(wb.InputError, match="positive="):
        read_outcome(make_column(*labels))
    assert read_outcome(make_column(*labels), positive=labels[0]).values[[0, -1]].tolist() == [1, 0]


@pytest.mark.parametrize(
    "scalar", [np.int8(1), np.float32(1), np.True_, np.array(1), np.str_("1.0")]
)
def test_numpy_scalars_are_accepted_as_labels(scalar):
    assert read_arms(make_column(0, 1), control=scalar).labels == ("1", "0")
    assert read_arms(make_column(False, True), control=scalar).labels == ("true", "false")


def test_numpy_and_pandas_values_are_accepted_as_options():
    actual = StudyOptions(
        "t", covariates=pd.Index(["a", "b"]), exclude=np.array(["b"]), seed=np.int8(127)
    )
    assert actual == StudyOptions("t", covariates=("a", "b"), exclude=("b",), seed=127)
    assert actual.seed + 1 == 128


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({}, {"outcome": "Outcom"}, 'Did you mean "outcome"'),
        ({}, {"keep": "agee"}, 'keep= names "agee"'),
        ({}, {"covariates": 3}, "list of names"),
        ({"arm": ["drug"] * 400}, {}, '"arm" holds only "drug"'),
        ({"outcome": list("abcd") * 100}, {}, '"outcome" must be numeric, or have two values'),
        ({name: [] for name in make_table()}, {}, "no rows"),
    ],
)
def test_invalid_input_error_names_the_column(overrides, options, message):
    options = {"treatment": "arm", "outcome": "outcome", "covariates": "age"} | options
    with pytest.raises(wb.InputError, match=message):
        wb.find(make_table() | overrides, **options)


def test_rows_without_treatment_or_outcome_are_counted():
    table = make_table()
    table["arm"][:7], table["outcome"][5:20] = "NA", np.nan
    row_counts = wb.effect(table, "arm", "outcome", "age").rows
    assert (row_counts.used, row_counts.reasons) == (380, {"no treatment": 7, "no outcome": 13})


def test_inspect_assigns_each_column_a_role():
    inspection = inspect_table(open_source(make_table()))
    roles = ["identifier", "treatment", "covariate", "constant", "suspect", "outcome"]
    assert [summary.role for summary in inspection.columns] == roles
    assert (inspection.columns[2].kind, inspection.columns[2].missing_share) == ("number", 0.25)
    assert 'gives away the treatment "arm"' in inspection.columns[4].reason
    arguments = shlex.split(inspection.format_command("my $file.csv"))
    assert (arguments[2], arguments[-1]) == ("my $file.csv", "id,dose? it's mg")
    assert wb.find(make_table(), **inspection.options).about.covariates == ("age",)


def test_inspect_samples_large_table_and_uses_control_placeholder():
    table = make_table(80_000)
    inspection = inspect_table(open_source(table | {"arm": np.where(table["arm"] == "drug", 2, 1)}))
    assert (inspection.row_count, inspection.inspected_row_count) == (80_000, 50_000)
    assert inspection.options["control"] == "CONTROL_LABEL"
    assert inspection.options["exclude"] == ["id", "dose, it's mg"]


@pytest.mark.parametrize("options", [{}, {"exclude": "site"}])
def test_missing_covariates_error_suggests_valid_call(options):
    with pytest.raises(wb.InputError, match=r'(?s)Candidates: "age".*mg" \(suspect\)') as error:
        wb.find(make_table(), "arm", "outcome", randomized=True, **options)
    call = next(line for line in str(error.value).splitlines() if "wb.find(" in line)
    about = eval(call, {"wb": wb, "table": make_table()}).about
    assert (about.covariates, about.randomized) == (("age",), True)


def test_csv_with_thousands_of_columns_is_read(tmp_path):
    path, names = tmp_path / "wide.csv", [f"x{index}" for index in range(5000)]
    path.write_text(",".join(names) + ("\n" + ",".join("1" * len(names))) * 3)
    assert read_table(path, columns=["x4999"]).row_count == 3


@pytest.mark.parametrize("template", ["${}", "{}%", "1 {:03}", "1'{:03}", "1,{:03}.5"])
def test_unit_or_thousands_separator_is_recorded_for_sql(template):
    assert make_column(*map(template.format, range(1, 20))).decimal == "."
    assert make_column(*map(str, range(1, 20))).decimal is None
