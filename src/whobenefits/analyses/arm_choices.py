"""With several arms: which is best for whom. Chosen on discovery rows, tested on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whobenefits.analyses.aggregation import AggregationRequest
from whobenefits.analyses.group_effects import estimate_group
from whobenefits.analyses.subgroups import RuleGrouping, SubgroupEvaluator
from whobenefits.designs.estimands import ArmContrast
from whobenefits.inference.estimator import GroupEffectEstimator
from whobenefits.inference.intervals import build_t_method
from whobenefits.inference.multiplicity import adjust_level_bonferroni
from whobenefits.options.search import SearchOptions
from whobenefits.records.subgroups import ArmChoice
from whobenefits.rules.rule import Rule
from whobenefits.rules.simplification import exclude_rules
from whobenefits.search.auto import find_rules
from whobenefits.search.discovery import Discovery


class ChoiceCandidate(NamedTuple):
    """Give the rows of `rule` the contrast's treated arm, and not its control arm."""

    contrast: ArmContrast
    rule: Rule

    def build_request(self) -> AggregationRequest:
        return AggregationRequest(self.contrast, (RuleGrouping((self.rule,)),))


def generate_choices(
    discovery: Discovery, options: SearchOptions, cost: float = 0.0
) -> list[ChoiceCandidate]:
    """The arm that is best overall, after the exceptions in which another arm should beat it.

    Every arm but the control costs `cost`. The rules are disjoint and cover all rows.
    """
    study, constraints = discovery.study, discovery.build_constraints(options)
    if len(study.spec.arms) == 2:
        return []
    costs = cost * (np.arange(len(study.spec.arms)) > 0)
    benefits = (study.spec.benefit_sign * discovery.guide_means - costs) * study.weights[:, None]
    default_arm, *other_arms = np.argsort(-benefits.sum(axis=0), kind="stable").tolist()
    is_unassigned = np.ones(study.row_count, dtype=bool)
    exceptions: list[Rule] = []
    candidates = []
    for arm in other_arms:
        contrast = ArmContrast(arm, default_arm)
        inputs = discovery.build_search_inputs(contrast).take(is_unassigned)
        rule = find_rules(inputs, constraints, cost=costs[arm] - costs[default_arm]).max_net_benefit
        if rule is not None and rule.conditions:
            disjoint_rule = exclude_rules(rule, exceptions, study.covariates)
            candidates.append(ChoiceCandidate(contrast, disjoint_rule))
            exceptions.append(rule)
            is_unassigned &= ~rule.mask(study.covariates)
    second_arm = max(other_arms, key=lambda arm: benefits[is_unassigned, arm].sum())
    rest = exclude_rules(Rule(), exceptions, study.covariates)
    return [*candidates, ChoiceCandidate(ArmContrast(default_arm, second_arm), rest)]


def evaluate_choices(
    candidates: Sequence[ChoiceCandidate], estimators: Sequence[GroupEffectEstimator]
) -> tuple[ArmChoice, ...]:
    choices = []
    for (_, rule), estimator in zip(candidates, estimators, strict=True):
        evaluator, level = SubgroupEvaluator(estimator), estimator.spec.options.level
        method = build_t_method(adjust_level_bonferroni(level, len(candidates)))
        advantage = estimate_group(
            estimator, evaluator.select_members(rule), evaluator.holdout_mask, method
        )
        choices.append(ArmChoice(advantage.treated.label, rule, advantage.control.label, advantage))
    return tuple(choices)
