"""Time EconML on a large table: `python -m benchmarks.peers.timing ROWS`. Never cached."""

import argparse
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.inputs import simulate_large_table
from benchmarks.peers.cases import hold_out_second_half
from benchmarks.peers.results import (
    WORKER_DIRECTORY,
    encode_discovery_matrix,
    format_job,
    get_peer_interpreter,
    parse_worker_output,
)
from benchmarks.peers.scoring import compute_jaccard, compute_true_effect, select_best_leaf

MIN_SHARE = 0.05


@dataclass(frozen=True)
class Timing:
    """Wall-clock seconds, and the quality of the best leaf of at least 5% among held-out rows."""

    seconds: float
    true_effect: float
    jaccard: float


def time_econml(
    row_count: int,
    column_count: int = 20,
    text: bool = False,
    seed: int = 0,
    share: float = 0.2,
    confounded: bool = False,
    core_count: int = 2,
    timeout: float | None = None,
) -> Timing:
    """Fit the forest and its interpreter on the first half of a simulated table, in a new process.

    Imports, encoding and held-out predictions are not timed. Raises
    `subprocess.TimeoutExpired` once the whole process has taken `timeout` seconds.
    """
    data = hold_out_second_half(
        simulate_large_table(row_count, column_count, text, seed, share, confounded)
    )
    matrix = encode_discovery_matrix(data)
    threads = {"OMP_NUM_THREADS": str(core_count), "OPENBLAS_NUM_THREADS": str(core_count)}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "matrix"
        matrix.tofile(path)
        job = format_job(
            "econml", path, matrix, None if confounded else 0.5, min_shares=(MIN_SHARE,)
        )
        process = subprocess.run(
            [get_peer_interpreter(), str(WORKER_DIRECTORY / "python_peers.py"), str(core_count)],
            input=job,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | threads,
            timeout=timeout,
            check=True,
        )
        output = np.fromfile(path).reshape(row_count, -1)
    cpu_seconds, wall_seconds = map(float, process.stdout.split())
    selected_mask = select_best_leaf(
        parse_worker_output(output, data.holdout, cpu_seconds, (MIN_SHARE,)), MIN_SHARE
    )
    return Timing(
        wall_seconds, compute_true_effect(data, selected_mask), compute_jaccard(data, selected_mask)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.timing", description=__doc__)
    parser.add_argument("row_count", type=int)
    parser.add_argument("--columns", dest="column_count", type=int, default=20)
    parser.add_argument("--text", action="store_true")
    parser.add_argument("--confounded", action="store_true")
    parser.add_argument("--cores", dest="core_count", type=int, default=2)
    parser.add_argument("--timeout", type=float)
    print(time_econml(**vars(parser.parse_args())))
