"""Estimates of each design are close to the true effect, and biased if the design is ignored."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

import whobenefits as wb
from benchmarks.designs import DESIGNS, RULE, simulate_population, simulate_study

SEEDS = range(3)
SEPARATELY_TESTED_DESIGNS = {"three_arms", "few_clusters", "long_tail", "hidden_confounder"}
SEPARATELY_TESTED_DESIGNS |= {"partial_confounding", "dense_confounding"}


def get_population(design):
    return simulate_population(design, row_count=40_000)


def compute_z_scores(estimates, true_effects):
    return np.array(
        [(e.value - truth) / e.se for e, truth in zip(estimates, true_effects, strict=True)]
    )


@pytest.mark.parametrize("design", sorted(set(DESIGNS) - SEPARATELY_TESTED_DESIGNS))
def test_true_subgroup_is_recovered_with_unbiased_effect(design):
    population, studies = (
        get_population(design),
        [simulate_study(design, seed=seed) for seed in SEEDS[:2]],
    )
    results = [wb.find(study.table, **study.options) for study in studies]
    masks = [result.best.rule.mask(population.table) for result in results]
    true_effects = [population.compute_true_effect(mask) for mask in masks]
    assert (
        np.abs(compute_z_scores([result.best.effect for result in results], true_effects)).max()
        < 3.5
    )
    overall = compute_z_scores(
        [result.overall for result in results], [population.compute_true_effect()] * len(results)
    )
    assert np.abs(overall).max() < 3.2
    assert any(result.verdict == "confirmed" for result in results)
    # A quarter of all rows are in the true subgroup.
    assert np.mean([population.subgroups[1][mask].mean() for mask in masks]) > 0.45


@pytest.mark.parametrize(
    ("design", "misspecified_options"),
    [
        ("confounded", {"covariates": ["sex"]}),
        ("survival", {"covariates": ["sex"]}),
        ("known_propensity", {"propensity": None}),
        ("blocks", {"blocks": None}),
        ("sampling_weights", {"weights": None}),
        ("missing_outcomes", {"covariates": ["sex"], "missing_outcomes": "drop"}),
        ("dose", {"covariates": ["sex"]}),
    ],
)
def test_ignoring_the_design_biases_the_estimate(design, misspecified_options):
    study = simulate_study(design, row_count=10_000 if design == "survival" else None)
    result = wb.evaluate(study.table, "sex = male", **study.options | misspecified_options)
    assert (
        abs(result.overall.value - get_population(design).compute_true_effect())
        > 4 * result.overall.se
    )


@pytest.mark.parametrize("design", ["many_clusters", "few_clusters"])
def test_ignoring_clusters_underestimates_the_standard_error(design):
    study = simulate_study(design)
    clustered, unclustered = (
        wb.evaluate(study.table, RULE, **study.options | overrides).overall
        for overrides in ({}, {"cluster": None, "keep": ["region", "clinic"]})
    )
    assert clustered.se > 2 * unclustered.se
    if design == "few_clusters":
        assert (clustered.high - clustered.value) / clustered.se > 2.04


def test_effect_is_estimated_with_few_clusters():
    population = get_population("few_clusters")
    for seed in SEEDS:
        study = simulate_study("few_clusters", seed=seed)
        best = wb.find(study.table, **study.options).best
        assert best.reason is None
        truth = population.compute_true_effect(best.rule.mask(population.table))
        assert abs(best.effect.value - truth) < 3.5 * best.effect.se


def test_subgroup_is_recovered_with_heavy_tailed_outcome():
    population, studies = (
        get_population("long_tail"),
        [simulate_study("long_tail", seed=seed) for seed in SEEDS],
    )
    results = [wb.find(study.table, **study.options) for study in studies]
    masks = [result.best.rule.mask(population.table) for result in results]
    assert np.mean([population.subgroups[1][mask].mean() for mask in masks]) > 0.45
    assert any(result.verdict == "confirmed" for result in results)


def test_sensitivity_bounds_cover_effect_under_hidden_confounding():
    study, population = (
        simulate_study("hidden_confounder", row_count=5000),
        get_population("hidden_confounder"),
    )
    result = wb.find(study.table, **study.options)
    assert result.overall.low > population.compute_true_effect()
    for group in (result.lead.everyone, result.best):
        bounds, effect = (
            group.sensitivity,
            population.compute_true_effect(group.rule.mask(population.table)),
        )
        assert bounds.interval_low < effect < bounds.interval_high
        assert bounds.interval_low < bounds.low < group.effect.value


def test_policy_treats_only_subgroup_with_effect_above_cost():
    study, population = simulate_study("cost"), get_population("cost")
    result = wb.find(study.table, **study.options)
    assert result.overall.low > 0  # so a policy that ignored the cost would treat all rows
    assert (result.policy.rule.mask(population.table) == population.subgroups[1]).mean() > 0.9
    assert min(result.policy.versus_all.low, result.policy.versus_none.low) > 0


def test_clusters_with_both_arms_count_once_in_degrees_of_freedom():
    rng = np.random.default_rng(0)
    site, t = np.arange(1200) // 200, np.arange(1200) % 2
    y = t * rng.normal(0, 1, 6)[site] + rng.standard_normal(1200)
    table = {"site": site, "t": t, "y": y, "x": rng.random(1200)}
    effect = wb.effect(table, "t", "y", ["x"], cluster="site", randomized=True).ate
    assert (effect.high - effect.low) / 2 / effect.se > 2.57  # Student's t with 5 df


def test_multi_arm_search_recovers_subgroups_and_partitions_rows():
    study, population = simulate_study("three_arms", row_count=4500), get_population("three_arms")
    result = wb.find(study.table, **study.options)
    assert [arm.arm for arm in result.arms] == ["A", "B"]
    for arm in result.arms:
        best = arm.subgroups[0]
        subgroup_mask = best.rule.mask(population.table)
        assert best.confirmed
        assert population.subgroups[arm.arm][subgroup_mask].mean() > 0.85
        assert (
            best.effect.low
            < population.compute_true_effect(subgroup_mask, arm.arm)
            < best.effect.high
        )
        assert (best.effect.high - best.effect.value) / best.effect.se > 2.24
    masks = [choice.rule.mask(population.table) for choice in result.choices]
    assert (np.sum(masks, axis=0) == 1).all()
    policy_gain = sum(
        mask * population.effects.get(choice.arm, 0)
        for mask, choice in zip(masks, result.choices, strict=True)
    )
    assert policy_gain.mean() > population.compute_true_effect(arm="A") + 0.04


def test_treated_option_drops_other_treated_arms():
    study = simulate_study("three_arms", row_count=900)
    result = wb.find(study.table, **study.options, treated="B")
    assert result.about.arms == ("control", "B")
    assert result.rows.dropped == np.count_nonzero(study.table["t"] == "A")


def test_integer_treatment_is_categorical_unless_dose_is_set():
    study = simulate_study("dose", row_count=900)
    table = study.table | {"t": np.digitize(study.table["t"], [4.3, 5.7]) + 1}
    assert wb.effect(table, **study.options).about.dose
    arms = wb.effect(table, **study.options | {"dose": False}, control=1).arms
    assert [arm.arm for arm in arms] == ["2", "3"]


def test_missing_outcomes_are_counted_by_arm():
    study = simulate_study("missing_outcomes", row_count=900)
    row_counts, is_missing = wb.find(study.table, **study.options).rows, np.isnan(study.table["y"])
    assert (row_counts.used, row_counts.dropped) == (900 - is_missing.sum(), is_missing.sum())
    assert [arm.no_outcome for arm in row_counts.arms] == np.bincount(
        study.table["t"], is_missing
    ).tolist()


def test_matched_pair_blocks_reproduce_paired_test():
    rng = np.random.default_rng(0)
    pair, first_treatment = np.arange(600) // 2, rng.integers(2, size=300)
    t = np.column_stack([first_treatment, 1 - first_treatment]).ravel()
    y = rng.normal(0, 3, 300)[pair] + t + rng.standard_normal(600)
    table = {"pair": pair, "t": t, "y": y, "x": rng.random(600)}
    overall = wb.find(table, "t", "y", ["x"], blocks="pair").overall
    differences = y[t == 1] - y[t == 0]
    assert overall.value == pytest.approx(differences.mean(), abs=0.04)
    assert overall.se == pytest.approx(differences.std(ddof=1) / np.sqrt(300), rel=0.1)


def test_block_effects_are_adjusted_for():
    rng = np.random.default_rng(0)
    block, t = np.arange(2000) // 20, np.arange(2000) % 2
    y = rng.normal(0, 5, 100)[block] + t + rng.standard_normal(2000)
    table = {"block": block, "t": t, "y": y, "x": rng.random(2000)}
    overall = wb.find(table, "t", "y", ["x"], blocks="block").overall
    # Within blocks the standard error is 2 / sqrt(2000); ignoring them, five times that.
    assert overall.se < 1.5 * 2 / np.sqrt(2000)
    assert abs(overall.value - 1) < 3 * overall.se


def make_unbalanced_trial(seed, row_count=2000):
    """A tenth are controls, the outcome is rare, and the effect is 0.02 in every row."""
    rng = np.random.default_rng(seed)
    t = 1 * (rng.random(row_count) < 0.9)
    kind = rng.choice(list("abcdefghijkl"), row_count, p=[0.3, 0.3, 0.2, 0.12, *[0.01] * 8])
    y = 1 * (rng.random(row_count) < 0.03 + 0.02 * t)
    return {"t": t, "y": y, "x": rng.standard_normal(row_count), "kind": kind}


def test_small_arm_without_events_keeps_nominal_error_rates():
    options = {"randomized": True, "outcome_model": DummyRegressor()}
    results = [
        wb.evaluate(make_unbalanced_trial(seed), "x > 0.8", "t", "y", "all", **options)
        for seed in range(40)
    ]
    effects = [result.best.effect for result in results if result.best.effect]
    assert sum(not effect.low < 0.02 < effect.high for effect in effects) <= 4
    assert sum(result.verdict == "confirmed" for result in results) <= 2
    assert sum(result.heterogeneity.p_value < 0.05 for result in results) <= 5
