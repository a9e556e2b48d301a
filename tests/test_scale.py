"""Tables that are sampled and streamed, on one machine and on a cluster of worker processes."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import astuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker

import whobenefits as wb
from benchmarks.designs import RULE, simulate_population, simulate_study
from whobenefits.io import source

ROW_COUNT, SAMPLE_ROW_COUNT = 12_000, 2_500


def make_study_sorted_by_arm(design):
    """Within an arm the rows stay in random order, so every cluster spans several partitions."""
    study = simulate_study(design, row_count=ROW_COUNT)
    table = pd.DataFrame(study.table).sort_values("t", kind="stable", ignore_index=True)
    return table, study.options | {"sample_rows": SAMPLE_ROW_COUNT}


TABLE, OPTIONS = make_study_sorted_by_arm("many_clusters")


def collect_estimates(result):
    if isinstance(result, wb.EffectFit):
        return result.rows, [result.ate, result.att, result.atc, result.overlap]
    groups = [result.lead.everyone, result.best, *result.curve]
    return result.rows, result.best.versus_rest, [(g.rule, g.rows, g.effect) for g in groups]


def write_partitions(table, directory, partition_count):
    directory.mkdir()
    for k, row_indices in enumerate(np.array_split(np.arange(len(table)), partition_count)):
        table.iloc[row_indices].to_parquet(directory / f"part-{k}.parquet", index=False)
    return directory


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", 2_900)


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **settings) as cluster:
        yield cluster


def test_streamed_files_match_in_memory_result(tmp_path):
    TABLE.to_parquet(tmp_path / "one.parquet", row_group_size=1_700)
    TABLE.to_csv(tmp_path / "one.csv", index=False)
    write_partitions(TABLE, tmp_path / "partitioned", 7)
    result = wb.find(TABLE, **OPTIONS)
    assert (result.verdict, result.rows.used) == ("confirmed", ROW_COUNT)
    assert result.rows.sampled == pytest.approx(SAMPLE_ROW_COUNT, rel=0.1)
    assert any("sample" in note for note in result.notes)
    for name in ("one.parquet", "one.csv", "partitioned"):
        assert collect_estimates(wb.find(tmp_path / name, **OPTIONS)) == collect_estimates(result)


def test_result_is_invariant_to_chunk_size(monkeypatch):
    chunked = wb.find(TABLE, **OPTIONS)
    monkeypatch.setattr(source, "CHUNK_ROWS", ROW_COUNT)
    unchunked = wb.find(TABLE, **OPTIONS)
    assert chunked.best.rule == unchunked.best.rule
    assert astuple(chunked.best.effect) == pytest.approx(astuple(unchunked.best.effect))


@pytest.mark.parametrize(
    "design", ["confounded", "survival", "missing_outcomes", "sampling_weights", "dose", "blocks"]
)
def test_estimates_from_a_sampled_table_use_every_row(design):
    table, options = make_study_sorted_by_arm(design)
    result, population = wb.find(table, **options), simulate_population(design, row_count=40_000)
    assert result.rows.used + result.rows.dropped == ROW_COUNT
    assert result.rows.held_out > 0.8 * result.rows.used
    for group in (result.lead.everyone, result.best):
        truth = population.compute_true_effect(group.rule.mask(population.table))
        assert abs(group.effect.value - truth) < 3.3 * group.effect.se
    # More rows do not shrink the confounding that models of the sample leave, which a dose shows.
    ratio = 0.9 if design == "dose" else 0.6
    assert result.overall.se < ratio * wb.evaluate(table[::5], RULE, **options).overall.se


@pytest.mark.parametrize("block_size", [2, 100], ids=["pairs", "blocks of 100"])
def test_blocks_are_counted_over_the_whole_table(block_size):
    rng = np.random.default_rng(0)
    block, index_in_block = np.divmod(np.arange(20_000), block_size)
    quality = rng.standard_normal(block.max() + 1)[block]
    share = 0.5 if block_size == 2 else np.where(quality > 0, 0.7, 0.3)
    t = 1 * (index_in_block < share * block_size)
    y = 3 * quality + t + rng.standard_normal(len(t))
    table = {"block": block, "t": t, "x": rng.random(len(t)), "y": y}
    result = wb.find(table, "t", "y", ["x"], blocks="block", sample_rows=3_000)
    assert result.rows.dropped == 0
    assert abs(result.overall.value - 1) < 3 * result.overall.se


def test_third_outcome_value_outside_sample_raises_input_error():
    table = TABLE.assign(y=1 * (TABLE.y > 0))
    table.loc[777, "y"] = 2
    with pytest.raises(wb.InputError, match='"y"'):
        wb.find(table, **OPTIONS)


@pytest.mark.parametrize(
    ("function", "design"), [(wb.find, "many_clusters"), (wb.effect, "confounded")]
)
def test_dask_result_matches_local_result_for_any_partitioning(cluster, tmp_path, function, design):
    table, options = make_study_sorted_by_arm(design)
    local = collect_estimates(function(table, **options))
    files = dd.read_parquet(write_partitions(table, tmp_path / "parts", 9))
    with Client(cluster) as client:
        for frame in (dd.from_pandas(table, npartitions=2), files):
            assert collect_estimates(function(frame, **options)) == local
        assert all(client.run(lambda: "whobenefits.pipeline.aggregation" in sys.modules).values())


def run_command(*arguments):
    program = [sys.executable, "-m", "whobenefits", *map(str, arguments)]
    process = subprocess.run(program, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_cli_result_on_dask_cluster_matches_local_result(cluster, tmp_path):
    directory, saved_path = write_partitions(TABLE, tmp_path / "parts", 5), tmp_path / "study.wb"
    scheduler = ("--scheduler", cluster.scheduler_address)
    flags = ["--treatment", "t", "--outcome", "y", "--covariates", "all", "--cluster", "clinic"]
    flags += ["--randomized", "--sample-rows", SAMPLE_ROW_COUNT, "--json", "--save", saved_path]
    result, local = (
        json.loads(run_command("find", directory, *flags, *scheduler)),
        wb.find(TABLE, **OPTIONS),
    )
    assert result["best"]["rule"]["text"] == str(local.best.rule)
    assert result["best"]["effect"] == pytest.approx(vars(local.best.effect))
    assert result["overall"] == pytest.approx(vars(local.overall))

    run_command("apply", saved_path, directory, "--out", tmp_path / "scored.parquet", *scheduler)
    scored = pd.read_parquet(tmp_path / "scored.parquet")
    assert scored.y.tolist() == TABLE.y.tolist()
    assert scored.in_subgroup.tolist() == local.best.rule.mask(TABLE).tolist()
    # `apply` leaves the effect empty for a row outside the range of the sample.
    predictor = local.predictor
    is_supported = predictor.predict_support(predictor.read_covariates(TABLE))[:, 0]
    expected = np.where(is_supported, local.predict(TABLE), np.nan)
    assert scored.predicted_effect.to_numpy() == pytest.approx(expected, abs=1e-5, nan_ok=True)


def test_result_is_unchanged_by_worker_failure_during_scoring(cluster, tmp_path):
    trigger_path, pid_path = tmp_path / "trigger", tmp_path / "pid"

    def kill_worker_once(partition):
        """Kill the current worker on the first read of the last row after the fault is enabled."""
        if ROW_COUNT - 1 in partition.index and trigger_path.exists() and not pid_path.exists():
            get_worker()  # raises anywhere but on a worker
            pid_path.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    def enable_fault(step):
        if step == "Scoring every row":
            trigger_path.touch()

    frame = dd.from_pandas(TABLE, npartitions=6)
    frame = frame.map_partitions(kill_worker_once, meta=frame._meta)
    with Client(cluster) as client:
        pids_before = set(client.run(os.getpid).values())
        result = wb.find(frame, **OPTIONS, progress=enable_fault)
        client.wait_for_workers(2, timeout=60)
        pids_after = set(client.run(os.getpid).values())
    assert pids_before - pids_after == {int(pid_path.read_text())}
    assert collect_estimates(result) == collect_estimates(wb.find(TABLE, **OPTIONS))
