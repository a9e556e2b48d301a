"""CATE error (root PEHE) and ATT interval coverage on IHDP and ACIC 2016.

Every model is fitted on the training rows and scored on the others.
"""

import time
from pathlib import Path

import numpy as np

import whobenefits as wb
from benchmarks.inputs import select_rows
from benchmarks.peers.cases import load_acic_case, load_ihdp_case
from benchmarks.peers.results import T_LEARNERS, TREE_PEERS, get_peer_result
from benchmarks.peers.scoring import compute_root_pehe
from benchmarks.runner import build_parser, map_cases

DATASETS = {
    "IHDP": (load_ihdp_case, 100, ("econml", *T_LEARNERS)),
    "ACIC": (load_acic_case, 77, (*TREE_PEERS, *T_LEARNERS)),
}


def evaluate_case(data_directory: Path, name: str, number: int) -> dict[str, float]:
    load_case, _, peers = DATASETS[name]
    case = load_case(data_directory, number)
    data = case.data
    train, test = select_rows(data.table, ~data.holdout), select_rows(data.table, data.holdout)
    start = time.process_time()
    fit = wb.effect(train, "t", "y", "all", n_jobs=1)
    seconds = time.process_time() - start
    x = {column: train[column] for column in data.covariates}
    att = data.effect[~data.holdout][train["t"] == 1].mean()
    return {
        "auto": compute_root_pehe(data, fit.predict(test)),
        "sahr": compute_root_pehe(data, wb.SAHR().fit(x, train["t"], train["y"]).predict(test)),
        **{peer: compute_root_pehe(data, get_peer_result(peer, case).effect) for peer in peers},
        "ATT given": fit.att is not None,
        "ATT covered": fit.att is not None and fit.att.low <= att <= fit.att.high,
        "auto's CPU seconds": seconds,
    }


def main() -> None:
    args = build_parser(__doc__, requires_data=True).parse_args()
    for name, (_, case_count, _) in DATASETS.items():
        runs = map_cases(
            evaluate_case,
            [(Path(args.data_directory), name, k + 1) for k in range(case_count)],
            args.jobs,
        )
        means = (f"{key} {np.mean([scores[key] for scores in runs]):.3f}" for key in runs[0])
        print(f"{name}, root PEHE:", " | ".join(means), flush=True)


if __name__ == "__main__":
    main()
