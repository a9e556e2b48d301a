"""The guards accept real studies if, and only if, post-treatment columns are excluded."""

import pytest

from benchmarks import inputs
from whobenefits import InputError
from whobenefits.data.loading import load_study
from whobenefits.io.source import open_source
from whobenefits.options.study import StudyOptions

RANDOMIZED = {"randomized": True}
# The treatment, the outcome, the columns to exclude, and the rest of the design.
STUDIES = {
    "studies/actg175.csv": (
        "arms",
        "days",
        "pidnum treat offtrt cd420 cd820 cd496 r",
        RANDOMIZED | {"control": 0, "event": "cens"},
    ),
    "studies/hillstrom.csv.gz": (
        "segment",
        "spend",
        "visit conversion",
        RANDOMIZED | {"control": "No E-Mail"},
    ),
    "studies/nhefs.csv": (
        "qsmk",
        "wt82_71",
        "seqn id censored death ??dth sbp dbp *82 smkintensity82_71 *71_82",
        {},
    ),
    "studies/pension_401k.csv.gz": (
        "e401",
        "net_tfa",
        "p401 a401 ira hval hmort hequity *nifa tfa tfa_he tw net_n401 zhat dum91",
        {},
    ),
    "studies/rhc.csv.gz": (
        "swang1",
        "dth30",
        "column_1 ptid *dte t3d30 death",
        {"control": "No RHC"},
    ),
    "studies/star_kindergarten.csv.gz": (
        "gkclasstype",
        "gktmathss",
        "stdntid gkclasssize gk*sent gkspec* gk*ss gk*raw",
        {"control": "regular class", "blocks": "gkschid", "cluster": "gktchid"},
    ),
    "studies/social_pressure.csv.gz": ("messages", "primary2006", "", RANDOMIZED),
    "studies/gss_welfare.csv": ("w", "y", "", RANDOMIZED),
    "studies/colon.csv": (
        "rx",
        "time",
        "study etype",
        RANDOMIZED | {"control": "Obs", "event": "status", "cluster": "id"},
    ),
    "studies/gbsg2.csv": ("horTh", "time", "", {"event": "cens"}),
    "studies/indo_rct.csv": ("rx", "outcome", "id bleed", RANDOMIZED),
    "formats/nsw_dw.dta": ("treat", "re78", "data_id", RANDOMIZED),
    "formats/esti_trial.xls": ("group", "anytest", "anon_id any* time_*", RANDOMIZED),
    "formats/tab5v1.sas7bdat": ("VOUCH0", "TOTALPTS", "ID MATH READING WRITING", {}),
    "benchmarks/jobs.parquet": ("t", "yf", "e re78 test_*", {}),
}


def load_public_study(data_directory, filename, **overrides):
    treatment, outcome, exclude, design = STUDIES[filename]
    options = {"exclude": exclude.split()} | design | overrides
    with open_source(data_directory / filename) as source:
        return load_study(source, StudyOptions(treatment, outcome, "all", **options))


@pytest.mark.parametrize("filename", STUDIES)
def test_guards_accept_public_studies(public_data, filename):
    assert not [note for note in load_public_study(public_data, filename).notes if "keep=" in note]


def test_guards_accept_acic_and_ihdp(public_data):
    studies = [inputs.load_acic_2016(public_data, setting) for setting in range(1, 78)]
    for study in studies + [
        inputs.load_ihdp(public_data, replication) for replication in range(1, 101)
    ]:
        loaded = load_study(open_source(study.table), StudyOptions("t", "y", "all"))
        assert set(loaded.study.spec.covariates) == set(study.covariates)


@pytest.mark.parametrize(
    ("filename", "column"),
    [
        ("studies/actg175.csv", "treat"),
        ("studies/rhc.csv.gz", "dthdte"),
        ("benchmarks/jobs.parquet", "re78"),
        ("studies/nhefs.csv", "wt82"),
        ("studies/hillstrom.csv.gz", "conversion"),
        ("studies/star_kindergarten.csv.gz", "gkclasssize"),
    ],
)
def test_public_studies_with_post_treatment_columns_are_rejected(public_data, filename, column):
    with pytest.raises(InputError, match=f'"{column}" (gives away|adds up)'):
        load_public_study(public_data, filename, exclude=())


@pytest.mark.parametrize("exclude", [(), ("id", "study", "etype")])
def test_two_rows_per_patient_require_cluster(public_data, exclude):
    with pytest.raises(InputError, match='cluster="id"'):
        load_public_study(public_data, "studies/colon.csv", cluster=None, exclude=exclude)
