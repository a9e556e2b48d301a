"""Time CART growing and pruning against R's rpart, on the same rows and folds.

Requires Rscript on PATH. Times exclude reading the data. rpart runs twice: with its defaults, as in
the paper, and without the competing and surrogate splits that it records but does not need here.

    python -m benchmarks.cart_speed --rows 1000000
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.inputs import simulate_large_table
from whobenefits.io.read import read_table
from whobenefits.parallel import use_jobs
from whobenefits.search.cart import fit_cart

TARGET_SPEEDUP = 15  # times faster than rpart's defaults, at a million rows

RPART_SCRIPT = """
library(rpart)
arguments <- commandArgs(trailingOnly = TRUE)
names <- strsplit(arguments[2], ",")[[1]]
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
d <- as.data.frame(matrix(values, ncol = length(names), dimnames = list(NULL, names)))
fold <- d$fold
d$fold <- NULL
extras <- if (arguments[3] == "lean") list(maxcompete = 0, maxsurrogate = 0) else list()
seconds <- system.time({
  fit <- rpart(y ~ ., d, method = "anova", control = c(list(xval = fold), extras))
  best <- fit$cptable[which.min(fit$cptable[, "xerror"]), ]
  prune(fit, cp = best["CP"])
})[["elapsed"]]
cat(seconds, best[c("nsplit", "rel error", "xerror")])
"""


def time_rpart(rscript: str, columns: dict[str, np.ndarray], mode: str) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        script, data = Path(directory, "rpart.R"), Path(directory, "data.bin")
        script.write_text(RPART_SCRIPT)
        np.array(list(columns.values()), dtype=float).tofile(data)
        command = [rscript, str(script), str(data), ",".join(columns), mode]
        return [float(token) for token in subprocess.check_output(command, text=True).split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="not used: the table is generated")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    rscript = shutil.which("Rscript")
    if rscript is None:
        parser.error("Rscript is not on PATH. Install R and its rpart package.")

    data = simulate_large_table(options.rows, options.columns)
    covariates = read_table({name: data.table[name] for name in data.covariates})
    folds = np.arange(options.rows) % 10
    with use_jobs(options.jobs):
        start = time.perf_counter()
        tree = fit_cart(covariates, data.table["t"], data.table["y"], folds=folds)
        library_seconds = time.perf_counter() - start
    best = tree.cp_table[tree.chosen]
    results = {"whobenefits": [library_seconds, best.splits, best.error, best.cv_error]}
    for mode in ("defaults", "lean"):
        results[f"rpart, {mode}"] = time_rpart(rscript, {**data.table, "fold": folds + 1}, mode)

    print(f"{options.rows:,} rows by {options.columns} columns, {options.jobs} jobs")
    print(f"{'':16} seconds   ratio  splits   error  cv error")
    for name, (seconds, splits, error, cv_error) in results.items():
        print(f"{name:16}{seconds:8.2f}{seconds / library_seconds:8.1f}{splits:8.0f}", end="")
        print(f"{error:8.4f}{cv_error:10.4f}")
    if options.rows >= 1_000_000:
        meets_target = results["rpart, defaults"][0] >= TARGET_SPEEDUP * library_seconds
        print(f"Target of {TARGET_SPEEDUP} times: {'met' if meets_target else 'MISSED'}")
        raise SystemExit(0 if meets_target else 1)


if __name__ == "__main__":
    main()
