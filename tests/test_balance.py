import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import linear_kernel, polynomial_kernel, rbf_kernel

from whobenefits.analyses import mmd
from whobenefits.analyses.balance import measure_balance
from whobenefits.io.columns import Column, Table
from whobenefits.learners.encoder import fit_encoder
from whobenefits.learners.entropy import compute_balancing_weights, solve_entropy_weights
from whobenefits.notices import InputError
from whobenefits.records.balance import MAX_LISTED_LEVELS, Balance


def build_table(*categories, **numbers):
    columns = [Column(name, "number", np.asarray(x, float)) for name, x in numbers.items()]
    columns += categories
    return Table({column.name: column for column in columns}, len(columns[0].values))


def build_category_column(name, codes):
    labels = tuple(f"v{code:05}" for code in range(codes.max() + 1))
    return Column(name, "category", codes.astype(np.int32), labels)


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    age, site = rng.normal(50, 10, 600).round(), rng.integers(-1, 4, 600)
    smoker = rng.random(600) < 0.3
    treated = rng.random(600) < 1 / (1 + np.exp((55 - age) / 12 - smoker * 0.8))
    income = np.where(rng.random(600) < 0.2, np.nan, rng.lognormal(10, 1, 600))
    table = build_table(build_category_column("site", site), age=age, income=income, smoker=smoker)
    return table, treated, rng.integers(0, 4, 600)


def index_by_label(balance):
    return {record.label: record for record in balance.covariates}


@pytest.mark.parametrize("name", ["age", "income", "smoker"])
def test_distances_agree_with_scipy(study, name):
    table, treated, weights = study
    record = next(
        record
        for record in measure_balance(table, treated, weights).covariates
        if record.column == name
    )
    x = table[name].values
    arms = [arm & ~np.isnan(x) for arm in (treated, ~treated)]
    for actual, repeats in ((record.before, np.ones(600, int)), (record.after, weights)):
        samples = [np.repeat(x[arm], repeats[arm]) for arm in arms]
        assert actual.ks == pytest.approx(stats.ks_2samp(*samples).statistic)
        assert actual.wasserstein == pytest.approx(stats.wasserstein_distance(*samples))
        assert actual.treated_mean == pytest.approx(samples[0].mean())


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_standardised_differences_match_cobalt_definitions(study, estimand):
    table, treated, weights = study
    base = np.random.default_rng(1).uniform(0.5, 2, 600)
    actual = index_by_label(
        measure_balance(table, treated, weights, base_weights=base, estimand=estimand)
    )

    def compute_by_arm(statistic, x, w):
        return np.array([statistic(x[arm], w[arm]) for arm in (treated, ~treated)])

    def compute_mean(x, w):
        return np.average(x, weights=w)

    def compute_variance(x, w):
        return np.cov(x, aweights=w)

    age = table["age"].values
    treated_variance, control_variance = compute_by_arm(compute_variance, age, base)
    standard_deviation = np.sqrt(
        {
            "ate": (treated_variance + control_variance) / 2,
            "att": treated_variance,
            "atc": control_variance,
        }[estimand]
    )
    for stage, w in (("before", base), ("after", weights)):
        record = getattr(actual["age"], stage)
        assert record.standardised_difference == pytest.approx(
            np.subtract(*compute_by_arm(compute_mean, age, w)) / standard_deviation
        )
        assert record.variance_ratio == pytest.approx(
            np.divide(*compute_by_arm(compute_variance, age, w))
        )
        for label, indicator, row_mask in [
            ("smoker = 1", table["smoker"].values, True),
            ("income (missing)", table["income"].missing, True),
            ("site = v00002", table["site"].values == 2, ~table["site"].missing),
        ]:
            raw = np.subtract(*compute_by_arm(compute_mean, indicator, w * row_mask))
            shares = compute_by_arm(compute_mean, indicator, base * row_mask)
            treated_variance, control_variance = shares * (1 - shares)
            share_sd = np.sqrt(
                {
                    "ate": (treated_variance + control_variance) / 2,
                    "att": treated_variance,
                    "atc": control_variance,
                }[estimand]
            )
            difference = getattr(actual[label], stage).standardised_difference
            assert difference == pytest.approx(raw / share_sd)


def test_ks_rejections_agree_with_scipy_and_use_effective_sizes():
    rng = np.random.default_rng(2)
    treated = np.arange(400) < 150
    shifted = {f"x{i}": rng.normal(size=400) + treated * i / 100 for i in range(100)}
    weights = rng.lognormal(0, 1.5, 400)
    balance = measure_balance(build_table(**shifted), treated, weights)
    rejected = [stats.ks_2samp(x[treated], x[~treated]).pvalue < 0.01 for x in shifted.values()]
    assert balance.before.ks_rejected_share == pytest.approx(np.mean(rejected), abs=0.02)
    w = weights[treated]
    assert balance.after.effective_treated == pytest.approx(w.sum() ** 2 / (w @ w))
    noise = build_table(**{f"x{i}": rng.normal(size=400) for i in range(200)})
    assert measure_balance(noise, treated, weights).after.ks_rejected_share <= 0.03


@pytest.mark.parametrize("width", [1, 3, 12, 60, 300])
@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (0.5, 1), (0, 2)])
def test_mmd_agrees_with_the_full_kernel_matrix(width, shift, stretch):
    rng = np.random.default_rng(width)
    treated = np.arange(500) < 200
    x = rng.normal(size=(width, 500)) * np.where(treated, stretch, 1) + treated * shift
    table, weights = (
        build_table(**{f"x{i}": row for i, row in enumerate(x)}),
        rng.uniform(1, 3, 500),
    )
    actual = measure_balance(table, treated, weights).after.mmd
    signed = weights / np.where(treated, weights[treated].sum(), -weights[~treated].sum())
    matrix = fit_encoder(table).encode(table).astype(float)
    assert actual.linear == pytest.approx(
        np.sqrt(signed @ linear_kernel(matrix) @ signed), rel=1e-4
    )
    assert actual.rbf == pytest.approx(np.sqrt(signed @ rbf_kernel(matrix) @ signed), rel=0.1)
    expected = np.sqrt(signed @ polynomial_kernel(matrix, degree=2) @ signed)
    assert actual.polynomial == pytest.approx(expected, rel=0.02 if width == 300 else 1e-4)


def test_mmd_does_not_depend_on_block_sizes(study, monkeypatch):
    expected = measure_balance(*study).after.mmd
    monkeypatch.setattr(mmd, "_MAX_ENCODED_CELLS", 1000)
    monkeypatch.setattr(mmd, "_BLOCK_ROW_COUNT", 37)
    assert vars(measure_balance(*study).after.mmd) == pytest.approx(vars(expected), rel=1e-4)


def test_high_cardinality_column_gives_bounded_record_count():
    treated = np.arange(20_000) % 3 == 0
    table = build_table(build_category_column("shop", np.arange(20_000) // 2))
    *actual, joint = measure_balance(table, treated, np.ones(20_000)).covariates
    assert (len(actual), joint.role) == (MAX_LISTED_LEVELS + 1, "joint")
    assert sum(record.before.treated_mean for record in actual) == pytest.approx(1)


def test_balance_reports_propensity_histogram_and_largest_imbalance(study):
    table, treated, _ = study
    propensity = np.linspace(0, 1, 600)
    balance = measure_balance(table, treated, np.ones(600), propensity=propensity)
    overlap = balance.overlap
    assert list(overlap.treated) == np.histogram(propensity[treated], overlap.edges)[0].tolist()
    assert overlap.share_outside == pytest.approx(24 / 600)
    assert balance.worst(1)[0].label == balance.imbalanced()[0].label == "age"


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.one_of(st.floats(-1e100, 1e100), st.sampled_from([0.1, 2.0, np.nan])),
            st.booleans(),
            st.sampled_from([0.0, 1.0, 1e-9, 7.3]),
        ),
        max_size=8,
    )
)
def test_balance_record_round_trips_through_json(records):
    x, treated, weights = np.array(records, float).reshape(-1, 3).T
    balance = measure_balance(build_table(x=x), treated == 1, weights, estimand="att")
    json.dumps(msgspec.to_builtins(balance), allow_nan=False)
    assert msgspec.json.decode(msgspec.json.encode(balance), type=Balance) == balance


def test_entropy_weights_minimise_relative_entropy():
    rng = np.random.default_rng(3)
    matrix, base, target = rng.normal(size=(30, 2)), rng.dirichlet(np.full(30, 9)), [0.4, -0.3]
    best = optimize.minimize(
        lambda w: w @ np.log(w / base),
        base,
        bounds=[(1e-9, 1)] * 30,
        constraints={"type": "eq", "fun": lambda w: [*(w @ matrix - target), w.sum() - 1]},
        tol=1e-12,
    )
    assert solve_entropy_weights(matrix, target, base) == pytest.approx(best.x, abs=1e-5)


def test_entropy_weights_handle_collinearity_and_convex_hull_boundary():
    x = np.linspace(0, 1, 50)
    matrix = np.column_stack([x, 1e6 * x, np.full(50, 3.0), x > 0.9])
    weights = solve_entropy_weights(matrix, [0.7, 7e5, 3, 0])
    assert weights @ x / 50 == pytest.approx(0.7, abs=1e-5)
    assert weights[x > 0.9].sum() < 1e-4
    for outside in ([1.1, 1.1e6, 3, 0], [0.7, 6e5, 3, 0], [0.7, 7e5, 4, 0], [0.95, 9.5e5, 3, 0]):
        assert solve_entropy_weights(matrix, outside) is None


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "overlap"])
def test_balancing_weights_balance_every_mean(study, estimand):
    table, treated, base = study
    table["income"].values[np.flatnonzero(~treated & (base > 0))[0]] = 2e6  # an outlier
    if estimand in ("ate", "atc"):
        table["income"].values[np.flatnonzero(treated & (base > 0))[0]] = 3e6
    weights = compute_balancing_weights(table, treated, estimand, base)
    balance = measure_balance(table, treated, weights, base_weights=base, estimand=estimand)
    assert balance.before.largest_difference > 0.4
    assert balance.after.largest_difference < 1e-4
    population = {"ate": np.ones(600), "att": treated, "atc": ~treated}.get(estimand)
    if population is not None:
        expected_mean = np.average(table["age"].values, weights=base * population)
        assert index_by_label(balance)["age"].after.control_mean == pytest.approx(
            expected_mean, abs=1e-3
        )


def test_overlap_weights_match_logistic_propensity(study):
    table, treated, _ = study
    age = table["age"].values[:, None]
    propensity = LogisticRegression(alpha=0, tol=1e-10).fit(age, treated).predict_proba(age)[:, 1]
    weights = compute_balancing_weights(table.select(["age"]), treated, "overlap")[~treated]
    assert weights == pytest.approx(propensity[~treated] / propensity[~treated].mean(), rel=1e-3)


@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_infeasibility_error_names_minimal_column_set(estimand):
    a, b, noise = np.random.default_rng(4).normal(size=(3, 300))
    with pytest.raises(InputError, match="balance 'a' for"):
        compute_balancing_weights(build_table(a=a, b=b, noise=noise), a > 0, estimand)
    with pytest.raises(InputError, match=r"balance '[ab]', '[ab]' together"):
        compute_balancing_weights(build_table(a=a, b=b, noise=noise), a > b, estimand)


@pytest.mark.parametrize(
    "names",
    [
        [f"x{i}" for i in range(17)],
        [
            "age",
            "education",
            "black",
            "hispanic",
            "married",
            "nodegree",
            "re74",
            "re75",
            "u74",
            "u75",
        ],
    ],
)
def test_jobs_balancing_is_feasible_for_att_and_infeasible_for_ate(public_data, names):
    jobs = pd.read_parquet(public_data / "benchmarks" / "jobs.parquet")
    table, treated = build_table(**{name: jobs[name] for name in names}), jobs["t"].to_numpy() == 1
    weights = compute_balancing_weights(table, treated, "att")
    balance = measure_balance(table, treated, weights, estimand="att")
    assert balance.before.largest_difference > 1
    assert balance.after.largest_difference < 0.1
    with pytest.raises(InputError, match="overlap too little"):
        compute_balancing_weights(table, treated, "ate")
