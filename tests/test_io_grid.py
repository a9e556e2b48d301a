"""Workbooks and delimited text: cell types, titles, footers, oversized cells and encodings."""

import csv
import datetime
import zipfile

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest

from whobenefits.io.read import read_table
from whobenefits.io.schema import build_schema
from whobenefits.io.write import append_columns
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions


def get_values(column):
    assert column.problem is None
    return [
        None if is_missing else column.labels[value] if column.kind == "category" else value
        for value, is_missing in zip(column.values.tolist(), column.missing, strict=True)
    ]


def write_workbook(directory, rows, merged_ranges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for merged_range in merged_ranges:
        book.active.merge_cells(merged_range)
    book.save(path := directory / "table.xlsx")
    return path


def write_csv(directory, rows):
    with (path := directory / "table.csv").open("w", newline="", encoding="utf-8") as file:
        width = max(map(len, rows))
        csv.writer(file).writerows([*row, *[None] * (width - len(row))] for row in rows)
    return path


def replace_in_sheet(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old in members["xl/worksheets/sheet1.xml"]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


def copy_table(path, output_path, column):
    schema = build_schema(read_table(path, columns=[column]))
    append_columns(
        path, output_path, lambda t: {"new": np.ones(t.row_count, int)}, [column], schema
    )
    return output_path


@pytest.fixture(params=[write_csv, write_workbook])
def write_table(request, tmp_path):
    return lambda rows: request.param(tmp_path, rows)


TYPED_ROWS = [
    ["price", "dose", "day", "stay", "flag", "zip", "count"],
    ["0,5", 1.125, datetime.date(2024, 1, 15), datetime.timedelta(hours=60), True, "00501", 3],
    ["1,5", 2.125, datetime.date(2024, 1, 16), datetime.timedelta(hours=6), False, "10001", None],
    ["2,5", "#N/A", None, datetime.time(12), None, "NA", 5],
]


def test_workbook_cells_keep_their_types(tmp_path):
    table = read_table(write_workbook(tmp_path, TYPED_ROWS))
    assert {column.name: get_values(column) for column in table} == {
        "price": [0.5, 1.5, 2.5],
        "dose": [1.125, 2.125, None],
        "day": [19737, 19738, None],
        "stay": [2.5, 0.25, 0.5],
        "flag": ["true", "false", None],
        "zip": ["00501", "10001", None],
        "count": [3, None, 5],
    }


def test_workbook_cells_are_copied_verbatim(tmp_path):
    extra_cells = [None, "#REF!", "=1+1", 0.1234567890123]
    rows = [[*row, extra] for row, extra in zip(TYPED_ROWS, extra_cells, strict=True)]
    path = write_workbook(tmp_path, rows)
    assert copy_table(path, tmp_path / "out.csv", "count").read_text().splitlines() == [
        "price,dose,day,stay,flag,zip,count,,new",
        '"0,5",1.125,2024-01-15,2.5,true,00501,3,"#REF!",1',
        '"1,5",2.125,2024-01-16,0.25,false,10001,,,1',
        '"2,5","#N/A",,0.5,,NA,5,0.1234567890123,1',
    ]
    copied = pq.read_table(copy_table(path, tmp_path / "out.parquet", "count")).to_pydict()
    assert copied["flag"] == [True, False, None]
    assert copied["day"] == [datetime.date(2024, 1, 15), datetime.date(2024, 1, 16), None]


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_read_only_by_name(tmp_path, state):
    book = openpyxl.load_workbook(path := write_workbook(tmp_path, [["a", "b"], [1, 2]]))
    sheet = book.create_sheet("lookup")
    sheet.sheet_state = state
    for row in [["c", "d"], *[[1, 2]] * 100]:
        sheet.append(row)
    book.create_sheet("empty")
    book.save(path)
    assert read_table(path).row_count == 1
    assert read_table(path, ReadOptions(sheet="lookup")).row_count == 100
    with pytest.raises(InputError, match="empty"):
        read_table(path, ReadOptions(sheet="empty"))


def test_merged_titles_and_labels_are_resolved(tmp_path):
    rows = [["Trial"], ["site", "Pressure"], [None, "high", "low"]]
    rows += [["A", 1, 2], [None, 3, 4], ["B", 5, 6], [None, 7, 8], [None, 9, 1]]
    table = read_table(
        write_workbook(tmp_path, rows, ["A1:C1", "A2:A3", "B2:C2", "A4:A5", "A6:A7"])
    )
    assert list(table.columns) == ["site", "high", "low"]
    assert get_values(table["site"]) == ["A", "A", "B", "B", None]


@pytest.mark.parametrize(
    ("cell", "merged_ranges", "message"),
    [
        ("#DIV/0!", [], '"#DIV/0!" in cell B3'),
        ("=A3*2", [], "no cached value in cell B3"),
        (5, ["B3:B4"], "merged cells at B3:B4"),
        ("withdrew", ["B3:C3"], "merged cells at B3:C3"),
    ],
)
def test_invalid_cell_is_rejected_only_in_a_fetched_column(tmp_path, cell, merged_ranges, message):
    rows = [["a", "b", "c"], [1, 2, 3], [2, cell, 3], [7, 4, 1]]
    path = write_workbook(tmp_path, rows, merged_ranges)
    assert get_values(read_table(path, columns=["a"])["a"]) == [1, 2, 7]
    with pytest.raises(InputError, match=f'Column "b".*{message}'):
        read_table(path, columns=["b"])


def test_cached_formula_values_are_read(tmp_path):
    path = write_workbook(tmp_path, [["a", "b"], [1, "=1+1"], [2, '=""']])
    replace_in_sheet(path, b'><f>""</f>', b' t="str"><f>""</f>')
    replace_in_sheet(path, b"<f>1+1</f><v />", b"<f>1+1</f><v>2</v>")
    assert get_values(read_table(path)["b"]) == [2, None]


def test_placeholder_zeros_are_not_cached_values(tmp_path):
    path = write_workbook(tmp_path, [["a", "b"], [1, "=1+1"], [2, "=2+2"]])
    replace_in_sheet(path, b"<v />", b"<v>0</v>")
    with pytest.raises(InputError, match="no cached value in cell B2"):
        read_table(path)


def test_opendocument_merges_errors_and_formulas_are_detected(tmp_path):
    def format_cell(value, attributes=""):
        value_type = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        return (
            f"<table:table-cell office:value-type={value_type} {attributes}>"
            f"<text:p>{value}</text:p></table:table-cell>"
        )

    error = format_cell("#DIV/0!", 'office:string-value="" calcext:value-type="error"')
    rows = [
        map(format_cell, ["site", "dose", "ratio", "twice"]),
        [format_cell("A", 'table:number-rows-spanned="2"'), *map(format_cell, [1.125, 1, 2])],
        [
            "<table:covered-table-cell/>",
            format_cell(2.5),
            error,
            '<table:table-cell table:formula="of:=1+1"/>',
        ],
    ]
    namespaces = " ".join(f'xmlns:{n}="urn:{n}"' for n in ("office", "table", "text", "calcext"))
    body = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "table.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    table = read_table(path, columns=["site", "dose"])
    assert list(map(get_values, table)) == [["A", "A"], [1.125, 2.5]]
    with pytest.raises(InputError, match='"#DIV/0!" in cell C3'):
        read_table(path, columns=["ratio"])
    with pytest.raises(InputError, match="no cached value in cell D3"):
        read_table(path, columns=["twice"])


HEADER = ["name", "arm", "age", "y"]
BODY = [[f"p{i}", "ab"[i % 2], 30 + i, i + 0.25] for i in range(20)]
NUMBERED_BODY = [[i + 1, *row[1:]] for i, row in enumerate(BODY)]


@pytest.mark.parametrize(
    ("body", "last_rows"),
    [
        (BODY, [["Total", "a", 50, 1.5]]),
        (BODY, [["Total", None, 50, 1.5]] * 25),
        (BODY, [["Total knee", None, 50]]),
        (BODY, [["Average", None, 50, 1.5]]),
        (BODY, [["two words", None, 70]]),
        (BODY, [["Mary Ann Smith"]]),
        (BODY, [["p20", "a", 790, 195]]),
        (NUMBERED_BODY, [["unknown", "a", 50, 1.5]]),
        (NUMBERED_BODY, [[21], ["NA"]]),
        ([["p1", None, 1], ["p2", None, 2]], [["p3", None, 3]]),
    ],
)
def test_trailing_data_rows_are_not_excluded_as_footers(write_table, tmp_path, body, last_rows):
    path = write_table([HEADER, *body, *last_rows])
    table = read_table(path, columns=["age"])
    assert (table.row_count, table.notes) == (len(body) + len(last_rows), ())
    assert (
        pq.read_table(copy_table(path, tmp_path / "out.parquet", "age")).num_rows == table.row_count
    )


@pytest.mark.parametrize(
    ("body", "footers"),
    [
        (BODY, [["Total", None, 790, 195]]),
        (BODY, [["Gesamt", None, 39.5, 195]]),
        (BODY, [[None, None, None, 195]]),
        (BODY, [["Mean", None, 39.5, 9.8], ["SD", None, 5.9, 5.9]]),
        (BODY, [["Source: secret"], ["secret"]]),
        (BODY, [["-----"]]),
        (BODY, [["Exported by:", "secret"]]),
        (BODY, [["One secret participant withdrew consent"]]),
        (NUMBERED_BODY, [["Total", None, 1, 2], ["secret"]]),
    ],
)
def test_footers_are_counted_and_not_quoted(write_table, body, footers):
    table = read_table(write_table([HEADER, *body, *footers]))
    assert get_values(table["age"]) == list(range(30, 50))
    count = "1 row" if len(footers) == 1 else "2 rows"
    assert table.notes == (f"Left out {count} of totals or remarks below the data.",)


@pytest.mark.parametrize(
    ("titles", "header", "body"),
    [
        ([], [None, "y"], [[0, 1], [1, 5], [2, 4]]),
        ([], ["name", "arm"], BODY),
        ([], [None, "city", "arm"], [["x", "Bern", "a"], ["y", "Rome", "b"], ["z", "Oslo", "b"]]),
        ([], [None, "city", "y"], [["x", "Bern", "NA"], ["y", "Rome", 1], ["z", "Oslo", 5]]),
        ([["Trial"]], ["country", 2023, 2024], [["x", 1, 2], ["y", 4, 3], ["z", 1, 1]]),
        ([["Trial"]], ["name", 1, 2, 3], [["x", 4, 2, 1], ["y", 4, 3, 7], ["z", 1, 1, 2]]),
        ([["Trial"], ["Site:", "Bern", "2024"]], HEADER, BODY),
    ],
)
def test_header_is_never_a_data_row(write_table, titles, header, body):
    table = read_table(write_table([*titles, header, *body]))
    assert table.row_count == len(body)
    assert {str(name) for name in header if name} <= set(table.columns)


@pytest.mark.parametrize("row_index", [0, 299])
@pytest.mark.parametrize(
    ("text", "count"), [("x", 140_000), ('é, "y";\n', 900_000), ("東", 3_000_000)]
)
def test_oversized_cell_affects_only_its_column(tmp_path, row_index, text, count):
    rows = [[index, "a"] for index in range(300)]
    rows[row_index][1] = text * count
    path = write_csv(tmp_path, [["age", "text"], *rows])
    table = read_table(path)
    assert get_values(table["age"]) == list(range(300))
    assert "longer than the limit" in table["text"].problem
    copied = pq.read_table(copy_table(path, tmp_path / "out.parquet", "age"))
    assert len(copied["text"][row_index].as_py()) == len(text) * count


@pytest.mark.parametrize("encoding", ["UTF8", "U8", "latin-1", "utf-8-sig", "utf_16", "UTF-16LE"])
def test_encoding_aliases_are_accepted(tmp_path, encoding):
    (path := tmp_path / "table.csv").write_bytes('city,y\n"Zü\r\nrich",1\n'.encode(encoding))
    table = read_table(path, ReadOptions(encoding=encoding))
    assert get_values(table["city"]) == ["Zü\r\nrich"]


def test_unknown_encoding_is_rejected(tmp_path):
    with pytest.raises(InputError, match="`encoding`"):
        read_table(write_csv(tmp_path, [HEADER, *BODY]), ReadOptions(encoding="utf-9"))
