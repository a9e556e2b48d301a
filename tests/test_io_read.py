"""Reading files and dataframes: format variants, type inference and invalid input."""

import datetime
import gzip
import io
import subprocess
import sys

import msgspec
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whobenefits.io.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS, MAX_LEVELS
from whobenefits.io.read import read_table
from whobenefits.io.schema import Schema, build_schema
from whobenefits.io.source import open_source
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions

CLEAN_CSV = """arm,zip,city,joined,income
drug,00501,Zürich,2024-01-15,12500.5
None,10001,São Paulo,2024-02-03,
drug,02134,Köln,2023-12-25,980
None,00501,,2024-03-30,1234567.25
"""
EXPECTED = {
    "arm": ("category", ["drug", "None", "drug", "None"]),
    "zip": ("category", ["00501", "10001", "02134", "00501"]),
    "city": ("category", ["Zürich", "São Paulo", "Köln", None]),
    "joined": ("date", [19737, 19756, 19716, 19812]),
    "income": ("number", [12500.5, None, 980, 1234567.25]),
}
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


def get_values(column):
    return [
        None if is_missing else column.labels[value] if column.kind == "category" else value
        for value, is_missing in zip(column.values.tolist(), column.missing, strict=True)
    ]


def get_contents(table):
    assert [column.problem for column in table if column.problem] == []
    return {column.name: (column.kind, get_values(column)) for column in table}


def read_column_names(path, **options):
    with open_source(path, ReadOptions(**options)) as source:
        return source.names


def read_column(items, **options):
    return read_table({"x": items}, ReadOptions(**options))["x"]


@pytest.fixture
def save_file(tmp_path):
    def write_file(data, name="study.csv"):
        path = tmp_path / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write_file


FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "decimal commas": SEMICOLON_CSV,
    "grouped with points": SEMICOLON_CSV.replace("1234567", "1.234.567").replace("12500", "12.500"),
    "grouped with commas": CLEAN_CSV.replace("1234567.25", '"1,234,567.25"'),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 2),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "title": "Trial export, March\n\n" + CLEAN_CSV,
    "title over decimal commas": "Trial export, March\n\n" + SEMICOLON_CSV,
    "padded title": "Trial export,,,,\nSite:,Bern,,,\n,,,,\n" + CLEAN_CSV,
    "footers": CLEAN_CSV + ",,,,\nTotal,,,,1248047.75\nSource: the registry,,,,\n",
    "blank rows": CLEAN_CSV.replace("\ndrug", "\n\n,,,,\ndrug"),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "markers": CLEAN_CSV.replace(",,", ",N/A,").replace("03,\n", "03,.\n"),
    "case": CLEAN_CSV.replace("drug,02134", "drug ,02134"),
    "day first": CLEAN_CSV.replace("2024-01-15", "15/01/2024").replace("2024-02-03", "03/02/2024"),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_csv_variants_parse_identically(save_file, variant):
    assert get_contents(read_table(save_file(FILE_VARIANTS[variant]))) == EXPECTED


def test_stdin_and_paths_with_special_characters_are_read(save_file, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FILE_VARIANTS["gzip"])))
    assert get_contents(read_table("-")) == EXPECTED
    save_file("a,b\n1,2\n", "it's 1.csv")
    assert get_contents(read_table(save_file(CLEAN_CSV, "it's [1].csv"))) == EXPECTED


@pytest.mark.parametrize("repeat_count", [1, 2_000])
def test_container_type_does_not_affect_values(tmp_path, repeat_count):
    day = datetime.date(2024, 1, 15)
    data = {
        "word": ["Yes", " yes", "NA", None, "Yes", "None"],
        "count": [1, None, 3, 4, 5, 6],
        "digits": ["1.5", "N/A", "2", None, "3", "4"],
        "flag": [True, False, None, True, True, False],
        "day": [day, None, day, day, day, day],
        "long": [2**60, 2**60 + 1, 1, 1, 1, 1],
    }
    expected = {
        "word": ("category", ["Yes", "Yes", None, None, "Yes", "None"]),
        "count": ("number", data["count"]),
        "digits": ("number", [1.5, None, 2, None, 3, 4]),
        "flag": ("category", ["true", "false", None, "true", "true", "false"]),
        "day": ("date", [19737, None, 19737, 19737, 19737, 19737]),
        "long": ("category", list(map(str, data["long"]))),
    }
    data = {name: items * repeat_count for name, items in data.items()}
    polars, pandas = pl.DataFrame(data), pd.DataFrame(data)
    polars.write_parquet(tmp_path / "t.parquet")
    pandas.to_csv(tmp_path / "t.csv", index=False)
    tables = [data, polars, pandas, pa.table(data), tmp_path / "t.parquet", tmp_path / "t.csv"]
    tables += [pandas.astype({"word": "category"}), pandas.convert_dtypes(), pandas.iloc[:, ::-1]]
    tables += [polars.cast({"word": pl.Categorical}), read_table(data)]
    for table in tables:
        assert get_contents(read_table(table)) == {
            n: (k, v * repeat_count) for n, (k, v) in expected.items()
        }


def test_arrays_are_copied_with_values_preserved():
    array = np.array([[0.1, 2]], np.float32)
    table = read_table(array)
    assert list(table.columns) == ["x0", "x1"]
    assert table["x0"].values[0] == 0.1
    assert not np.shares_memory(read_column(doubles := np.ones(3)).values, doubles)


@pytest.mark.parametrize("word", ["疗独褂沪疗独", "Гагу", "✅ 7 µm"])
def test_utf8_is_not_detected_as_cp1252(save_file, word):
    assert word in read_table(save_file(CLEAN_CSV.replace("Zürich", word)))["city"].labels


def test_accounting_notation_is_parsed():
    assert get_values(read_column(["(0.5)", "−2", "1 200", "3"])) == [-0.5, -2, 1200, 3]
    assert get_values(read_column([f"${i},000.50" for i in range(1, 20)]))[0] == 1000.5


def test_category_labels_are_normalized():
    assert read_column([1.0, 2.5, np.nan], categorical="x").labels == ("1", "2.5")
    assert read_column(["1.0", "1", "2.50"], categorical="x").labels == ("1", "2.5")
    assert read_column(["1.1", "1.10"], categorical="x").labels == ("1.1", "1.10")
    assert read_column(["null", "None", "Yes", "yes ", "Yes"]).spellings[-1] == ("Yes", "yes ")
    assert read_column(["null", "None", "a"]).labels == ("a", "None", "null")
    assert read_column(["1", "2", "3"] * 9 + ["4+"] * 2).kind == "category"
    assert get_values(read_column([1, -99, 3], missing=["-99"])) == [1, None, 3]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([*map(str, range(30)), "refused"], 'row 31 has "refused"'),
        (["0", "1"] * 20 + ["?"], 'row 41 has "?"'),
        ([1.0, np.inf], "infinite values (1, the first in row 2)"),
        (["01/02/2024", "03/04/2024"], "`date_format`"),
        (["1,234", "2,500"], "`decimal`"),
        (["a", "b" * (MAX_CELL_CHARACTERS + 1)], "row 2"),
        ([f"p{i}" for i in range(MAX_LEVELS + 1)], "different labels"),
    ],
)
def test_column_problem_names_the_cause(items, message):
    assert message in read_column(items).problem


def test_options_resolve_ambiguous_notation(save_file):
    assert get_values(read_column(["01/02/2024"], date_format="%d/%m/%Y")) == [19754]
    assert get_values(read_column(["1,234"], decimal=",")) == [1.234]
    assert get_values(read_column(["1,234"], decimal=".")) == [1234]
    path = save_file("a;b\n1.250;x\n2.500;y\n")
    assert "`decimal`" in read_table(path)["a"].problem
    assert get_values(read_table(path, ReadOptions(decimal=","))["a"]) == [1250, 2500]
    assert read_column_names(save_file("a,b\n\nc,d\n1,2\n"), skip=2) == ("c", "d")


def test_sparse_trailing_rows_are_retained(save_file):
    assert read_table(save_file("id,a,b\nP1,1,2\nP2,3,4\nP3,,\n")).row_count == 3
    assert read_table(save_file("name,a,b\nAl Bo,1,2\nCy Do,3,4\nEd van Fo,,\n")).row_count == 3


def test_new_rows_are_parsed_with_the_saved_schema():
    reference_table = read_table(
        {"a": ["y", "x"], "zip": ["00501", "10001"], "d": ["13/01/2024", None]}
    )
    schema = msgspec.json.decode(msgspec.json.encode(build_schema(reference_table)), type=Schema)
    new_table = read_table(
        {"d": ["01/02/2024"] * 2, "zip": [501, 7], "a": ["A", " Y"]}, like=schema
    )
    assert new_table["a"].labels == ("x", "y", "A")
    assert new_table["a"].values.tolist() == [2, 1]
    assert get_values(new_table["zip"]) == ["00501", "7"]
    assert get_values(new_table["d"]) == [19754, 19754]
    with pytest.raises(InputError, match='row 2 has "soon"'):
        read_table({"d": ["2024-01-01", "soon"]}, columns=["d"], like=schema)


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("\n \n", "a.csv", "empty"),
        ("a,b,a\n1,2,3\n", "a.csv", 'Duplicate column name "a"'),
        ("1.5,2\n3,4\n", "a.csv", "not column names"),
        ("a,b,c\n1,2,3\n4,5,6,7\n8,9,1\n", "a.csv", "more"),
        ('a,b\n1,"x\n2,y\n3,z\n', "a.csv", "quotation mark"),
        ("a,b\n1,2\n", "a.parquet", "Parquet"),
        ("a,b\n1,2\n", "a.dta", "cannot be read"),
        (b"\0\1\2\3" * 50, "a.bin", "not in a supported file format"),
        (FILE_VARIANTS["gzip"][:-20], "a.csv.gz", "cannot be read"),
        (",".join(f"c{i}" for i in range(MAX_COLUMNS + 1)), "a.csv", "limit"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_files_raise_input_error(save_file, data, name, message):
    with pytest.raises(InputError, match=message):
        read_table(save_file(data, name))


def test_invalid_tables_raise_input_error():
    with pytest.raises(InputError, match='Did you mean "income"'):
        read_table({"income": [1]}, columns=["Incom"])
    with pytest.raises(InputError, match="Duplicate"):
        read_table(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(InputError, match="no file"):
        read_table("absent.csv")


def test_workbook_is_parsed_and_ambiguous_sheet_is_rejected(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Our trial"], [], ["zip", "day", "y"]]:
        book.active.append(row)
    for y in [0.1234567890123, "NA", 3]:
        book.active.append(["00501", datetime.date(2024, 1, 15), y])
    book.save(path := tmp_path / "a.xlsx")
    assert get_contents(read_table(path)) == {
        "zip": ("category", ["00501"] * 3),
        "day": ("date", [19737] * 3),
        "y": ("number", [0.1234567890123, None, 3]),
    }
    book.copy_worksheet(book.active).title = "again"
    book.save(path)
    with pytest.raises(InputError, match=r'"Sheet".*"again".*`sheet`'):
        read_table(path)
    assert read_table(path, ReadOptions(sheet="again")).row_count == 3


def test_value_labels_and_declared_missing_codes_are_applied(tmp_path):
    frame = pd.DataFrame({"arm": [1.0, 2, 9], "scale": [1.0, 3, 5]})
    labels = {"arm": {1: "drug", 2: "placebo", 9: "refused"}, "scale": {1: "low", 5: "high"}}
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"arm": [9]})
    table = read_table(path)
    assert get_contents(table) == {
        "arm": ("category", ["drug", "placebo", None]),
        "scale": ("number", [1, 3, 5]),
    }
    assert table["arm"].spellings == (("1", "drug"), ("2", "placebo"))
    assert get_values(
        read_table({"arm": [2]}, columns=["arm"], like=build_schema(table))["arm"]
    ) == ["placebo"]
    pyreadstat.write_xport(frame, tmp_path / "a.xpt")
    assert get_values(read_table(tmp_path / "a.xpt")["scale"]) == [1, 3, 5]


def test_public_datasets_are_parsed(public_data):
    formats = public_data / "formats"
    stata = read_table(formats / "nsw_dw.dta")
    text = read_table(public_data / "studies" / "lalonde_nsw_dw.csv")
    np.testing.assert_allclose(stata["re78"].values, text["re78"].values, rtol=1e-6)
    esti = read_table(formats / "esti_trial.xls")
    assert (esti.row_count, esti["anytest"].missing.sum()) == (2063, 324)
    assert not any(column.problem for column in esti)
    assert read_table(formats / "tab5v1.sas7bdat").row_count == 283
    assert read_column_names(public_data / "studies" / "rhc.csv.gz")[0] == "column_1"


def test_csv_reader_requires_no_dataframe_library(save_file):
    script = (
        "import sys; sys.modules.update(pandas=None, polars=None, pyarrow=None)\n"
        "from whobenefits.io.read import read_table\n"
        "print(read_table(sys.argv[1])['a'].labels)"
    )
    path = save_file("a,b\n" + "x,1\ny,2\n" * 3_000)
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert process.stdout.strip() == "('x', 'y')"


@settings(max_examples=40)
@given(st.text('ab1,.;"\n\r -é', max_size=40))
def test_arbitrary_text_parses_or_raises_input_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_bytes(text.encode())
    try:
        table = read_table(path)
    except InputError:
        return
    assert all(len(column.values) == table.row_count for column in table)


def test_rare_invalid_text_is_reported_and_read_as_missing():
    table = read_table({"x": [*map(str, range(6_000)), "d"]})
    assert (table["x"].problem, table["x"].missing.sum()) == (None, 1)
    assert "first in row 6001" in table.notes[0]
    assert get_values(read_table({"x": ["d", "1"]}, like=build_schema(table))["x"]) == [None, 1]


@pytest.mark.parametrize("last_lines", ['7,"open\n8,y\n', "7,x,extra\n8,y\n", '7,"a\n8,"b\n9,c\n'])
def test_malformed_row_after_the_sample_is_rejected(save_file, last_lines):
    with pytest.raises(InputError, match=r"Line 1002|Row 1001"):
        read_table(save_file("a,b\n" + "1,x\n" * 1_000 + last_lines))


def test_oversized_last_line_is_rejected(save_file):
    with pytest.raises(InputError, match="limit"):
        read_table(save_file("a,b\n" + "1,x\n" * 300 + "2," + "y" * 50_000_000 + "\n"))


def test_quoted_newlines_are_preserved(save_file):
    assert get_values(read_table(save_file('a,b\n1,"x\ny"\n2,z\n'))["b"]) == ["x\ny", "z"]
