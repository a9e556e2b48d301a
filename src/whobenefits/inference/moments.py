"""Totals and cross-products of scores by group, and the one routine that makes a mean of them.

The moments of separate chunks of a table merge into those of the whole, so the same code serves a
table in memory, a stream and a cluster.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.designs.scores import Scores
from whobenefits.inference.linearized import LinearizedEstimate
from whobenefits.inference.totals import Total, TotalKey, compute_summands

_MAX_UNCOMPACTED_ENTRIES = 20_000


class Group(Enum):
    """Groups that analyses share. Any other hashable value can name a group too."""

    HOLDOUT = auto()
    OVERLAP = auto()


@dataclass(frozen=True, eq=False)
class GroupMoments:
    """Entries, each inside or outside every group. Methods take a mask of the entries.

    An entry starts as one row. `compact` replaces many entries by few that give the same results.

    Attributes:
        membership: [entry, group].
        totals: [entry, key]: their sums are the totals.
        covariance_factors: [entry, key]: summed within a cluster, their products give covariances.
        cluster_keys: Each entry's cluster; None if rows are independent.
    """

    keys: tuple[TotalKey, ...]
    groups: tuple[Hashable, ...]
    membership: np.ndarray
    totals: np.ndarray
    covariance_factors: np.ndarray
    cluster_keys: np.ndarray | None

    def get_mask(self, group: Hashable) -> np.ndarray:
        return self.membership[:, self.groups.index(group)]

    def select_all(self) -> np.ndarray:
        return np.ones(len(self.totals), dtype=bool)

    def compute_total(self, key: TotalKey, mask: np.ndarray) -> float:
        return float(self.totals[:, self.keys.index(key)] @ mask)

    def compute_effective_count(self, key: TotalKey, mask: np.ndarray) -> float:
        """Kish's effective number of units, (sum w)^2 / sum w^2, with the summands as weights."""
        by_unit = self._sum_by_unit(key, mask)
        squares = float(by_unit @ by_unit)
        return self.compute_total(key, mask) ** 2 / squares if squares > 0 else 0.0

    def count_units(self, mask: np.ndarray) -> int:
        if self.cluster_keys is None:
            return round(self.compute_total(Total.ROWS, mask))
        return int(np.count_nonzero(self._sum_by_unit(Total.ROWS, mask)))

    def estimate_ratio(
        self,
        numerator: TotalKey,
        mask: np.ndarray,
        denominator: TotalKey = Total.MASS,
        denominator_mask: np.ndarray | None = None,
    ) -> LinearizedEstimate:
        """The total of `numerator` in `mask`, over that of `denominator` in its own mask or `mask`.

        The influence has an element for each unit, then two zeros for `inference.variance` to fill.
        """
        denominator_mask = mask if denominator_mask is None else denominator_mask
        size = self.compute_total(denominator, denominator_mask)
        value = self.compute_total(numerator, mask) / size
        influence = self._sum_by_unit(numerator, mask)
        influence = influence - value * self._sum_by_unit(denominator, denominator_mask)
        unit_count = self.count_units(denominator_mask)
        influence *= np.sqrt(unit_count / max(unit_count - 1, 1))
        return LinearizedEstimate(value, np.append(influence, [0.0, 0.0]) / size)

    def compact(self) -> GroupMoments:
        if len(self.totals) <= _MAX_UNCOMPACTED_ENTRIES:
            return self
        cells, clusters = _encode_cells(self.membership), self.cluster_keys
        order = np.lexsort((cells,) if clusters is None else (clusters, cells))
        is_boundary = np.diff(cells[order]) != 0
        if clusters is not None:
            is_boundary |= np.diff(clusters[order]) != 0
        starts = np.append(0, np.flatnonzero(is_boundary) + 1)
        cell_totals, first = np.empty((len(starts), len(self.keys)), order="F"), order[starts]
        for index, summands in enumerate(self.totals.T):  # one at a time, to bound memory
            cell_totals[:, index] = np.add.reduceat(summands[order], starts)
        membership = self.membership[first]
        if clusters is not None:
            return GroupMoments(
                self.keys, self.groups, membership, cell_totals, cell_totals, clusters[first]
            )
        # The triangular factor of a cell's entries has the same cross-products as they do.
        factors = [
            np.linalg.qr(self.covariance_factors[cell], mode="r")
            for cell in np.split(order, starts[1:])
        ]
        lengths = np.array([len(factor) for factor in factors])
        totals = np.zeros((lengths.sum(), len(self.keys)))
        totals[lengths.cumsum() - lengths] = cell_totals
        membership = np.repeat(membership, lengths, axis=0)
        return GroupMoments(self.keys, self.groups, membership, totals, np.vstack(factors), None)

    @cached_property
    def _cluster_codes(self) -> np.ndarray:
        assert self.cluster_keys is not None
        return np.unique(self.cluster_keys, return_inverse=True)[1]

    def _sum_by_unit(self, key: TotalKey, mask: np.ndarray) -> np.ndarray:
        values = self.covariance_factors[:, self.keys.index(key)] * mask
        return values if self.cluster_keys is None else np.bincount(self._cluster_codes, values)


def compute_moments(
    study: StudyData, scores: Scores, groups: Mapping[Hashable, np.ndarray]
) -> GroupMoments:
    """The moments of these rows, for the row masks in `groups` and for `Group.OVERLAP`."""
    summands, groups = (
        compute_summands(study, scores),
        {**groups, Group.OVERLAP: scores.has_overlap},
    )
    values = np.array(list(summands.values()), dtype=float).T
    membership = np.array(list(groups.values())).T
    clusters = study.unit_keys if study.spec.cluster_column else None
    return GroupMoments(
        tuple(summands), tuple(groups), membership, values, values, clusters
    ).compact()


def merge_moments(parts: Sequence[GroupMoments]) -> GroupMoments:
    def concatenate_field(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in parts])

    totals, has_clusters = concatenate_field("totals"), parts[0].cluster_keys is not None
    return replace(
        parts[0],
        membership=concatenate_field("membership"),
        totals=totals,
        # With clusters, an entry is always a plain sum of rows.
        covariance_factors=totals if has_clusters else concatenate_field("covariance_factors"),
        cluster_keys=concatenate_field("cluster_keys") if has_clusters else None,
    ).compact()


def _encode_cells(membership: np.ndarray) -> np.ndarray:
    """A code that is equal for entries that are in the same groups."""
    cells = np.zeros(len(membership), dtype=np.int64)
    for index, mask in enumerate(membership.T):
        if index % 30 == 29:  # before the codes overflow
            cells = np.unique(cells, return_inverse=True)[1]
        cells = 2 * cells + mask
    return cells
