"""Typed values are preserved, and ambiguous values raise an error that names the option to set."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import whobenefits as wb
from whobenefits.cli import run_command_line
from whobenefits.data.missing_codes import find_missing_codes
from whobenefits.io.notation import format_date, widen_float32
from whobenefits.io.read import read_table
from whobenefits.options.read import ReadOptions

RNG = np.random.default_rng(0)
ROW_COUNT = 600


def make_trial(x=None, in_subgroup=False, row_count=ROW_COUNT):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"age": rng.integers(20, 80, row_count), "t": np.arange(row_count) % 2})
    table["y"] = (4 * table.t * np.asarray(in_subgroup) + rng.normal(size=row_count)).round(2)
    return table if x is None else table.assign(x=x)


def run_find(table, **options):
    return wb.find(table, "t", "y", "all", randomized=True, **options)


@given(st.lists(st.floats(width=32, allow_nan=False), max_size=50))
def test_float32_widens_to_shortest_decimal(values):
    values = np.array(values, dtype=np.float32)
    assert widen_float32(values).tolist() == values.astype(str).astype(float).tolist()


def test_strict_float32_threshold_excludes_boundary_value():
    assert wb.Rule.parse("x > 0.8").mask({"x": np.float32([0.8, 0.9])}).tolist() == [False, True]


def test_typed_numbers_are_never_parsed():
    cells = {"exact": [Decimal("1.125"), None], "mixed": [1.125, "2,5"]}
    table = read_table(cells, ReadOptions(decimal=","))
    assert table["exact"].values[0] == 1.125
    assert table["mixed"].values.tolist() == [1.125, 2.5]


@pytest.mark.parametrize(
    ("text", "storages"),
    [
        ("a,b,c\n1,1.5,2024-01-31\n,2,\n", ["integer", "float", "timestamp"]),
        ("a,b,c\nNA,(5),31/01/2024\n1,2,\n", ["text", "text", "text"]),
    ],
)
def test_storage_is_text_only_if_parsing_is_required(text, storages, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    assert [column.storage for column in read_table(tmp_path / "table.csv")] == storages


CODED_COLUMNS = {
    "age": (RNG.integers(20, 80, 300), [999]),
    "binary": (RNG.integers(2, size=300), [-99]),
    "binary with two codes": (RNG.integers(2, size=300), [8, 9]),
    "scale": (RNG.integers(1, 6, 300), [9]),
    "income": (RNG.lognormal(10, 1, 300).round(), [-9]),
    "decimal": (RNG.normal(27, 4, 300).round(1), [99.9]),
    "several": (RNG.integers(1, 40, 300), [997, 998, 999]),
}
UNCODED_COLUMNS = {
    "price points": RNG.choice([0, 9, 29, 99, 999], 300),
    "cents": RNG.choice([0, 4.99, 9.99, 99.99], 300),
    "one price": RNG.choice([0, 99], 300),
    "round tiers": RNG.choice([0, 10, 25, 99], 300),
    "top-coded tail": RNG.lognormal(4, 1.5, 3000).round().clip(max=999),
    "old age": np.append(RNG.integers(20, 90, 300), [99, 99]),
    "signs": RNG.choice([-1, 0, 1], 300),
    "counts": np.append(RNG.integers(0, 7, 300), [9, 9, 9]),
    "changes": np.append(RNG.normal(0, 30, 300).round(), [-99, -99]),
}


@pytest.mark.parametrize("name", CODED_COLUMNS)
def test_missing_value_codes_are_recognised(name):
    values, codes = CODED_COLUMNS[name]
    assert find_missing_codes(np.append(values, np.repeat(codes, 6)).astype(float)) == codes


@pytest.mark.parametrize("name", UNCODED_COLUMNS)
def test_valid_values_are_not_detected_as_missing_codes(name):
    assert find_missing_codes(UNCODED_COLUMNS[name].astype(float)) == []


def test_missing_code_is_rejected_unless_declared_or_kept():
    table = make_trial()
    table.loc[::20, "y"] = 999
    with pytest.raises(wb.InputError, match=r'"y" has 999 in 30 rows.*missing=\{"y": \[999\]\}'):
        run_find(table)
    assert run_find(table, missing={"y": [999]}).rows.used == 570
    assert run_find(table, keep="y").rows.used == 600


def test_missing_codes_apply_per_column_and_are_counted(tmp_path, capsys):
    table = make_trial(np.arange(ROW_COUNT) // 25).assign(y=lambda rows: 1 * (rows.y > 0))
    table.loc[::50, "y"] = 9
    global_code_result = run_find(table, missing=[9])
    assert '`missing` blanked 25 of 600 cells in "x".' in global_code_result.notes
    assert '`missing` blanked 12 of 600 cells in "y".' in global_code_result.notes
    table.to_csv(path := tmp_path / "table.csv", index=False)
    (plan := tmp_path / "plan.toml").write_text("missing = {y = [9]}")
    command = ["effect", str(path), "--treatment", "t", "--outcome", "y", "--covariates", "all"]
    for extra_arguments in (["--missing", "y=9"], ["--plan", str(plan)]):
        run_command_line([*command, *extra_arguments])
        output = capsys.readouterr().out
        assert 'cells in "y"' in output
        assert 'cells in "x"' not in output
    with pytest.raises(wb.InputError, match='no column "z"'):
        run_find(table, missing={"z": 9})


def test_future_two_digit_year_requires_max_year():
    cells = {"born": ["12/31/66", "03/15/85", "2001-02-03"]}
    assert "`max_year`" in read_table(cells)["born"].problem
    born = read_table(cells, ReadOptions(max_year=date.today().year))["born"]
    assert list(map(format_date, born.values)) == ["1966-12-31", "1985-03-15", "2001-02-03"]
    assert read_table({"seen": ["12/31/19", "03/15/85"]})["seen"].problem is None


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["AA", "Aa", "aa"], {}),
        (["xYz", "xyZ", "k"], {}),
        (["A", "a", "B"], {"case_sensitive": "x"}),
    ],
)
def test_case_sensitive_labels_remain_distinct(labels, options, tmp_path):
    x = np.random.default_rng(2).choice(labels, ROW_COUNT)
    table = make_trial(x, x == labels[1])
    run_find(table, **options).save(tmp_path / "study.wb")
    rule = wb.load(tmp_path / "study.wb").best.rule
    assert str(rule) == f'x = "{labels[1]}"'
    assert rule.mask(table).tolist() == (x == labels[1]).tolist()


def test_standard_case_variants_are_merged():
    labels = ["Yes", "yes", "YES", "M", "m", "iOS", "ios", "IOS", "McDonald", "Mcdonald"]
    assert len(read_table({"x": labels})["x"].labels) == 4


AGES = [str(age) for age in range(20, 80)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([*AGES, "045"], '"045", whose leading zero'),
        ([*AGES, "07"], '"07", whose leading zero'),
        ([*AGES, "50%"], "mixes units"),
        ([*(f"${age}" for age in AGES), "€5"], "mixes units"),
        ([*(f"{age} kg" for age in AGES), "150 lb"], "mixes units"),
    ],
)
def test_ambiguous_column_is_rejected(cells, expected):
    assert expected in read_table({"x": cells})["x"].problem
    assert read_table({"x": cells}, ReadOptions(categorical=("x",)))["x"].problem is None


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([*(f"100{age}" for age in AGES), "00501"], "category"),
        ([f"{hour:02}" for hour in range(24)], "category"),
        ([*(f"{age}%" for age in AGES), "0"], "number"),
        ([*(f"${age}" for age in AGES), "15"], "number"),
    ],
)
def test_codes_and_single_units_are_read(cells, kind):
    column = read_table({"x": cells})["x"]
    assert (column.kind, column.problem) == (kind, None)


@pytest.mark.parametrize("column", ["y", "t"])
@pytest.mark.parametrize("sample_rows", [1000, 100_000])
def test_text_in_numeric_outcome_or_treatment_is_rejected(column, sample_rows):
    table = make_trial(row_count=20_000).astype({column: object})
    table.loc[12_345, column] = "unknown"
    with pytest.raises(wb.InputError, match=f'"{column}".*row 12346 has "unknown"'):
        wb.effect(table, "t", "y", "all", randomized=True, sample_rows=sample_rows)


PERCENT = RNG.integers(0, 100, ROW_COUNT)
DRIFTED_COLUMNS = {
    "percent for fractions": (PERCENT / 100, PERCENT),
    "fractions for percent": (PERCENT, PERCENT / 100),
    "pounds for kilograms": (50 + PERCENT / 2, 2.2 * (50 + PERCENT / 2)),
    "codes from 1": (1 * (PERCENT > 80), 1 + (PERCENT > 80)),
    "other labels": (np.where(PERCENT > 50, "m", "f"), np.where(PERCENT > 50, "male", "female")),
    "another currency": ([f"${p}" for p in PERCENT], [f"€{p}" for p in PERCENT]),
}


@pytest.mark.parametrize("name", DRIFTED_COLUMNS)
def test_predict_rejects_drifted_column(name):
    analysed, drifted = DRIFTED_COLUMNS[name]
    findings = run_find(make_trial(analysed))
    with pytest.raises(wb.InputError, match=r'"x" no longer matches.*allow_drift=True'):
        findings.predict(make_trial(drifted))
    assert len(findings.predict(make_trial(drifted), allow_drift=True)) == ROW_COUNT
    for subset in (make_trial(analysed).sort_values("x")[-60:], make_trial(analysed)[:3]):
        assert len(findings.predict(subset)) == len(subset)


def test_apply_checks_rule_columns_for_drift_without_model(tmp_path):
    saved, source, scored = (str(tmp_path / name) for name in ("s.wb", "in.csv", "out.csv"))
    run_find(make_trial(PERCENT / 100, PERCENT > 60)).save(saved, model=False)
    make_trial(PERCENT).to_csv(source, index=False)
    with pytest.raises(wb.InputError, match='"x" no longer matches'):
        run_command_line(["apply", saved, source, "--out", scored])
    assert not (tmp_path / "out.csv").exists()
    run_command_line(["apply", saved, source, "--out", scored, "--allow-drift"])
    assert len(pd.read_csv(scored)) == ROW_COUNT
