"""A treatment policy and its value."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whobenefits.notices import InputError
from whobenefits.records.estimates import Estimate
from whobenefits.rules.rule import Rule
lazy from whobenefits.rules.sql import to_case_sql


@dataclass(frozen=True)
class PolicyPoint:
    """A point on the Qini and targeting curves. Confidence intervals are pointwise.

    Attributes:
        share: The proportion of rows treated, in descending order of predicted benefit.
        qini: The net benefit of treating them over treating no one, per row of the population.
        targeting: Their average benefit minus that of all rows.
    """

    share: float
    qini: Estimate
    targeting: Estimate


@dataclass(frozen=True)
class Assignment:
    """The rows to which a policy assigns one arm. A policy's assignments are disjoint.

    Attributes:
        arm: The arm's label.
        rule: The rows that receive it.
    """

    arm: str
    rule: Rule


@dataclass(frozen=True)
class Policy:
    """A treatment policy over all arms, and its value.

    Values are net benefits per row, estimated on held-out rows. Higher is always better.

    Attributes:
        cost: The `cost` option.
        rule: The rows to treat with any arm; `None` if no row is treated.
        share: The proportion of rows treated.
        versus_none: The policy's value minus that of treating no one.
        versus_all: The policy's value minus that of giving every row `single_arm`.
        reason: Why a value is `None`.
        curve: The Qini and targeting curves.
        assignments: One assignment for each treated arm that the policy uses.
        control: The label assigned to all other rows; `None` for a dose.
        single_arm: The arm that every row receives in `versus_all`.
    """

    cost: float
    rule: Rule | None
    share: float
    versus_none: Estimate | None
    versus_all: Estimate | None
    reason: str | None
    curve: tuple[PolicyPoint, ...]
    assignments: tuple[Assignment, ...] = ()
    control: str | None = None
    single_arm: str | None = None

    def assign(self, table: Any) -> np.ndarray:
        """Assign an arm to each row.

        Args:
            table: A path or table with the columns of the policy's rules.

        Returns:
            Each row's arm label; the control's label for a row that is not treated.

        Raises:
            InputError: If the treatment is a dose.
        """
        everything = Rule(unless=tuple(assignment.rule for assignment in self.assignments))
        table = everything.read_columns(table)
        labels = np.full(table.row_count, self._get_control(), dtype=object)
        for assignment in self.assignments:
            labels[assignment.rule.mask(table)] = assignment.arm
        return labels

    def to_sql(self, dialect: str = "postgres") -> str:
        """Translate the policy to SQL.

        Args:
            dialect: `"postgres"`, `"duckdb"`, `"sqlite"`, `"spark"`, `"bigquery"` or `"snowflake"`.

        Returns:
            A `CASE` expression that evaluates to the labels of `assign`.

        Raises:
            InputError: If the treatment is a dose.
        """
        cases = [(assignment.rule, assignment.arm) for assignment in self.assignments]
        return to_case_sql(cases, self._get_control(), dialect)

    def _get_control(self) -> str:
        if self.control is None:
            raise InputError("A policy for a dose has no arms to assign. Use its rule.")
        return self.control
