"""A peer's result on a case: read from the cache, or computed by a worker process."""

import atexit
import hashlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import OUTPUT_DIRECTORY
from benchmarks.inputs import Benchmark
from benchmarks.peers.cases import Case

TREE_PEERS = ("econml", "grf", "causalml")
T_LEARNERS = ("ridge", "boosting")
# Each tree is grown once with its library's own leaf size, then once for each minimum share.
TREE_MIN_SHARES = (0.0, 0.01, 0.05, 0.10)
CACHE_DIRECTORY = OUTPUT_DIRECTORY / "peers"
WORKER_DIRECTORY = Path(__file__).resolve().parent


@dataclass(frozen=True, eq=False)
class Tree:
    """`leaf` has an entry for each held-out row and indexes the two discovery-side arrays."""

    leaf: np.ndarray
    size: np.ndarray
    effect: np.ndarray


@dataclass(frozen=True, eq=False)
class PeerResult:
    """`effect` has an entry for each held-out row. `trees` is keyed by `TREE_MIN_SHARES`.

    `cpu_seconds` covers the effect model and its first tree. T-learners have no trees.
    """

    effect: np.ndarray
    trees: dict[float, Tree]
    cpu_seconds: float


def get_peer_result(peer: str, case: Case, compute: bool = True) -> PeerResult:
    """Fit a peer on the discovery rows. With `compute=False` a cache miss is FileNotFoundError."""
    if peer not in TREE_PEERS + T_LEARNERS:
        raise ValueError(f"peer must be one of {TREE_PEERS + T_LEARNERS}, not {peer!r}.")
    output, seconds = _load_or_compute(peer, case, encode_discovery_matrix(case.data), compute)
    return parse_worker_output(output, case.data.holdout, seconds)


def parse_worker_output(
    output: np.ndarray,
    holdout: np.ndarray,
    seconds: float,
    min_shares: tuple[float, ...] = TREE_MIN_SHARES,
) -> PeerResult:
    """The columns of `output` are the effect, then the leaf and leaf effect of each tree."""
    trees = {
        min_share: _build_tree(leaf, effect, holdout)
        for min_share, leaf, effect in zip(min_shares, output.T[1::2], output.T[2::2], strict=False)
    }
    return PeerResult(output[holdout, 0], trees, seconds)


def get_holdout_scores(case: Case, compute: bool = True) -> np.ndarray:
    """AIPW scores of the held-out rows, from a grf causal forest fitted on those rows alone."""
    matrix = encode_matrix(case.data)[case.data.holdout]
    return _load_or_compute("grf_scores", case, matrix, compute)[0][:, 0]


def encode_matrix(data: Benchmark) -> np.ndarray:
    """Treatment, outcome, then the covariates with text one-hot encoded."""
    columns = [data.table[data.treatment], data.table[data.outcome]]
    for name in data.covariates:
        values = data.table[name]
        if values.dtype == object:
            levels = sorted(set(values))
            columns += [values == level for level in (levels[1:] if len(levels) == 2 else levels)]
        else:
            columns.append(values)
    return np.column_stack(columns).astype(float)


def encode_discovery_matrix(data: Benchmark) -> np.ndarray:
    """Peers never get a held-out row's treatment or outcome."""
    matrix = encode_matrix(data)
    matrix[data.holdout, :2] = np.nan
    return matrix


def format_job(
    peer: str,
    path: Path,
    matrix: np.ndarray,
    propensity: float | None,
    min_shares: tuple[float, ...] = TREE_MIN_SHARES,
) -> str:
    """A job names a file of doubles, row by row, which the worker overwrites with its output.

    The worker then replies with one line: the fit's CPU seconds and, from Python, wall seconds.
    """
    return (
        "\t".join(map(str, (peer, path, matrix.shape[1], propensity or "NaN", *min_shares))) + "\n"
    )


def get_peer_interpreter() -> str:
    return os.environ.get("WHOBENEFITS_PEER_PYTHON", sys.executable)


def _build_tree(node: np.ndarray, effect: np.ndarray, holdout: np.ndarray) -> Tree:
    _, first_indices, leaf = np.unique(node, return_index=True, return_inverse=True)
    return Tree(
        leaf[holdout],
        np.bincount(leaf[~holdout], minlength=len(first_indices)),
        effect[first_indices],
    )


def _load_or_compute(
    peer: str, case: Case, matrix: np.ndarray, compute: bool
) -> tuple[np.ndarray, float]:
    # The file name includes a hash of the data, so a changed generator invalidates the cache.
    digest = hashlib.sha256(matrix.astype(np.float32).tobytes()).hexdigest()[:12]
    path = CACHE_DIRECTORY / peer / f"{case.name}-{digest}.npz"
    if compute and not path.exists():
        output, seconds = _submit_job(peer, matrix, case.propensity)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}.partial")
        with temporary_path.open("wb") as file:
            np.savez_compressed(file, answer=output, seconds=seconds)
        temporary_path.replace(path)
    with np.load(path) as saved:
        return saved["answer"], float(saved["seconds"])


def _submit_job(
    peer: str, matrix: np.ndarray, propensity: float | None
) -> tuple[np.ndarray, float]:
    worker = _get_worker(uses_r=peer.startswith("grf"))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "matrix"
        matrix.tofile(path)
        print(format_job(peer, path, matrix, propensity), end="", file=worker.stdin, flush=True)
        assert worker.stdout is not None
        reply = worker.stdout.readline()
        if not reply:
            _get_worker.cache_clear()
            raise RuntimeError(f"The {peer} worker exited. Check benchmarks/requirements.txt.")
        return np.fromfile(path).reshape(len(matrix), -1), float(reply.split()[0])


@cache
def _get_worker(uses_r: bool) -> subprocess.Popen[str]:
    """Workers stay alive between cases, because loading the libraries costs more than most fits."""
    command = (
        ["Rscript", WORKER_DIRECTORY / "grf.R"]
        if uses_r
        else [get_peer_interpreter(), WORKER_DIRECTORY / "python_peers.py"]
    )
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    worker = subprocess.Popen(
        [str(part) for part in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | one_thread,
    )
    atexit.register(worker.communicate)
    return worker
