"""Saving and loading results, and rejecting invalid files."""

import hashlib
import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import whobenefits as wb
from whobenefits.learners.boosting import BoostedTrees
from whobenefits.storage import archive
from whobenefits.storage.migrations import CURRENT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "saved"


def make_table(row_count=900, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, row_count))
    site = rng.choice(["north", "süd", "inf"], row_count).astype(object)
    site[rng.random(row_count) < 0.05] = None
    t = (rng.random(row_count) < np.where(z > 0.7, 0, 0.5)).astype(int)
    y = 3 * np.sin(3 * x * z) + 4 * t * (x > 0.3) + rng.normal(size=row_count)
    return {
        "x": x,
        "z": z,
        "site": site,
        "day": np.datetime64("2020-01-01") + rng.integers(0, 700, row_count).astype("m8[D]"),
        "t": t,
        "arm": rng.choice(["control", "a", "b"], row_count).astype(object),
        "dose": rng.uniform(0, 10, row_count),
        "y": y,
        "won": (y > 1).astype(int),
        "time": rng.exponential(5 + 3 * t),
        "died": (rng.random(row_count) < 0.8).astype(int),
    }


COVARIATES = ["x", "z", "site", "day"]
ANALYSES = {
    "auto": lambda table: wb.find(table, "t", "y", COVARIATES, cost=1, at_least=1, benchmark="x"),
    "cart": lambda table: wb.find(table, "t", "won", COVARIATES, method="cart", n_subgroups=2),
    "sahr": lambda table: wb.find(table, "t", "y", COVARIATES, method="sahr"),
    "arms": lambda table: wb.find(table, "arm", "time", COVARIATES, event="died", randomized=True),
    "evaluate": lambda table: wb.evaluate(
        table, ["x > 0", "site = inf or z < 0"], "t", "y", COVARIATES
    ),
    "dose": lambda table: wb.effect(table, "dose", "y", COVARIATES, dose=True),
    "boosted": lambda table: wb.effect(table, "t", "y", COVARIATES),
    "balance": lambda table: wb.balance(table, "t", COVARIATES),
}


@pytest.fixture(scope="module")
def results():
    return {name: analysis(make_table()) for name, analysis in ANALYSES.items()}


def read_zip_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_modified_archive(tmp_path, transform=bytes, update_checksum=True, **manifest_changes):
    members = read_zip_members(FIXTURE_DIRECTORY / "version1" / "findings.wb")
    document = transform(members["result.json"])
    manifest = json.loads(members["manifest.json"]) | manifest_changes
    if update_checksum:
        manifest["sha256"] = hashlib.sha256(document).hexdigest()
    with zipfile.ZipFile(tmp_path / "changed.wb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("result.json", document)
    return tmp_path / "changed.wb"


def test_every_result_type_round_trips(results, tmp_path):
    for name, result in results.items():
        result.save(tmp_path / name)
        loaded = wb.load(tmp_path / name)
        assert type(loaded) is type(result)
        assert loaded.to_dict() == result.to_dict(), name
        assert repr(loaded) == repr(result), name
        for loaded_subgroup, original_subgroup in zip(
            *(getattr(r, "subgroups", []) for r in (loaded, result)), strict=True
        ):
            assert loaded_subgroup.rule.to_sql() == original_subgroup.rule.to_sql()
        document = read_zip_members(tmp_path / name)["result.json"]
        assert b"whobenefits." not in document
        assert {"resample", "weights"}.isdisjoint(json.loads(document))


def test_saved_model_predicts_identically_in_new_process(results, tmp_path):
    assert isinstance(results["boosted"].predictor.model.folds[0].boosted_trees, BoostedTrees)
    models = {name: r for name, r in results.items() if getattr(r, "predictor", None)}
    for name, result in models.items():
        result.save(tmp_path / f"{name}.wb")
    new_table = {name: make_table(300, seed=1)[name] for name in COVARIATES}
    new_table["site"][:5] = "never seen"
    np.savez(tmp_path / "new.npz", **new_table)
    script = """
import sys, numpy as np, whobenefits as wb
new = dict(np.load("new.npz", allow_pickle=True))
for name in sys.argv[1:]:
    result = wb.load(name + ".wb")
    supported = result.predictor.predict_support(result.predictor.read_covariates(new))
    np.savez(name, effects=result.predict(new), supported=supported)
"""
    subprocess.run([sys.executable, "-c", script, *models], cwd=tmp_path, check=True)
    for name, result in models.items():
        subprocess_output, predictor = np.load(tmp_path / f"{name}.npz"), result.predictor
        np.testing.assert_array_equal(subprocess_output["effects"], result.predict(new_table), name)
        np.testing.assert_array_equal(
            subprocess_output["supported"],
            predictor.predict_support(predictor.read_covariates(new_table)),
        )
    assert results["boosted"].predictor.treatment_models


def test_file_size_is_independent_of_row_count(tmp_path):
    sizes = []
    for row_count in (1_000, 20_000):
        wb.balance(make_table(row_count), "arm", ["x", "z"], treated="a").save(tmp_path / "b.wb")
        sizes.append((tmp_path / "b.wb").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]


def test_unknown_field_is_ignored(tmp_path):
    path = write_modified_archive(
        tmp_path, lambda document: b'{"added later":[1],' + document[1:], extra=1
    )
    assert (
        wb.load(path).to_dict() == wb.load(FIXTURE_DIRECTORY / "version1" / "findings.wb").to_dict()
    )


def test_infinity_round_trips_through_strict_json(results, tmp_path):
    result = results["auto"]
    unbounded = replace(result, arms=(replace(result.lead, detectable=np.float64("inf")),))
    unbounded.save(tmp_path / "inf.wb")
    json.loads(read_zip_members(tmp_path / "inf.wb")["result.json"], parse_constant=pytest.fail)
    assert wb.load(tmp_path / "inf.wb").detectable == np.inf


def test_newer_modified_and_oversized_files_are_rejected(tmp_path, monkeypatch):
    with pytest.raises(wb.InputError, match=r"newer whobenefits.*Upgrade"):
        wb.load(write_modified_archive(tmp_path, version=CURRENT_VERSION + 1, kind=[]))
    with pytest.raises(wb.InputError, match="checksum"):
        wb.load(
            write_modified_archive(
                tmp_path, lambda text: text.replace(b"drug", b"grud"), update_checksum=False
            )
        )
    for old, new in ((b'"blend"', b'"os.system"'), (b'"<f8"', b'"|O"'), (b'"arms"', b'"legs"')):
        with pytest.raises(wb.InputError, match="damaged"):
            wb.load(
                write_modified_archive(
                    tmp_path, lambda text, old=old, new=new: text.replace(old, new)
                )
            )
    monkeypatch.setattr(archive, "MAX_DOCUMENT_BYTES", 1_000)
    with pytest.raises(wb.InputError, match="larger than 1,000 bytes"):
        wb.load(write_modified_archive(tmp_path))


def test_corrupted_byte_is_rejected_or_leaves_result_unchanged(tmp_path):
    path = FIXTURE_DIRECTORY / "version1" / "balance.wb"
    content, expected, rejected_count = path.read_bytes(), wb.load(path).to_dict(), 0
    for offset in [
        *range(250),
        *range(250, len(content), 97),
        *range(len(content) - 150, len(content)),
    ]:
        (tmp_path / "bad.wb").write_bytes(
            content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]
        )
        try:
            assert wb.load(tmp_path / "bad.wb").to_dict() == expected
        except wb.InputError:
            rejected_count += 1
    assert rejected_count > 200
    (tmp_path / "cut.wb").write_bytes(content[:-40])
    with pytest.raises(wb.InputError, match="damaged"):
        wb.load(tmp_path / "cut.wb")


def test_other_file_formats_are_rejected(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    np.savez(tmp_path / "arrays.npz", a=[1])
    for name in (
        "empty",
        "table.csv",
        "arrays.npz",
        write_modified_archive(tmp_path, format="other"),
    ):
        with pytest.raises(wb.InputError, match="not a result saved by whobenefits"):
            wb.load(tmp_path / name)
    for path in (tmp_path, tmp_path / "absent.wb"):
        with pytest.raises(wb.InputError, match="cannot be read"):
            wb.load(path)


def test_result_with_custom_learner_saves_only_without_model(tmp_path):
    from sklearn.linear_model import LinearRegression

    result = wb.find(make_table(), "t", "y", COVARIATES, guide=LinearRegression())
    with pytest.raises(wb.InputError, match=r"learner of your own.*model=False"):
        result.save(tmp_path / "own.wb")
    assert not list(tmp_path.iterdir())
    result.save(tmp_path / "own.wb", model=False)
    loaded = wb.load(tmp_path / "own.wb")
    assert loaded.to_dict() == result.to_dict()
    with pytest.raises(wb.InputError, match="without its model"):
        loaded.predict(make_table())
