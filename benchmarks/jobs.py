"""SAHR on Jobs: the error of its plug-in ATT over ten splits, and balance after weighting.

    python -m benchmarks.jobs DATA_DIRECTORY [--references linear bayes]

Writes the paper's two figures to benchmarks/out/.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import OUTPUT_DIRECTORY
from benchmarks.inputs import Benchmark, load_jobs, select_rows
from whobenefits.analyses.balance import measure_balance
from whobenefits.io.read import read_table
from whobenefits.learners.entropy import compute_balancing_weights
from whobenefits.learners.sahr.estimator import SAHR
from whobenefits.learners.sahr.settings import Reference
from whobenefits.records.balance import Balance

SPLIT_COUNT = 10
COLOURS = {"Control": "#0072B2", "Treated": "#D55E00"}


def compute_experimental_att(data: Benchmark, row_mask: np.ndarray | bool = True) -> float:
    t, y, randomised = data.table["t"], data.table["y"], data.truth["experiment"] & row_mask
    return float(y[randomised & (t == 1)].mean() - y[randomised & (t == 0)].mean())


def compute_policy_risk(data: Benchmark, effects: np.ndarray, row_mask: np.ndarray) -> float:
    """One minus the employment rate from training those with a predicted effect above zero.

    As in Shalit, Johansson and Sontag (2017), on the randomised rows only.
    """
    randomised = data.truth["experiment"] & row_mask
    t, y, policy = data.table["t"][randomised], data.table["y"][randomised], effects[randomised] > 0
    value = 0.0
    for arm in np.unique(policy):
        is_recommended = policy == arm
        is_concordant = is_recommended & (t == arm)
        # If no row received the recommended arm, use the mean of that whole arm.
        value += (
            is_recommended.mean() * y[is_concordant if is_concordant.any() else t == arm].mean()
        )
    return 1 - value


def score_effects(data: Benchmark, effects: np.ndarray) -> list[float]:
    """ATT error against the experiment and the split, and policy risk; in and out of sample."""
    partitions = (~data.holdout, data.holdout)
    estimates = [effects[row_mask & (data.table["t"] == 1)].mean() for row_mask in partitions]
    return [
        *(abs(att - compute_experimental_att(data)) for att in estimates),
        *(
            abs(att - compute_experimental_att(data, r))
            for att, r in zip(estimates, partitions, strict=True)
        ),
        *(compute_policy_risk(data, effects, row_mask) for row_mask in partitions),
    ]


def predict_sahr_effects(data: Benchmark, reference: Reference) -> np.ndarray:
    training = select_rows(data.table, ~data.holdout)
    t, y = training.pop("t"), training.pop("y")
    return SAHR(reference=reference).fit(training, t, y).predict(data.table)


def predict_unadjusted_effects(data: Benchmark) -> np.ndarray:
    t, y = data.table["t"][~data.holdout], data.table["y"][~data.holdout]
    return np.full(len(data.holdout), y[t == 1].mean() - y[t == 0].mean())


def print_errors(data_directory: str, references: list[Reference]) -> None:
    methods: dict[str, Callable[[Benchmark], np.ndarray]] = {
        **{
            f"SAHR, {name} reference": partial(predict_sahr_effects, reference=name)
            for name in references
        },
        "The experiment's ATT (treat all)": lambda d: np.full(
            len(d.holdout), compute_experimental_att(d)
        ),
        "Zero (treat none)": lambda d: np.zeros(len(d.holdout)),
        "Difference of means": predict_unadjusted_effects,
    }
    splits = [load_jobs(data_directory, split) for split in range(SPLIT_COUNT)]
    print(f"The experiment's ATT is {compute_experimental_att(splits[0]):.4f}.")
    print(f"Means of {SPLIT_COUNT} splits, with standard errors.\n")
    measures = ["Error, experiment's ATT", "Error, split's own ATT", "Policy risk"]
    print_header(
        ["Method", *(f"{name}: {partition}" for name in measures for partition in ("in", "out"))]
    )
    for name, method in methods.items():
        scores = np.array([score_effects(data, method(data)) for data in splits])
        print_row(
            [name, *(f"{s.mean():.4f} ± {s.std(ddof=1) / SPLIT_COUNT**0.5:.3f}" for s in scores.T)]
        )


def compute_att_weights(data: Benchmark, row_mask: np.ndarray) -> tuple[np.ndarray, Balance]:
    covariates = read_table(select_rows(data.table, row_mask), columns=data.covariates)
    treated = data.table["t"][row_mask] == 1
    weights = compute_balancing_weights(covariates, treated, "att")
    return weights, measure_balance(covariates, treated, weights, estimand="att")


def print_balance(balance: Balance) -> None:
    print("\nAll rows and the 17 features, entropy-balanced for the ATT.\n")
    print_header(["", "Before", "After"])
    stages = (balance.before, balance.after)
    print_row(["Largest standardised difference", *(f"{s.largest_difference:.3f}" for s in stages)])
    imbalanced_counts = (len(balance.imbalanced(stage=stage)) for stage in ("before", "after"))
    print_row(["Covariates over 0.1", *map(str, imbalanced_counts)])
    print_row(["KS rejections at 1%", *(f"{s.ks_rejected_share:.0%}" for s in stages)])
    print_row(["Effective controls", *(f"{s.effective_control:,.0f}" for s in stages)])


def print_header(cells: list[str]) -> None:
    print_row(cells)
    print_row(["---"] * len(cells))


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |")


def plot_arm_histograms(
    axes: Axes, values: np.ndarray, treated: np.ndarray, weights: np.ndarray
) -> None:
    """Each arm's distribution, as shares of the arm."""
    low, high = values.min(), np.quantile(values, 0.995)
    edges = np.arange(low - 0.5, high + 1) if high - low < 50 else np.linspace(low, high, 30)
    for (label, colour), arm in zip(COLOURS.items(), (~treated, treated), strict=True):
        shares = weights[arm] / weights[arm].sum()
        axes.hist(
            values[arm].clip(max=high),
            edges.tolist(),
            weights=shares,
            color=colour,
            alpha=0.55,
            label=label,
        )
    if high == 1:
        axes.set_xticks([0, 1], ["no", "yes"])


def plot_covariates(named_data: Benchmark) -> Figure:
    figure = Figure(figsize=(14, 5.5), layout="constrained")
    treated = named_data.table["t"] == 1
    for axes, name in zip(figure.subplots(2, 5).flat, named_data.covariates, strict=True):
        plot_arm_histograms(
            axes, named_data.table[name].astype(float), treated, np.ones(len(treated))
        )
        axes.set_title(name)
    figure.axes[0].legend()
    figure.suptitle("Jobs: covariates by arm")
    figure.supylabel("Share of the arm")
    return figure


def plot_weighted_covariates(data: Benchmark, named_data: Benchmark) -> Figure:
    """As in the paper, the first split's training and test rows, weighted separately."""
    plotted_columns = ("age", "education", "re74", "re75")
    figure = Figure(figsize=(14, 11), layout="constrained")
    panels = iter(figure.subplots(4, len(plotted_columns), sharex="col", sharey="col"))
    for partition, row_mask in (("Training", ~data.holdout), ("Test", data.holdout)):
        treated = data.table["t"][row_mask] == 1
        weights = compute_att_weights(data, row_mask)[0]
        covariates = read_table(select_rows(named_data.table, row_mask), columns=plotted_columns)
        balances = measure_balance(covariates, treated, weights, estimand="att").covariates
        for stage, stage_weights in (("before", np.ones(len(treated))), ("after", weights)):
            row = next(panels)
            row[0].set_ylabel(f"{partition} rows, {stage} weighting")
            for axes, balance in zip(row, balances, strict=True):
                plot_arm_histograms(axes, covariates[balance.column].values, treated, stage_weights)
                statistics = getattr(balance, stage)
                axes.set_title(
                    f"{balance.column}: standardised difference "
                    f"{statistics.standardised_difference:z.2f}\n"
                    f"variance ratio {statistics.variance_ratio:.2f}, "
                    f"Wasserstein {statistics.wasserstein:,.1f}",
                    fontsize=10,
                )
    figure.axes[0].legend()
    figure.suptitle("Jobs: shares of each arm, before and after entropy balancing for the ATT")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory")
    references = ["linear", "bayes"]
    parser.add_argument("--references", nargs="+", choices=references, default=references)
    options = parser.parse_args()
    print_errors(options.data_directory, options.references)
    data, named_data = (
        load_jobs(options.data_directory),
        load_jobs(options.data_directory, use_named_covariates=True),
    )
    print_balance(compute_att_weights(data, np.ones_like(data.holdout))[1])
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    plot_covariates(named_data).savefig(OUTPUT_DIRECTORY / "jobs_covariates.png")
    plot_weighted_covariates(data, named_data).savefig(
        OUTPUT_DIRECTORY / "jobs_before_and_after.png"
    )


if __name__ == "__main__":
    main()
