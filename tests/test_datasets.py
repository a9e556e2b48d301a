import csv
import operator
from dataclasses import replace

import numpy as np
import pytest

from whobenefits.datasets import paper_simulation, trial
from whobenefits.notices import InputError

GENERATORS = [trial, *(lambda n=n, **size: paper_simulation(n, **size) for n in (1, 2, 3))]


def compute_event_rate(study, row_mask, arm):
    return study.table["Y"][row_mask & (study.table["T"] == arm)].mean()


@pytest.mark.parametrize("number", [1, 2])
def test_simulations_1_and_2_match_published_risks(number):
    study = paper_simulation(number, rows=200_000)
    x1 = study.table["X1"]
    for row_mask, control, treated in [
        (x1 > 1, 0.2, 0.8),
        (x1 < -1, 0.75, 0.2),
        (abs(x1) < 1, 0.2, 0.2),
    ]:
        assert compute_event_rate(study, row_mask, 0) == pytest.approx(control, abs=0.02)
        assert compute_event_rate(study, row_mask, 1) == pytest.approx(treated, abs=0.02)
        assert np.allclose(study.effect[row_mask], treated - control)
    shares = [study.table["T"][side].mean() for side in (x1 < 0, x1 >= 0)]
    assert shares == pytest.approx([0.2, 0.8] if number == 2 else [0.5, 0.5], abs=0.01)
    assert study.covariates == ["X1", "X2"]


def test_simulation_3_matches_published_rule_list():
    study = paper_simulation(3, rows=200_000)
    a, b, c = (study.table[name] > -1 for name in ("X1", "X2", "X3"))
    for row_mask, treated in [(a & b & c, 0.8), (a & b & ~c, 0.6), (a & ~b, 0.4), (~a, 0.2)]:
        assert compute_event_rate(study, row_mask, 0) == pytest.approx(0.2, abs=0.02)
        assert compute_event_rate(study, row_mask, 1) == pytest.approx(treated, abs=0.02)
        assert np.allclose(study.effect[row_mask], treated - 0.2)
    assert study.covariates == ["X1", "X2", "X3", "X4", "X5"]


def test_trial_outcomes_match_true_effects():
    study = trial(rows=100_000)
    drug, outcome = study.table["arm"] == "drug", study.table[study.outcome]
    for row_mask in (study.subgroup, ~study.subgroup):
        difference = np.nanmean(outcome[row_mask & drug]) - np.nanmean(outcome[row_mask & ~drug])
        assert difference == pytest.approx(study.effect[row_mask].mean(), abs=0.4)


def test_compute_group_effects_returns_share_and_true_means():
    study = trial(rows=300)
    assert study.compute_group_effects() == (study.subgroup.sum() / 300, 11.0, 2.0)
    without_subgroup = replace(study, subgroup=np.zeros(300, dtype=bool))
    np.testing.assert_equal(
        without_subgroup.compute_group_effects(), (0.0, np.nan, study.effect.mean())
    )


def test_trial_has_identifier_text_columns_and_missing_values():
    study = trial()
    assert len(set(study.table["patient_id"])) == 2000
    assert not {"patient_id", "arm", "bp_reduction"} & set(study.covariates)
    assert (study.table["arm"] == "placebo").sum() == 1000
    assert set(study.table["smoking"]) == {"never", "former", "current", None}
    assert np.isnan(study.table["ldl"]).any()
    assert 0 < np.isnan(study.table[study.outcome]).mean() < 0.05


@pytest.mark.parametrize("draw_study", GENERATORS)
def test_rule_selects_rows_with_maximum_effect(draw_study):
    study = draw_study(rows=3000)
    assert np.array_equal(study.subgroup, study.effect == study.effect.max())
    operators = {">": operator.gt, ">=": operator.ge, "=": operator.eq}
    condition_masks = [
        operators[operator_symbol](
            study.table[name], value if operator_symbol == "=" else float(value)
        )
        for name, operator_symbol, value in map(str.split, study.rule.split(" and "))
    ]
    assert np.array_equal(np.all(condition_masks, axis=0), study.subgroup)


@pytest.mark.parametrize("draw_study", GENERATORS)
def test_seed_determines_table(draw_study):
    first, repeated, other = (draw_study(rows=200, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_equal(first.table, repeated.table)
    assert not np.array_equal(first.effect, other.effect)


def test_to_csv_writes_missing_values_as_empty_cells(tmp_path):
    study = trial(rows=300)
    study.to_csv(tmp_path / "trial.csv")
    with open(tmp_path / "trial.csv", newline="", encoding="utf-8") as file:
        records = list(csv.DictReader(file))
    assert list(records[0]) == list(study.table)
    assert [record["smoking"] or None for record in records] == list(study.table["smoking"])
    assert [record["bmi"] == "" for record in records] == list(np.isnan(study.table["bmi"]))
    np.testing.assert_equal(
        [float(record["bmi"] or "nan") for record in records], study.table["bmi"]
    )


def test_invalid_arguments_raise_input_error():
    with pytest.raises(InputError, match="1, 2 or 3"):
        paper_simulation(4)
    for row_count in (0, 2.5):
        with pytest.raises(InputError, match="integer of at least 2"):
            trial(rows=row_count)
