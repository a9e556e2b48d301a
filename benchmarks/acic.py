"""ACIC 2016, 77 settings, on the CART paper's split: the true effect of each method's subgroup.

Peers are fitted on a cache miss (see benchmarks/peers). "relaxed" is min_per_arm=0.
"""

from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.peers.cases import load_acic_case
from benchmarks.peers.results import TREE_PEERS, get_peer_result
from benchmarks.peers.scoring import compute_true_effect, select_best_leaf
from benchmarks.runner import build_parser, map_cases, run_searches

SIZE_CONSTRAINTS = {
    "10%": {"min_share": 0.1},
    "5%": {},
    "1% relaxed": {"min_share": 0.01, "min_per_arm": 0},
    "none relaxed": {"min_share": 0, "min_per_arm": 0},
}
LIBRARY_METHODS = ("auto", "cart")


def evaluate_setting(
    data_directory: Path, setting: int
) -> dict[tuple[str, str], tuple[float, ...]]:
    """By constraint and method: true effect, share and any reported estimate and interval."""
    case = load_acic_case(data_directory, setting)
    data = case.data
    table = data.table | {"held": data.holdout}
    searches = {
        f"{f}|{m}": constraints | {"method": m}
        for f, constraints in SIZE_CONSTRAINTS.items()
        for m in LIBRARY_METHODS
    }
    options = {"treatment": "t", "outcome": "y", "covariates": "all", "holdout": "held"}
    results = {}
    for name, result in run_searches(table, options, searches).items():
        selected_mask, effect = result.best.rule.mask(table)[data.holdout], result.best.effect
        reported = (effect.value, effect.low, effect.high) if effect else (np.nan,) * 3
        constraint_name, method = name.split("|")
        results[constraint_name, method] = (
            compute_true_effect(data, selected_mask),
            selected_mask.mean(),
            *reported,
        )
    for peer in TREE_PEERS:
        for constraint_name, constraints in SIZE_CONSTRAINTS.items():
            selected_mask = select_best_leaf(
                get_peer_result(peer, case), constraints.get("min_share", 0.05)
            )
            results[constraint_name, peer] = (
                compute_true_effect(data, selected_mask),
                selected_mask.mean(),
            )
    return results


def adjust_p_values_holm(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def main() -> None:
    args = build_parser(__doc__, requires_data=True).parse_args()
    runs = map_cases(
        evaluate_setting,
        [(Path(args.data_directory), setting) for setting in range(1, 78)],
        args.jobs,
    )
    methods = (*LIBRARY_METHODS, *TREE_PEERS)
    for constraint_name in SIZE_CONSTRAINTS:
        columns = {
            method: np.array([scores[constraint_name, method] for scores in runs]).T
            for method in methods
        }
        effects = np.array([columns[method][0] for method in methods])
        best_rate = (effects >= effects.max(axis=0) - 1e-9).mean(axis=1)
        # The paper's test is the rank-sum one; the settings are paired, so both are given.
        tests = {"rank-sum": stats.ranksums, "signed-rank": stats.wilcoxon}
        p_values = {
            name: adjust_p_values_holm(
                np.array([test(effects[0], e, alternative="greater").pvalue for e in effects[1:]])
            )
            for name, test in tests.items()
        }
        print(f"Minimum subgroup share: {constraint_name}")
        for k, method in enumerate(methods):
            truth, share, *reported = columns[method]
            line = (
                f"  {method:9} true effect {truth.mean():5.2f} | first {best_rate[k]:4.0%} | "
                f"median size {np.median(share):5.1%}, under 1% in {(share < 0.01).sum():2}"
            )
            line += "".join(f" | {name} p {p[k - 1]:.2g}" for name, p in p_values.items() if k)
            if reported:
                value, low, high = reported
                line += (
                    f" | estimated {np.isfinite(value).sum()}, covered "
                    f"{((low <= truth) & (truth <= high)).sum()}, bias "
                    f"{np.nanmean(value - truth):+.2f}, "
                    f"mean absolute error {np.nanmean(np.abs(value - truth)):.2f}"
                )
            print(line)


if __name__ == "__main__":
    main()
