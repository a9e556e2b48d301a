"""The standard errors of each design match the sampling variation of its estimates.

A random partition of one simulated study gives disjoint groups that all have the study's average
effect. Their z-scores, (estimate - true effect) / se, are nearly independent, and have a root mean
square (RMS) of 1 if the standard errors are calibrated. Standard errors multiplied by 0.7 give an
RMS of 1.43, and by 1.5 an RMS of 0.67. Bias that is small beside a group's standard error is not
detected here; test_designs.py and benchmarks/coverage.py test for it.
"""

import numpy as np
import pytest

import whobenefits as wb
from benchmarks.designs import simulate_study

GROUP_COUNT = 140
# The RMS has a standard deviation of 1 / sqrt(2 * GROUP_COUNT) = 0.06.
MIN_RMS, MAX_RMS = 0.8, 1.22
RANDOMIZED = {"randomized": True}
# By test ID: the design, the rows per group, and options in addition to the design's.
CASES = {
    "continuous, randomised": ("plain", 50, RANDOMIZED),
    "binary, randomised": ("plain_binary", 100, RANDOMIZED),
    "continuous, known propensity": ("known_propensity", 60, {}),
    "binary, known propensity": ("plain_binary", 100, {"propensity": 0.5}),
    "continuous, estimated propensity": ("confounded", 60, {}),
    "binary, estimated propensity": ("confounded_binary", 100, {}),
    "blocks": ("blocks", 60, {}),
    "sampling weights": ("sampling_weights", 80, {}),
    "clusters": ("many_clusters", 240, {}),
    "missing outcomes": ("missing_outcomes", 80, {}),
    "several arms": ("three_arms", 75, {}),
    "survival": ("survival", 70, {}),
    "confounded survival": ("confounded_survival", 70, {}),
    "dose": ("dose", 60, {}),
    "uneven dose": ("uneven_dose", 60, {}),
    "many-level confounder": ("hospitals_100", 70, {}),
}


def assign_random_groups(study, seed):
    """Each row's group index, independent of the data and constant within each cluster."""
    cluster_column = study.options.get("cluster")
    units = study.table[cluster_column] if cluster_column else np.arange(len(study.weights))
    return np.random.default_rng(seed).permutation(units.max() + 1)[units] % GROUP_COUNT


def compute_z_score_rms(estimates, true_value):
    z_scores = [(estimate.value - true_value) / estimate.se for estimate in estimates if estimate]
    assert len(z_scores) >= 0.95 * GROUP_COUNT
    return np.sqrt(np.mean(np.square(z_scores)))


@pytest.mark.parametrize("case", CASES)
def test_standard_errors_are_calibrated(case):
    design, group_size, options = CASES[case]
    seed = list(CASES).index(case)
    study = simulate_study(design, row_count=GROUP_COUNT * group_size, seed=seed)
    table = study.table | {"group": assign_random_groups(study, seed)}
    rules = [f"group = {index}" for index in range(GROUP_COUNT)]
    result = wb.evaluate(table, rules, **study.options | options)
    for arm, arm_key in zip(result.arms, study.effects, strict=True):
        effects = [subgroup.effect for subgroup in arm.subgroups]
        contrasts = [subgroup.versus_rest for subgroup in arm.subgroups]
        assert (
            MIN_RMS < compute_z_score_rms(effects, study.compute_true_effect(arm=arm_key)) < MAX_RMS
        )
        assert MIN_RMS < compute_z_score_rms(contrasts, 0.0) < MAX_RMS
