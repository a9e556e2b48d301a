"""Simulated studies of every design, for checking coverage and false confirmations.

    result = wb.find(study.table, **study.options)  # a study of the "survival" design
    population = simulate_population("survival")
    true_effect = population.compute_true_effect(result.best.rule.mask(population.table))

With `heterogeneous=False` the effect is the same for all covariate values, on the estimand's own
scale, so "confirmed" is always a false positive. Nothing depends on the latent value of a missing
covariate. A design's name is part of its random seed, so renaming it changes its data.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.inputs import Table

COVARIATES = ["age", "severity", "income", "bmi", "visits", "sex", "region", "smoker"]
RULE = "age >= 50 and sex = female"
HORIZON = 24.0
_POPULATION_SEED = 2**40


@dataclass(frozen=True, eq=False)
class SimulatedStudy:
    """A table, its `wb.find` options and its ground truth.

    `effects` and `subgroups` are keyed by treated arm, which is 1 unless there are several.
    Subgroups are empty if the effect is constant. `weights` are sampling weights. `baseline` is the
    mean outcome under control, and `survival_effect` the effect on survival at the horizon.
    """

    table: Table = field(repr=False)
    options: dict[str, Any]
    effects: dict[Any, np.ndarray] = field(repr=False)
    subgroups: dict[Any, np.ndarray] = field(repr=False)
    weights: np.ndarray = field(repr=False)
    baseline: np.ndarray = field(repr=False)
    survival_effect: np.ndarray | None = field(default=None, repr=False)

    def compute_mean(self, values: np.ndarray, mask: np.ndarray | slice = slice(None)) -> float:
        return float(np.average(values[mask], weights=self.weights[mask]))

    def compute_true_effect(self, mask: np.ndarray | slice = slice(None), arm: Any = 1) -> float:
        """The population-weighted mean effect of `arm` in the rows of `mask`."""
        return self.compute_mean(self.effects[arm], mask)


@dataclass(frozen=True)
class _Cohort:
    """Covariates shared by all designs, and a nonlinear prognostic score `risk` in (-1, 1)."""

    x: Table
    risk: np.ndarray
    subgroup: np.ndarray
    heterogeneous: bool
    rng: np.random.Generator

    @property
    def row_count(self) -> int:
        return len(self.risk)

    def draw_bernoulli(self, probability: float | np.ndarray) -> np.ndarray:
        return (self.rng.random(self.row_count) < probability).astype(np.int64)

    def draw_outcome(self, shift: float | np.ndarray) -> np.ndarray:
        """A continuous outcome with unit noise."""
        return 2 * self.risk + shift + self.rng.standard_normal(self.row_count)

    def build_study(
        self,
        columns: Table,
        effect: np.ndarray,
        row_weights: Any = 1.0,
        baseline: np.ndarray | None = None,
        **options: Any,
    ) -> SimulatedStudy:
        """`baseline` defaults to the control mean of `draw_outcome`."""
        return SimulatedStudy(
            table=self.x | columns,
            options={"treatment": "t", "outcome": "y", "covariates": COVARIATES, **options},
            effects={1: effect},
            subgroups={1: self.subgroup},
            weights=np.broadcast_to(row_weights, self.row_count),
            baseline=2 * self.risk if baseline is None else baseline,
        )


def _draw_cohort(row_count: int, rng: np.random.Generator, heterogeneous: bool) -> _Cohort:
    def draw_category(*labels: str) -> np.ndarray:
        return rng.choice(np.array(labels, dtype=object), row_count)

    x = {
        "age": rng.integers(20, 80, row_count),
        "severity": np.round(rng.standard_normal(row_count), 2),
        "income": np.round(rng.lognormal(10.5, 0.6, row_count), -2),
        "bmi": np.round(rng.normal(27, 4, row_count), 1),
        "visits": rng.poisson(3, row_count),
        "sex": draw_category("female", "male"),
        "region": draw_category("north", "south", "east", "west"),
        "smoker": draw_category("no", "no", "yes"),
    }
    x["income"][rng.random(row_count) < 0.08] = np.nan
    x["bmi"][rng.random(row_count) < 0.1] = np.nan
    x["smoker"][rng.random(row_count) < 0.05] = None
    risk = np.tanh(
        0.7 * x["severity"]
        + 0.4 * (((x["age"] - 50) / 17) ** 2 - 1)
        + 0.6 * (x["smoker"] == "yes") * (x["visits"] >= 3)
        + 0.4 * (x["bmi"] > 30)
        - 0.5 * np.isnan(x["income"])
    )
    subgroup = (x["age"] >= 50) & (x["sex"] == "female") & heterogeneous
    return _Cohort(x, risk, subgroup, heterogeneous, rng)


def _draw_two_arms(cohort: _Cohort, confounded: bool, binary: bool) -> SimulatedStudy:
    """Tests the default options, so `randomized` is unset even without confounding."""
    t = cohort.draw_bernoulli(0.5 + 0.4 * cohort.risk if confounded else 0.5)
    if binary:
        effect, baseline = 0.1 * confounded + 0.35 * cohort.subgroup, 0.28 + 0.25 * cohort.risk
        y = cohort.draw_bernoulli(baseline + t * effect)
        return cohort.build_study({"t": t, "y": y}, effect, baseline=baseline)
    effect = 0.5 * confounded + 1.2 * cohort.subgroup
    return cohort.build_study({"t": t, "y": cohort.draw_outcome(t * effect)}, effect)


def _draw_three_arms(cohort: _Cohort) -> SimulatedStudy:
    """Each treated arm has its own subgroup, so a pooled analysis describes neither arm."""
    subgroups = {"A": cohort.subgroup, "B": (cohort.x["visits"] >= 4) & cohort.heterogeneous}
    effects = {"A": 0.5 + 1.3 * subgroups["A"], "B": -0.3 + 1.3 * subgroups["B"]}
    t = cohort.rng.choice(np.array(["control", "A", "B"], dtype=object), cohort.row_count)
    y = cohort.draw_outcome(sum((t == arm) * effect for arm, effect in effects.items()))
    pooled = cohort.build_study({"t": t, "y": y}, effects["A"], control="control", randomized=True)
    return replace(pooled, effects=effects, subgroups=subgroups)


def _draw_survival(cohort: _Cohort, confounded: bool = False) -> SimulatedStudy:
    """Censoring is highest in high-risk treated and low-risk control rows, biasing Kaplan-Meier.

    Control event times are exponential. Treatment delays the event past the horizon with
    `cure_probability`, which is set so that the RMST difference is exactly `effect`.
    """
    t = cohort.draw_bernoulli(0.5 + 0.3 * cohort.risk if confounded else 0.5)
    hazard = 0.13 * np.exp(0.9 * cohort.risk)
    restricted_mean = -np.expm1(-hazard * HORIZON) / hazard
    effect = 1.0 + 7.0 * cohort.subgroup
    cure_probability = effect / (HORIZON - restricted_mean)
    is_cured = cohort.draw_bernoulli(t * cure_probability)
    event_time = cohort.rng.exponential(1 / hazard) + is_cured * HORIZON
    dropout_hazard = np.where((t == 1) == (cohort.risk > 0), 0.07, 0.01)
    censoring_time = np.minimum(cohort.rng.exponential(1 / dropout_hazard), 1.5 * HORIZON)
    columns = {
        "t": t,
        "y": np.minimum(event_time, censoring_time),
        "died": 1 * (event_time <= censoring_time),
    }
    options: dict[str, Any] = {"event": "died", "horizon": HORIZON, "randomized": not confounded}
    study = cohort.build_study(columns, effect, baseline=restricted_mean, **options)
    return replace(study, survival_effect=cure_probability * -np.expm1(-hazard * HORIZON))


def _draw_rare_outcome(cohort: _Cohort, treated_share: float = 0.5) -> SimulatedStudy:
    t = cohort.draw_bernoulli(treated_share)
    effect, baseline = 0.001 + 0.028 * cohort.subgroup, 0.004 + 0.003 * cohort.risk
    y = cohort.draw_bernoulli(baseline + t * effect)
    return cohort.build_study({"t": t, "y": y}, effect, baseline=baseline, randomized=True)


def _draw_zero_inflated_outcome(cohort: _Cohort) -> SimulatedStudy:
    """Zero-inflated lognormal spending. Treatment raises the purchase probability."""
    t = cohort.draw_bernoulli(0.5)
    lift = 0.01 + 0.2 * cohort.subgroup
    purchase_probability = 0.08 + 0.05 * cohort.risk
    has_purchased = cohort.draw_bernoulli(purchase_probability + t * lift)
    log_mean, log_sd = 3.5, 1.2
    y = has_purchased * cohort.rng.lognormal(log_mean, log_sd, cohort.row_count)
    mean_purchase = np.exp(log_mean + log_sd**2 / 2)
    return cohort.build_study(
        {"t": t, "y": y},
        lift * mean_purchase,
        baseline=purchase_probability * mean_purchase,
        randomized=True,
    )


def _draw_heavy_tailed_outcome(cohort: _Cohort) -> SimulatedStudy:
    """Lognormal revenue with 5% controls, which are too few to sample their upper tail."""
    t, log_sd = cohort.draw_bernoulli(0.95), 1.5
    effect = 1.0 + 9.0 * cohort.subgroup
    outcome_scale = np.exp(0.5 * cohort.risk)
    y = outcome_scale * cohort.rng.lognormal(0, log_sd, cohort.row_count) + t * effect
    baseline = outcome_scale * np.exp(log_sd**2 / 2)
    return cohort.build_study({"t": t, "y": y}, effect, baseline=baseline, randomized=True)


def _draw_known_propensity(cohort: _Cohort) -> SimulatedStudy:
    """The propensity score is given, and depends on a confounder that is not a covariate."""
    latent_need = cohort.rng.uniform(-1, 1, cohort.row_count)
    probability = np.round(0.5 + 0.3 * latent_need, 2)
    t = cohort.draw_bernoulli(probability)
    effect = 0.5 + 1.5 * cohort.subgroup
    y = cohort.draw_outcome(1.5 * latent_need + t * effect)
    return cohort.build_study({"t": t, "y": y, "chance": probability}, effect, propensity="chance")


def _draw_blocks(cohort: _Cohort, block_count: int = 12) -> SimulatedStudy:
    """Sites with better outcomes have a higher treated fraction."""
    site = cohort.rng.integers(block_count, size=cohort.row_count)
    quality = np.linspace(-1, 1, block_count)
    t = np.zeros(cohort.row_count, dtype=np.int64)
    for block, share in enumerate(0.5 + 0.3 * quality):
        row_indices = cohort.rng.permutation(np.flatnonzero(site == block))
        t[row_indices[: round(share * len(row_indices))]] = 1
    effect = 0.5 + 1.5 * cohort.subgroup
    columns = {"t": t, "y": cohort.draw_outcome(1.5 * quality[site] + t * effect), "site": site}
    return cohort.build_study(columns, effect, blocks="site", randomized=True)


def _draw_sampling_weights(cohort: _Cohort) -> SimulatedStudy:
    """High responders, whom no covariate identifies, are 50% of rows and 20% of the population.

    Ages 65 and over are sampled at twice the rate. `effect` is the population CATE.
    """
    is_high_responder = cohort.draw_bernoulli(0.5)
    weight = np.where(is_high_responder, 1.0, 4.0) * np.where(cohort.x["age"] >= 65, 1, 2)
    t = cohort.draw_bernoulli(0.5)
    effect = 0.5 + 1.5 * cohort.subgroup
    columns = {
        "t": t,
        "y": cohort.draw_outcome(t * (effect + 1.5 * (is_high_responder - 0.2))),
        "weight": weight,
    }
    return cohort.build_study(columns, effect, weight, weights="weight", randomized=True)


def _draw_clusters(cohort: _Cohort, cluster_size: int) -> SimulatedStudy:
    """Cluster randomisation. Each clinic lies in one region and has a random intercept."""
    cluster_count = max(cohort.row_count // cluster_size, 2)
    relative_size = cohort.rng.uniform(0.6, 1.4, cluster_count)
    clinic = cohort.rng.choice(
        cluster_count, cohort.row_count, p=relative_size / relative_size.sum()
    )
    t = (cohort.rng.permutation(cluster_count) < cluster_count // 2).astype(np.int64)[clinic]
    effect = 0.5 + 1.5 * cohort.subgroup
    y = cohort.draw_outcome(cohort.rng.normal(0, 0.7, cluster_count)[clinic] + t * effect)
    columns = {"region": cohort.x["region"][clinic], "t": t, "y": y, "clinic": clinic}
    return cohort.build_study(columns, effect, cluster="clinic", randomized=True)


def _draw_missing_outcomes(cohort: _Cohort) -> SimulatedStudy:
    """The response probability rises with `risk` in treated rows, and falls in control rows."""
    t = cohort.draw_bernoulli(0.5)
    effect = 0.5 + 1.5 * cohort.subgroup
    is_observed = cohort.draw_bernoulli(
        np.where(t, 0.75 + 0.22 * cohort.risk, 0.62 - 0.32 * cohort.risk)
    )
    y = np.where(is_observed, cohort.draw_outcome(t * effect), np.nan)
    return cohort.build_study({"t": t, "y": y}, effect, randomized=True)


def _draw_dose(cohort: _Cohort) -> SimulatedStudy:
    """The dose's mean and variance increase with `risk`. `effect` is the slope."""
    t = 5 + 1.5 * cohort.risk + cohort.rng.normal(0, 1 + 0.25 * cohort.risk)
    effect = 0.3 + 0.6 * cohort.subgroup
    return cohort.build_study(
        {"t": t, "y": cohort.draw_outcome((t - 5) * effect)}, effect, dose=True
    )


def _draw_uneven_dose(cohort: _Cohort) -> SimulatedStudy:
    """Lognormal doses, with the lowest variance at high ages, where the slope is steepest."""
    log_mean = 1 + 0.4 * cohort.risk - 0.4 * (cohort.x["age"] - 50) / 17
    t = cohort.rng.lognormal(log_mean, 0.4)
    effect = 0.3 + 1.2 * cohort.subgroup
    return cohort.build_study({"t": t, "y": cohort.draw_outcome(t * effect)}, effect, dose=True)


def _draw_fixed_dose(cohort: _Cohort) -> SimulatedStudy:
    """The dose is 0 under age 30, so neither that group's slope nor the ATE is identified."""
    t = (cohort.x["age"] >= 30) * (3 + cohort.risk + cohort.rng.uniform(-2, 2, cohort.row_count))
    effect = 0.3 + 0.6 * cohort.subgroup
    return cohort.build_study({"t": t, "y": cohort.draw_outcome(t * effect)}, effect, dose=True)


def _draw_hidden_confounder(cohort: _Cohort) -> SimulatedStudy:
    """An unmeasured confounder has exactly the strength of the covariate `score`."""
    score, hidden = cohort.rng.standard_normal((2, cohort.row_count))
    t = cohort.draw_bernoulli(1 / (1 + np.exp(-0.4 * (score + hidden))))
    effect = 0.5 + 1.5 * cohort.subgroup
    columns = {
        "score": score,
        "t": t,
        "y": cohort.draw_outcome(0.6 * (score + hidden) + t * effect),
    }
    return cohort.build_study(columns, effect, covariates=[*COVARIATES, "score"], benchmark="score")


def _draw_treatment_cost(cohort: _Cohort) -> SimulatedStudy:
    """The effect exceeds the cost only in the subgroup. A constant effect equals the cost."""
    t = cohort.draw_bernoulli(0.5)
    effect = 1.0 + cohort.heterogeneous * (1.5 * cohort.subgroup - 0.5)
    columns = {"t": t, "y": cohort.draw_outcome(t * effect)}
    return cohort.build_study(columns, effect, randomized=True, cost=1.0)


def _draw_hospitals(cohort: _Cohort, level_count: int, is_cluster: bool = False) -> SimulatedStudy:
    """Each hospital has its own propensity and its own outcome level."""
    hospital = cohort.rng.integers(level_count, size=cohort.row_count)
    quality = cohort.rng.standard_normal(level_count)
    quality = (quality - quality.mean())[hospital]  # so that every draw has the same arm means
    t = cohort.draw_bernoulli(expit(0.8 * quality + 0.5 * cohort.risk))
    effect = 0.5 + 1.5 * cohort.subgroup
    labels = np.array([f"H{code:04}" for code in range(level_count)], dtype=object)
    columns = {
        "hospital": labels[hospital],
        "t": t,
        "y": cohort.draw_outcome(2 * quality + t * effect),
    }
    if is_cluster:
        return cohort.build_study(columns, effect, cluster="hospital")
    return cohort.build_study(columns, effect, covariates=[*COVARIATES, "hospital"])


def _draw_confounded_clusters(cohort: _Cohort, cluster_size: int = 30) -> SimulatedStudy:
    """Treatment is assigned by clinic, with a propensity that increases with `funding`."""
    cluster_count = cohort.row_count // cluster_size
    clinic = np.arange(cohort.row_count) % cluster_count
    funding = cohort.rng.standard_normal(cluster_count).round(2)
    t = (cohort.rng.random(cluster_count) < expit(funding).clip(0.15, 0.85)).astype(np.int64)[
        clinic
    ]
    effect = 0.5 + 1.5 * cohort.subgroup
    y = cohort.draw_outcome(
        (0.5 * funding + cohort.rng.normal(0, 0.5, cluster_count))[clinic] + t * effect
    )
    columns = {"clinic": clinic, "funding": funding[clinic], "t": t, "y": y}
    return cohort.build_study(
        columns, effect, covariates=[*COVARIATES, "funding"], cluster="clinic"
    )


def _draw_weak_confounders(
    cohort: _Cohort, column_count: int, is_partial: bool = False
) -> SimulatedStudy:
    """Many weak confounders, active in all rows or, with `is_partial`, only in urban rows."""
    values = cohort.rng.standard_normal((column_count, cohort.row_count))
    index = values.sum(axis=0) / np.sqrt(column_count)
    columns = {f"lab{number}": column for number, column in enumerate(values)}
    if is_partial:
        columns["is_urban"] = cohort.draw_bernoulli(0.5)
        index *= columns["is_urban"]
    t = cohort.draw_bernoulli(expit(index))
    effect = 0.5 + 1.5 * cohort.subgroup
    outcome = {"t": t, "y": cohort.draw_outcome(1.5 * index + t * effect)}
    return cohort.build_study(columns | outcome, effect, covariates=[*COVARIATES, *columns])


def _draw_overlap_violation(cohort: _Cohort) -> SimulatedStudy:
    """No row with severity <= -0.5 is treated, inside or outside the subgroup."""
    t = cohort.draw_bernoulli((cohort.x["severity"] > -0.5) * (0.5 + 0.25 * cohort.risk))
    effect = 0.5 + 1.5 * cohort.subgroup
    return cohort.build_study({"t": t, "y": cohort.draw_outcome(t * effect)}, effect)


# Each design's generator and its default row count.
DESIGNS: dict[str, tuple[Callable[[_Cohort], SimulatedStudy], int]] = {
    "plain": (partial(_draw_two_arms, confounded=False, binary=False), 2000),
    "plain_binary": (partial(_draw_two_arms, confounded=False, binary=True), 2000),
    "confounded": (partial(_draw_two_arms, confounded=True, binary=False), 2000),
    "confounded_binary": (partial(_draw_two_arms, confounded=True, binary=True), 3000),
    "three_arms": (_draw_three_arms, 2400),
    "survival": (_draw_survival, 3000),
    "confounded_survival": (partial(_draw_survival, confounded=True), 3000),
    "rare": (_draw_rare_outcome, 20_000),
    "rare_few_controls": (partial(_draw_rare_outcome, treated_share=0.95), 20_000),
    "spend": (_draw_zero_inflated_outcome, 20_000),
    "long_tail": (_draw_heavy_tailed_outcome, 3000),
    "known_propensity": (_draw_known_propensity, 2000),
    "blocks": (_draw_blocks, 2000),
    "sampling_weights": (_draw_sampling_weights, 2500),
    "many_clusters": (partial(_draw_clusters, cluster_size=12), 2400),
    "few_clusters": (partial(_draw_clusters, cluster_size=80), 2400),
    "missing_outcomes": (_draw_missing_outcomes, 2500),
    "dose": (_draw_dose, 1500),
    "uneven_dose": (_draw_uneven_dose, 2000),
    "fixed_dose": (_draw_fixed_dose, 2000),
    "hidden_confounder": (_draw_hidden_confounder, 2500),
    "cost": (_draw_treatment_cost, 2000),
    "hospitals_100": (partial(_draw_hospitals, level_count=100), 2000),
    "hospitals_1000": (partial(_draw_hospitals, level_count=1000), 5000),
    "cluster_confounding": (partial(_draw_hospitals, level_count=60, is_cluster=True), 2400),
    "confounded_clusters": (_draw_confounded_clusters, 1980),
    "partial_confounding": (
        partial(_draw_weak_confounders, column_count=20, is_partial=True),
        1000,
    ),
    "dense_confounding": (partial(_draw_weak_confounders, column_count=200), 1500),
    "overlap_violation": (_draw_overlap_violation, 3000),
}

# The two-arm scenarios, each a design and its `heterogeneous`.
CORE_SCENARIOS: dict[str, tuple[str, bool]] = {
    "no effect": ("plain", False),
    "no effect, binary": ("plain_binary", False),
    "constant, confounded": ("confounded", False),
    "constant, confounded, binary": ("confounded_binary", False),
    "subgroup": ("plain", True),
    "subgroup, binary": ("plain_binary", True),
}


def simulate_study(
    design: str, heterogeneous: bool = True, row_count: int | None = None, seed: int = 0
) -> SimulatedStudy:
    """Simulate one study. The true subgroup is `RULE`, a quarter of the rows."""
    generate, default_row_count = DESIGNS[design]
    rng = np.random.default_rng([seed, *design.encode()])
    return generate(_draw_cohort(row_count or default_row_count, rng, heterogeneous))


@cache
def simulate_population(
    design: str, heterogeneous: bool = True, row_count: int = 200_000
) -> SimulatedStudy:
    """A large sample, independent of every study, for computing a rule's true effect."""
    return simulate_study(design, heterogeneous, row_count, _POPULATION_SEED)
