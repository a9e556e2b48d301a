"""The option to suggest for an unknown name."""

from collections.abc import Collection
lazy import difflib

# Below this difflib ratio, a match is more often an unrelated word than a misspelling.
_MIN_SIMILARITY = 0.8

# What scikit-learn, pandas, EconML, DoubleML, CausalML, grf and R call each option, normalised by
# `_normalize_name`. These names are hints only, and are never accepted.
FOREIGN_NAMES = frozendict(
    treatment="t d w a treat trt arm d_col d_cols treatment_col treatment_column treatment_name",
    outcome="y y_col target response endpoint outcome_col outcome_column outcome_name time "
    "duration duration_col",
    covariates="x w x_cols features feature_names predictors confounders controls common_causes "
    "covs columns",
    exclude="drop drop_columns ignore ignore_columns",
    control="control_name control_group control_label reference ref baseline",
    treated="treatment_group treated_label focal",
    positive="pos_label positive_class positive_label",
    lower_is_better="minimize minimise greater_is_better higher_is_better",
    randomized="rct is_rct experiment",
    propensity="w_hat p ps pscore propensity_score propensity_scores treatment_probability",
    blocks="strata stratum stratify stratify_by stratification block_id",
    cluster="groups clusters cluster_cols cluster_col cluster_id cluster_var",
    weights="sample_weight sample_weights s_weights sampling_weights survey_weights weights_col",
    event="status event_col event_observed",
    censor="cnsr censored censoring",
    horizon="tau t_max max_time",
    dose="discrete_treatment continuous continuous_treatment",
    missing_outcomes="na_action na_rm dropna",
    level="alpha conf_level conf_int confidence confidence_level ci ci_level ate_alpha "
    "significance_level",
    benchmark="benchmarking_set benchmark_covariates",
    method="algorithm",
    guide="model_final cate_model",
    holdout="test_size train_size honesty_fraction validation_fraction",
    min_share="min_weight_fraction_leaf min_support min_size",
    min_per_arm="min_samples_leaf min_node_size minbucket min_samples_treatment",
    max_conditions="max_depth maxdepth depth",
    rule_columns="effect_modifiers",
    n_subgroups="n_groups num_subgroups top_k",
    cost="sample_treatment_costs treatment_cost",
    cp="ccp_alpha min_impurity_decrease",
    outcome_model="model_y model_regression ml_g ml_l y_hat outcome_learner",
    propensity_model="model_t model_propensity ml_m treatment_model propensity_learner",
    estimand="target_sample target_units",
    seed="random_state random_seed rng set_seed",
    sample_rows="max_samples subsample max_rows",
    n_jobs="n_threads num_threads nthread nthreads threads n_cores cores ncpus workers "
    "num_workers n_workers n_jobs_cv",
    progress="verbose verbosity callback",
    sheet="sheet_name",
    separator="sep delimiter delim",
    decimal="dec decimal_mark",
    encoding="fileencoding charset",
    skip="skiprows skip_rows header",
    date_format="dayfirst parse_dates",
    missing="na_values na_strings na null_values missing_values",
    categorical="categorical_features categorical_feature cat_features factors",
)


def suggest_options(unknown_name: str, valid_names: Collection[str]) -> list[str]:
    """Return the members of `valid_names` that `unknown_name` probably means; often none.

    There can be several: `W` is the treatment in grf, and the confounders in EconML.
    """
    name = _normalize_name(unknown_name)
    if equivalents := [key for key, names in FOREIGN_NAMES.items() if name in names.split()]:
        return [option for option in equivalents if option in valid_names]
    return find_similar_names(name, valid_names)


def find_similar_names(name: str, valid_names: Collection[str]) -> list[str]:
    """Return the one member of `valid_names` of which `name` is a misspelling, if there is one."""
    # Transposed letters lower the ratio of a short word too far.
    anagrams = [valid for valid in valid_names if sorted(valid) == sorted(name)]
    return anagrams[:1] or difflib.get_close_matches(name, valid_names, 1, _MIN_SIMILARITY)


def format_suggestion(names: Collection[str]) -> str:
    return f"Did you mean {' or '.join(names)}?" if names else ""


def _normalize_name(name: str) -> str:
    return name.lstrip("-").lower().replace("-", "_").replace(".", "_")
