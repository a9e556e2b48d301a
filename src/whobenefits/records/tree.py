"""The pruned regression tree of the CART method."""

from dataclasses import dataclass

from whobenefits.rules.conditions import Condition
from whobenefits.rules.rule import Rule


@dataclass(frozen=True)
class Node:
    """A node of the pruned tree.

    Attributes:
        condition: The condition that selects its rows from its parent's; `None` for the root.
        rows: The number of its discovery rows.
        mean: Their mean outcome or, with `guide`, their mean predicted benefit.
        children: Two nodes, or none for a leaf.
        on_treatment: Whether `condition` is on the treatment.
        rule: For a leaf, its subgroup.
    """

    condition: Condition | None
    rows: int
    mean: float
    children: tuple[Node, ...] = ()
    on_treatment: bool = False
    rule: Rule | None = None


@dataclass(frozen=True)
class Subtree:
    """A row of rpart's cp table. Errors are relative to the outcome's total sum of squares.

    Attributes:
        cp: The complexity parameter.
        splits: The number of splits.
        error: The training error.
        cv_error: The cross-validated error.
        cv_se: The standard error of `cv_error`.
    """

    cp: float
    splits: int
    error: float
    cv_error: float
    cv_se: float


@dataclass(frozen=True)
class Tree:
    """The pruned regression tree of `method="cart"`.

    Attributes:
        root: The root node.
        cp_table: The cost-complexity pruning sequence.
        chosen: The index of the selected subtree in `cp_table`.
    """

    root: Node
    cp_table: tuple[Subtree, ...]
    chosen: int
