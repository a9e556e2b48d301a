"""Column types are preserved across file formats and dataframe libraries."""

import gzip
import json
import os
import struct
import sys
import zipfile
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from deltalake import DeltaTable, write_deltalake

from whobenefits.io.notation import format_date
from whobenefits.io.read import open_store, read_table
from whobenefits.io.schema import build_schema
from whobenefits.io.source import open_source
from whobenefits.io.write import append_columns
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions

WRITERS = {
    ".dta": pyreadstat.write_dta,
    ".sav": pyreadstat.write_sav,
    ".zsav": lambda *args, **kwargs: pyreadstat.write_sav(*args, compress=True, **kwargs),
    ".por": pyreadstat.write_por,
    ".xpt": pyreadstat.write_xport,
}


def read_values(source, **options):
    """Each column as a list of floats, date labels or category labels, with None for missing."""
    opened = open_source(source, ReadOptions(**options))
    values = {}
    for column in opened.read_rows(None):
        convert = {"number": float, "date": format_date, "category": column.labels.__getitem__}
        values[column.name] = [
            None if is_missing else convert[column.kind](value)
            for value, is_missing in zip(column.values, column.missing, strict=True)
        ]
    opened.close()
    return values


def assert_same_from_pandas_sources(frame, expected, directory):
    frame.to_parquet(directory / "table.parquet")
    sources = [frame, directory / "table.parquet"]
    if frame.index.nlevels == 1:  # Dask has no MultiIndex
        sources.append(dd.from_pandas(frame, npartitions=2, sort=False))
    for source in sources:
        assert list(read_values(source).items()) == list(expected.items())


def test_stata_storage_types_are_kept(tmp_path):
    frame = pd.DataFrame({"score": np.float32([0.8, np.nan]), "count": np.int16([1, 2])})
    frame.to_stata(tmp_path / "a.dta", write_index=False, variable_labels={"score": "Risk score"})
    store = open_store(tmp_path / "a.dta", ReadOptions())
    cells = store.fetch_cells(slice(0, 2), store.names, ())
    assert (cells["score"].dtype, cells["count"].dtype) == (np.float32, np.int64)
    assert store.variable_labels == {"score": "Risk score"}


@pytest.mark.parametrize(
    ("suffix", "display_format", "stored", "expected"),
    [
        *[(".dta", f, 23406, "2024-01-31") for f in ("%td", "%tdDD/NN/CCYY", "%-td", "%dD_m_Y")],
        (".dta", "%tcHH:MM", 23406 * 864e5 + 36e5, "2024-01-31 01:00:00"),
        (".dta", "%tC", 23406 * 864e5 + 27_000, "2024-01-31"),
        (".dta", "%tw", 64 * 52 + 2, "2024-01-15"),
        (".dta", "%tw", -1, "1959-12-24"),
        (".dta", "%tmCCYY", 769, "2024-02-01"),
        (".dta", "%tq", 257, "2024-04-01"),
        (".dta", "%th", -1, "1959-07-01"),
        (".dta", "%ty", 2024, 2024),
        (".dta", "%td", 1e12, 1e12),
        (".dta", "%9.0g", 23406, 23406),
        *[
            (".xpt", f, 23406, "2024-01-31")
            for f in ("DATE11.", "YYMMDDN8.", "E8601DA10.", "MONYY7.", "WORDDATE.", "YYQ6.")
        ],
        *[(".xpt", f, 23406 * 86400, "2024-01-31") for f in ("DATETIME22.3", "DTDATE9.")],
        (".xpt", "TIME8.", 129_600, 1.5),
        (".xpt", "DAYGRP.", 3, 3),
        *[(".sav", f, 13_926_038_400, "2024-01-31") for f in ("EDATE10", "MOYR8", "DATETIME20")],
        (".por", "DATE11", 13_926_038_400, "2024-01-31"),
        (".sav", "DTIME11", 129_600, 1.5),
        (".sav", "WKDAY3", 3, 3),
    ],
)
def test_display_formats_convert_dates_and_durations(
    tmp_path, suffix, display_format, stored, expected
):
    path = tmp_path / f"a{suffix}"
    frame = pd.DataFrame({"D": [stored, np.nan], "X": [1.0, 2.0]})
    WRITERS[suffix](frame, path, variable_format={"D": display_format})
    assert read_values(path)["D"] == [expected, None]


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".xpt"])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [("latin_1", "Genève"), ("mac_roman", "Genève"), ("sjis", "東京"), ("U8", "Łódź")],
)
def test_encoding_accepts_python_codec_names(tmp_path, suffix, encoding, text):
    path, encoded = tmp_path / f"a{suffix}", text.encode(encoding)
    placeholder = "q" * len(encoded)
    WRITERS[suffix](pd.DataFrame({"city": [placeholder]}), path, column_labels=[placeholder])
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), encoded))
    assert read_values(path, encoding=encoding) == {"city": [text]}
    assert open_store(path, ReadOptions(encoding=encoding)).variable_labels == {"city": text}
    with pytest.raises(InputError, match="no-such-codec"):
        read_values(path, encoding="no-such-codec")


@pytest.mark.parametrize("suffix", WRITERS)
def test_truncated_file_is_rejected(tmp_path, suffix):
    path = tmp_path / f"trial{suffix}"
    WRITERS[suffix](pd.DataFrame({name: np.arange(101) / 7 for name in "ABC"}), path)
    assert read_table(path).row_count == 101
    size = path.stat().st_size
    # A transport file that ends where both a row and a record end is a valid, shorter file.
    for removed_bytes in (83, 160, 320, size // 2 + 3):
        os.truncate(path, size - removed_bytes)
        with pytest.raises(InputError, match=f"trial{suffix}"):
            read_table(path)


@pytest.mark.parametrize("version", [114, 117])
@pytest.mark.parametrize("byteorder", ["<", ">"])
def test_truncated_stata_value_labels_are_rejected(tmp_path, version, byteorder):
    path, frame = (
        tmp_path / "trial.dta",
        pd.DataFrame({"arm": pd.Categorical(["a", "b"]), "s": "x"}),
    )
    frame.to_stata(path, version=version, byteorder=byteorder, write_index=False)
    assert read_values(path)["arm"] == ["a", "b"]
    os.truncate(path, path.stat().st_size - 3)
    with pytest.raises(InputError, match=r"trial\.dta"):
        read_table(path)


def build_catalog(format_name, labels):
    """A 32-bit little-endian .sas7bcat file with one numeric format."""
    entries = b"".join(
        struct.pack("<2xH6xI8x", 24, index) + struct.pack(">d", -code)
        for index, code in enumerate(labels)
    ) + b"".join(struct.pack("<8xH", len(text)) + text.encode() + b"\0" for text in labels.values())
    block = struct.pack("<8x8s22xII60x", format_name.ljust(8).encode(), len(labels), len(labels))
    content = bytearray(1024 + 4 * 4096)
    magic = bytes.fromhex("00" * 12 + "c2ea8163b31411cfbd92080009c7318c181f1011")
    for offset, value in {
        0: magic,
        37: b"\x01",  # little-endian
        70: b"\x14",  # UTF-8
        196: struct.pack("<III", 1024, 4096, 4),  # header size, page size, page count
        216: b"9.0401M0",
        1024 + 4096 + 856: struct.pack("<4sIH40xc", b"XLSR", 4, 16, b"O"),  # index entry
        1024 + 3 * 4096 + 16: struct.pack("<6xH8x", len(block + entries)) + block + entries,
    }.items():
        content[offset : offset + len(value)] = value
    return bytes(content)


@pytest.mark.parametrize("catalog_name", ["trial.sas7bcat", "FORMATS.SAS7BCAT"])
def test_sas_catalog_provides_value_labels(tmp_path, catalog_name):
    path, catalog = tmp_path / "trial.xpt", tmp_path / catalog_name
    frame = pd.DataFrame({"arm": [2.0, 1.0], "age": [1.0, 2.0]})
    pyreadstat.write_xport(frame, path, variable_format={"arm": "ARMF8."})
    catalog.write_bytes(build_catalog("ARMF", {1: "placebo", 2: "drug"}))
    (tmp_path / "trial.xpt.gz").write_bytes(gzip.compress(path.read_bytes()))
    (archive_path := tmp_path / "archive" / "a.zip").parent.mkdir()
    with zipfile.ZipFile(archive_path, "w") as archive:
        archive.write(path, path.name)
        archive.write(catalog, catalog.name)
    for source in (path, tmp_path / "trial.xpt.gz", archive_path):
        assert read_values(source) == {"arm": ["drug", "placebo"], "age": [1, 2]}
    catalog.write_bytes(b"corrupt")
    assert catalog_name in read_table(path).notes[0]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_converted_to_days(tmp_path, unit):
    frame = pd.DataFrame({"stay": pd.to_timedelta([1, -72, None], unit="h").as_unit(unit)})
    expected = {"stay": [1 / 24, -3, None]}
    assert_same_from_pandas_sources(frame, expected, tmp_path)
    pl.from_pandas(frame).write_parquet(tmp_path / "polars.parquet")
    for source in (pl.from_pandas(frame), tmp_path / "polars.parquet", frame.astype(object)):
        assert read_values(source) == expected


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ns"]
)
def test_periods_are_converted_to_start_dates(tmp_path, frequency):
    periods = pd.PeriodIndex(["1969-03-05 10:00", "2024-11-30 17:30", None], freq=frequency)
    starts = [str(period.start_time).removesuffix(" 00:00:00") for period in periods[:2]]
    frame, expected = pd.DataFrame({"period": periods}), {"period": [*starts, None]}
    assert_same_from_pandas_sources(frame, expected, tmp_path)
    assert read_values(pa.Table.from_pandas(frame)) == expected


def test_categorical_dtypes_are_read_as_labels(tmp_path):
    frame = pd.DataFrame(
        {"site": [3, 1, 3], "code": ["7", None, "8"], "dose": np.float32([0.1, 0.2, np.nan])}
    ).astype("category")
    expected = {"site": ["3", "1", "3"], "code": ["7", None, "8"], "dose": ["0.1", "0.2", None]}
    assert_same_from_pandas_sources(frame, expected, tmp_path)
    assert read_values(dict(frame.items())) == expected
    for dtype in (pl.Categorical, pl.Enum(["7", "8"])):
        polars_frame = pl.DataFrame({"code": pl.Series(expected["code"], dtype=dtype)})
        polars_frame.write_parquet(tmp_path / "polars.parquet")
        for source in (polars_frame, tmp_path / "polars.parquet"):
            assert read_values(source) == {"code": expected["code"]}


@pytest.mark.parametrize("repeat_count", [1, 3_000])
def test_decimals_are_not_parsed(repeat_count):
    columns = {"dose": [Decimal("1.125"), None] * repeat_count}
    for source in (columns, pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)):
        assert read_values(source, decimal=",") == {"dose": [1.125, None] * repeat_count}


def test_polars_int128_keeps_all_digits(tmp_path):
    columns = {"small": [-5, 300, None], "id": [2**100, 1, None]}
    frame = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.Int128))
    frame.write_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        assert read_values(source) == {"small": [-5, 300, None], "id": [str(2**100), "1", None]}


@pytest.mark.parametrize("name", ["file_row_number", "File_Row_Number", "row_index", "s1"])
def test_parquet_column_names_are_not_reserved(tmp_path, name):
    pd.DataFrame({name: [70, 50, 90], "y": [1, 2, 3]}).to_parquet(tmp_path / "a.parquet")
    assert read_values(tmp_path / "a.parquet") == {name: [70, 50, 90], "y": [1, 2, 3]}
    assert open_source(tmp_path / "a.parquet").read_rows(np.array([2]))[name].values.tolist() == [
        90
    ]


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([9, 4], name="id"), {"id": [9, 4]}),
        (pd.RangeIndex(5, 9, 2, name="id"), {"id": [5, 7]}),
        (pd.CategoricalIndex([9, 4], name="site"), {"site": ["9", "4"]}),
        (pd.Index([9, 4]), {}),
        (pd.Index([1, 2], name="y"), {}),
        (pd.MultiIndex.from_arrays([[9, 4], [7, 8]]), {}),
        (pd.MultiIndex.from_arrays([["a", "b"], [7, 8]], names=["id", None]), {"id": ["a", "b"]}),
    ],
)
def test_only_named_index_levels_are_columns(tmp_path, index, expected):
    frame = pd.DataFrame({"y": [1, 2]}, index=index)
    assert_same_from_pandas_sources(frame, {"y": [1, 2]} | expected, tmp_path)
    assert list(frame.columns) == ["y"]


def test_typed_frames_are_exported(tmp_path):
    frame = pd.DataFrame({"y": [1, 2]}, pd.period_range("2024-01", periods=2, freq="M", name="m"))
    schema = build_schema(read_table(frame))
    int128_frame = pl.DataFrame({"y": pl.Series([1, 2], dtype=pl.Int128)})
    months = {"m": ["2024-01-01", "2024-02-01"]}
    for source, expected in [
        (frame, months),
        (dd.from_pandas(frame, 2), months),
        (int128_frame, {}),
    ]:
        append_columns(source, tmp_path / "a.csv", lambda c: {"z": c["y"].values}, ["y"], schema)
        assert read_values(tmp_path / "a.csv") == {"y": [1, 2], "z": [1, 2]} | expected


def test_delta_table_returns_latest_snapshot(tmp_path):
    path = tmp_path / "a table"
    days = pd.to_datetime(["2024-01-31"] * 3, utc=True)
    frame = pd.DataFrame({"y": [1, 2, 3], "arm": ["a b/50%25", None, "c"], "day": days, "k": 7})
    for _ in range(2):
        write_deltalake(path, frame, mode="overwrite", partition_by=["arm", "day", "k"])
    DeltaTable(path).delete("y = 3")
    write_deltalake(path, frame[2:].assign(y=4, new=0.5), mode="append", schema_mode="merge")
    values = read_values(path)
    assert list(values) == ["y", "arm", "day", "k", "new"]
    assert sorted(zip(*values.values(), strict=True)) == [
        (1, "a b/50%25", "2024-01-31", 7, None),
        (2, None, "2024-01-31", 7, None),
        (4, "c", "2024-01-31", 7, 0.5),
    ]
    for directory in (tmp_path, path / "arm=c"):
        with pytest.raises(InputError, match="Delta table"):
            read_table(directory)


def test_delta_reader_requires_optional_dependency(tmp_path, monkeypatch):
    write_deltalake(tmp_path, pd.DataFrame({"y": [1]}))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"whobenefits\[delta\]"):
        read_table(tmp_path)


def test_delta_column_mapping_is_rejected(tmp_path):
    configuration = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path, pd.DataFrame({"y": [1]}), configuration=configuration)
    with pytest.raises(InputError, match="column mapping"):
        read_table(tmp_path)


def test_delta_deletion_vectors_are_rejected_only_when_used(tmp_path):
    configuration = {"delta.enableDeletionVectors": "true"}
    write_deltalake(tmp_path, pd.DataFrame({"y": [1, 2]}), configuration=configuration)
    assert read_values(tmp_path) == {"y": [1, 2]}
    log = next((tmp_path / "_delta_log").glob("*.json"))
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    next(action["add"] for action in actions if "add" in action)["deletionVector"] = {
        "storageType": "u",
        "pathOrInlineDv": "0" * 20,
        "offset": 1,
        "sizeInBytes": 34,
        "cardinality": 1,
    }
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(InputError, match="deletion vectors"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00001-9c12d441-03fe.metadata.json", "Iceberg"),
        ("metadata/survey.metadata.json", None),
    ],
)
def test_iceberg_and_hudi_errors_name_the_format(tmp_path, marker, table_format):
    (tmp_path / "table" / marker).parent.mkdir(parents=True)
    (tmp_path / "table" / marker).touch()
    (tmp_path / "table" / "data").mkdir()
    pd.DataFrame({"y": [1]}).to_parquet(tmp_path / "table" / "data" / "a.parquet")
    for directory in (tmp_path, tmp_path / "table", tmp_path / "table" / "data"):
        if table_format is None:
            assert read_values(directory) == {"y": [1]}
        else:
            with pytest.raises(InputError, match=f"the {table_format} table"):
                read_table(directory)
