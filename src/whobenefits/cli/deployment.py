"""The commands that deploy a saved result or a rule: `apply` and `sql`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import whobenefits
from whobenefits.cli.files import build_read_options, check_outputs, open_input
from whobenefits.cli.messages import escape_control_characters, print_notice, show_progress
from whobenefits.designs.prediction import Predictor
from whobenefits.io.cells import quote_for_message, require_columns
from whobenefits.io.export import get_output_format
from whobenefits.io.source import open_source
from whobenefits.notices import InputError
from whobenefits.options.definition import Bounds
from whobenefits.options.run import RunOptions
from whobenefits.options.validation import check_number
from whobenefits.parallel import use_jobs
from whobenefits.pipeline.scoring import RowScorer, ScoringCounts, write_scored_table
from whobenefits.records.policy import Policy
from whobenefits.records.subgroups import Subgroup
from whobenefits.results import EffectFit, Findings, Result
from whobenefits.rules.rule import Rule
from whobenefits.storage.omitted_model import OmittedModel

_EMPTY_RULE = Rule((), (Rule(),))  # matches no row


def run_apply_command(
    file: str,
    out: str,
    saved: str | None = None,
    rule: list[str] | None = None,
    plan: str | None = None,
    no_effect: bool = False,
    allow_drift: bool = False,
    prefix: str = "",
    n_jobs: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> None:
    check_outputs({"out": out}, [file, saved, plan])
    get_output_format(Path(out))
    run_options = RunOptions(n_jobs=n_jobs)
    result, rules = _load_rules("apply", saved, rule)
    predictor = None if no_effect else _get_predictor(result)
    if not rules and predictor is None:
        functions = "find or evaluate" if no_effect else "find, evaluate or effect"
        raise InputError(
            f'"{saved}" contains nothing to add to a table. Save a result of {functions}.'
        )
    scorer = _build_scorer(result, rules, predictor, prefix, allow_drift)
    with (
        use_jobs(run_options.n_jobs),
        show_progress() as report_progress,
        open_input(file, scheduler, options) as table,
        closing(open_source(table, build_read_options(options))) as source,
    ):
        _require_scorer_columns(scorer, source.names)
        report_progress(f"Scoring {_format_row_count(source.row_count)}")
        scored = write_scored_table(source, out, scorer)
    for note in (*scored.notes, *_describe_data_problems(scored.counts)):
        print_notice(note)
    if isinstance(result, Findings):
        for name, subgroup in zip(scorer.rules, result.subgroups, strict=False):
            _print_subgroup_warnings(subgroup, name)
    lines = [f"Wrote {_format_row_count(scored.row_count)} to {quote_for_message(out)}, adding:"]
    for index, (name, column_rule) in enumerate(scorer.rules.items()):
        member_count = _format_row_count(scored.counts.members[name])
        arm_suffix = _format_arm_suffix(result, index) if index < len(rules) else ""
        lines.append(f"  {name}: {column_rule} ({member_count}){arm_suffix}")
    lines += [f"  {name}: the arm that the policy assigns" for name in scorer.policies]
    if result is not None:
        for name, arm in zip(scorer.effect_columns, _get_arm_labels(result), strict=False):
            lines.append(f"  {name}: {_describe_effect_column(result, arm)}")
    print(escape_control_characters("\n".join(lines)))


def run_sql_command(
    saved: str | None = None,
    rule: list[str] | None = None,
    dialect: str = "postgres",
    subgroup: int | None = None,
    policy: bool = False,
) -> None:
    result, rules = _load_rules("sql", saved, rule)
    if policy:
        if not isinstance(result, Findings) or result.policy is None or subgroup is not None:
            raise InputError(
                "--policy needs a result that was found with --cost, and no --subgroup."
            )
        expression = result.policy if len(result.arms) > 1 else result.policy.rule or _EMPTY_RULE
        print(expression.to_sql(dialect))
        return
    if not rules:
        raise InputError(f'"{saved}" contains no rules. Save a result of find or evaluate.')
    index = result.subgroups.index(result.best) if isinstance(result, Findings) else 0
    if subgroup is not None:
        check_number("subgroup", subgroup, Bounds(1, len(rules)), is_integer=True)
        index = subgroup - 1
    condition = rules[index].to_sql(dialect)
    if subgroup is None and len(rules) > 1:
        print_notice(
            f"This is subgroup {index + 1} of {len(rules)}{_format_arm_suffix(result, index)}. "
            "--subgroup selects another."
        )
    if isinstance(result, Findings):
        _print_subgroup_warnings(result.subgroups[index], "This subgroup")
    print(condition)


def _load_rules(
    command: str, saved: str | None, rule_texts: list[str] | None
) -> tuple[Result | None, list[Rule]]:
    """Return the saved result, if one was named, and its rules or else those of --rule."""
    if (saved is None) == (not rule_texts):
        raise InputError(f'{command} needs either a saved F.wb or --rule "age > 65", and not both.')
    if saved is None:
        return None, [Rule.parse(text) for text in rule_texts or ()]
    result = whobenefits.load(saved)
    subgroups = result.subgroups if isinstance(result, Findings) else ()
    return result, [subgroup.rule for subgroup in subgroups]


def _get_predictor(result: Result | None) -> Predictor | None:
    predictor = getattr(result, "predictor", None)
    if predictor is not None and isinstance(predictor.model, OmittedModel):
        print_notice("This result was saved without its model, so no effect is predicted.")
        return None
    return predictor


def _get_arm_labels(result: Result | None) -> list[str | None]:
    return [arm.arm for arm in result.arms] if isinstance(result, Findings | EffectFit) else []


def _build_scorer(
    result: Result | None,
    rules: list[Rule],
    predictor: Predictor | None,
    prefix: str,
    allow_drift: bool,
) -> RowScorer:
    arms = _get_arm_labels(result)
    names = _build_column_names(f"{prefix}in_subgroup", range(1, len(rules) + 1))
    column_rules = dict(zip(names, rules, strict=True))
    column_policies: dict[str, Policy] = {}
    if isinstance(result, Findings):
        policies = [arm.policy for arm in result.arms if arm.policy]
        names = _build_column_names(f"{prefix}worth_treating", arms)
        for name, arm, policy in zip(names, arms, policies, strict=False):
            arm_rules = {assignment.arm: assignment.rule for assignment in policy.assignments}
            column_rules[name] = (policy.rule if arm is None else arm_rules.get(arm)) or _EMPTY_RULE
        if len(arms) > 1 and result.policy:
            column_policies[f"{prefix}assigned_arm"] = result.policy
    return RowScorer(
        rules=column_rules,
        policies=column_policies,
        predictor=predictor,
        allow_drift=allow_drift,
        effect_columns=_build_column_names(f"{prefix}predicted_effect", arms) if predictor else (),
    )


def _build_column_names(stem: str, suffixes: Sequence[object]) -> tuple[str, ...]:
    return (stem,) if len(suffixes) == 1 else tuple(f"{stem}_{suffix}" for suffix in suffixes)


def _require_scorer_columns(scorer: RowScorer, names: Sequence[str]) -> None:
    require_columns((name for rule in scorer.rules.values() for name in rule.columns), names)
    try:
        require_columns(scorer.input_columns, names)
    except InputError as error:
        hint = "; --no-effect omits the prediction" if scorer.rules else ""
        raise InputError(f"{error} The predicted effect needs that column{hint}.") from None


def _format_row_count(row_count: int) -> str:
    return f"{row_count:,} {'row' if row_count == 1 else 'rows'}"


def _format_arm_suffix(result: Result | None, subgroup_index: int) -> str:
    if isinstance(result, Findings) and len(result.arms) > 1:
        return f", for {quote_for_message(result.subgroups[subgroup_index].arm or '')}"
    return ""


def _describe_effect_column(result: Result, arm: str | None) -> str:
    about = result.about
    contrast = (
        f"per unit of {quote_for_message(about.treatment)}"
        if arm is None
        else f"with {quote_for_message(arm)} in place of {quote_for_message(about.arms[0])}"
    )
    better = "lower" if about.lower_is_better else "higher"
    return f"the change in {quote_for_message(about.outcome or '')} {contrast}; {better} is better"


def _print_subgroup_warnings(subgroup: Subgroup, name: str) -> None:
    if not subgroup.rule.columns:
        print_notice(f"{name} is everyone: the search found no subgroup, so it is not confirmed.")
    elif not subgroup.confirmed:
        print_notice(
            f"{name} is not confirmed: the study did not show it benefiting more than the rest."
        )
    if subgroup.trimmed_share:
        print_notice(
            f"{name} was estimated only where the arms overlap, which excludes "
            f"{subgroup.trimmed_share:.0%} of the study's rows that match the rule. apply gives "
            "such rows no predicted effect."
        )


def _describe_data_problems(counts: ScoringCounts) -> list[str]:
    notes = []
    if missing_counts := +counts.missing_values:
        listing = ", ".join(
            f"{row_count:,} in {quote_for_message(name)}"
            for name, row_count in missing_counts.items()
        )
        notes.append(f"Missing values: {listing}. A rule matches them only if it says so.")
    for name, row_count in counts.unseen_labels.items():
        example = counts.unseen_examples.get(name)
        suffix = "" if example is None else f", such as {quote_for_message(example)}"
        notes.append(
            "Labels that the study did not have, or had too rarely to keep: "
            f"{row_count:,} in {quote_for_message(name)}{suffix}."
        )
    for name, label in sorted(counts.absent_labels):
        notes.append(
            f"No row has {quote_for_message(label)} in {quote_for_message(name)}, "
            "which the rule names."
        )
    for name, row_count in (+counts.unsupported).items():
        notes.append(
            f"{name} is empty in {_format_row_count(row_count)}: they are outside the study's "
            "region of overlap, or outside its range of a covariate."
        )
    return notes
