"""Benchmark data: public data sets read from the data directory, and two simulators."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import duckdb
import numpy as np

from whobenefits.datasets import Simulated

Table = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Benchmark:
    """`table` holds the only permitted model inputs: the covariates, `t` and `y`."""

    table: Table = field(repr=False)
    holdout: np.ndarray = field(repr=False)
    truth: Table = field(repr=False)
    treatment: str = "t"
    outcome: str = "y"

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.table if name not in (self.treatment, self.outcome)]

    @property
    def effect(self) -> np.ndarray:
        """Each row's true effect. Undefined for Jobs, whose outcomes are not simulated."""
        if "effect" in self.truth:
            return self.truth["effect"]
        return self.truth["mu1"] - self.truth["mu0"]


def select_rows(table: Table, row_selector: np.ndarray) -> Table:
    """Index every column by `row_selector`, a mask or an array of indices."""
    return {name: values[row_selector] for name, values in table.items()}


def load_acic_2016(data_directory: str | Path, setting: int) -> Benchmark:
    """ACIC 2016, setting 1..77. Truth: `mu0`, `mu1`, `y_counterfactual` and the propensity `e`."""
    units = _read_dataset(data_directory, "acic2016_covariates")
    outcomes = _select_replication(
        _read_dataset(data_directory, "acic2016_outcomes"), "setting", setting, units, "row"
    )
    covariates = {f"x_{j}": units[f"x_{j}"] for j in range(1, 59)}
    return Benchmark(
        table={**covariates, "t": outcomes["t"], "y": outcomes["y"]},
        holdout=units["holdout"],
        truth={name: outcomes[name] for name in ("mu0", "mu1", "y_counterfactual", "e")},
    )


def load_acic_2017(data_directory: str | Path, setting: int, replicate: int) -> Benchmark:
    """ACIC 2017, setting 17..24, replicate 1 or 2. Every other row is held out."""
    table = _read_dataset(data_directory, "acic2017")
    table = select_rows(table, (table["setting"] == setting) & (table["replicate"] == replicate))
    names = [*(f"x_{j}" for j in range(1, 59)), "t", "y"]
    return Benchmark(
        table={name: table[name] for name in names},
        holdout=np.arange(len(table["t"])) % 2 == 1,
        truth={"effect": table["tau"], "e": table["e"]},
    )


def load_ihdp(data_directory: str | Path, replication: int) -> Benchmark:
    """IHDP, replication 1..100. Truth: `mu0`, `mu1` and `y_counterfactual`."""
    units = _read_dataset(data_directory, "ihdp_covariates")
    outcomes = _select_replication(
        _read_dataset(data_directory, "ihdp_outcomes"), "rep", replication, units, "unit"
    )
    covariates = {f"x{j}": units[f"x{j}"] for j in range(25)}
    return Benchmark(
        table={**covariates, "t": units["t"], "y": outcomes["yf"]},
        holdout=outcomes["test"],
        truth={"mu0": outcomes["mu0"], "mu1": outcomes["mu1"], "y_counterfactual": outcomes["ycf"]},
    )


def load_jobs(
    data_directory: str | Path, split: int = 0, use_named_covariates: bool = False
) -> Benchmark:
    """Jobs, split 0..9. Truth: `experiment`, true for the men who were randomised.

    `use_named_covariates` replaces the 17 derived features by the ten original covariates.
    """
    units = _read_dataset(data_directory, "jobs")
    covariate_names = "age education black hispanic married nodegree re74 re75 u74 u75"
    names = covariate_names.split() if use_named_covariates else [f"x{j}" for j in range(17)]
    return Benchmark(
        table={**{name: units[name] for name in names}, "t": units["t"], "y": units["yf"]},
        holdout=units[f"test_{split}"],
        truth={"experiment": units["e"] == 1},
    )


@cache
def _read_dataset(data_directory: str | Path, name: str) -> Table:
    with duckdb.connect(config={"threads": 1}) as connection:
        path = Path(data_directory) / "benchmarks" / f"{name}.parquet"
        columns = connection.read_parquet(str(path)).fetchnumpy()
    table = {}
    for column, values in columns.items():
        table[column] = np.asarray(values, dtype=float if values.dtype.kind == "f" else None)
        table[column].flags.writeable = False  # the cached arrays are shared between callers
    return table


def _select_replication(outcomes: Table, column: str, number: int, units: Table, key: str) -> Table:
    selected = select_rows(outcomes, outcomes[column] == number)
    if not np.array_equal(selected[key], units[key]):
        raise ValueError(f"No outcomes with {column}={number} match the covariates by {key}.")
    return selected


SMALL_TRIAL_MEAN_EFFECT = 0.21
_BINARY_PROBABILITIES = {1: 0.38, 2: 0.6, 4: 0.5, 6: 0.25, 8: 0.29}
_LEVEL_COUNTS = {3: 3, 7: 4, 9: 5}
_MEANS_AND_SDS = {11: (0.46, 0.19), 14: (0.35, 0.15), 17: (0.59, 0.18)}


def simulate_small_trial(
    scenario: int, strength: int, row_count: int = 500, seed: int = 0
) -> Simulated:
    """A trial based on Novartis's benchtm: 30 independent covariates, equal arms, mean effect 0.21.

    Y = s * prog + T * (b0 + strength * b1 * pred) + N(0, 1). The true subgroup is the rows whose
    effect is above the mean, so it is empty at strength 0.
    """
    from scipy import special

    if scenario not in (1, 2, 3, 4):
        raise ValueError(f"scenario must be 1, 2, 3 or 4, not {scenario}.")
    rng = np.random.default_rng([scenario, strength, row_count, seed])
    x = {f"X{j}": _draw_trial_covariate(j, row_count, rng) for j in range(1, 31)}

    def compute_exceedance_probability(j: int, threshold: float | np.ndarray) -> np.ndarray:
        return special.betaincc(
            *_compute_beta_parameters(*_MEANS_AND_SDS[j]), np.clip(threshold, 0, 1)
        )

    if scenario == 1:
        prognosis = 2.30 * (0.5 * (x["X1"] == "Y") + x["X11"])
        slope, predictor, rule = 0.38, special.ndtr(20 * (x["X11"] - 0.5)), "X11 > 0.5"
        # E Phi(20 (X - 0.5)) is P(X > 0.5 + Z / 20) for a standard normal Z.
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        centre = np.average(compute_exceedance_probability(11, 0.5 + nodes / 20), weights=weights)
        subgroup = x["X11"] > 0.5
    elif scenario == 2:
        prognosis = 1.41 * (x["X14"] - (x["X8"] == "N"))
        slope, predictor, rule = 1.10, x["X14"], "X14 > 0.35"
        centre = _MEANS_AND_SDS[14][0]
        subgroup = predictor > centre
    elif scenario == 3:
        prognosis = 1.38 * ((x["X1"] == "N") - 0.5 * x["X17"])
        subgroup = (x["X14"] > 0.25) & (x["X1"] == "N")
        slope, predictor, rule = 0.36, subgroup, "X14 > 0.25 and X1 = N"
        centre = compute_exceedance_probability(14, 0.25) * (1 - _BINARY_PROBABILITIES[1])
    else:
        prognosis = 2.90 * (x["X11"] - x["X14"])
        subgroup = (x["X14"] > 0.3) | (x["X4"] == "Y")
        slope, predictor, rule = 0.41, subgroup, "X14 > 0.3 or X4 = Y"
        centre = 1 - (1 - compute_exceedance_probability(14, 0.3)) * (1 - _BINARY_PROBABILITIES[4])

    effect = SMALL_TRIAL_MEAN_EFFECT + strength * slope * (predictor - centre)
    treated = (rng.permutation(row_count) < row_count // 2).astype(np.int64)
    return Simulated(
        table={
            **x,
            "t": treated,
            "y": prognosis + treated * effect + rng.standard_normal(row_count),
        },
        treatment="t",
        outcome="y",
        effect=effect,
        subgroup=subgroup & (strength > 0),
        rule=rule if strength else "nobody",
        description=f"Small trial, scenario {scenario}, strength {strength}.",
    )


def _draw_trial_covariate(j: int, row_count: int, rng: np.random.Generator) -> np.ndarray:
    if j in _BINARY_PROBABILITIES:
        return np.where(rng.random(row_count) < _BINARY_PROBABILITIES[j], "Y", "N").astype(object)
    if j in _LEVEL_COUNTS:
        return rng.choice(np.array(list("abcde"[: _LEVEL_COUNTS[j]]), dtype=object), row_count)
    mean, sd = _MEANS_AND_SDS.get(j, (0.3 + 0.1 * (j % 5), 0.17))
    return rng.beta(*_compute_beta_parameters(mean, sd), row_count)


def _compute_beta_parameters(mean: float, sd: float) -> tuple[float, float]:
    concentration = mean * (1 - mean) / sd**2 - 1
    return mean * concentration, (1 - mean) * concentration


def simulate_large_table(
    row_count: int,
    columns: int = 20,
    text: bool = False,
    seed: int = 0,
    share: float = 0.2,
    confounded: bool = False,
) -> Simulated:
    """A table for timings. The effect is 1.2 in a subgroup with `share` of the rows, else 0.2.

    Covariates `x0`... are standard normal. With `text`, every fourth from `x4` on is instead text
    with 12 levels. With `confounded`, treatment depends on `x0` and `x2`, as the outcome does.
    """
    from statistics import NormalDist

    if columns < 4:
        raise ValueError(f"columns must be at least 4, not {columns}.")
    rng = np.random.default_rng(seed)
    levels = np.array([f"level {letter}" for letter in "abcdefghijkl"], dtype=object)
    x = {
        f"x{j}": rng.choice(levels, row_count)
        if text and j >= 4 and j % 4 == 0
        else rng.standard_normal(row_count)
        for j in range(columns)
    }
    threshold = NormalDist().inv_cdf(1 - share**0.5)
    subgroup = (x["x0"] > threshold) & (x["x1"] > threshold)
    effect = 0.2 + subgroup
    propensity = 0.5 + 0.35 * np.tanh(0.5 * x["x0"] + x["x2"]) if confounded else 0.5
    treated = (rng.random(row_count) < propensity).astype(np.int8)
    untreated = 0.5 * x["x0"] + x["x2"] + np.sin(2 * x["x3"]) + rng.standard_normal(row_count)
    return Simulated(
        table={**x, "t": treated, "y": untreated + treated * effect},
        treatment="t",
        outcome="y",
        effect=effect,
        subgroup=subgroup,
        rule=f"x0 > {threshold:.4f} and x1 > {threshold:.4f}",
        description=f"{row_count:,} {'confounded' if confounded else 'randomised'} rows.",
    )
