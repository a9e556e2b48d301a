import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import fields
from pathlib import Path

import duckdb
import numpy as np
import pytest

import whobenefits as wb
from whobenefits.cli import run_command_line
from whobenefits.cli.commands import COMMANDS
from whobenefits.cli.messages import convert_options_to_flags
from whobenefits.cli.parsing import parse_command_line
from whobenefits.options.read import ReadOptions
from whobenefits.options.run import RunOptions
from whobenefits.options.search import SearchOptions
from whobenefits.options.study import StudyOptions

CLI_COMMAND = [sys.executable, "-m", "whobenefits"]
STUDY_FLAGS = "--treatment arm --outcome bp_reduction --covariates all --randomized"


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    path = tmp_path_factory.mktemp("trial") / "trial.csv"
    wb.datasets.trial(1000).to_csv(path)
    return wb.find(path, "arm", "bp_reduction", "all", randomized=True)


@pytest.fixture
def working_directory(tmp_path, monkeypatch, findings):
    monkeypatch.chdir(tmp_path)
    wb.datasets.trial(1000).to_csv("trial.csv")
    findings.save("study.wb")
    return tmp_path


@pytest.fixture
def run_command(working_directory, capsys):
    def run_line(line):
        run_command_line(shlex.split(line))
        return capsys.readouterr()

    return run_line


def run_subprocess(line, **run_options):
    return subprocess.run(
        [*CLI_COMMAND, *shlex.split(line)], capture_output=True, text=True, **run_options
    )


def parse_options(line):
    return parse_command_line(shlex.split(line))[1]


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def test_find_has_a_flag_for_every_library_option():
    records = (StudyOptions, ReadOptions, SearchOptions, RunOptions)
    python_objects = {"guide", "outcome_model", "propensity_model", "progress"}
    library = {f.name for record in records for f in fields(record)} - python_objects
    flags = next(c for c in COMMANDS if c.name == "find").options.keys()
    assert flags - {"file", "plan", "json", "report", "save", "scheduler"} == library


def test_flag_values_are_parsed_to_library_types():
    assert parse_options(
        """find --control 0 - --treated -1 --at-least -1e-3 --missing -99,-98 --holdout 0.3
        --propensity p --covariates 'a, "b, c"' --covariates d --lower-is-better"""
    ) == {
        "file": "-",
        "control": "0",
        "treated": "-1",
        "at_least": -0.001,
        "missing": ["-99", "-98"],
        "holdout": 0.3,
        "propensity": "p",
        "covariates": ["a", "b, c", "d"],
        "lower_is_better": True,
    }
    assert parse_options("apply s.wb --out o.csv t.csv") == {
        "saved": "s.wb",
        "file": "t.csv",
        "out": "o.csv",
    }


def test_flags_override_plan_and_plan_paths_are_relative(tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text(
        'file = "t.csv"\ncontrol = 0\nrandomized = true\nmin-share = 0.1\nexclude = ["a", "b"]'
    )
    assert parse_options(f"find --plan {plan} --no-randomized --exclude c") == {
        "plan": str(plan),
        "file": str(tmp_path / "t.csv"),
        "control": 0,
        "randomized": False,
        "min_share": 0.1,
        "exclude": ["c"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("randomised = true", "Did you mean randomized"),
        ('randomized = "false"', "must be true or false"),
        ("seed = true", "must be an integer"),
        ('outcome = ["a"]', "must be a string"),
        ("seed = ", "cannot be read as TOML"),
    ],
)
def test_invalid_plan_raises_input_error(run_command, text, message):
    Path("plan.toml").write_text(text)
    with pytest.raises(wb.InputError, match=message):
        run_command("find trial.csv --plan plan.toml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fnid", "Did you mean find"),
        ("find", "needs FILE"),
        ("find trial.csv --randomised", "Did you mean --randomized"),
        ("effect trial.csv --min-share 0.1", "It is for find"),
        ("find trial.csv --covariates a b", "Separate a list with commas"),
        ("find trial.csv --treated a --treated b", "takes one value"),
        ("find trial.csv --seed x", "must be an integer"),
        ("find trial.csv --seed", "expected one argument"),
        # No treatment is named, so each of these must be rejected before the analysis begins.
        ("find trial.csv --report trial.csv", "overwrite the input"),
        ("find trial.csv --report a --save ./a", "both name"),
        ("find trial.csv --save nowhere/a.wb", "does not exist"),
        ("find trial.csv --save .", "or a device"),
        ("find trial.csv --save -", "name of a file"),
        ("show study.wb --report study.wb", "overwrite the input"),
        ("apply study.wb trial.csv --out trial.csv", "overwrite the input"),
        ("apply study.wb --out o.csv", "needs FILE"),
        ("apply trial.csv study.wb --out o.csv", "not a result saved"),
        ("apply trial.csv --out o.csv", "either a saved"),
        ("sql study.wb --dialect oracle", "no SQL dialect"),
        ("sql study.wb --subgroup 2", "at most 1"),
        (f"evaluate trial.csv {STUDY_FLAGS}", "either --rule"),
        (f"evaluate study.wb trial.csv {STUDY_FLAGS}", "same table"),
    ],
)
def test_invalid_command_leaves_directory_unchanged(run_command, working_directory, line, message):
    before = {path: path.read_bytes() for path in working_directory.iterdir()}
    with pytest.raises(wb.InputError, match=message):
        run_command(line)
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == before


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Name it with control= (--control); or", "Name it with --control; or"),
        ("set dose=True (--dose).", "set --dose."),
        ('method="sahr" and min_share= differ', '--method "sahr" and --min-share differ'),
        ("Set `date_format`.", "Set --date-format."),
        ('No column "seed=3" or "`skip`"; cost >= 5', 'No column "seed=3" or "`skip`"; cost >= 5'),
    ],
)
def test_option_names_in_messages_are_converted_to_flags(message, expected):
    assert convert_options_to_flags(message) == expected


def test_find_from_stdin_prints_library_json(working_directory, findings):
    with open("trial.csv") as table:
        completed = run_subprocess(f"find - {STUDY_FLAGS} --json --save again.wb", stdin=table)
    assert completed.returncode == 0, completed.stderr
    assert json.loads(completed.stdout, parse_constant=pytest.fail) == findings.to_dict()
    assert wb.load("again.wb").to_dict() == findings.to_dict()
    assert "--control changes this" in completed.stderr
    assert "\x1b" not in completed.stderr


def test_show_prints_and_reports_a_saved_result(run_command, findings):
    assert json.loads(run_command("show study.wb --json").out) == findings.to_dict()
    assert str(findings.best.rule) in run_command("show study.wb --report study.html").out
    assert "<svg" in Path("study.html").read_text()


def test_redirected_input_is_not_overwritten(working_directory):
    with open("trial.csv") as table:
        completed = run_subprocess("apply study.wb - --out trial.csv", stdin=table)
    assert (completed.returncode, completed.stdout) == (2, "")
    assert completed.stderr.startswith("Error: ")
    assert completed.stderr.count("\n") == 1
    assert "overwrite the input" in completed.stderr


@pytest.mark.parametrize("line", ["--help", "find --help", "--version"])
def test_help_does_not_import_numpy(line):
    completed = run_subprocess(line, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert completed.returncode == 0
    assert "whobenefits" in completed.stdout
    assert "numpy" not in completed.stderr


def test_demo_reports_simulation_and_recovers_true_subgroup(working_directory):
    completed = run_subprocess("demo --csv demo.csv --save demo.wb")
    assert completed.returncode == 0, completed.stderr
    assert "simulated" in completed.stdout
    assert "gain 11" in completed.stdout
    member_mask = wb.load("demo.wb").best.rule.mask("demo.csv")
    assert (member_mask == wb.datasets.trial().subgroup).mean() > 0.95


@pytest.mark.parametrize("line", ["show study.wb", "show study.wb --json", "sql study.wb"])
def test_closed_pipe_exits_141_without_error_message(working_directory, line):
    reader, writer = os.pipe()
    os.close(reader)
    completed = subprocess.run([*CLI_COMMAND, *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert b"Error" not in completed.stderr
    assert completed.returncode == 141


def test_sigint_removes_temporary_files(working_directory):
    Path("temporary").mkdir()
    before = set(working_directory.rglob("*"))
    with subprocess.Popen(
        [*CLI_COMMAND, "apply", "study.wb", "-", "--out", "out.csv"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(working_directory / "temporary")},
    ) as process:
        # Wait until it has created its temporary files and blocks on standard input.
        while not list(working_directory.glob("temporary/*/input")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert process.stderr.read() == b"Interrupted.\n"
    assert set(working_directory.rglob("*")) == before


def test_sigterm_terminates_blocked_call(working_directory):
    script = """
import signal, sys, threading
from whobenefits.cli import main
from whobenefits.io.export import Export

def block_forever(export, path):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # no handler runs, as in native code
    path.write_text("half")
    print("writing", flush=True)
    threading.Event().wait()

Export.write = block_forever
main()
"""
    Path("temporary").mkdir()
    before = set(working_directory.rglob("*"))
    with subprocess.Popen(
        [sys.executable, "-c", script, "apply", "study.wb", "trial.csv", "--out", "o[1].csv"],
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(working_directory / "temporary")},
    ) as process:
        assert process.stdout.readline() == b"writing\n"
        process.terminate()
        assert process.wait(60) == 143
    assert set(working_directory.rglob("*")) == before


def test_effect_evaluate_and_balance_match_library(run_command):
    study = ("arm", "bp_reduction", "all")
    rules = ["age > 65", "region in (north, south)"]
    expected = {
        f"effect trial.csv {STUDY_FLAGS}": wb.effect("trial.csv", *study, randomized=True),
        f"evaluate trial.csv {STUDY_FLAGS} --rule '{rules[0]}' --rule '{rules[1]}'": wb.evaluate(
            "trial.csv", rules, *study, randomized=True
        ),
        "balance trial.csv --treatment arm --covariates age,sex --estimand att": wb.balance(
            "trial.csv", "arm", ["age", "sex"], estimand="att"
        ),
    }
    for line, result in expected.items():
        assert json.loads(run_command(f"{line} --json").out) == result.to_dict()


def test_saved_rules_are_evaluated_on_another_study(run_command, findings):
    wb.datasets.trial(600, seed=5).to_csv("other.csv")
    result_dict = json.loads(run_command(f"evaluate study.wb other.csv {STUDY_FLAGS} --json").out)
    assert result_dict["best"]["rule"]["text"] == str(findings.best.rule)
    assert result_dict["best"]["effect"]["value"] != findings.best.effect.value


def test_inspect_suggests_runnable_command(run_command):
    Path("plain.csv").write_text(Path("trial.csv").read_text().replace(",,", ",-99,"))
    stdout = run_command("inspect plain.csv --outcome bp_reduction --missing -99").out
    assert "identifier" in stdout
    suggested = stdout.splitlines()[-1].strip().removeprefix("whobenefits ")
    assert parse_options(suggested)["missing"] == ["-99"]
    assert json.loads(run_command(f"{suggested} --json").out)["rows"]["used"] > 950


def test_apply_matches_library_and_counts_missing_and_unseen_values(run_command, findings):
    new = wb.datasets.trial(200, seed=3)
    new.table["region"][:7] = "overseas"
    new.to_csv("new.csv")
    output = run_command("apply study.wb new.csv --out out.csv")
    rows = read_csv("out.csv")
    member_mask = findings.best.rule.mask("new.csv")
    assert [row.pop("in_subgroup") == "true" for row in rows] == member_mask.tolist()
    effects = [float(row.pop("predicted_effect")) for row in rows]
    np.testing.assert_array_equal(effects, findings.predict("new.csv"))
    assert rows == read_csv("new.csv")
    assert f"({member_mask.sum()} rows)" in output.out
    assert '7 in "region", such as "overseas"' in output.err
    assert f'{np.isnan(new.table["ldl"]).sum()} in "ldl"' in output.err


def test_apply_without_effect_requires_only_rule_columns(run_command, findings):
    table = wb.datasets.trial(50, seed=3).table
    write_csv(
        "few.csv", {name: table[name] for name in ["age", "diabetes", *findings.best.rule.columns]}
    )
    with pytest.raises(wb.InputError, match="--no-effect"):
        run_command("apply study.wb few.csv --out out.csv")
    run_command("apply study.wb few.csv --out out.csv --no-effect")
    output = run_command(
        "apply out.csv --out two.csv --prefix my_ --rule 'age > 70' --rule diabetes=yse"
    )
    rows = read_csv("two.csv")
    assert [r["in_subgroup"] == "true" for r in rows] == findings.best.rule.mask("few.csv").tolist()
    assert [r["my_in_subgroup_1"] == "true" for r in rows] == (table["age"] > 70).tolist()
    assert 'No row has "yse"' in output.err


def test_apply_omits_effect_without_overlap_and_warns_if_unconfirmed(run_command):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=1500)
    t = (rng.random(1500) < 0.5 * (x < 0.8)).astype(int)
    wb.find({"x": x, "t": t, "y": t + rng.normal(size=1500)}, "t", "y", "x").save("flat.wb")
    write_csv("new.csv", {"x": [0.3, 0.97]})
    output = run_command("apply flat.wb new.csv --out out.csv")
    assert [row["predicted_effect"] == "" for row in read_csv("out.csv")] == [False, True]
    assert "empty in 1 row" in output.err
    assert "not confirmed" in output.err
    assert "not confirmed" in run_command("sql flat.wb").err


def test_sql_prints_only_the_condition(run_command, findings):
    assert (
        run_command("sql study.wb --dialect sqlite").out
        == findings.best.rule.to_sql("sqlite") + "\n"
    )
    assert run_command("sql --rule 'age > 3'").out == wb.Rule.parse("age > 3").to_sql() + "\n"


def test_cluster_results_match_local_results(run_command, findings):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        scheduler_flag = f"--scheduler {cluster.scheduler_address}"
        result_dict = json.loads(
            run_command(f"find trial.csv {STUDY_FLAGS} --json {scheduler_flag}").out
        )
        remote = run_subprocess(f"apply study.wb trial.csv --out out.csv {scheduler_flag}")
    assert result_dict["best"] == findings.to_dict()["best"]
    rows = read_csv("out.csv")
    assert run_command("apply study.wb trial.csv --out out.csv") == (remote.stdout, remote.stderr)
    assert read_csv("out.csv") == rows


@pytest.mark.parametrize("cost", [5, 100])
def test_apply_and_sql_match_policy_rule(run_command, cost):
    trial = wb.datasets.trial()
    trial.to_csv("patients.csv")
    study = (trial.treatment, trial.outcome, trial.covariates)
    findings = wb.find(trial.table, *study, randomized=True, cost=cost)
    findings.save("costed.wb")
    rule = findings.policy.rule
    assert (rule is None) == (cost == 100)
    expected = rule.mask(trial.table) if rule else np.zeros(len(trial.effect), dtype=bool)
    run_command("apply costed.wb patients.csv --out marked.csv")
    marked = duckdb.sql("SELECT worth_treating FROM 'marked.csv'").fetchnumpy()
    assert np.array_equal(marked["worth_treating"], expected)
    where = run_command("sql costed.wb --policy --dialect duckdb").out
    [(count,)] = duckdb.sql(f"SELECT count(*) FROM 'patients.csv' WHERE {where}").fetchall()
    assert count == expected.sum()
