"""Data checks: clusters, lost or duplicated rows, post-treatment covariates, event codings."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import whobenefits as wb


def make_trial(row_count=800, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 80, row_count),
            "sex": rng.choice(["f", "m"], row_count),
            "t": rng.integers(2, size=row_count),
        }
    )
    return table.assign(y=(0.6 * table.t + rng.normal(size=row_count)).round(2))


def estimate_overall(table, covariates=("age", "sex"), **options):
    options = {"randomized": True} | options
    return wb.evaluate(table, "everyone", "t", "y", list(covariates), **options)


GROUP = np.arange(800) // 20


@pytest.mark.parametrize(
    "labels",
    [GROUP, GROUP * 37 % 101 + 0.5, [f"village {code}" for code in GROUP]],
    ids=["integers", "decimals", "text"],
)
@pytest.mark.parametrize("arms", [GROUP % 2, 1 * (GROUP >= 20)], ids=["mixed", "in order"])
def test_treatment_constant_within_unused_column_requires_cluster(labels, arms):
    table = make_trial().assign(k=labels, t=arms)
    with pytest.raises(wb.InputError, match='Set cluster="k"'):
        estimate_overall(table)
    assert estimate_overall(table, cluster="k").about.cluster == "k"


def test_assignment_above_cluster_level_is_rejected():
    table = make_trial().assign(school=GROUP, room=np.arange(800) // 5, t=GROUP % 2)
    with pytest.raises(wb.InputError, match='Set cluster="school"'):
        estimate_overall(table, cluster="room")


def test_unused_measurements_of_the_treatment_are_not_clusters():
    table, rng = make_trial(), np.random.default_rng(1)
    table["arm_name"] = np.where(table.t, "drug", "placebo")
    table["tablets"] = table.t * rng.integers(20, 31, 800)
    table["drug_level"] = (10 * table.t + rng.random(800)).round(1)
    assert estimate_overall(table).rows.used == 800


@pytest.mark.parametrize("sample_rows", [2000, 100_000], ids=["streamed", "in memory"])
def test_sample_ratio_mismatch_is_rejected(sample_rows):
    table = make_trial(60_000)
    assert estimate_overall(table, propensity=0.5, sample_rows=sample_rows).rows.used == 60_000
    is_lost = (table.t == 1) & (table.y < -1.1)
    with pytest.raises(wb.InputError, match=r"Sample ratio mismatch.*lost") as error:
        estimate_overall(table[~is_lost], propensity=0.5, sample_rows=sample_rows)
    assert "randomized" not in str(error.value)


@pytest.mark.parametrize("design", [{}, {"propensity": 0.5}], ids=str)
def test_weights_correct_outcome_dependent_sampling(design):
    table, rng = make_trial(60_000), np.random.default_rng(1)
    table["y"] = 1 * (rng.random(60_000) < 0.01 + 0.06 * table.t * (table.age >= 50))
    table["w"] = np.where(table.y, 1, 20)
    sample = table[rng.random(60_000) < 1 / table.w]
    overall = estimate_overall(sample, weights="w", **design).overall
    assert abs(overall.value - 0.03) < 3 * overall.se < 0.01


@pytest.mark.parametrize("duplicated_share", [0.3, 1.0])
def test_duplicated_rows_are_rejected(duplicated_share):
    table = make_trial(400)
    with pytest.raises(wb.InputError, match="duplicate another row"):
        estimate_overall(pd.concat([table, table.sample(frac=duplicated_share, random_state=0)]))


def test_duplicated_discrete_table_is_rejected():
    table = make_trial(4000).assign(y=lambda frame: 1 * (frame.y > 0))
    with pytest.raises(wb.InputError, match="duplicate another row"):
        estimate_overall(pd.concat([table, table]))


@pytest.mark.parametrize("row_count", [300, 3000, 30_000])
@pytest.mark.parametrize("outcome", ["binary", "rare", "mostly zero", "nearly determined"])
def test_coincidentally_identical_rows_are_accepted(row_count, outcome):
    table = make_trial(row_count)
    table["y"] = {
        "binary": 1 * (table.y > 0),
        "rare": 1 * (table.y > 1.9),
        "mostly zero": table.y * (table.y > 1.3),
        "nearly determined": (table.age % 7 + 0.5 * table.y).round(),
    }[outcome]
    assert estimate_overall(table).rows.used == row_count


def test_post_treatment_covariate_is_named_in_error():
    table = make_trial()
    table["week_11"] = table.y + np.random.default_rng(1).normal(0, 0.4, 800)
    covariates = ["age", "sex", "week_11"]
    with pytest.raises(wb.InputError, match='"week_11"'):
        estimate_overall(table, covariates)
    assert estimate_overall(table, covariates, keep="week_11").overall.value < 0.3


def test_adjustment_shift_is_rejected_when_imbalance_is_not_significant():
    table = make_trial(500, seed=3)
    table["y"] -= 0.25 * table.t
    table["week_11"] = table.y + np.random.default_rng(1).normal(0, 0.2, 500)
    with pytest.raises(wb.InputError, match='Adjusting for "week_11" moves the estimate'):
        estimate_overall(table, ["age", "week_11"])


def test_estimates_are_robust_to_covariate_outliers():
    table = make_trial(2000)
    table["y"] += table.age / 8 + 1.2 * table.t * (table.sex == "f")
    table.loc[:2, "age"] = [61_000, 74_500, 58_200]
    findings = wb.find(table, "t", "y", "all", randomized=True)
    assert str(findings.best.rule) == 'sex = "f"'
    assert np.abs(findings.predict(table)).max() < 3
    new_rows = {"age": [20, 79, 90, 61_000, np.nan], "sex": ["f"] * 5}
    assert findings.supported(new_rows).tolist() == [True, True, False, False, True]


def test_propensity_model_requires_predict_proba():
    with pytest.raises(wb.InputError, match="LinearSVC has no predict_proba"):
        estimate_overall(make_trial(), randomized=False, propensity_model=LinearSVC())


def test_weights_are_passed_to_final_pipeline_step():
    table = make_trial().assign(w=lambda frame: 1 + 5 * (frame.y > 1))
    pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False), Ridge())
    options = {"weights": "w", "randomized": False}
    options["propensity_model"] = make_pipeline(StandardScaler(), LogisticRegression())
    expected = estimate_overall(table, outcome_model=Ridge(), **options).overall.value
    for model in (pipeline, GridSearchCV(pipeline, {"ridge__alpha": [1.0]}, cv=2)):
        overall = estimate_overall(table, outcome_model=model, **options).overall
        assert overall.value == pytest.approx(expected, rel=1e-5)


def test_rule_columns_accepts_excluded_constant_covariate():
    table = make_trial().assign(plan=1)
    findings = wb.find(table, "t", "y", "all", rule_columns=["sex", "plan"], randomized=True)
    assert set(findings.best.rule.columns) <= {"sex"}


@pytest.fixture
def survival_trial():
    table, rng = make_trial(), np.random.default_rng(1)
    death, last_contact = rng.exponential(20 + 20 * table.t), rng.uniform(5, 60, 800)
    return table.assign(y=np.minimum(death, last_contact), died=1 * (death <= last_contact))


def test_censor_is_complement_of_event(survival_trial):
    expected = estimate_overall(survival_trial, event="died")
    reason_codes = (1 - survival_trial.died) * (1 + survival_trial.age % 3)
    for codes in (reason_codes, reason_codes > 0, np.where(reason_codes, "Yes", "No")):
        assert (
            estimate_overall(survival_trial.assign(c=codes), censor="c").overall == expected.overall
        )
    event_counts = survival_trial.groupby("t").died.sum().tolist()
    assert [arm.event_count for arm in expected.rows.arms] == event_counts
    assert f'"died" = 1. Events: {event_counts[0]} with "0"' in " ".join(str(expected).split())


@pytest.mark.parametrize("name", ["CNSR", "censored", "is_censored", "os_censor", "PFSCNSR"])
def test_event_column_with_censoring_name_is_rejected(survival_trial, name):
    table = survival_trial.assign(**{name: 1 - survival_trial.died})
    with pytest.raises(wb.InputError, match=f'Pass censor="{name}"'):
        estimate_overall(table, event=name)
    assert estimate_overall(table, event=name, positive=0).overall.low > 0


@pytest.mark.parametrize("name", ["cens", "uncensored", "not_censored"])
def test_other_event_column_names_are_accepted(survival_trial, name):
    table = survival_trial.rename(columns={"died": name})
    assert estimate_overall(table, event=name).overall.low > 0


@pytest.mark.parametrize("fill_value", [np.nan, 0.0])
def test_censored_rows_require_a_time(survival_trial, fill_value):
    table = survival_trial.assign(y=survival_trial.y.where(survival_trial.died == 1, fill_value))
    with pytest.raises(wb.InputError, match="time to last contact"):
        estimate_overall(table, event="died")


def test_event_coded_one_or_missing_is_rejected_but_random_missing_times_are_accepted(
    survival_trial,
):
    with pytest.raises(wb.InputError, match='"died" has one value, and is blank'):
        estimate_overall(survival_trial.replace({"died": {0: np.nan}}), event="died")
    survival_trial.loc[::10, "y"] = np.nan
    assert estimate_overall(survival_trial, event="died").rows.dropped == 80


@pytest.mark.parametrize("sample_rows", [1000, 10_000])
def test_default_horizon_is_independent_of_seed(sample_rows):
    table = make_trial(2400).assign(y=np.random.default_rng(1).exponential(70, 2400), died=1)
    options = {"event": "died", "randomized": True, "sample_rows": sample_rows}
    results = [wb.find(table, "t", "y", ["sex"], seed=seed, **options) for seed in range(3)]
    assert len({findings.about.horizon for findings in results}) == 1
