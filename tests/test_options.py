"""Signatures, docstrings, flags, validation and hints all follow the option definitions."""

import inspect
import os
import re
import subprocess
import sys
import typing
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import whobenefits as wb
from whobenefits.cli import run_command_line
from whobenefits.cli.arguments import format_flag
from whobenefits.cli.commands import COMMANDS
from whobenefits.options.read import ReadOptions
from whobenefits.options.run import RunOptions
from whobenefits.options.search import SearchOptions
from whobenefits.options.signatures import SIGNATURES, get_function_options
from whobenefits.options.study import StudyOptions
from whobenefits.options.suggestions import FOREIGN_NAMES
from whobenefits.pipeline.request import build_request

ROLES = {"treatment": "t", "outcome": "y", "covariates": "x"}
SHARED = {
    field.name for record in (StudyOptions, ReadOptions, RunOptions) for field in fields(record)
}
OUTCOME_OPTIONS = {"outcome", "positive", "event", "censor", "horizon", "outcome_model"}
EXPECTED_PARAMETERS = {
    "find": {"table", *SHARED, *(field.name for field in fields(SearchOptions))},
    "evaluate": {"table", "rules", "cost", *SHARED} - {"holdout"},
    "effect": {"table", "method", "weighting", *SHARED} - {"holdout"},
    "balance": {"table", "estimand", "weighting", *SHARED}
    - {"holdout", "dose", "benchmark", *OUTCOME_OPTIONS},
}
ALL_PARAMETERS = set().union(*EXPECTED_PARAMETERS.values())


def build_test_request(function, **options):
    roles = {name: ROLES[name] for name in ROLES.keys() & EXPECTED_PARAMETERS[function]}
    return build_request(function, {}, roles | options)


@pytest.mark.parametrize(
    ("function", "expected_positional"),
    [
        ("find", "table treatment outcome covariates"),
        ("evaluate", "table rules treatment outcome covariates"),
        ("effect", "table treatment outcome covariates"),
        ("balance", "table treatment covariates"),
    ],
)
def test_signature_lists_exactly_the_accepted_options(function, expected_positional):
    callee = getattr(wb, function)
    parameters = inspect.signature(callee).parameters
    assert parameters.keys() == EXPECTED_PARAMETERS[function]
    assert typing.get_type_hints(callee).keys() == {*parameters, "return"}
    positional = [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]
    assert positional == expected_positional.split()
    assert positional == list(callee.__code__.co_varnames[: callee.__code__.co_argcount])


@pytest.mark.parametrize("function", SIGNATURES)
def test_docstring_documents_every_parameter_and_default(function):
    callee = getattr(wb, function)
    arguments = re.search(r"(?s)\n\nArgs:\n(.*)\n\nReturns:\n.*\n\nRaises:\n", callee.__doc__)[1]
    entries = dict(re.findall(r"(?m)^    (\w+): (.*)", arguments.replace("\n        ", " ")))
    parameters = inspect.signature(callee).parameters
    assert list(entries) == list(parameters)
    for name in parameters.keys() - {"table", "rules", *ROLES}:
        default = repr(parameters[name].default).replace("'", '"')
        assert entries[name].endswith(f"Default: `{default}`.")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_help_lists_every_flag(command, capsys):
    with pytest.raises(SystemExit):
        run_command_line([command.name, "--help"])
    words = capsys.readouterr().out.split()
    assert [flag for flag in map(format_flag, command.options.values()) if flag not in words] == []


@pytest.mark.parametrize("function", SIGNATURES)
def test_inapplicable_option_is_rejected_by_name_unless_none(function):
    for name in ALL_PARAMETERS - EXPECTED_PARAMETERS[function]:
        with pytest.raises(wb.InputError, match=f"{name}="):
            build_test_request(function, **{name: 1})
        build_test_request(function, **{name: None})


@pytest.mark.parametrize("function", SIGNATURES)
def test_none_and_explicit_defaults_select_the_defaults(function):
    options = get_function_options(function)
    defaults = {name: each.default for name, each in options.items() if not each.is_positional}
    expected = build_test_request(function)
    assert build_test_request(function, **dict.fromkeys(defaults)) == expected
    assert build_test_request(function, **defaults) == expected


def test_balance_accepts_dose_false():
    assert build_test_request("balance", dose=False) == build_test_request("balance")


def test_effect_method_does_not_set_search_method():
    request = build_test_request("effect", method="sahr", weighting="entropy")
    assert (request.effect.method, request.effect.weighting) == ("sahr", "entropy")
    assert request.search == SearchOptions()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("level", 0.05, "a number of at least 0.5 and at most 0.9999, not 0.05"),
        ("level", "high", "a number"),
        ("seed", 1.5, "an integer"),
        ("seed", True, "an integer"),
        ("n_jobs", 0, "an integer of at least 1, or -1, not 0"),
        ("holdout", 1, "a number"),
        ("at_least", float("nan"), "a number, not nan"),
        ("randomized", "yes", "one of True, False"),
        ("randomized", np.ones(2), "one of True, False"),
        ("decimal", ";", "one of '.', ','"),
        ("missing_outcomes", "impute", "one of 'weight', 'drop'"),
        ("rule_columns", 3, "a column name or a list of names"),
        ("separator", "ab", "one character"),
        ("progress", True, "a function"),
    ],
    ids=str,
)
def test_invalid_value_is_rejected_with_the_valid_range(name, value, expected):
    with pytest.raises(wb.InputError, match=re.escape(f"{name}= must be {expected}")):
        build_test_request("find", **{name: value})


def test_numpy_scalars_and_collections_are_normalized():
    request = build_test_request(
        "find", n_jobs=np.int8(-1), stability=np.True_, benchmark=pd.Index(["a", "b"]), missing=9
    )
    assert (request.run.n_jobs, request.run.benchmark) == (-1, ("a", "b"))
    assert request.search.stability is True
    assert request.read.get_missing_codes("a") == ("9",)


@pytest.mark.parametrize(
    ("unknown", "expected"),
    [
        ("random_state", "seed"),
        ("strata", "blocks"),
        ("sample_weight", "weights"),
        ("alpha", "level"),
        ("conf.level", "level"),
        ("groups", "cluster"),
        ("X", "covariates"),
        ("T", "treatment"),
        ("test_size", "holdout"),
        ("num.threads", "n_jobs"),
        ("na_values", "missing"),
        ("sep", "separator"),
        ("randomised", "randomized"),
        ("sede", "seed"),
    ],
)
def test_unknown_option_suggests_the_equivalent(unknown, expected, tmp_path):
    with pytest.raises(wb.InputError, match=f"Did you mean {expected}=\\?"):
        wb.find({}, **ROLES, **{unknown: 1})
    with pytest.raises(wb.InputError, match=f"Did you mean --{expected.replace('_', '-')}\\?"):
        run_command_line(["find", "t.csv", f"--{unknown.replace('_', '-')}", "1"])
    plan = tmp_path / "plan.toml"
    plan.write_text(f"{unknown} = 1")
    with pytest.raises(wb.InputError, match=f"Did you mean {expected}\\?"):
        run_command_line(["find", "t.csv", "--plan", str(plan)])


def test_ambiguous_foreign_name_suggests_both_options():
    with pytest.raises(wb.InputError, match="Did you mean treatment= or covariates="):
        build_test_request("find", W="w")


@pytest.mark.parametrize(
    "unknown", ["n_estimators", "cv", "include", "instrument", "outcome_type", "test_size"]
)
def test_unrelated_or_inapplicable_name_gets_no_suggestion(unknown):
    with pytest.raises(wb.InputError, match=r"See help\(whobenefits.effect\)"):
        build_test_request("effect", **{unknown: 1})


def test_foreign_names_map_to_options_and_shadow_none():
    assert FOREIGN_NAMES.keys() <= ALL_PARAMETERS
    assert ALL_PARAMETERS.isdisjoint(" ".join(FOREIGN_NAMES.values()).split())


def test_options_package_imports_no_other_layer():
    script = (
        "import sys, whobenefits.options.signatures, whobenefits.options.documentation;"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    layers = {name.split(".")[1] for name in modules if name.startswith("whobenefits.")}
    assert layers == {"notices", "options"}
    assert "numpy" not in modules


USER_SCRIPT = """\
import whobenefits as wb

wb.find("t.csv", "t", "y", ["x"], seed=1, method="cart", progress=print).best
wb.find(table={}, treatment="t", covariates={"x", "z"}, guide="sahr")
wb.evaluate("t.csv", "x > 1", "t", "y", "all", cost=1, missing={"x": [9, "?"]}).best
wb.effect("t.csv", "t", "y", "all", weighting="entropy", missing=[-99], control=0).ate
wb.balance("t.csv", "t", ["x"], estimand="att", categorical=["x"]).weights
wb.find("t.csv", "t", "y", "all", min_shar=0.1)  # error
wb.find("t.csv", "t", "y", "all", seed="1")  # error
wb.find("t.csv", "t", "y", "all", method="forest")  # error
wb.evaluate("t.csv", "x > 1", "t", "y", "all", holdout=0.5)  # error
wb.effect("t.csv", "t", "y", "all", cost=1)  # error
wb.balance("t.csv", "t", "all", outcome="y")  # error
wb.balance("t.csv", "t", "all", estimand="all")  # error
"""
# Following the numerical packages and their dependencies would take minutes.
MYPY_CONFIG = """\
[mypy]
follow_imports = skip
[mypy-whobenefits,whobenefits.api,whobenefits.notices,whobenefits.options.*]
follow_imports = normal
"""


def test_mypy_rejects_misspelt_options_and_wrong_types(tmp_path):
    pytest.importorskip("mypy")
    script = tmp_path / "script.py"
    script.write_text(USER_SCRIPT)
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    completed = subprocess.run(
        [sys.executable, "-m", "mypy", str(script)],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(wb.__file__).parents[1])},
    )
    reported = {int(line) for line in re.findall(r"script\.py:(\d+): error", completed.stdout)}
    lines = enumerate(USER_SCRIPT.splitlines(), start=1)
    expected = {number for number, line in lines if line.endswith("# error")}
    assert reported == expected, completed.stdout
