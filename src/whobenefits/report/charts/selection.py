"""Selection of the part of a result that a chart draws, with an error if there is none."""

from collections.abc import Sequence

from whobenefits.notices import InputError
from whobenefits.records.averages import ArmEffects
from whobenefits.records.balance import ArmBalance
from whobenefits.records.results import BalanceRecord, EffectRecord, FindingsRecord, ResultRecord
from whobenefits.records.subgroups import ArmFindings, Subgroup
from whobenefits.report.balance import get_least_balanced_arm
from whobenefits.report.formatting import format_list


def require_data[Data](data: Data | None, name: str, hint: str) -> Data:
    """Return `data`, or raise InputError if it is None or empty."""
    if not data:
        raise InputError(f"This result has no {name} to draw. {hint}")
    return data


def require_findings(result: ResultRecord) -> FindingsRecord:
    if not isinstance(result, FindingsRecord):
        raise InputError(
            f"This chart needs subgroups, and result is of type {type(result).__name__}. "
            "Pass the result of find or evaluate."
        )
    return result


def select_arm(result: ResultRecord, label: str | None) -> ArmFindings | ArmEffects | ArmBalance:
    """The treated arm with `label`, or for None the arm that the report shows."""
    if isinstance(result, EffectRecord):
        return result.arms[0] if label is None else _find_arm(result.arms, label)
    if isinstance(result, BalanceRecord):
        return get_least_balanced_arm(result) if label is None else _find_arm(result.arms, label)
    return select_arm_findings(result, label)


def select_arm_findings(result: ResultRecord, label: str | None) -> ArmFindings:
    findings = require_findings(result)
    return findings.lead if label is None else _find_arm(findings.arms, label)


def _find_arm[Arm: (ArmFindings, ArmEffects, ArmBalance)](arms: Sequence[Arm], label: str) -> Arm:
    for arm in arms:
        if arm.arm == str(label):
            return arm
    if labels := [f'"{arm.arm}"' for arm in arms if arm.arm is not None]:
        raise InputError(
            f"arm={label!r} is not a treated arm. Choose from {format_list(labels)}, or omit arm=."
        )
    raise InputError(f"arm={label!r} was passed, but a dose has no arms. Omit arm=.")


def select_best_subgroup(result: ResultRecord, label: str | None) -> Subgroup:
    findings, arm = require_findings(result), select_arm_findings(result, label)
    return findings.best if arm is findings.lead else arm.subgroups[0]
