"""Time and memory of `find` on inputs within the size limits, and of rejecting those beyond.

    python -m benchmarks.limits

Each case is a CSV file analysed by a fresh process with one job. Those beyond a limit get 2 GB of
address space; the others are not capped, since DuckDB reserves far more of it than it uses.
The figures are that whole process's CPU time and peak resident memory. Linux only.
"""

import csv
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.inputs import Table, simulate_large_table
from whobenefits.io.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS, MAX_LEVELS

MEMORY_LIMIT_BYTES = 2 * 2**30

_ANALYSIS_SCRIPT = """
import sys, whobenefits as wb
try:
    if sys.argv[2:]:
        rule = " and ".join(f"x0 > {-k}" for k in range(int(sys.argv[2])))
        wb.evaluate(sys.argv[1], rule, "t", "y", "all", n_jobs=1)
    print("found", wb.find(sys.argv[1], "t", "y", "all", n_jobs=1).best.rule)
except wb.InputError as error:
    print("refused:", error)
"""


def make_numeric_table(column_count: int, row_count: int = 5_000) -> Table:
    return simulate_large_table(row_count, column_count).table


def make_table_with_levels(level_count: int, row_count: int = 100_000) -> Table:
    shops = np.random.default_rng(1).permutation(row_count) % level_count
    return make_numeric_table(5, row_count) | {"shop": np.char.add("s", shops.astype(str))}


def make_table_with_identifier(row_count: int) -> Table:
    return make_numeric_table(5, row_count) | {
        "id": np.char.add("u", np.arange(row_count).astype(str))
    }


def make_table_with_long_cell(character_count: int) -> Table:
    return make_numeric_table(5) | {
        "note": np.array(["a"] * 4_999 + ["b" * character_count], dtype=object)
    }


# Each case's table, and whether it is within the limits.
CASES: dict[str, tuple[Callable[[], Table], bool]] = {
    "5,000 rows, 500 columns": (partial(make_numeric_table, 500), True),
    "5,000 rows, 2,000 columns": (partial(make_numeric_table, 2_000), True),
    "100,000 rows, 10 levels": (partial(make_table_with_levels, 10), True),
    "100,000 rows, 10,000 levels": (partial(make_table_with_levels, 10_000), True),
    "200,000 identifiers": (partial(make_table_with_identifier, 200_000), True),
    "longest cell": (partial(make_table_with_long_cell, MAX_CELL_CHARACTERS), True),
    "too many columns": (partial(make_numeric_table, MAX_COLUMNS, 200), False),
    "too many levels": (partial(make_table_with_levels, MAX_LEVELS + 1, 3 * MAX_LEVELS), False),
    "too long a cell": (partial(make_table_with_long_cell, MAX_CELL_CHARACTERS + 1), False),
    "too long a line": (partial(make_table_with_long_cell, 50_000_000), False),
    "too long a rule": (partial(make_numeric_table, 5), False),
}


def write_csv(table: Table, path: Path) -> None:
    columns = [(c.round(3) if c.dtype.kind == "f" else c).tolist() for c in table.values()]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(table), *zip(*columns, strict=True)])


def measure_analysis(limit_memory: bool, *arguments: str) -> tuple[float, float, str]:
    """CPU seconds, peak megabytes, and the first line of output."""
    set_memory_limit = partial(
        resource.setrlimit, resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES)
    )
    # VmHWM is the child's own peak; the peak from wait4 includes the parent's at the fork.
    print_peak_memory = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    start_times = os.times()
    process = subprocess.run(
        [sys.executable, "-c", _ANALYSIS_SCRIPT + print_peak_memory, *arguments],
        capture_output=True,
        text=True,
        preexec_fn=set_memory_limit if limit_memory else None,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        check=False,
    )
    seconds = sum(os.times()[2:4]) - sum(start_times[2:4])
    if process.returncode:
        return seconds, float("nan"), f"crashed: {process.stderr.strip()[-80:]}"
    *output, kilobytes = process.stdout.splitlines()
    return seconds, int(kilobytes) / 1024, output[0]


def main() -> int:
    print("| Case | CPU seconds | Peak MB | Result |\n|---|---|---|---|")
    failure_count = 0
    with TemporaryDirectory() as directory:
        path = Path(directory) / "study.csv"
        for name, (make_table, is_within_limits) in CASES.items():
            write_csv(make_table(), path)
            conditions = ["1000000"] if "rule" in name else []
            seconds, megabytes, output = measure_analysis(
                not is_within_limits, str(path), *conditions
            )
            failure_count += not output.startswith("found" if is_within_limits else "refused")
            output = output.replace(str(path), path.name)[:100]
            print(f"| {name} | {seconds:.1f} | {megabytes:.0f} | {output} |", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
