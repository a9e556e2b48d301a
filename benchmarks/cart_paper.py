"""The experiments of Yang, Li, van Leeuwen and Salehkaleybar (AAAI 2026), by their protocol.

The tree is fitted on the discovery rows. The selected rule is the leaf with the largest unadjusted
difference of means among held-out rows, with no minimum size.

The paper prints simulation 2 with 80% treated where X1 >= 0 and 20% elsewhere. The authors' code
(ylincen/causal-subgroup) swaps the two, which is harder and is what their figure measures. Both
are run.

    python -m benchmarks.cart_paper DATA_DIRECTORY
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import OUTPUT_DIRECTORY
from benchmarks.inputs import load_acic_2016
from whobenefits.datasets import paper_simulation
from whobenefits.io.columns import Table
from whobenefits.io.read import read_table
from whobenefits.search.cart import fit_cart, list_leaf_rules

ACIC_TARGET = 10.3
AS_CODED = "2, as coded"
AUTHORS_JACCARD = {"1": 0.949, "2": 0.801, AS_CODED: 0.801, "3": 0.843}
JACCARD_MARGIN = 0.03
ROW_COUNTS = range(1000, 5001, 500)


def compute_mean_difference(t: np.ndarray, y: np.ndarray, subgroup_mask: np.ndarray) -> float:
    treated, control = y[subgroup_mask & (t == 1)], y[subgroup_mask & (t == 0)]
    return treated.mean() - control.mean() if len(treated) and len(control) else -np.inf


def select_best_leaf(
    covariates: Table, t: np.ndarray, y: np.ndarray, holdout: np.ndarray, seed: int
) -> tuple[np.ndarray, float]:
    """The selected leaf's mask over the held-out rows, and its unadjusted effect."""
    tree = fit_cart(covariates.take(~holdout), t[~holdout], y[~holdout], seed=seed)
    held_out = covariates.take(holdout)
    masks = [rule.mask(held_out) for rule in list_leaf_rules(tree)]
    effects = [compute_mean_difference(t[holdout], y[holdout], mask) for mask in masks]
    return masks[int(np.argmax(effects))], max(effects)


def encode_one_hot(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    encoded = {}
    for name, values in columns.items():
        if values.dtype == object:
            encoded |= {f"{name}_{label}": 1.0 * (values == label) for label in np.unique(values)}
        else:
            encoded[name] = values
    return encoded


def run_acic(data_directory: Path, encode: bool, seed: int) -> bool:
    first_setting = load_acic_2016(data_directory, 1)  # every setting has the same covariates
    columns = {name: first_setting.table[name] for name in first_setting.covariates}
    covariates = read_table(encode_one_hot(columns) if encode else columns)
    results = []
    for setting in range(1, 78):
        case = load_acic_2016(data_directory, setting)
        t, y = case.table["t"], case.table["y"]
        subgroup_mask, reported = select_best_leaf(covariates, t, y, case.holdout, seed)
        row_indices = np.flatnonzero(case.holdout)[subgroup_mask]
        realised_effect = (2 * t - 1) * (y - case.truth["y_counterfactual"])
        results.append(
            (
                realised_effect[row_indices].mean(),
                case.effect[row_indices].mean(),
                reported,
                subgroup_mask.mean(),
            )
        )
    realised_effect, true_effect, reported, share = np.array(results).T
    meets_target = min(realised_effect.mean(), true_effect.mean()) >= ACIC_TARGET
    print(f"ACIC 2016, text columns {'one-hot, as in the paper' if encode else 'not encoded'}")
    print(
        f"  true effect, by y_counterfactual {realised_effect.mean():6.2f}  (authors' code 10.97)"
    )
    print(f"  true effect, by mu1 - mu0        {true_effect.mean():6.2f}  (authors' code 10.9)")
    print(f"  target {ACIC_TARGET}: {'met' if meets_target else 'MISSED'}")
    print(
        f"  raw reported effect {reported.mean():.2f}, bias {(reported - true_effect).mean():+.2f}"
    )
    print(f"  selected: median {np.median(share):.1%} of rows, under 1% in {(share < 0.01).sum()}")
    return meets_target


def run_simulation(name: str, row_count: int, seed: int) -> tuple[float, float]:
    """Compare the selected and true subgroups: absolute effect difference and Jaccard index."""
    data = paper_simulation(int(name[0]), row_count, seed)
    t, y = data.table[data.treatment], data.table[data.outcome]
    if name == AS_CODED:
        x, t = data.table["X1"], 1 - t
        risk = np.select([(x > 1) & (t == 1), (x < -1) & (t == 0)], [0.8, 0.75], 0.2)
        y = np.random.default_rng([seed, 1]).binomial(1, risk)
    covariates = read_table(data.table).select(data.covariates)
    holdout = np.arange(row_count) >= row_count // 2
    subgroup_mask, effect = select_best_leaf(covariates, t, y, holdout, seed)
    truth = data.subgroup[holdout]
    effect_error = abs(effect - compute_mean_difference(t[holdout], y[holdout], truth))
    return effect_error, (subgroup_mask & truth).sum() / (subgroup_mask | truth).sum()


def run_simulations(run_count: int, seed: int) -> bool:
    # By simulation, size, run and measure.
    results = np.array(
        [
            [
                [
                    run_simulation(name, row_count, seed * 10**6 + row_count * 100 + run)
                    for run in range(run_count)
                ]
                for row_count in ROW_COUNTS
            ]
            for name in AUTHORS_JACCARD
        ]
    )
    print(f"Jaccard index with the true subgroup, {run_count} runs at each n")
    print(
        "  simulation "
        + "".join(f"{row_count:7}" for row_count in ROW_COUNTS)
        + "   mean     se  authors"
    )
    meets_target = []
    for (name, authors), jaccard in zip(AUTHORS_JACCARD.items(), results[..., 1], strict=True):
        meets_target.append(jaccard.mean() >= authors - JACCARD_MARGIN)
        figures = [*jaccard.mean(axis=1), jaccard.mean(), jaccard.std() / np.sqrt(jaccard.size)]
        cells = "".join(f"{figure:7.3f}" for figure in figures)
        print(f"  {name:11}{cells}{authors:9.3f}  {'met' if meets_target[-1] else 'MISSED'}")
    plot_by_sample_size(
        results[..., 0], "Gap in estimated effect\n(lower is better)", "cart_figure_2.png"
    )
    plot_by_sample_size(results[..., 1], "Jaccard index\n(higher is better)", "cart_figure_3.png")
    return all(meets_target)


def plot_by_sample_size(values: np.ndarray, label: str, file_name: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.2), layout="constrained")
    panels = figure.subplots(1, len(values), sharey=True)
    for name, panel, runs in zip(AUTHORS_JACCARD, panels, values, strict=True):
        errors = runs.std(axis=1, ddof=1) / np.sqrt(runs.shape[1])
        panel.errorbar(ROW_COUNTS, runs.mean(axis=1), errors, marker="o", capsize=3)
        panel.set(title=f"Simulation {name}", xlabel="Rows", xticks=ROW_COUNTS[::2])
        panel.grid(alpha=0.3)
    panels[0].set(ylabel=label, ylim=(0, 1.15 * values.mean(axis=2).max()))
    figure.suptitle(f"CART against the truth: mean and standard error of {len(runs.T)} runs")
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    figure.savefig(OUTPUT_DIRECTORY / file_name, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    meets_target = [run_acic(options.data, encode, options.seed) for encode in (False, True)]
    meets_target.append(run_simulations(options.runs, options.seed))
    raise SystemExit(0 if all(meets_target) else 1)


if __name__ == "__main__":
    main()
