import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from whobenefits.learners.sahr import fit, network
from whobenefits.learners.sahr.estimator import SAHR
from whobenefits.notices import InputError


def draw_confounded_study(row_count=600, column_count=4, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count))
    t = (rng.random(row_count) < expit(x[:, 0])).astype(int)
    effect = 1 + np.sin(1.5 * x[:, 1])
    return x, t, 2 * x[:, 0] + t * effect + rng.normal(0, 0.5, row_count), effect


def compute_rmse(estimate, expected):
    return np.sqrt(np.mean((estimate - expected) ** 2))


def test_predict_recovers_nonlinear_cate_on_new_rows():
    x, t, y, _ = draw_confounded_study(1000)
    new_x, _, _, effect = draw_confounded_study(seed=1)
    assert compute_rmse(SAHR().fit(x, t, y).predict(new_x), effect) < 0.25  # a constant scores 0.7


def test_stretch_kernel_reduces_error_with_irrelevant_columns():
    x, t, y, effect = draw_confounded_study(1000, column_count=20)
    isotropic_rmse = compute_rmse(SAHR(stretch_kernel=False).fit(x, t, y).predict(x), effect)
    assert compute_rmse(SAHR().fit(x, t, y).predict(x), effect) < 0.7 * isotropic_rmse


def test_screening_keeps_relevant_columns_of_wide_table():
    x, t, y, effect = draw_confounded_study(800, column_count=300)
    model = SAHR().fit(x, t, y)
    assert len(model.model_.encoder.features) == fit.MAX_COLUMNS
    assert compute_rmse(model.predict(x), effect) < 0.55


def test_average_effect_is_unbiased_with_many_weak_confounders():
    errors = []
    for seed in range(20):
        rng = np.random.default_rng(100 + seed)
        x = rng.normal(size=(500, 20))
        index = x.sum(axis=1) / np.sqrt(20)
        t = rng.random(500) < expit(2 * index)
        y = index / 2 + t + rng.normal(size=500)
        errors.append(SAHR(n_features=20).fit(x, t, y).predict(x).mean() - 1)
    assert abs(np.mean(errors)) < 0.05


def test_tuned_components_outperform_pooled_fit_on_clustered_effects():
    rng = np.random.default_rng(0)
    cluster = np.arange(1500) % 2
    x = rng.normal(size=(1500, 6))
    x[:, :3] += 10 * cluster[:, None]
    t, effect = rng.integers(2, size=1500), (2 * cluster - 1) * x[:, 3:].sum(axis=1)
    y = t * effect + rng.normal(size=1500)
    tuned = SAHR(n_features=4, stretch_kernel=False).fit(x, t, y)
    pooled = clone(tuned).set_params(n_components=1).fit(x, t, y)
    assert compute_rmse(tuned.predict(x), effect) < 0.5 * compute_rmse(pooled.predict(x), effect)


def test_large_alpha2_shrinks_components_to_reference():
    x, t, y, _ = draw_confounded_study()
    one, three = (SAHR(n_components=k, alpha1=0.5, alpha2=1e12).fit(x, t, y) for k in (1, 3))
    assert set(three.predict_component(x)) == {0, 1, 2}
    np.testing.assert_allclose(three.predict_arms(x), one.predict_arms(x), atol=1e-6)


def test_explicit_hyperparameters_are_not_tuned():
    x, t, y, _ = draw_confounded_study()
    fixed = {"n_features": 30, "n_components": 2, "alpha1": 3.0, "alpha2": 0.0, "kernel_width": 0.7}
    model = SAHR(**fixed).fit(x, t, y)
    assert dataclasses.asdict(model.settings_).items() >= fixed.items()
    assert len(model.model_.basis.nystroem.landmarks) == 30


def test_multiple_arms_are_contrasted_with_explicit_control():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(1500, 3)), rng.choice(["a", "b", "usual"], 1500)
    y = x[:, 0] + (arm == "a") * x[:, 1] - 2 * (arm == "b") + rng.normal(0, 0.5, 1500)
    with pytest.raises(InputError, match="control="):
        SAHR().fit(x, arm, y)
    model = SAHR(control="usual").fit(x, arm, y)
    assert model.arms_ == ("usual", "a", "b")
    assert compute_rmse(model.predict(x), np.column_stack([x[:, 1], np.full(1500, -2)])) < 0.12


@pytest.mark.parametrize("is_binary", [False, True])
def test_uncentred_dose_gives_slope_per_unit(is_binary):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, size=(20_000, 3))
    dose, slope = 500 + 10 * x[:, 0] + rng.uniform(-20, 20, 20_000), 0.005 + 0.003 * x[:, 1]
    mean = 0.5 + 0.2 * x[:, 0] + slope * (dose - 500)
    y = rng.random(20_000) < mean if is_binary else mean + rng.normal(0, 0.3, 20_000)
    assert (
        compute_rmse(SAHR(dose=True).fit(x, dose, y).predict(x), slope) < 0.001
    )  # a constant: 0.0017


def test_predicted_risks_are_clipped_to_unit_interval():
    x, t, y, _ = draw_confounded_study()
    risks = SAHR().fit(x, t, np.where(y > 0, "yes", "no")).predict_arms(3 * x)
    assert (risks.min(), risks.max()) == (0, 1)
    assert risks[:, 1].mean() > risks[:, 0].mean()


def test_fit_is_deterministic_and_equivariant_to_control_and_scale():
    x, t, y, _ = draw_confounded_study()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    effects = SAHR().fit(x, t, y, weights).predict(x)
    np.testing.assert_array_equal(SAHR().fit(x, t, y, weights).predict(x), effects)
    np.testing.assert_allclose(
        SAHR(control=1).fit(x, t, y, weights).predict(x), -effects, atol=1e-5
    )
    rescaled = SAHR().fit(x, t, 1e6 * y + 1e9, 1e-4 * weights).predict(x)
    np.testing.assert_allclose(rescaled / 1e6, effects, atol=1e-5)


def test_sample_weights_define_target_population():
    rng = np.random.default_rng(0)
    x, t, stratum = rng.normal(size=(1000, 2)), rng.integers(2, size=1000), np.arange(1000) % 2
    y = 4.0 * t * stratum + rng.normal(0, 0.1, 1000)
    assert SAHR().fit(x, t, y, 1 + 8 * stratum).predict(x).mean() == pytest.approx(3.6, abs=0.15)


def test_fit_excludes_rows_with_missing_values_or_zero_weight():
    x, t, y, _ = draw_confounded_study()
    expected = SAHR().fit(x[30:], t[30:], y[30:]).predict(x)
    t, weights = t.astype(float), np.ones(len(y))
    y[:10], t[10:20], weights[20:30] = np.nan, np.nan, 0
    model = SAHR().fit(x, t, y, weights)
    np.testing.assert_allclose(model.predict(x), expected)
    assert "Left out 20" in model.notes_[-1]


def test_fit_uses_rows_outside_tuning_sample_and_keeps_rare_arm(monkeypatch):
    monkeypatch.setattr(fit, "MAX_TUNING_ROWS", 500)
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(30_000, 3)), rng.integers(2, size=30_000)
    t[:12] = 2
    y = x[:, 0] + (t == 1) * 0.1 * x[:, 1] + 5 * (t == 2) + rng.normal(size=30_000)
    effects = SAHR(n_features=20, control=0).fit(x, t, y).predict(x)
    assert compute_rmse(effects[:, 0], 0.1 * x[:, 1]) < 0.04
    assert effects[:, 1].mean() == pytest.approx(5, abs=1)


@pytest.mark.parametrize("table_type", [pd.DataFrame, pl.DataFrame, pa.table])
def test_dataframes_accept_text_and_missing_values_and_match_columns_by_name(table_type):
    rng = np.random.default_rng(0)
    region = rng.choice(np.array(["north", "south", None]), 600)
    age, t = (
        np.where(rng.random(600) < 0.1, np.nan, rng.normal(size=600)),
        rng.integers(2, size=600),
    )
    y = 2.0 * t * (region == "south") + rng.normal(0, 0.3, 600)
    arm = np.where(t, "drug", "placebo").tolist()
    table = table_type({"age": age, "region": region.tolist(), "arm": arm, "y": y})
    model = SAHR().fit(
        table_type({"age": age, "region": region.tolist()}), table["arm"], table["y"]
    )
    new_x = table_type(
        {"id": [1, 2, 3], "region": ["south", "north", "abroad"], "age": [0.0, None, 1.0]}
    )
    effects = model.predict(new_x)
    np.testing.assert_allclose(effects[:2], [2, 0], atol=0.25)
    assert np.isfinite(effects[2])
    with pytest.raises(InputError, match="region"):
        model.predict(table_type({"age": [1.0]}))


@pytest.mark.parametrize(
    "covariate", [np.ones(12), np.arange(12) // 6, np.arange(12.0)], ids=["constant", "two", "line"]
)
def test_fit_is_exact_on_small_noiseless_sample(covariate):
    x, t = covariate[:, None], np.arange(12) % 2
    np.testing.assert_allclose(SAHR().fit(x, t, 3.0 + 2 * t).predict(x), 2, atol=1e-3)
    np.testing.assert_allclose(SAHR().fit(x, t, np.full(12, 7.0)).predict(x), 0, atol=1e-9)


def test_model_holds_bounded_number_of_primitive_values():
    def count_values(value):
        if dataclasses.is_dataclass(value):
            return sum(
                count_values(getattr(value, field.name)) for field in dataclasses.fields(value)
            )
        if isinstance(value, tuple):
            return sum(map(count_values, value))
        assert type(value) in (np.ndarray, str, int, float, bool)
        return np.size(value)

    x, t, y, _ = draw_confounded_study(20_000)
    assert count_values(SAHR(n_features=20).fit(x, t, y).model_) < 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_features": 0}, "n_features=0"),
        ({"n_components": 1.5}, "n_components=1.5"),
        ({"alpha1": -1}, "alpha1=-1"),
        ({"alpha2": np.nan}, "alpha2=nan"),
        ({"alpha1": 0, "alpha2": 0}, "both 0"),
        ({"kernel_width": 0}, "kernel_width=0"),
        ({"reference": "bnn"}, '"linear" or "bayes"'),
        ({"dose": True, "control": 0}, "no control arm"),
    ],
)
def test_invalid_hyperparameters_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        SAHR(**options).fit(*draw_confounded_study(50)[:3])


def test_invalid_data_raise_input_error():
    x, t, y, _ = draw_confounded_study(50)
    for message, arguments in {
        '"y" has 49 values': (x, t, y[1:]),
        '"t" has shape': (x, x, y),
        "sample_weight": (x, t, y, y),
        'Arm "1"': (x, t, np.where(t, np.nan, y)),
        "nothing to compare": (x, 0 * t, y),
    }.items():
        with pytest.raises(InputError, match=message):
            SAHR().fit(*arguments)
    with pytest.raises(InputError, match="does not vary"):
        SAHR(dose=True).fit(x, np.ones(50), y)
    with pytest.raises(InputError, match="not been fitted"):
        SAHR().predict(x)
    with pytest.raises(InputError, match="3 columns"):
        SAHR().fit(x, t, y).predict(x[:, 1:])


@pytest.fixture
def weighted_study():
    x, t, y, _ = draw_confounded_study(200)
    return x, t, y, np.random.default_rng(0).uniform(0.5, 2, len(y))


def test_fit_signatures_give_identical_predictions(weighted_study):
    x, t, y, weights = weighted_study
    expected = SAHR(n_features=10).fit(x, t, y, weights).predict(x)
    for args, keywords in [
        ((x, t, y), {}),
        ((x, t), {"y": y}),
        ((x, y), {"t": t}),
        ((), {"X": x, "t": t, "y": y}),
    ]:
        model = SAHR(n_features=10).fit(*args, **keywords, sample_weight=weights)
        np.testing.assert_array_equal(model.predict(x), expected)


def test_missing_or_duplicate_fit_arguments_raise_type_error(weighted_study):
    x, t, y, weights = weighted_study
    for message, args, keywords in [
        ("both t and y", (y,), {}),
        ("both t and y", (), {"t": t}),
        ("twice", (t, y), {"t": t}),
        ("twice", (t, y), {"y": y}),
        ("twice", (t,), {"t": t, "y": y}),
        ("twice", (t, y, weights), {"sample_weight": weights}),
        ("too many", (t, y, weights, weights), {}),
    ]:
        with pytest.raises(TypeError, match=message):
            SAHR().fit(x, *args, **keywords)


def test_cloned_pipeline_routes_treatment_and_sample_weight(weighted_study):
    x, t, y, weights = weighted_study
    scaled = StandardScaler().fit_transform(x)
    expected = SAHR(n_features=10).fit(scaled, t, y, weights).predict(scaled)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            SAHR().set_fit_request(sample_weight=True),
        )
        pipeline = clone(pipeline).set_params(sahr__n_features=10)
        actual = pipeline.fit(x, y, t=t, sample_weight=weights).predict(x)
    assert pipeline.get_params()["sahr__n_features"] == 10
    np.testing.assert_array_equal(actual, expected)


def test_pipeline_accepts_prefixed_parameters_without_routing(weighted_study):
    x, t, y, weights = weighted_study
    pipeline = make_pipeline(SAHR(n_features=10)).fit(x, y, sahr__t=t, sahr__sample_weight=weights)
    expected = SAHR(n_features=10).fit(x, t, y, weights).predict(x)
    np.testing.assert_array_equal(pipeline.predict(x), expected)


def test_cross_val_predict_routes_treatment_by_default(weighted_study):
    x, t, y, _ = weighted_study
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(SAHR(n_features=10))
        actual = cross_val_predict(pipeline, x, y, cv=KFold(2), params={"t": t})
    expected = SAHR(n_features=10).fit(x[100:], t[100:], y[100:]).predict(x[:100])
    np.testing.assert_array_equal(actual[:100], expected)


def test_bayes_reference_is_accurate_deterministic_and_differs_from_linear():
    x, t, y, effect = draw_confounded_study(1000)
    only_reference = SAHR(reference="bayes", alpha1=0, alpha2=1e9)
    effects = only_reference.fit(x, t, y).predict(x)
    assert compute_rmse(effects, effect) < 0.45  # a constant scores 0.7
    np.testing.assert_array_equal(clone(only_reference).fit(x, t, y).predict(x), effects)
    linear = only_reference.set_params(reference="linear").fit(x, t, y).predict(x)
    assert compute_rmse(effects, linear) > 0.02


def test_missing_numpyro_error_gives_install_command(monkeypatch):
    monkeypatch.setattr(network, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[bayes\]"'):
        SAHR(reference="bayes").fit(*draw_confounded_study(50)[:3])


def test_sahr_package_imports_neither_scikit_learn_nor_jax():
    code = "import sys, whobenefits.learners.sahr; print({'sklearn', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
