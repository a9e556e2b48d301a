"""Each guard rejects the error that it targets, and accepts similar valid input."""

import numpy as np
import pytest

from benchmarks import designs, inputs
from whobenefits import InputError, datasets, find
from whobenefits.data.loading import load_study
from whobenefits.io.limits import MAX_LEVELS
from whobenefits.io.source import open_source
from whobenefits.options.study import StudyOptions

ROW_COUNT = 2000


def draw_normal(seed=1, row_count=ROW_COUNT):
    return np.random.default_rng(seed).standard_normal(row_count)


def make_trial(row_count=ROW_COUNT):
    t = (draw_normal(10, row_count) > 0) * 1
    age = draw_normal(11, row_count)
    return {"age": age, "t": t, "y": 0.5 * age + 0.5 * t + draw_normal(12, row_count)}


def load_table(table, **options):
    options = {"treatment": "t", "outcome": "y", "covariates": "all"} | options
    with open_source(table) as source:
        return load_study(source, StudyOptions(**options))


def load_covariates(table, **options):
    return load_table(table, **options).study.spec.covariates


TREATMENT, OUTCOME = make_trial()["t"], make_trial()["y"]
DIED = (OUTCOME > 0.8) * 1
SHUFFLED = np.random.default_rng(0).permutation(ROW_COUNT)

EXCLUDED_COLUMNS = {
    "row number": ("k", np.arange(ROW_COUNT)),
    "row number within arm": ("k", np.r_[np.arange(900), np.arange(1100)]),
    "row number with gaps": ("k", np.sort(np.random.default_rng(0).permutation(9000)[:ROW_COUNT])),
    "shuffled number": ("k", 1000 + 10 * SHUFFLED),
    "sparse number": ("PatientID", SHUFFLED**3),
    "text": ("k", [f"P-{k}" for k in SHUFFLED]),
    "constant": ("k", np.ones(ROW_COUNT)),
    "all missing": ("k", [None] * ROW_COUNT),
}


@pytest.mark.parametrize("case", EXCLUDED_COLUMNS)
def test_identifiers_and_constants_are_excluded_when_sorted_by_arm(case):
    name, values = EXCLUDED_COLUMNS[case]
    table = {key: column[np.argsort(TREATMENT)] for key, column in make_trial().items()} | {
        name: values
    }
    loaded = load_table(table, randomized=True)
    assert loaded.study.spec.covariates == ("age",)
    assert any(note.startswith(f'Set aside "{name}"') for note in loaded.notes)


def test_unique_measurements_are_not_identifiers():
    income = np.random.default_rng(0).choice(10**6, ROW_COUNT, replace=False)
    columns = {"income": income, "amount_paid": np.sort(income), "lipid": draw_normal()}
    columns["ticked"] = np.where(draw_normal() > 0, 1, np.nan)
    columns["store_id"] = SHUFFLED % 50
    assert set(load_covariates(make_trial() | columns)) == {"age", *columns}


def test_level_limit_exempts_identifiers_and_clusters():
    row_count = 2 * MAX_LEVELS + 200
    table = make_trial(row_count) | {"pair": [f"p{k // 2}" for k in range(row_count)]}
    assert load_covariates(
        table | {"code": [f"c{k}" for k in range(row_count)]}, cluster="pair"
    ) == ("age",)
    with pytest.raises(InputError, match=r'"pair" has 100,100 different labels'):
        load_table(table)


@pytest.mark.parametrize("options", [{}, {"exclude": "id"}, {"covariates": "age"}])
def test_repeated_identifiers_require_cluster(options):
    duplicated = {
        name: np.tile(column, 2) for name, column in (make_trial() | {"id": SHUFFLED}).items()
    }
    with pytest.raises(InputError, match=r'"id" has 2,000 different values.*cluster="id"'):
        load_table(duplicated, **options)
    assert load_covariates(duplicated, cluster="id") == ("age",)


@pytest.mark.parametrize("name", ["clinic_id", "k"])
def test_groups_with_constant_treatment_require_cluster(name):
    group = SHUFFLED % 100
    with pytest.raises(InputError, match=f'same treatment.*cluster="{name}"'):
        load_table(make_trial() | {name: group, "t": TREATMENT[group]})


LEAKS = {
    "recode": np.where(TREATMENT, "drug", "none"),
    "dose": TREATMENT * (10 + np.abs(draw_normal())),
    "dose, missing for controls": np.where(TREATMENT, draw_normal(), np.nan),
    "recorded for most of the treated": np.where(
        TREATMENT & (draw_normal(2) > -0.5), draw_normal(), np.nan
    ),
    "treatment with noise": TREATMENT + 0.25 * draw_normal(),
    "treatment with label noise": np.where(draw_normal() > 1.8, 1 - TREATMENT, TREATMENT),
    "outcome in other units": 32 + 1.8 * OUTCOME,
    "outcome on a log scale": np.exp(3 * OUTCOME),
    "outcome with missing values": np.where(OUTCOME > 0.5, OUTCOME**3, np.nan),
    "outcome with noise": OUTCOME + 0.1 * draw_normal(),
    "responder": np.where(OUTCOME > 1, "yes", "no"),
    "recorded for responders": np.where(OUTCOME > 1, draw_normal(), np.nan),
    "outcome plus baseline": OUTCOME + make_trial()["age"],
}
BINARY_LEAKS = {
    "recode": np.where(DIED, "dead", "alive"),
    "with noise": DIED + 0.2 * draw_normal(),
    "date of death": np.where(
        DIED, np.datetime64("2024-01-01") + SHUFFLED.astype("m8[D]"), np.datetime64("NaT", "D")
    ),
    "cause, for some of the dead": np.where(DIED & (draw_normal() > 0.5), "stroke", None),
}


def assert_leak_rejected(table, **options):
    with pytest.raises(InputError, match=r'(?s)"later" (gives away|adds up|differs).*exclude='):
        load_table(table, **options)
    assert load_covariates(table, exclude="later", **options) == ("age",)
    assert load_covariates(table, keep="later", **options) == ("age", "later")


@pytest.mark.parametrize("case", LEAKS)
def test_treatment_or_outcome_leak_is_rejected(case):
    assert_leak_rejected(make_trial() | {"later": LEAKS[case]})


@pytest.mark.parametrize("case", BINARY_LEAKS)
def test_binary_outcome_or_event_leak_is_rejected(case):
    table = make_trial() | {"later": BINARY_LEAKS[case]}
    assert_leak_rejected(table | {"y": DIED})
    assert_leak_rejected(table | {"y": np.exp(draw_normal(3)), "died": DIED}, event="died")


def test_dose_or_single_arm_leak_is_rejected():
    assert_leak_rejected(make_trial() | {"t": draw_normal(), "later": 5 * draw_normal()}, dose=True)
    arms = SHUFFLED % 4
    assert_leak_rejected(make_trial() | {"t": arms, "later": arms == 3}, control=0)


def test_rare_outcome_leak_is_detected_in_large_table():
    bought = draw_normal(row_count=300_000) > 3.6
    spend = bought * np.exp(draw_normal(2, 300_000))
    assert_leak_rejected(make_trial(300_000) | {"y": bought, "later": spend})


def test_imbalance_is_rejected_only_if_randomized():
    table = make_trial() | {"later": 0.5 * TREATMENT + draw_normal()}
    assert_leak_rejected(table, randomized=True)
    assert load_covariates(table) == ("age", "later")


def test_design_advice_depends_on_leak_code_not_column_name():
    imbalanced = make_trial() | {"later": 0.5 * TREATMENT + draw_normal()}
    with pytest.raises(InputError, match="omit randomized="):
        load_table(imbalanced, randomized=True)
    table = make_trial() | {"randomisation": TREATMENT, "later": 2 * TREATMENT}
    del table["t"]
    with pytest.raises(InputError, match='gives away the treatment "randomisation"') as error:
        load_table(table, treatment="randomisation")
    assert "randomized=" not in str(error.value)


def test_imbalance_explained_by_design_is_accepted():
    site = SHUFFLED % 40
    level = draw_normal(4, 40)[site]
    propensity = 0.5 + 0.4 * np.tanh(level)
    block_randomized = make_trial() | {
        "level": level,
        "t": np.random.default_rng(5).random(ROW_COUNT) < propensity,
    }
    cluster_randomized = block_randomized | {
        "t": (draw_normal(4, 40) + 2 * draw_normal(6, 40) > 0)[site]
    }
    for table, design in [
        (block_randomized, {"blocks": site}),
        (block_randomized, {"propensity": propensity}),
        (cluster_randomized, {"cluster": site}),
    ]:
        with pytest.raises(InputError, match=r"randomisation cannot|same treatment"):
            load_table(table, randomized=True)
        assert "level" in load_covariates(
            table | design, randomized=True, **{role: role for role in design}
        )


@pytest.mark.parametrize("row_count", [100, 5000])
@pytest.mark.parametrize(
    ("correlation", "effect"), [(0.95, 0), (0.98, 0), (0.98, 0.3), (0.999, 0.1)]
)
def test_highly_correlated_baseline_is_accepted(correlation, effect, row_count):
    table = make_trial(row_count)
    after = (
        table["age"]
        + np.sqrt(1 / correlation**2 - 1) * draw_normal(row_count=row_count)
        + effect * table["t"]
    )
    assert load_covariates(table | {"y": after}, randomized=True) == ("age",)


def test_strong_binary_predictors_are_accepted():
    before = draw_normal(3) > 0
    for after in (
        before ^ (draw_normal(2) > 1.96),
        20 * before + draw_normal(2),
        draw_normal() + draw_normal(2) / 4 > 0,
    ):
        assert (
            len(
                load_covariates(
                    make_trial() | {"before": before, "score": draw_normal(), "y": after}
                )
            )
            == 3
        )


def test_confounding_and_positivity_violations_are_not_leaks():
    age = make_trial()["age"]
    for t in (
        TREATMENT | (age > 0),
        TREATMENT & (age > -0.5),
        4 * age > np.random.default_rng(0).logistic(size=ROW_COUNT),
    ):
        assert load_covariates(make_trial() | {"t": t}) == ("age",)


def test_entry_date_that_determines_censoring_is_accepted():
    died = draw_normal() > 2.3
    time = np.where(died, np.abs(draw_normal(2)) * 100, 3000 - SHUFFLED)
    assert "entry" in load_covariates(
        make_trial() | {"entry": SHUFFLED / 7, "y": time, "d": died}, event="d"
    )


INSUFFICIENT_DATA = {
    "rows": ({"t": np.arange(ROW_COUNT) < 12}, {}, 'Too few rows: "true" in "t" has 12'),
    "events": ({"y": np.arange(ROW_COUNT) < 4}, {}, 'Too few events: "y".* 4 of'),
    "deaths": (
        {"y": OUTCOME**2, "d": np.arange(ROW_COUNT) < 4},
        {"event": "d"},
        'events: "d" marks 4',
    ),
    "clusters": ({"c": SHUFFLED % 6, "t": SHUFFLED % 2}, {"cluster": "c"}, 'clusters.* 3 of "c"'),
    "constant outcome": ({"y": np.full(ROW_COUNT, 3.0)}, {}, '"y" has the same value'),
    "covariates": ({"age": np.ones(ROW_COUNT)}, {}, 'No covariate is left. Set aside "age"'),
}
INVALID_VALUES = {
    "infinite": ({"age": np.r_[np.inf, OUTCOME[1:]]}, {}, '"age" has infinite values'),
    "huge": ({"y": np.r_[9.97e36, OUTCOME[1:]]}, {}, r'"y" has the value 9.97e\+36'),
    "tiny": ({"y": OUTCOME * 1e-200}, {}, '"y" varies by less than'),
    "weight": (
        {"w": np.r_[1, -2, np.ones(ROW_COUNT - 2)]},
        {"weights": "w"},
        '"w" has -2 in row 2',
    ),
    "time": ({"d": DIED}, {"event": "d"}, 'time column "y" has -'),
    "probability": ({"p": np.ones(ROW_COUNT)}, {"propensity": "p"}, "strictly between 0 and 1"),
    "wrong probability": ({}, {"propensity": 0.8}, "Sample ratio mismatch"),
}


@pytest.mark.parametrize("case", INSUFFICIENT_DATA)
def test_insufficient_data_is_rejected(case):
    columns, options, message = INSUFFICIENT_DATA[case]
    with pytest.raises(InputError, match=message):
        load_table(make_trial() | columns, **options)


@pytest.mark.parametrize("case", INVALID_VALUES)
def test_invalid_values_are_rejected(case):
    columns, options, message = INVALID_VALUES[case]
    with pytest.raises(InputError, match=message):
        load_table(make_trial() | columns, **options)


def test_rare_non_numeric_cell_is_reported_in_notes():
    table = make_trial(5000)
    table["age"] = [*table["age"][:-1].round(2), "d"]
    assert any('"age"' in n and "row 5000" in n for n in find(table, "t", "y", "all").notes)


@pytest.mark.parametrize("design", designs.DESIGNS)
def test_guards_accept_simulated_designs(design):
    for seed in range(5):
        study = designs.simulate_study(design, seed=seed)
        options = {k: v for k, v in study.options.items() if k not in ("cost", "benchmark")}
        assert set(load_covariates(study.table, **options)) == set(options["covariates"])


def test_guards_accept_simulated_trials():
    studies = [datasets.paper_simulation(number) for number in (1, 2, 3)]
    studies += [inputs.simulate_small_trial(scenario, 2) for scenario in (1, 2, 3, 4)]
    for study in studies:
        options = {"treatment": study.treatment, "outcome": study.outcome}
        assert len(load_covariates(study.table, **options)) == len(study.table) - 2
