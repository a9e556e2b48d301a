"""Public studies against their known answers."""

import pandas as pd
import pytest

import whobenefits as wb

NHEFS_COVARIATES = "sex race age education smokeintensity smokeyrs exercise active wt71"
PENSION_COVARIATES = "age inc educ fsize marr twoearn db pira hown"
ACTG_COVARIATES = "age wtkg hemo homo drugs karnof oprior z30 preanti race gender symptom cd40 cd80"
EMAIL_OPTIONS = {
    "treatment": "segment",
    "outcome": "visit",
    "covariates": "all",
    "exclude": ["conversion", "spend"],
    "control": "No E-Mail",
    "treated": "Womens E-Mail",
    "randomized": True,
}


@pytest.fixture
def studies_directory(public_data):
    return public_data / "studies"


def test_hillstrom_search_recovers_womens_purchasers(studies_directory):
    result = wb.find(studies_directory / "hillstrom.csv.gz", **EMAIL_OPTIONS)
    table = pd.read_csv(studies_directory / "hillstrom.csv.gz")
    subgroup_mask, womens = result.best.rule.mask(table), table.womens == 1
    assert result.verdict == "confirmed"
    assert (subgroup_mask & womens).sum() / (subgroup_mask | womens).sum() > 0.8
    assert result.best.effect.low < 0.073 < result.best.effect.high


def test_hillstrom_womens_effect_matches_reference(studies_directory):
    best = wb.evaluate(studies_directory / "hillstrom.csv.gz", "womens = 1", **EMAIL_OPTIONS).best
    assert (best.effect.value, best.effect.se) == pytest.approx((0.073, 0.005), abs=0.0015)
    assert best.rest.effect.value == pytest.approx(0.011, abs=0.0015)


def test_social_pressure_subgroup_is_confirmed(studies_directory):
    arms = {"control": "Control", "treated": "Neighbors", "randomized": True}
    result = wb.find(
        studies_directory / "social_pressure.csv.gz", "messages", "primary2006", "all", **arms
    )
    assert result.verdict == "confirmed"
    assert result.overall.value == pytest.approx(0.081, abs=0.002)


def test_nhefs_ate_matches_reference(studies_directory):
    result = wb.find(studies_directory / "nhefs.csv", "qsmk", "wt82_71", NHEFS_COVARIATES.split())
    assert result.overall.value == pytest.approx(3.5, abs=0.5)
    assert result.overall.se == pytest.approx(0.48, rel=0.2)
    assert result.rows.dropped == 63


def test_401k_subgroup_has_high_income(studies_directory):
    result = wb.find(
        studies_directory / "pension_401k.csv.gz", "e401", "net_tfa", PENSION_COVARIATES.split()
    )
    assert result.overall.value == pytest.approx(8080, abs=1120)
    assert result.lead.everyone.unadjusted == pytest.approx(19_559, abs=1)
    table = pd.read_csv(studies_directory / "pension_401k.csv.gz")
    assert "inc" in result.best.rule.columns
    assert table.inc[result.best.rule.mask(table)].min() > table.inc.median()


def test_rhc_adjusted_and_unadjusted_effects_match_reference(studies_directory):
    table = pd.read_csv(studies_directory / "rhc.csv.gz", index_col=0)
    excluded_columns = ["ptid", "*dte", "t3d30", "death"]
    result = wb.find(
        table,
        "swang1",
        "dth30",
        "all",
        exclude=excluded_columns,
        treated="RHC",
        lower_is_better=True,
    )
    assert result.overall.value == pytest.approx(0.030, abs=1.2 * result.overall.se)
    assert result.lead.everyone.unadjusted == pytest.approx(0.074, abs=0.001)


def test_actg_175_rmst_differences_match_kaplan_meier(studies_directory):
    design = {"event": "cens", "horizon": 900, "control": 0, "randomized": True}
    fit = wb.effect(
        studies_directory / "actg175.csv", "arms", "days", ACTG_COVARIATES.split(), **design
    )
    rmst_differences = [arm.estimate("ate").value for arm in fit.arms]
    # Adjusting for covariates moves Kaplan-Meier's figures by less than their error of 12.
    assert rmst_differences == pytest.approx([76.4, 74.2, 61.1], abs=8)


def test_jobs_att_is_estimated_and_ate_is_not_identified(public_data):
    covariates = "age education black hispanic married nodegree re74 re75 u74 u75"
    fit = wb.effect(public_data / "benchmarks" / "jobs.parquet", "t", "yf", covariates.split())
    assert fit.att.value == pytest.approx(0.0779, abs=0.033)
    assert fit.ate is None
    assert [violation.absent for violation in fit.about.gaps] == ["1"]


def test_e_sti_differential_attrition_is_reported(public_data):
    path = public_data / "formats" / "esti_trial.xls"
    design = {"sheet": "data", "randomized": True}
    fit = wb.effect(path, "group", "anytest", ["age", "gender", "partners"], **design)
    control, treated = fit.rows.arms
    assert control.no_outcome + treated.no_outcome == 324
    assert control.no_outcome > treated.no_outcome
    assert fit.averages["ate"].unadjusted == pytest.approx(0.477 - 0.211, abs=0.001)
    assert fit.ate.value == pytest.approx(0.266, abs=0.02)
    assert any("Outcomes are missing" in note for note in fit.notes)


def test_star_interval_covers_reference_with_blocks_and_clusters(studies_directory):
    covariates = ["gender", "race", "birthmonth", "birthyear", "gkfreelunch"]
    design = {"control": "REGULAR CLASS", "treated": "SMALL CLASS", "blocks": "gkschid"}
    path = studies_directory / "star_kindergarten.csv.gz"
    result = wb.find(path, "gkclasstype", "gktreadss", covariates, **design, cluster="gktchid")
    assert result.overall.low < 5.82 < result.overall.high
    assert 1.1 < result.overall.se < 2.4
