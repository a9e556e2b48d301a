"""`evaluate`: rules that were prespecified or discovered in another study."""

import numpy as np
import pytest
from scipy import stats

import whobenefits as wb
from benchmarks.designs import RULE, simulate_study

STUDY = simulate_study("confounded", row_count=1500)
REGION_RULES = [f"region = {name}" for name in ("north", "south", "east", "west")]


def run_evaluate(rules, **options):
    return wb.evaluate(STUDY.table, rules, **STUDY.options | options)


def compute_critical_value(estimate):
    return min(estimate.high - estimate.value, estimate.value - estimate.low) / estimate.se


def test_prespecified_rule_is_estimated_on_all_matching_rows():
    result = run_evaluate(RULE)
    assert result.verdict == "confirmed"
    assert result.best.rows == STUDY.subgroups[1].sum()
    assert abs(result.best.effect.value - 1.7) < 3 * result.best.effect.se
    assert abs(result.best.versus_rest.value - 1.2) < 3 * result.best.versus_rest.se
    parts = (result.best, result.best.rest)
    assert result.overall.value == pytest.approx(sum(p.share * p.effect.value for p in parts))


def test_multiplicity_correction_accounts_for_correlation_between_rules():
    # Unequal weights would lower the degrees of freedom, and so widen the intervals further.
    trial = simulate_study("plain", row_count=1500)

    def evaluate_on_trial(rules):
        return wb.evaluate(trial.table, rules, **trial.options, randomized=True)

    single_subgroup, subgroups = (
        evaluate_on_trial(REGION_RULES[0]).best,
        evaluate_on_trial(REGION_RULES).subgroups,
    )
    assert [subgroup.rule for subgroup in subgroups] == list(map(wb.Rule.parse, REGION_RULES))
    assert subgroups[0].effect.value == single_subgroup.effect.value
    sidak = stats.norm.ppf((1 + 0.95**0.25) / 2)
    assert compute_critical_value(subgroups[0].effect) == pytest.approx(sidak, abs=0.1)
    assert compute_critical_value(subgroups[0].versus_rest) > 2.4
    near_duplicate = evaluate_on_trial([f"age > {age}" for age in (49.1, 49.5, 49.9, 50)]).best
    assert compute_critical_value(near_duplicate.effect) < 2.12


def test_findings_are_replicated_on_independent_study():
    other_study = simulate_study("confounded", seed=1)
    result = wb.find(other_study.table, **other_study.options)
    replication = run_evaluate(result)
    assert (replication.best.rule, replication.verdict) == (result.best.rule, "confirmed")
    assert replication.best.rows == result.best.rule.mask(STUDY.table).sum()


def test_subgroup_with_lower_benefit_is_not_confirmed():
    best = run_evaluate("sex = male").best
    assert best.versus_rest.high < 0
    assert not best.confirmed


def test_degenerate_rules_report_reason_instead_of_estimate():
    result = run_evaluate(["severity > 2.6", "region = nort", "age > 0"])
    tiny, empty, universal = result.subgroups
    assert (tiny.effect, empty.effect, universal.versus_rest) == (None, None, None)
    assert tiny.reason
    assert empty.reason == "there are no such rows"
    assert universal.effect.value == result.overall.value
    assert any('"nort"' in note for note in result.notes)


def test_cost_option_evaluates_policy_for_union_of_rules():
    policy = run_evaluate([RULE, "visits > 5"], cost=1).policy
    treated = STUDY.subgroups[1] | (STUDY.table["visits"] > 5)
    assert np.array_equal(policy.rule.mask(STUDY.table), treated)
    net_effect = STUDY.effects[1] - 1
    for value, truth in (
        (policy.versus_none, net_effect * treated),
        (policy.versus_all, -net_effect * ~treated),
    ):
        assert abs(value.value - truth.mean()) < 3 * value.se


@pytest.mark.parametrize(
    ("rules", "options", "message_pattern"),
    [
        ("y > 0", {}, '"y"'),
        ("t = 1", {}, '"t"'),
        ("height > 2", {}, '"height"'),
        ([], {}, "rules"),
        ([3], {}, "rule"),
        (RULE, {"holdout": 0.5}, "holdout="),
        (RULE, {"n_subgroups": 2}, "n_subgroups="),
    ],
)
def test_invalid_argument_error_names_the_argument(rules, options, message_pattern):
    with pytest.raises(wb.InputError, match=message_pattern):
        run_evaluate(rules, **options)
