"""One policy over several arms: chosen on the discovery rows, and valued on the held-out rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from whobenefits.analyses.aggregation import AggregationRequest
from whobenefits.analyses.arm_choices import generate_choices
from whobenefits.designs.estimands import ArmContrast
from whobenefits.inference.estimator import GroupEffectEstimator
from whobenefits.inference.intervals import compute_t_interval
from whobenefits.inference.moments import Group
from whobenefits.inference.policy import check_net_benefit, estimate_net_benefit
from whobenefits.inference.totals import Total
from whobenefits.io.columns import Table
from whobenefits.messages import format_reason
from whobenefits.options.search import SearchOptions
from whobenefits.records.estimates import Estimate
from whobenefits.records.policy import Assignment, Policy
from whobenefits.rules.rule import Rule, unite_rules
from whobenefits.search.discovery import Discovery


class _PolicyGroup(Enum):
    """The rows whose arm is not the control, and those whose arm is not the best single arm."""

    TREATED = auto()
    OTHER_ARM = auto()


@dataclass(frozen=True, eq=False)
class JointPolicy:
    """Disjoint rules for several treated arms, and the best arm to give to everyone."""

    rules: tuple[tuple[int, Rule], ...]
    single_arm: int

    def assign_arms(self, table: Table) -> np.ndarray:
        arms = np.zeros(table.row_count, dtype=np.intp)
        for arm, rule in self.rules:
            arms[rule.mask(table)] = arm
        return arms

    def compute_masks(self, table: Table) -> dict[Hashable, np.ndarray]:
        arms = self.assign_arms(table)
        return {_PolicyGroup.TREATED: arms > 0, _PolicyGroup.OTHER_ARM: arms != self.single_arm}

    def build_requests(self) -> list[AggregationRequest]:
        """Each row's assigned arm against the control, and against `single_arm`."""
        return [
            AggregationRequest(contrast, (self.compute_masks,), assign_arms=self.assign_arms)
            for contrast in (ArmContrast(self.single_arm, 0), ArmContrast(0, self.single_arm))
        ]


def generate_joint_policy(discovery: Discovery, options: SearchOptions) -> JointPolicy | None:
    """None without a cost, or with one treated arm, whose own search gives its policy."""
    study = discovery.study
    if options.cost is None or len(study.spec.arms) == 2:
        return None
    choices = generate_choices(discovery, options, options.cost)
    rules = tuple((contrast.treated, rule) for contrast, rule in choices if contrast.treated > 0)
    benefits = study.spec.benefit_sign * study.weights @ discovery.guide_means[:, 1:]
    return JointPolicy(rules, 1 + int(benefits.argmax()))


def evaluate_joint_policy(
    joint: JointPolicy, estimators: Sequence[GroupEffectEstimator], cost: float
) -> Policy:
    """`estimators` answer `joint.build_requests()`."""
    spec, notices, shares = estimators[0].spec, [], []
    estimates: list[Estimate | None] = []
    for estimator, group in zip(estimators, _PolicyGroup, strict=True):
        moments = estimator.moments
        population = estimator.restrict_to_overlap(moments.get_mask(Group.HOLDOUT))
        mask = population & moments.get_mask(group)
        shares.append(estimator.compute_share(mask, population))
        notices.append(check_net_benefit(estimator, mask))
        if notices[-1]:
            estimates.append(None)
            continue
        if group is _PolicyGroup.TREATED:
            value = estimate_net_benefit(estimator, mask, population, cost)
        else:  # every treated arm has the same cost, so only the untreated rows save it
            untreated = population & ~moments.get_mask(_PolicyGroup.TREATED)
            saving = moments.estimate_ratio(Total.MASS, untreated, denominator_mask=population)
            value = estimate_net_benefit(estimator, mask, population, 0.0) + saving * cost
        estimates.append(compute_t_interval(value, spec.options.level))
    rules = [rule for _, rule in joint.rules]
    return Policy(
        cost=cost,
        rule=None if not rules else Rule() if round(shares[0], 9) == 1 else unite_rules(rules),
        share=shares[0],
        versus_none=estimates[0],
        versus_all=estimates[1],
        reason=format_reason(*notices),
        curve=(),
        assignments=tuple(Assignment(spec.arms[arm], rule) for arm, rule in joint.rules),
        control=spec.arms[0],
        single_arm=spec.arms[joint.single_arm],
    )
