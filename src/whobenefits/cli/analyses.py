"""The commands that analyse a table and show the result."""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from json import dumps
from typing import Any

import whobenefits
from whobenefits import api, datasets
from whobenefits.cli.files import check_outputs, open_input
from whobenefits.cli.messages import convert_options_to_flags, print_notice, show_progress
from whobenefits.io.write import write_atomically
from whobenefits.notices import InputError
from whobenefits.results import Findings, Result
lazy from whobenefits.report import terminal


def _run_analysis(
    analysis: Callable[..., Result],
    file: str,
    plan: str | None = None,
    saved: str | None = None,
    scheduler: str | None = None,
    json: bool = False,
    report: str | None = None,
    save: str | None = None,
    **options: Any,
) -> None:
    check_outputs({"report": report, "save": save}, [file, plan, saved])
    if options.get("covariates") == ["all"]:
        options["covariates"] = "all"
    with show_progress() as report_progress, open_input(file, scheduler, options) as source:
        result = analysis(source, progress=report_progress, **options)
    _write_outputs(result, json, report, save)


run_find_command = partial(_run_analysis, api.find)
run_effect_command = partial(_run_analysis, api.effect)
run_balance_command = partial(_run_analysis, api.balance)


def run_evaluate_command(
    saved: str | None = None, rule: list[str] | None = None, **options: Any
) -> None:
    if (saved is None) == (rule is None):
        raise InputError('evaluate needs either --rule "age > 65" or a saved F.wb before FILE.')
    rules = rule if saved is None else whobenefits.load(saved)
    if not isinstance(rules, list | Findings):
        raise InputError(f'"{saved}" contains no rules. Save the result of find or evaluate.')
    _run_analysis(partial(api.evaluate, rules=rules), saved=saved, **options)


def run_show_command(saved: str, json: bool = False, report: str | None = None) -> None:
    check_outputs({"report": report}, [saved])
    _write_outputs(whobenefits.load(saved), json, report, None)


def run_demo_command(
    json: bool = False, report: str | None = None, save: str | None = None, csv: str | None = None
) -> None:
    check_outputs({"report": report, "save": save, "csv": csv})
    trial = datasets.trial()
    if csv is not None:
        with write_atomically(csv) as temporary_path:
            trial.to_csv(temporary_path)
        print_notice(f'Wrote "{csv}".')
    with show_progress() as report_progress:
        findings = api.find(
            trial.table,
            trial.treatment,
            trial.outcome,
            trial.covariates,
            randomized=True,
            progress=report_progress,
        )
    share, effect_inside, effect_outside = trial.compute_group_effects()
    truth = (
        f"The truth, which the search was not told: patients with {trial.rule} "
        f"({share:.0%}) gain {effect_inside:g}, and the others gain {effect_outside:g}."
    )
    # A note is also written to the report and the saved file.
    notes = ("These data are simulated.", *findings.notes)
    findings = replace(findings, about=replace(findings.about, notes=notes))
    _write_outputs(findings, json, report, save, preface=f"{trial.description}\n{truth}")


def _write_outputs(
    result: Result, json: bool, report: str | None, save: str | None, preface: str = ""
) -> None:
    """Write the files before standard output, so that a closed pipe does not prevent them."""
    for path, write in ((save, result.save), (report, result.report)):
        if path is not None:
            with show_progress() as report_progress:
                report_progress(f'Writing "{path}"')
                write(path)
            print_notice(f'Wrote "{path}".')
    if json:
        for note in dict.fromkeys([*preface.splitlines(), *result.notes]):
            print_notice(note)
        print(dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        if preface:
            print(textwrap.fill(preface, terminal.WIDTH), end="\n\n")
        notes = tuple(map(convert_options_to_flags, result.notes))
        terminal.print_result(replace(result, about=replace(result.about, notes=notes)))
