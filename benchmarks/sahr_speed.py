"""SAHR's time and peak memory by row count, compared with the same three steps in scikit-learn.

    python -m benchmarks.sahr_speed [--rows 100000 1000000] [--pipeline-up-to 1000000]

Each fit runs in its own process with one thread. Peak memory is the process's, including the table.
SAHR's time includes reading the table and all tuning; the pipeline tunes nothing.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.inputs import simulate_large_table
from whobenefits.learners.sahr.estimator import SAHR
from whobenefits.parallel import use_jobs

COLUMN_COUNT = 20
PIPELINE_COMPONENTS = 3


def predict_with_sahr(table: dict[str, np.ndarray], t: np.ndarray, y: np.ndarray) -> np.ndarray:
    return SAHR().fit(table, t, y).predict(table)


def predict_with_pipeline(table: dict[str, np.ndarray], t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Nyström features, a mixture and a ridge per component, with scikit-learn's defaults."""
    kernel = make_pipeline(StandardScaler(), Nystroem(n_components=100, random_state=0))
    features = kernel.fit_transform(np.column_stack(list(table.values())))
    labels = GaussianMixture(PIPELINE_COMPONENTS, random_state=0).fit_predict(features)
    effects = np.empty(len(y))
    for component_mask in labels == np.unique(labels)[:, None]:
        component_features, treated = features[component_mask], t[component_mask, None]
        ridge = Ridge().fit(
            np.hstack([component_features, treated, treated * component_features]),
            y[component_mask],
        )
        effects[component_mask] = (
            ridge.coef_[component_features.shape[1]]
            + component_features @ ridge.coef_[component_features.shape[1] + 1 :]
        )
    return effects


METHODS = {"SAHR": predict_with_sahr, "scikit-learn": predict_with_pipeline}


def measure_method(method: str, row_count: int) -> tuple[float, float, float, float]:
    """Seconds, CPU seconds, peak megabytes, and the root mean square error of the effects."""
    data = simulate_large_table(row_count, COLUMN_COUNT)
    table = dict(data.table)
    t, y = table.pop("t"), table.pop("y")
    with use_jobs(1):
        wall, cpu = time.perf_counter(), time.process_time()
        effects = METHODS[method](table, t, y)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    return wall, cpu, peak, float(np.sqrt(np.mean((effects - data.effect) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", nargs="?", help="not needed: the data are generated")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--pipeline-up-to", type=int, default=1_000_000, help="rows")
    options = parser.parse_args()
    print("| Rows | Method | Fit and predict, s | CPU, s | Peak, MB | Root PEHE |")
    print("|---|---|---|---|---|---|")
    for row_count in options.rows:
        for method in METHODS if row_count <= options.pipeline_up_to else ["SAHR"]:
            with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
                wall, cpu, peak, error = process.submit(measure_method, method, row_count).result()
            print(
                f"| {row_count:,} | {method} | {wall:.1f} | {cpu:.1f} | {peak:,.0f} | {error:.3f} |"
            )


if __name__ == "__main__":
    main()
