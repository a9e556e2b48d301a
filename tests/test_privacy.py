"""No output discloses a level of fewer than five rows, contains rows, or overwrites the input."""

import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import whobenefits as wb
from whobenefits.cli import run_command_line


def make_table(row_count=800):
    """The effect is in the rows whose contact is an address, and every address is rare."""
    rng = np.random.default_rng(0)
    has_address = rng.random(row_count) < 0.5
    addresses = [f"u{index // 3}@private.example" for index in range(row_count)]
    table = pd.DataFrame({"age": rng.integers(20, 80, row_count)})
    table["contact"] = np.where(has_address, addresses, rng.choice(["none", "post"], row_count))
    table["t"] = rng.integers(2, size=row_count)
    return table.assign(y=3 * table.t * has_address + rng.normal(size=row_count))


def collect_outputs(result, directory):
    result.save(directory / "study.wb")
    result.report(directory / "report.html")
    with zipfile.ZipFile(directory / "study.wb") as archive:
        saved = archive.read("result.json").decode()
    texts = (str(result), json.dumps(result.to_dict()), (directory / "report.html").read_text())
    return "".join([saved, *texts, pickle.dumps(result).decode(errors="replace")])


@pytest.mark.parametrize("method", ["auto", "cart"])
def test_rule_includes_rare_levels_without_disclosing_them(method, tmp_path):
    table = make_table()
    findings = wb.find(table, "t", "y", "all", method=method, cost=1, stability=True)
    assert str(findings.best.rule) == 'contact not in ("none", "post")'
    assert "private" not in collect_outputs(findings, tmp_path) + findings.best.rule.to_sql()
    new_rows = {"age": [50, 50], "contact": ["new@private.example", "post"]}
    assert findings.predict(new_rows) == pytest.approx([3, 0], abs=0.8)


def test_analyses_do_not_disclose_rare_levels(tmp_path):
    table = make_table()
    for result in (
        wb.effect(table, "t", "y", "all"),
        wb.balance(table, "t", ["age", "contact"]),
        wb.evaluate(table, "contact != none", "t", "y", "all"),
    ):
        assert "private" not in collect_outputs(result, tmp_path)


def test_user_specified_rare_level_is_matched():
    table = make_table()
    address = table.contact[table.contact.str.contains("@")].iloc[0]
    findings = wb.evaluate(table, f'contact in (post, "{address}")', "t", "y", "all")
    assert findings.best.rows == table.contact.isin(["post", address]).sum()


def test_non_numeric_cell_is_counted_but_not_quoted(tmp_path):
    table = make_table(6000).drop(columns="contact").astype({"age": object})
    table.loc[10, "age"] = "private remark"
    fit = wb.effect(table, "t", "y", "all")
    assert any("first in row 11" in note for note in fit.notes)
    assert "private" not in collect_outputs(fit, tmp_path)
    assert len(fit.predict(table)) == 6000


def test_commands_do_not_print_rare_levels(tmp_path, capsys):
    saved, source, scored = (str(tmp_path / name) for name in ("s.wb", "in.csv", "out.csv"))
    make_table().to_csv(source, index=False)
    wb.find(source, "t", "y", "all").save(saved)
    run_command_line(["inspect", source])
    run_command_line(["apply", saved, source, "--out", scored])
    assert "private" not in "".join(capsys.readouterr())


def test_pickled_result_contains_no_rows():
    table = make_table()
    findings = wb.find(table, "t", "y", "all")
    pickled = pickle.dumps(findings)
    assert not any(value.tobytes() in pickled for value in table.y.to_numpy())
    assert pickle.loads(pickled).predict(table).tolist() == findings.predict(table).tolist()
    assert pickle.loads(pickle.dumps(wb.balance(table, "t", ["age"]))).weights is None


@pytest.mark.parametrize("method", ["save", "report"])
def test_output_never_overwrites_input_table(method, tmp_path):
    for name, is_read_by_path in (("export.txt", True), ("table.csv", False)):
        make_table().to_csv(path := tmp_path / name, index=False)
        original_bytes = path.read_bytes()
        fit = wb.effect(path if is_read_by_path else pd.read_csv(path), "t", "y", ["age"])
        with pytest.raises(wb.InputError, match="would overwrite"):
            getattr(fit, method)(path)
        assert path.read_bytes() == original_bytes
