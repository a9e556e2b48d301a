"""Strongly confounded ACIC 2017: the true effect of the chosen rule, compared with EconML's.

About half of the rows lack overlap. The true effect is averaged over all held-out rows of a rule,
with or without overlap. EconML needs WHOBENEFITS_PEER_PYTHON (see benchmarks/requirements.txt).
"""

from itertools import product
from pathlib import Path

import numpy as np

import whobenefits as wb
from benchmarks.inputs import load_acic_2017
from benchmarks.peers.cases import Case
from benchmarks.peers.results import get_peer_result
from benchmarks.peers.scoring import compute_true_effect, select_best_leaf
from benchmarks.runner import build_parser, map_cases

STRONGLY_CONFOUNDED_SETTINGS = (18, 20, 22, 24)
METHODS = ("auto", "cart", "EconML")


def measure_true_effects(data_directory: Path, setting: int, replicate: int) -> list[float]:
    data = load_acic_2017(data_directory, setting, replicate)
    table = data.table | {"held": data.holdout}
    rules = [
        wb.find(table, "t", "y", "all", holdout="held", method=method, n_jobs=1).best.rule
        for method in METHODS[:2]
    ]
    peer = get_peer_result("econml", Case(f"acic2017-{setting}-{replicate}", data))
    masks = [*(rule.mask(table)[data.holdout] for rule in rules), select_best_leaf(peer)]
    return [compute_true_effect(data, mask) for mask in masks]


def main() -> None:
    args = build_parser(__doc__, requires_data=True).parse_args()
    cases = list(product([Path(args.data_directory)], STRONGLY_CONFOUNDED_SETTINGS, (1, 2)))
    effects = np.array(map_cases(measure_true_effects, cases, args.jobs))
    for method, values in zip(METHODS, effects.T, strict=True):
        print(f"{method:7} mean {values.mean():.2f} | by run {values.round(2).tolist()}")


if __name__ == "__main__":
    main()
