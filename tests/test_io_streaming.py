"""Chunked reading, Dask execution and file output."""

import gzip
import os
import stat
from contextlib import ExitStack
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster

from whobenefits.io import dask_client
from whobenefits.io import source as source_module
from whobenefits.io.dask_source import open_dask_file
from whobenefits.io.read import read_table
from whobenefits.io.schema import build_schema
from whobenefits.io.source import Source, open_cluster_source, open_source
from whobenefits.io.write import append_columns, write_atomically
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions
from whobenefits.parallel import use_jobs

ROW_COUNT = 15_000
FRAME = pd.DataFrame(
    {"y": np.arange(ROW_COUNT) / 4, "arm": np.repeat(["drug", "placebo", "Other"], ROW_COUNT // 3)}
)
SCHEMA = build_schema(read_table(FRAME[:10_000]))
EXPECTED = [
    (start, FRAME.y[start : start + 6_000].sum(), counts)
    for start, counts in [(0, [5000, 1000]), (6000, [0, 4000, 2000]), (12000, [0, 0, 3000])]
]


def summarize_chunks(source: Source):
    def summarize_chunk(chunk, first_row_index):
        return first_row_index, chunk["y"].values.sum(), np.bincount(chunk["arm"].values).tolist()

    return list(source.map_chunks(summarize_chunk, ["y", "arm"], SCHEMA))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(source_module, "CHUNK_ROWS", 6_000)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    FRAME.to_csv(directory / "a.csv", index=False)
    FRAME.to_parquet(directory / "a.parquet", row_group_size=4_000)
    dd.from_pandas(FRAME, npartitions=12).to_parquet(directory / "parts")
    return {
        "csv": directory / "a.csv",
        "parquet": directory / "a.parquet",
        "directory": directory / "parts",
        "pandas": FRAME,
        "polars": pl.from_pandas(FRAME),
        "dict": {name: FRAME[name].to_numpy() for name in FRAME},
        "table": read_table(FRAME),
        "dask": dd.from_pandas(FRAME, npartitions=7),
        "dask parquet": dd.read_parquet(directory / "parts"),
    }


SOURCE_KINDS = [
    "csv",
    "parquet",
    "directory",
    "pandas",
    "polars",
    "dict",
    "table",
    "dask",
    "dask parquet",
]


@pytest.mark.parametrize("kind", SOURCE_KINDS)
def test_all_sources_yield_identical_chunks_and_rows(tables, kind, tmp_path):
    with use_jobs(2):
        source = open_source(tables[kind])
        assert (source.row_count, source.names) == (ROW_COUNT, ("y", "arm"))
        assert summarize_chunks(source) == EXPECTED
        sample = source.read_rows(np.array([0, 5_000, 14_999]), ["arm", "y"])
        assert sample["y"].values.tolist() == [0, 1250, 3749.75]
        assert sample["arm"].values.tolist() == [0, 2, 1]
        output_path = tmp_path / "out.parquet"
        append_columns(tables[kind], output_path, lambda c: {"z": c["y"].values * 2}, ["y"], SCHEMA)
    pd.testing.assert_frame_equal(
        pd.read_parquet(output_path).astype({"y": float}), FRAME.assign(z=FRAME.y * 2)
    )


def test_hive_partitions_are_read_as_columns(tmp_path):
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["arm"])
    assert read_table(tmp_path / "parts")["arm"].labels == ("drug", "Other", "placebo")


def test_invalid_text_in_later_chunk_reports_row_number(tables, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(tables["csv"].read_text().replace("\n3500.0,", "\nlost,"))
    with pytest.raises(InputError, match='row 14001 has "lost"'):
        summarize_chunks(open_source(path))


def test_cluster_results_equal_local_results(tables):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster:
        for kind in ("directory", "csv"):
            with open_cluster_source(
                tables[kind], ReadOptions(), cluster.scheduler_address
            ) as source:
                assert summarize_chunks(source) == EXPECTED
                assert os.getpid() not in set(
                    source.map_chunks(lambda *_: os.getpid(), ["y"], SCHEMA)
                )
        with Client(cluster):
            assert summarize_chunks(open_source(tables["dask"])) == EXPECTED
    assert not list(tables["csv"].parent.glob(".*"))


def test_cluster_without_workers_is_rejected(tables, monkeypatch):
    monkeypatch.setattr(dask_client, "WORKER_TIMEOUT", 0.2)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        with (
            pytest.raises(InputError, match="no workers"),
            open_cluster_source(tables["csv"], ReadOptions(), cluster.scheduler_address),
        ):
            pass
        with Client(cluster), pytest.raises(InputError, match="no workers"):
            open_source(tables["dask"])


def test_worker_version_mismatch_is_rejected(tables):
    def set_version():
        import whobenefits

        whobenefits.__version__ = "0.0.1"

    def remove_package():
        import sys

        sys.modules["whobenefits"] = None

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **settings) as cluster, Client(cluster) as client:
        for patch_worker, message in [
            (set_version, "version 0.0.1"),
            (remove_package, "cannot import"),
        ]:
            client.run(patch_worker)
            with (
                pytest.raises(InputError, match=f"worker at .*{message}.*pip install"),
                open_cluster_source(tables["csv"], ReadOptions(), cluster.scheduler_address),
            ):
                pass


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_staged_file_is_world_readable_in_unlistable_directory(tables):
    with ExitStack() as cleanup:
        umask = os.umask(0o077)
        try:
            open_dask_file(tables["csv"], ReadOptions(), cleanup)
        finally:
            os.umask(umask)
        (staged,) = tables["csv"].parent.glob(".whobenefits-*/*")
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (staged, staged.parent)]
    assert modes == [0o644, 0o711]


def test_export_preserves_input_cells_and_escapes_added_formulas(tmp_path):
    path, output_path = tmp_path / "in.csv", tmp_path / "out.csv.gz"
    path.write_text(',y,Y,note\n00501,1.50,NA,=1+1\n7,,"a,""b", x \n')
    new_columns = {"=rule": np.array(["-x", "ok"]), "in": np.array([True, False])}
    new_columns["effect"] = np.array([-0.5, np.nan])
    result = append_columns(
        path,
        output_path,
        lambda _: new_columns,
        ["y"],
        SCHEMA,
        summarize_chunk=lambda c: c.row_count,
    )
    assert gzip.decompress(output_path.read_bytes()).decode() == (
        ',y,Y,note,\'=rule,in,effect\n00501,1.50,NA,=1+1,\'-x,true,-0.5\n7,,"a,""b", x ,ok,false,\n'
    )
    assert (result.row_count, result.chunk_results) == (2, (2,))


def test_csv_export_preserves_dialect_and_header(tmp_path):
    path, output_path = tmp_path / "in.csv", tmp_path / "out.csv"
    for input_text, expected_text in [
        ("a;y\nx;1,50\n", "a;y;z\nx;1,50;1,5\n"),
        ("a,y\n", "a,y,z\n"),
    ]:
        path.write_text(input_text)
        append_columns(path, output_path, lambda c: {"z": c["y"].values}, ["y"], SCHEMA)
        assert output_path.read_text() == expected_text


def test_export_rejects_duplicate_column_name(tmp_path):
    with pytest.raises(InputError, match='already has a column "arm"'):
        append_columns(FRAME, tmp_path / "o.csv", lambda c: {"arm": c["y"].values}, ["y"], SCHEMA)
    assert not list(tmp_path.iterdir())


def test_interrupted_write_preserves_existing_file(tmp_path):
    (path := tmp_path / "out.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_output_path_cannot_overwrite_input(tmp_path):
    (path := tmp_path / "in.csv").write_text("data")
    (tmp_path / "soft.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    open_output = partial(write_atomically, inputs=[FRAME, path])
    for name in ("in.csv", "soft.csv", "hard.csv"):
        with pytest.raises(InputError, match="overwrite the input"), open_output(tmp_path / name):
            pass
    with pytest.raises(InputError, match="does not exist"), open_output(tmp_path / "no" / "a.csv"):
        pass
