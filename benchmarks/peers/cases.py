"""Named data sets with a fixed split into discovery and held-out rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.inputs import Benchmark
from whobenefits.datasets import Simulated, paper_simulation


@dataclass(frozen=True)
class Case:
    """`propensity` is the known treatment probability of a randomised study."""

    name: str
    data: Benchmark
    propensity: float | None = None


def load_acic_case(data_directory: str | Path, setting: int) -> Case:
    return Case(f"acic-{setting}", inputs.load_acic_2016(data_directory, setting))


def load_ihdp_case(data_directory: str | Path, replication: int) -> Case:
    return Case(f"ihdp-{replication}", inputs.load_ihdp(data_directory, replication))


def simulate_small_trial_case(scenario: int, strength: int, row_count: int, seed: int) -> Case:
    data = hold_out_second_half(inputs.simulate_small_trial(scenario, strength, row_count, seed))
    return Case(f"small-{scenario}-{strength}-{row_count}-{seed}", data, propensity=0.5)


def simulate_paper_case(number: int, row_count: int, seed: int) -> Case:
    data = hold_out_second_half(paper_simulation(number, row_count, seed))
    return Case(f"paper-{number}-{row_count}-{seed}", data, propensity=None if number == 2 else 0.5)


def hold_out_second_half(study: Simulated) -> Benchmark:
    """Simulated rows come in random order, so holding out the second half is a random split."""
    row_count = len(study.effect)
    return Benchmark(
        table=study.table,
        holdout=np.arange(row_count) >= row_count // 2,
        truth={"effect": study.effect, "subgroup": study.subgroup},
        treatment=study.treatment,
        outcome=study.outcome,
    )
