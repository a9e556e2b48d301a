"""Print the peers' scores, fitting a model on each cache miss.

Trees are grown for each minimum share. "skipping" grows one tree and skips its smaller leaves.
"""

import argparse
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.peers import cases
from benchmarks.peers.cases import Case
from benchmarks.peers.results import T_LEARNERS, TREE_PEERS, get_holdout_scores, get_peer_result
from benchmarks.peers.scoring import (
    compute_jaccard,
    compute_root_pehe,
    compute_true_effect,
    is_confirmed,
    select_best_leaf,
)

MIN_SHARES = (0.01, 0.05, 0.10)
Scorer = Callable[[str, Case, bool], dict[str, float]]


def score_cate_error(peer: str, case: Case, compute: bool) -> dict[str, float]:
    result = get_peer_result(peer, case, compute)
    return {"root PEHE": compute_root_pehe(case.data, result.effect), "CPU s": result.cpu_seconds}


def score_subgroup_effect(peer: str, case: Case, compute: bool) -> dict[str, float]:
    result = get_peer_result(peer, case, compute)
    return {
        f"{min_share:.0%}{'' if regrown else ' skipping'}": compute_true_effect(
            case.data, select_best_leaf(result, min_share, regrown)
        )
        for regrown, min_share in product((True, False), MIN_SHARES)
    }


def score_recovery(peer: str, case: Case, compute: bool) -> dict[str, float]:
    result = get_peer_result(peer, case, compute)
    return {
        "Jaccard": compute_jaccard(case.data, select_best_leaf(result)),
        "skipping": compute_jaccard(case.data, select_best_leaf(result, regrown=False)),
    }


def score_power(peer: str, case: Case, compute: bool) -> dict[str, float]:
    result, scores = get_peer_result(peer, case, compute), get_holdout_scores(case, compute)
    return {
        "confirmed": is_confirmed(scores, select_best_leaf(result)),
        "skipping": is_confirmed(scores, select_best_leaf(result, regrown=False)),
    }


def print_scores(
    title: str, peers: Iterable[str], group: list[Case], score: Scorer, compute: bool
) -> None:
    print(title, flush=True)
    for peer in peers:
        case_scores = []
        for case in group:
            with suppress(*([] if compute else [FileNotFoundError])):
                case_scores.append(score(peer, case, compute))
        names = case_scores[0] if case_scores else ()
        means = [
            f"{name} {np.mean([scores[name] for scores in case_scores]):.3f}" for name in names
        ]
        print(
            f"  {peer:9}{len(case_scores):4} of {len(group)} cases", *means, sep=" | ", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("data_directory", type=Path, help="directory of the public data sets")
    parser.add_argument("--cached", action="store_true", help="score only cached results")
    arguments = parser.parse_args()
    data_directory, compute = arguments.data_directory, not arguments.cached

    acic = [cases.load_acic_case(data_directory, setting) for setting in range(1, 78)]
    print_scores(
        "ACIC, true effect of the best leaf", TREE_PEERS, acic, score_subgroup_effect, compute
    )
    print_scores("ACIC, per-row error", TREE_PEERS + T_LEARNERS, acic, score_cate_error, compute)
    ihdp = [cases.load_ihdp_case(data_directory, replication) for replication in range(1, 101)]
    print_scores("IHDP, per-row error", ("econml", *T_LEARNERS), ihdp, score_cate_error, compute)
    for number in (1, 2, 3):
        runs = product(range(1000, 5001, 1000), range(10))
        group = [cases.simulate_paper_case(number, row_count, seed) for row_count, seed in runs]
        print_scores(
            f"Simulation {number}, minimum share 5%", TREE_PEERS, group, score_recovery, compute
        )
    for row_count, strength in [(500, 0), *product((500, 2000), (1, 2))]:
        runs = product((1, 2, 3, 4), range(50))
        group = [
            cases.simulate_small_trial_case(scenario, strength, row_count, seed)
            for scenario, seed in runs
        ]
        peers = TREE_PEERS if strength else ("grf",)
        print_scores(
            f"Small trial, {row_count} rows, strength {strength}",
            peers,
            group,
            score_power,
            compute,
        )


if __name__ == "__main__":
    main()
