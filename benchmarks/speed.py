"""Time and peak memory. Run on an idle machine.

python -m benchmarks.speed features   every feature, by row count; --command for whole processes
python -m benchmarks.speed econml     `find` against EconML's fit, in the same run
python -m benchmarks.speed process    start-up, `apply`, and CPU contention
python -m benchmarks.speed stream     50 million rows under a 4 GB limit, a subgroup of 0.5%
python -m benchmarks.speed sample     accuracy as a function of `sample_rows`
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import whobenefits as wb
from benchmarks.inputs import simulate_large_table
from benchmarks.peers.cases import hold_out_second_half
from benchmarks.peers.scoring import compute_jaccard, compute_mask_jaccard, compute_true_effect
from benchmarks.peers.timing import time_econml
from benchmarks.runner import build_parser

STUDY_OPTIONS = {"treatment": "t", "outcome": "y", "covariates": "x*"}
# Each feature's function and options. The table has a column for every design.
FEATURES: dict[str, tuple[str, dict[str, Any]]] = {
    "find": ("find", {}),
    "find, randomised": ("find", {"randomized": True}),
    "find, text columns": ("find", {"covariates": ["x?", "word*"]}),
    "find, cart": ("find", {"method": "cart"}),
    "find, sahr": ("find", {"method": "sahr"}),
    "three arms": ("find", {"treatment": "arm", "control": 0, "randomized": True}),
    "survival": ("find", {"outcome": "time", "event": "died", "randomized": True}),
    "clusters, weights": ("find", {"cluster": "site", "weights": "weight"}),
    "missing outcomes": ("find", {"outcome": "patchy", "randomized": True}),
    "dose": ("find", {"treatment": "amount", "dose": True}),
    "cost": ("find", {"cost": 0.5}),
    "stability": ("find", {"stability": True}),
    "evaluate": ("evaluate", {"rules": "x0 > 0 and x1 > 0"}),
    "effect": ("effect", {}),
    "effect, sahr": ("effect", {"method": "sahr"}),
    "balance": ("balance", {"outcome": None}),
}
BATCH_ROW_COUNT = 1_000_000


def write_table(
    path: Path,
    row_count: int,
    column_count: int = 20,
    share: float = 0.2,
    include_design_columns: bool = True,
) -> None:
    writer = None
    for seed, start_index in enumerate(range(0, row_count, BATCH_ROW_COUNT)):
        batch_size = min(BATCH_ROW_COUNT, row_count - start_index)
        study, rng = (
            simulate_large_table(batch_size, column_count, seed=seed, share=share),
            np.random.default_rng([seed, 1]),
        )
        table = dict(study.table)
        if include_design_columns:
            event_time, censoring_time = (
                rng.exponential(np.exp(table["y"] / 4)),
                rng.exponential(3, batch_size),
            )
            labels = pa.array([f"level {k}" for k in range(12)])
            table |= {f"word{k}": labels.take(rng.integers(12, size=batch_size)) for k in range(10)}
            table |= {
                "arm": table["t"] * rng.integers(1, 3, batch_size),
                "time": np.minimum(event_time, censoring_time),
                "died": event_time <= censoring_time,
                "site": start_index + rng.integers(batch_size // 10, size=batch_size),
                "weight": rng.uniform(0.5, 2, batch_size),
                "patchy": np.where(rng.random(batch_size) < 0.1, np.nan, table["y"]),
                "amount": table["t"] + rng.random(batch_size),
            }
        downcast = {
            k: v.astype("f4") if getattr(v, "dtype", "") == "f8" and k != "time" else v
            for k, v in table.items()
        }
        batch = pa.table(downcast)
        writer = writer or pq.ParquetWriter(
            path, batch.schema, use_dictionary=[f"word{k}" for k in range(10)]
        )
        writer.write_table(batch, row_group_size=250_000)
    assert writer is not None
    writer.close()


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run_command(*arguments: object, memory_limit: int | None = None) -> tuple[float, float, str]:
    """Seconds, peak gigabytes and output of a whole process."""
    # A child inherits its parent's ru_maxrss, so a small wrapper process measures it.
    wrapper_script = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    command_line = [
        sys.executable,
        "-S",
        "-c",
        wrapper_script,
        sys.executable,
        "-m",
        "whobenefits",
        *map(str, arguments),
    ]
    set_memory_limit = (
        None
        if memory_limit is None
        else lambda: resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
    )
    seconds, process = time_call(
        lambda: subprocess.run(
            command_line, capture_output=True, text=True, preexec_fn=set_memory_limit
        )
    )
    if process.returncode:
        raise RuntimeError(process.stderr)
    output, _, peak = process.stdout.rstrip().rpartition("\n")
    return seconds, int(peak) * 1024 / 1e9, output


def build_flags(options: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in options.items():
        if value is not None:
            arguments.append("--rule" if name == "rules" else f"--{name.replace('_', '-')}")
            arguments += (
                []
                if value is True
                else [",".join(value) if isinstance(value, list) else str(value)]
            )
    return arguments


def time_features(
    directory: Path, row_counts: list[int], column_count: int, whole_process: bool, only: str
) -> None:
    path, report_path = directory / "table.parquet", directory / "report.html"
    write_table(path, 2000)
    wb.find(path, **STUDY_OPTIONS).report(report_path)  # warm-up, to exclude import time
    for row_count in row_counts:
        write_table(path, row_count, column_count)
        for name, (function, options) in FEATURES.items():
            if only and name not in only.split(";"):
                continue
            if whole_process:
                seconds, peak, _ = run_command(
                    function, path, *build_flags(STUDY_OPTIONS | options)
                )
                print(f"{row_count:>11,} {name:20} {seconds:6.2f} s {peak:5.2f} GB", flush=True)
                continue
            seconds, result = time_call(
                lambda f=function, o=options: getattr(wb, f)(path, **STUDY_OPTIONS | o)
            )
            print(f"{row_count:>11,} {name:20} {seconds:6.2f} s", flush=True)
            if name == "stability":
                seconds, _ = time_call(lambda result=result: result.report(report_path))
                megabytes = report_path.stat().st_size / 1e6
                print(f"{row_count:>11,} {'report':20} {seconds:6.2f} s {megabytes:5.2f} MB")


def compare_with_econml(row_counts: list[int], timeout: float) -> None:
    """Both fit on the same half. EconML is given the propensity score; `find` estimates it."""
    wb.find(simulate_large_table(2000).table, **STUDY_OPTIONS)
    for row_count in row_counts:
        data = hold_out_second_half(simulate_large_table(row_count, seed=1))
        table = data.table | {"held": data.holdout}
        find_seconds, findings = time_call(
            lambda table=table: wb.find(table, **STUDY_OPTIONS, holdout="held")
        )
        selected_mask = findings.best.rule.mask(table)[data.holdout]
        print(
            f"{row_count:>11,} find {find_seconds:.2f} s, "
            f"effect {compute_true_effect(data, selected_mask):.3f}, "
            f"Jaccard {compute_jaccard(data, selected_mask):.2f}"
        )
        try:
            peer = time_econml(row_count, seed=1, timeout=timeout)
        except subprocess.TimeoutExpired:
            print(
                f"{'':11} EconML stopped at {timeout:.0f} s: "
                f"over {(timeout - 10) / find_seconds:.0f} times, allowing 10 s to start"
            )
        else:
            print(
                f"{'':11} EconML {peer.seconds:.1f} s, effect {peer.true_effect:.3f}, Jaccard "
                f"{peer.jaccard:.2f}: {peer.seconds / find_seconds:.1f} times",
                flush=True,
            )


def time_processes(directory: Path) -> None:
    def measure_min_seconds(*arguments: object) -> float:
        return min(run_command(*arguments)[0] for _ in range(3))

    table_path, output_path, saved_path = (
        directory / "table.parquet",
        directory / "out.parquet",
        directory / "study.wb",
    )
    print(f"--help {measure_min_seconds('--help'):.2f} s, demo {measure_min_seconds('demo'):.2f} s")
    write_table(table_path, 5000, 60, include_design_columns=False)
    for method in ("auto", "cart"):
        flags = build_flags(STUDY_OPTIONS | {"method": method})
        print(f"5,000 by 60, {method}: {measure_min_seconds('find', table_path, *flags):.2f} s")

    write_table(table_path, 100_000)
    for name in ("find", "find, cart", "effect, sahr"):
        function, options = FEATURES[name]
        idle_seconds = run_command(function, table_path, *build_flags(STUDY_OPTIONS | options))[0]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
            contended_seconds = run_command(
                function, table_path, *build_flags(STUDY_OPTIONS | options)
            )[0]
            busy_process.kill()
        print(
            f"{name}, 100,000 rows, beside a busy process: "
            f"{contended_seconds / idle_seconds:.2f} times as long"
        )

    run_command("find", table_path, *build_flags(STUDY_OPTIONS), "--save", saved_path)
    write_table(table_path, 2_000_000, include_design_columns=False)
    csv_path = directory / "table.csv"
    duckdb.sql(f"COPY (FROM '{table_path}') TO '{csv_path}'")
    for source, target in ((table_path, output_path), (csv_path, directory / "out.csv")):
        copy_script = f"import duckdb; duckdb.sql(\"COPY (FROM '{source}') TO '{target}'\")"
        copy_seconds, _ = time_call(
            lambda copy_script=copy_script: subprocess.run(
                [sys.executable, "-c", copy_script], check=True
            )
        )
        rule_seconds = run_command("apply", saved_path, source, "--out", target, "--no-effect")[0]
        model_seconds = run_command("apply", saved_path, source, "--out", target)[0]
        print(
            f"apply, 2 million rows of {source.suffix}: copy {copy_seconds:.1f} s, rule "
            f"{rule_seconds / copy_seconds:.2f} times, "
            f"with effects {model_seconds / copy_seconds:.2f} times"
        )


def time_streaming(directory: Path, row_count: int) -> None:
    path, share = directory / "table.parquet", 0.005
    write_table(path, row_count, share=share, include_design_columns=False)
    seconds, peak, output = run_command(
        "find",
        path,
        *build_flags(STUDY_OPTIONS),
        "--min-share",
        share / 2,
        "--json",
        memory_limit=4 * 10**9,
    )
    best, test_study = (
        json.loads(output)["best"],
        simulate_large_table(BATCH_ROW_COUNT, seed=10**6, share=share),
    )
    selected_mask = wb.Rule.parse(best["rule"]["text"]).mask(test_study.table)
    jaccard_index = compute_mask_jaccard(selected_mask, test_study.subgroup)
    print(
        f"{row_count:,} rows: {seconds:.1f} s, {peak:.2f} GB; {best['rule']['text']}; Jaccard "
        f"{jaccard_index:.2f}"
    )
    print(f"effect {best['effect']}, true {test_study.effect[selected_mask].mean():.3f}")


def compare_sample_sizes(row_counts: list[int]) -> None:
    for share in (0.2, 0.005):
        study = simulate_large_table(2 * BATCH_ROW_COUNT, share=share)
        test_study = simulate_large_table(200_000, seed=1, share=share)
        for sample_size in row_counts:
            findings = wb.find(
                study.table, **STUDY_OPTIONS, min_share=0.0025, sample_rows=sample_size
            )
            selected_mask = findings.best.rule.mask(test_study.table)
            jaccard_index = compute_mask_jaccard(selected_mask, test_study.subgroup)
            error = np.sqrt(np.mean((findings.predict(test_study.table) - test_study.effect) ** 2))
            print(
                f"subgroup of {share:.1%}, sample of {sample_size:>9,}: "
                f"Jaccard {jaccard_index:.2f}, "
                f"root PEHE {error:.3f}, overall se {findings.overall.se:.5f}",
                flush=True,
            )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("which", choices=["features", "econml", "process", "stream", "sample"])
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--command", action="store_true")
    parser.add_argument("--only", default="", help="feature names, separated by semicolons")
    parser.add_argument(
        "--patience", dest="timeout", type=float, default=900, help="EconML timeout in seconds"
    )
    args = parser.parse_args()
    print(f"{os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as directory:
        if args.which == "features":
            row_counts = args.rows or [10**k for k in range(3, 8)]
            time_features(Path(directory), row_counts, args.columns, args.command, args.only)
        elif args.which == "econml":
            compare_with_econml(args.rows or [10**4, 10**5, 10**6], args.timeout)
        elif args.which == "process":
            time_processes(Path(directory))
        elif args.which == "sample":
            compare_sample_sizes(args.rows or [30_000, 125_000, 500_000, 1_400_000])
        else:
            time_streaming(Path(directory), (args.rows or [50_000_000])[0])


if __name__ == "__main__":
    main()
